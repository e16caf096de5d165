"""One Zstandard frame (RFC 8878) for each chunk, for data that repeats itself."""

import zstandard

from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes
from tensorzip.errors import CorruptDataError

LEVELS = (1, 7, 13)

# Zstandard's objects are slow to make, and one in use must not be shared, even with a signal handler.
_compressors: tuple[list[zstandard.ZstdCompressor], ...] = ([], [], [])
_decompressors: list[zstandard.ZstdDecompressor] = []


def decode(data: Bytes, out: Array) -> None:
    try:
        decompressor = _decompressors.pop()
    except IndexError:
        decompressor = zstandard.ZstdDecompressor()
    try:
        if zstandard.frame_content_size(data) == out.nbytes:
            stream = decompressor.stream_reader(data)
            if stream.readinto(dtypes.as_bytes(out).data) == out.nbytes and not stream.read(1):
                _decompressors.append(decompressor)
                return
    except zstandard.ZstdError as error:
        raise CorruptDataError(f"a zstd frame is malformed: {error}") from error
    raise CorruptDataError(f"a zstd frame does not hold exactly {out.nbytes:,} bytes")


def encode(array: Array, quality: int) -> bytes:
    try:
        compressor = _compressors[quality].pop()
    except IndexError:
        # From quality 1 a single float32 may be a match, as it may in zlib.
        parameters = zstandard.ZstdCompressionParameters.from_level(
            LEVELS[quality], **({"min_match": 4} if quality else {})
        )
        compressor = zstandard.ZstdCompressor(compression_params=parameters)
    encoded = compressor.compress(dtypes.as_bytes(array).data)
    _compressors[quality].append(compressor)
    return encoded

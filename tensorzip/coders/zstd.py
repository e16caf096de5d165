"""One Zstandard frame (RFC 8878) for each chunk, for data that repeats itself."""

import threading

import zstandard

from tensorzip import dtypes
from tensorzip.dtypes import Array
from tensorzip.errors import CorruptDataError
from tensorzip.wire import Bytes

LEVELS = (1, 7, 13)


class _Contexts(threading.local):
    """Zstandard's objects are slow to make and unsafe to share. A forked child keeps only its own thread's."""

    def __init__(self) -> None:
        self.compressors: dict[int, zstandard.ZstdCompressor] = {}
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def decode(data: Bytes, out: Array) -> None:
    try:
        if zstandard.frame_content_size(data) == out.nbytes:
            stream = _contexts.decompressor.stream_reader(data)
            if stream.readinto(dtypes.as_bytes(out).data) == out.nbytes and not stream.read(1):
                return
    except zstandard.ZstdError as error:
        raise CorruptDataError(f"a zstd frame is malformed: {error}") from error
    raise CorruptDataError(f"a zstd frame does not hold exactly {out.nbytes:,} bytes")


def encode(array: Array, quality: int) -> bytes:
    if quality not in _contexts.compressors:
        # From quality 1 a single float32 may be a match, as it may in zlib.
        parameters = zstandard.ZstdCompressionParameters.from_level(
            LEVELS[quality], **({"min_match": 4} if quality else {})
        )
        _contexts.compressors[quality] = zstandard.ZstdCompressor(compression_params=parameters)
    return _contexts.compressors[quality].compress(dtypes.as_bytes(array).data)

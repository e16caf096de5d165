"""Coders for any bytes: none at all for noise, zlib (RFC 1950), and Zstandard (RFC 8878) for data that repeats."""

from typing import Any

import numpy as np
import zstandard
from zlib_ng import zlib_ng

from tensorzip.codecs.tree import Leaf
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes
from tensorzip.errors import CorruptDataError

_ZLIB_LEVELS = 1, 6, 9  # For each quality.
FAR_REACHING = 3  # In place of a quality: the quickest level, with matches from anywhere in a chunk.
_ZSTD_SETTINGS: tuple[tuple[int, dict[str, Any]], ...] = (
    (1, {}),
    (7, {"min_match": 4}),  # A single float32 may be a match, as it may in zlib.
    (13, {"min_match": 4}),
    (1, {"window_log": 24, "enable_ldm": True}),
)


# Zstandard's objects are slow to make, and one in use must not be shared, even with a signal handler.
_compressors: tuple[list[zstandard.ZstdCompressor], ...] = ([], [], [], [])
_decompressors: list[zstandard.ZstdDecompressor] = []


def _encode_stored(array: Array, quality: int) -> Array:
    return dtypes.as_bytes(array)


def _decode_stored(data: Bytes, out: Array) -> None:
    if len(data) != out.nbytes:
        raise CorruptDataError(f"a stored chunk has {len(data):,} bytes, not {out.nbytes:,}")
    dtypes.as_bytes(out)[:] = np.frombuffer(data, np.uint8)


def _encode_zlib(array: Array, quality: int) -> bytes:
    return zlib_ng.compress(dtypes.as_bytes(array).data, _ZLIB_LEVELS[quality])


def _decode_zlib(data: Bytes, out: Array) -> None:
    stream = zlib_ng.decompressobj()
    try:
        inflated = stream.decompress(data, out.nbytes + 1)
    except zlib_ng.error as error:  # type: ignore[misc]
        raise CorruptDataError(f"a zlib stream is malformed: {error}") from error
    if len(inflated) != out.nbytes or not stream.eof or stream.unused_data:
        raise CorruptDataError(f"a zlib stream does not hold exactly {out.nbytes:,} bytes")
    dtypes.as_bytes(out)[:] = np.frombuffer(inflated, np.uint8)


def _encode_zstd(array: Array, quality: int) -> bytes:
    try:
        compressor = _compressors[quality].pop()
    except IndexError:
        level, options = _ZSTD_SETTINGS[quality]
        parameters = zstandard.ZstdCompressionParameters.from_level(level, **options)
        compressor = zstandard.ZstdCompressor(compression_params=parameters)
    encoded = compressor.compress(dtypes.as_bytes(array).data)
    _compressors[quality].append(compressor)
    return encoded


def _is_whole_zstd_frame(data: Bytes) -> bool:
    """A stream reader does not say whether it met the last block and the checksum (RFC 8878, section 3.1.1)."""
    view, end = memoryview(data), zstandard.frame_header_size(data)
    while end < len(view):
        header = int.from_bytes(view[end : end + 3], "little")
        end += 3 + (1 if header & 6 == 2 else header >> 3)
        if header & 1:
            return end + (view[4] & 4) <= len(view)
    return False


def _decode_zstd(data: Bytes, out: Array) -> None:
    try:
        decompressor = _decompressors.pop()
    except IndexError:
        decompressor = zstandard.ZstdDecompressor()
    try:
        if zstandard.frame_content_size(data) == out.nbytes and _is_whole_zstd_frame(data):
            stream = decompressor.stream_reader(data)
            if stream.readinto(dtypes.as_bytes(out).data) == out.nbytes and not stream.read(1):
                _decompressors.append(decompressor)
                return
    except zstandard.ZstdError as error:
        raise CorruptDataError(f"a zstd frame is malformed: {error}") from error
    raise CorruptDataError(f"a zstd frame does not hold exactly {out.nbytes:,} bytes")


STORED = Leaf(1, "stored", _encode_stored, _decode_stored, only_writes=True)
ZLIB = Leaf(2, "zlib", _encode_zlib, _decode_zlib)
ZSTD = Leaf(3, "zstd", _encode_zstd, _decode_zstd)

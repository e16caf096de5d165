"""One zlib stream (RFC 1950) for each chunk."""

import numpy as np
from zlib_ng import zlib_ng

from tensorzip import dtypes
from tensorzip.codecs.protocol import CompressionResult
from tensorzip.dtypes import Array
from tensorzip.errors import CorruptDataError

LEVELS = (1, 6, 9)


class ZlibCompressor:
    name = "zlib"

    def __init__(self, quality: int = 1) -> None:
        self._level = LEVELS[quality]

    def compress(self, array: Array) -> CompressionResult:
        return CompressionResult(zlib_ng.compress(dtypes.as_bytes(array).data, self._level))

    def decompress(self, result: CompressionResult, out: Array) -> None:
        stream = zlib_ng.decompressobj()
        try:
            inflated = stream.decompress(result.encoded_data, out.nbytes + 1)
        except zlib_ng.error as error:  # type: ignore[misc]
            raise CorruptDataError(f"a zlib stream is malformed: {error}") from error
        if len(inflated) != out.nbytes or not stream.eof or stream.unused_data:
            raise CorruptDataError(f"a zlib stream does not hold exactly {out.nbytes:,} bytes")
        dtypes.as_bytes(out)[:] = np.frombuffer(inflated, np.uint8)

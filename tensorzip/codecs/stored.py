"""No compression, for noise."""

import numpy as np

from tensorzip import dtypes
from tensorzip.codecs.protocol import CompressionResult
from tensorzip.dtypes import Array
from tensorzip.errors import CorruptDataError


class StoredCompressor:
    name = "stored"

    def compress(self, array: Array) -> CompressionResult:
        return CompressionResult(dtypes.as_bytes(array))

    def decompress(self, result: CompressionResult, out: Array) -> None:
        if len(result.encoded_data) != out.nbytes:
            raise CorruptDataError(f"a stored chunk has {len(result.encoded_data):,} bytes, not {out.nbytes:,}")
        dtypes.as_bytes(out)[:] = np.frombuffer(result.encoded_data, np.uint8)

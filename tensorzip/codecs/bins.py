"""The thorough codec for numbers: each word is an entropy-coded bin, then its plain offset within that bin."""

import numpy as np

from tensorzip import dtypes, memory
from tensorzip.codecs.protocol import CompressionResult
from tensorzip.dtypes import Array
from tensorzip.errors import CorruptDataError
from tensorzip.kernels import cpu

_MANTISSA_BITS_SEEN = 4  # Beyond these, the mantissas of real data are uniform.
_INTEGER_BITS_SEEN = 9


class BinsCompressor:
    name = "bins"

    def compress(self, array: Array) -> CompressionResult:
        words, bins = dtypes.as_words(array), cpu.bins
        if exponent := dtypes.exponent_bits(array.dtype):
            seen = min(1 + exponent + _MANTISSA_BITS_SEEN, 8 * words.itemsize)
            unseen = 8 * words.itemsize - seen
        else:
            seen, unseen = _INTEGER_BITS_SEEN, 0
        out = np.empty(bins.max_size(len(words), words.itemsize), np.uint8)
        work = memory.scratch(bins.work_size(len(words)))
        return CompressionResult(out[: bins.encode(words.view(np.uint8), words.itemsize, seen, unseen, out, work)])

    def decompress(self, result: CompressionResult, out: Array) -> None:
        source = np.frombuffer(result.encoded_data, np.uint8)
        if not cpu.bins.decode(source, dtypes.as_bytes(out), memory.scratch(out.nbytes)):
            raise CorruptDataError("a chunk of the bins codec is malformed")

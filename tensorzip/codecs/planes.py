"""The fast codec for numbers: byte planes, each stored as it is, as its varying bits, or Huffman-coded."""

import numpy as np

from tensorzip import dtypes, memory
from tensorzip.codecs.protocol import CompressionResult
from tensorzip.dtypes import Array
from tensorzip.errors import CorruptDataError
from tensorzip.kernels import cpu

_SLACK = 32


class PlanesCompressor:
    name = "planes"

    def compress(self, array: Array) -> CompressionResult:
        data, width = dtypes.as_bytes(array), dtypes.word_size(array.dtype)
        # A float's exponent holds nearly all the gain, so turn the word until its low eight bits fill the top plane.
        rotation = max(0, dtypes.exponent_bits(array.dtype) - 7) if width > 1 else 0
        out = np.empty(len(data) + _SLACK, np.uint8)
        size = cpu.planes.encode(data, width, rotation, out, memory.scratch(len(data) // width + _SLACK))
        return CompressionResult(out[:size])

    def decompress(self, result: CompressionResult, out: Array) -> None:
        source = np.frombuffer(result.encoded_data, np.uint8)
        if not cpu.planes.decode(source, dtypes.as_bytes(out), memory.scratch(out.nbytes)):
            raise CorruptDataError("a chunk of the planes codec is malformed")

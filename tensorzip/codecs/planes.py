"""The fast coder for numbers: byte planes, each entropy-coded where that pays."""

import functools

from tensorzip.common import dtypes, memory
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.wire import Bytes
from tensorzip.errors import CorruptDataError
from tensorzip.kernels import cpu


def decode(data: Bytes, out: Array) -> None:
    if not cpu.planes.decode(data, dtypes.as_bytes(out), memory.buffer(out.nbytes)):
        raise CorruptDataError("a chunk of the planes codec is malformed")


def encode(array: Array, quality: int) -> Array:
    data = dtypes.as_bytes(array)
    width, bias, rotation = _arrangement(array.dtype, quality)
    out = memory.buffer(len(data) + cpu.planes.MAX_HEADER_BYTES)
    work = memory.buffer(len(data) // width + cpu.entropy.WORK_BYTES)
    return out[: cpu.planes.encode(data, width, bias, rotation, quality, out, work)]


@functools.lru_cache(maxsize=64)
def _arrangement(dtype: DType, quality: int) -> tuple[int, int, int]:
    """The word size, and the bias and rotation that bring a float's most predictable bits into the top plane."""
    width, exponent_bits = dtypes.word_size(dtype), dtypes.exponent_bits(dtype)
    if exponent_bits < 8:
        return width, 0, 0
    if quality < 2:
        return width, 0, exponent_bits - 7  # Eight bits of exponent: few symbols, so Huffman is at its fastest.
    # Six bits of exponent and two of mantissa. Exponents are lowered by 16, so that from 2**-47 up to 2**17 the
    # bits above those six never vary.
    return width, (-16 >> (exponent_bits - 7)) & 0xFF, exponent_bits - 5

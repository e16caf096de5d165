"""The fastest coder for bfloat16 and float32 weights. It declines other data, so it cannot be asked for by name."""

from tensorzip.common import dtypes, memory
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes
from tensorzip.errors import CorruptDataError
from tensorzip.kernels import cpu

NUMBER = 11


def encode(words: Array, quality: int) -> Array | None:
    """`words` are unsigned, and are at least MIN_WORDS floats with eight bits of exponent."""
    out = memory.buffer(words.nbytes + cpu.exponents.SLACK)
    size = cpu.exponents.encode(words, quality, out)
    return out[:size] if size >= 0 else None


def decode(data: Bytes, out: Array) -> None:
    words = dtypes.as_words(out)
    if words.itemsize not in (2, 4) or not cpu.exponents.decode(data, words):
        raise CorruptDataError("a chunk of the exponents codec is malformed")

"""Words as a bitmap of those that are not the common value, and the list of those."""

from tensorzip.kernels.support.bits import trailing_zeros
from tensorzip.kernels.support.jit import kernel
from tensorzip.kernels.support.pointer import Pointer


@kernel
def gather(words: Pointer, bitmap: Pointer, values: Pointer) -> None:
    """The bitmap is in 64-bit words."""
    count = 0
    for group in range(len(bitmap)):
        bits = bitmap[group]
        while bits:
            values[count] = words[64 * group + trailing_zeros(bits)]
            bits, count = bits & bits - 1, count + 1


@kernel
def scatter(values: Pointer, bitmap: Pointer, words: Pointer) -> None:
    """The bitmap must have a bit for each value, and none past the last word."""
    count = 0
    for group in range(len(bitmap)):
        bits = bitmap[group]
        while bits:
            words[64 * group + trailing_zeros(bits)] = values[count]
            bits, count = bits & bits - 1, count + 1

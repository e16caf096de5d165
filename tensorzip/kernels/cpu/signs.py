"""Ways to write signed numbers, each one-to-one on words."""

from tensorzip.kernels.support.bits import shift_right
from tensorzip.kernels.support.jit import inline, kernel
from tensorzip.kernels.support.pointer import Pointer, itemsize


@inline
def zigzag(number: int, bits: int) -> int:
    """0, -1, 1, -2 ... as 0, 1, 2, 3 ..., where the number is its low `bits` bits."""
    return (number << 1 ^ -(number >> bits - 1 & 1)) & shift_right(-1, -bits)


@inline
def unzigzag(number: int) -> int:
    return shift_right(number, 1) ^ -(number & 1)


@inline
def ordered(word: int, bits: int) -> int:
    """Between a float's sign and magnitude and two's complement, either way. -0.0 is the lowest integer."""
    sign = 1 << bits - 1
    return -word | sign if word & sign else word


@kernel
def fold(words: Pointer, centre: int, out: Pointer) -> None:
    for i in range(len(words)):
        out[i] = zigzag(words[i] - centre, 8 * itemsize(words))


@kernel
def unfold(words: Pointer, centre: int) -> None:
    for i in range(len(words)):
        words[i] = unzigzag(words[i]) + centre


@kernel
def order(words: Pointer) -> None:
    for i in range(len(words)):
        words[i] = ordered(words[i], 8 * itemsize(words))

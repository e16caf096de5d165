"""Varints inside kernels."""

from tensorzip.kernels.support.bits import shift_left, shift_right
from tensorzip.kernels.support.jit import routine
from tensorzip.kernels.support.pointer import Pointer


@routine
def write(out: Pointer, position: int, number: int) -> int:
    """Return the position after the number."""
    while shift_right(number, 7):
        out[position] = number | 0x80
        number, position = shift_right(number, 7), position + 1
    out[position] = number
    return position + 1


@routine
def read(source: Pointer, position: int) -> tuple[int, int]:
    """Return the number and the position after it, which is past len(source) if the source ran out."""
    number = shift = 0
    while position < len(source):
        number |= shift_left(source[position] & 0x7F, shift)
        if source[position] < 0x80:
            break
        position, shift = position + 1, shift + 7
    return number, position + 1

"""Varints inside kernels: unsigned LEB128, as in DWARF and Protocol Buffers."""

from tensorzip.kernels.language import Pointer, routine, shift_left, shift_right


@routine
def write(out: Pointer, offset: int, number: int) -> int:
    """Return the offset after the number."""
    while shift_right(number, 7):
        out[offset] = number | 0x80
        number, offset = shift_right(number, 7), offset + 1
    out[offset] = number
    return offset + 1


@routine
def read(source: Pointer, offset: int) -> tuple[int, int]:
    """Return the number and the offset after it, which is past len(source) if the source ran out."""
    number = shift = 0
    while offset < len(source):
        number |= shift_left(source[offset] & 0x7F, shift)
        if source[offset] < 0x80:
            break
        offset, shift = offset + 1, shift + 7
    return number, offset + 1

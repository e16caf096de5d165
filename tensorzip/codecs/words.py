"""Words inside kernels: unaligned loads, zigzag, multiplicative hashing (Knuth, 1973) and varints (unsigned LEB128).

An item has 1 to 8 bytes. Its width is known only at run time, so one compiled loop serves every dtype and pixel.
"""

import numpy as np

from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import (
    Pointer,
    Vector,
    cast,
    shift_left,
    shift_right,
)

GOLDEN = -0x61C8_8646_80B5_83EB  # 2**64 over the golden ratio. The top bits of a product with it are a good hash.


@inline
def read_item(data: Pointer, index: int, width: int) -> int:
    at = data + index * width
    if len(at) >= 8:
        return cast(at, np.int64)[0] & shift_right(-1, -8 * width)
    value = 0
    for byte in range(width):
        value |= at[byte] << (8 * byte)
    return value


@inline
def slot_of(value: int, bits: int) -> int:
    return shift_right((value ^ shift_right(value, 32)) * GOLDEN, -bits)


@inline
def zigzag(number: int, bits: int) -> int:
    """0, -1, 1, -2 ... as 0, 1, 2, 3 ..., where the number is its low `bits` bits."""
    return ((number << 1) ^ -((number >> (bits - 1)) & 1)) & shift_right(-1, -bits)


@inline
def unzigzag(number: int) -> int:
    return shift_right(number, 1) ^ -(number & 1)


@inline
def ordered(word: int, bits: int) -> int:
    """Between a float's sign and magnitude and two's complement, either way. -0.0 is the lowest integer."""
    sign = 1 << (bits - 1)
    return -word | sign if word & sign else word


@inline
def zigzag_lanes(words: Vector, bits: int) -> Vector:
    return (words << 1) ^ (0 - (words >> (bits - 1)))


@inline
def unzigzag_lanes(words: Vector) -> Vector:
    return (words >> 1) ^ (0 - (words & 1))


@inline
def scattered(sample: int, step: int) -> int:
    """A place within the sample's own stretch. Evenly spaced samples would miss most periods, or see only one."""
    return sample * step + ((shift_right((sample * sample + 1) * GOLDEN, 32) * step) >> 32)


@routine
def write_varint(out: Pointer, offset: int, number: int) -> int:
    """Return the offset after the number."""
    while shift_right(number, 7):
        out[offset] = number | 0x80
        number, offset = shift_right(number, 7), offset + 1
    out[offset] = number
    return offset + 1


@routine
def read_varint(source: Pointer, offset: int) -> tuple[int, int]:
    """Return the number and the offset after it, which is past len(source) if the source ran out."""
    number = shift = 0
    while offset < len(source):
        number |= shift_left(source[offset] & 0x7F, shift)
        if source[offset] < 0x80:
            break
        offset, shift = offset + 1, shift + 7
    return number, offset + 1

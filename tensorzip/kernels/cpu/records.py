"""Unaligned loads and multiplicative hashing (Knuth, 1973).

Items of 1 to 8 bytes, with the width known only at run time: one compiled loop serves every dtype and pixel.
"""

import numpy as np

from tensorzip.kernels.language import Pointer, cast, inline, shift_right

GOLDEN = -0x61C8_8646_80B5_83EB  # 2**64 over the golden ratio. The top bits of a product with it are a good hash.


@inline
def read(data: Pointer, index: int, width: int) -> int:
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

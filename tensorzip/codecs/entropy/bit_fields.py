"""Reading numbers of different widths from a stream of bits, eight at a time, by a byte shuffle.

It is like the decoder of Stream VByte (Lemire, Kurz and Rupp, 2018), with offsets in bits.
"""

import numpy as np

from tensorzip.kernels.decorators import inline
from tensorzip.kernels.language import (
    Pointer,
    Vector,
    cast,
    convert,
    join,
    load,
    reduce_or,
    reinterpret,
    shuffle_bytes,
)

FIELDS = 8
MAX_WIDTH = 24
_EACH_BYTE = 0x0101_0101_0101_0101


@inline
def read(source: Pointer, offset: int, widths: Pointer) -> tuple[Vector, int]:
    """Eight uint32 that start at a bit offset, low bits first, and the offset after them.

    `widths` are bytes of up to MAX_WIDTH. It may look at 16 bytes beyond the last number.
    """
    ends = load(cast(widths, np.uint64), 1) * _EACH_BYTE  # In a vector, since those may wrap.
    # Each half of the numbers is picked from 16 bytes of its own.
    skipped = ((offset & 7) + (reduce_or(ends >> 24) & 0xFF)) >> 3
    window = join(load(source + (offset >> 3), 16), load(source + ((offset >> 3) + skipped), 16))
    start_bytes = (ends << 8) + (offset & 7) * _EACH_BYTE - 8 * skipped * (_EACH_BYTE << 32)
    starts = convert(reinterpret(start_bytes, np.uint8), np.uint32)
    words = shuffle_bytes(window, reinterpret((starts >> 3) * 0x0101_0101 + 0x0302_0100, np.uint8))
    masks = (1 << convert(load(widths, FIELDS), np.uint32)) - 1
    return (reinterpret(words, np.uint32) >> (starts & 7)) & masks, offset + reduce_or(ends >> 56)

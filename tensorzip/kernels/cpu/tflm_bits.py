"""Bit packing for TensorFlow Lite Micro's DECODE operator, whose streams start at the top bit of each byte."""

import numpy as np

from tensorzip.kernels.language import Pointer, cast, inline, kernel, shift_left, shift_right, swap_bytes


@kernel
def write_codes(symbols: Pointer, codes: Pointer, lengths: Pointer, out: Pointer) -> None:
    """Codes have at most 56 bits, and `out` has 8 bytes to spare."""
    pending = count = at = 0
    for i in range(len(symbols)):
        length = lengths[symbols[i]]
        pending, count = shift_left(pending, length) | codes[symbols[i]], count + length
        cast(out + at, np.int64)[0] = swap_bytes(shift_left(pending, -count))
        at, count = at + (count >> 3), count & 7


@inline
def peek(stream: Pointer, bit_offset: int, width: int) -> int:
    """The 1 to 56 bits from a bit offset. Past the end they are zeros."""
    at, word = bit_offset >> 3, 0
    if at + 8 <= len(stream):
        word = swap_bytes(cast(stream + at, np.int64)[0])
    else:
        for byte in range(len(stream) - at):
            word |= stream[at + byte] << (56 - 8 * byte)
    return shift_right(word << (bit_offset & 7), -width)

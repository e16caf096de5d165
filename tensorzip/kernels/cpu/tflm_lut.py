"""Look-up table (LUT) compression, as TensorFlow Lite Micro defines it.

Elements as indices into a table for each channel. Element `i` is in channel `i // run % channels`.
"""

import numpy as np

from tensorzip.kernels.cpu import records, tflm_bits
from tensorzip.kernels.language import Pointer, cast, fill, inline, kernel, stack

_SLOT_BITS = 11  # Sparse enough that a probe seldom misses, which the processor could not predict.
_SLOTS = 1 << _SLOT_BITS
_INFINITY = 0x7F80_0000


@kernel
def tabulate(values: Pointer, is_float: bool, channels: int, run: int, tables: Pointer, indices: Pointer) -> int:
    """List each channel's distinct values, ascending, in its row of `tables`, which has at most 128 columns.

    Return the length of the longest list, or `~channel` for a channel that does not fit.
    """
    slots, seen, ranks = stack(_SLOTS, np.int8), stack(128, np.int64), stack(128, np.uint8)
    room, size, step = len(tables) // channels, len(values) // channels, channels if run == 1 else 1
    longest = 0
    for channel in range(channels):
        fill(slots, 0xFF)
        count, first = 0, channel * run
        for i in range(first, first + size * step, step):
            slot = records.slot_of(values[i], _SLOT_BITS)
            while slots[slot] >= 0 and seen[slots[slot]] != values[i]:
                slot = (slot + 1) & (_SLOTS - 1)
            if slots[slot] < 0:
                if count == room:
                    return ~channel
                slots[slot], seen[count] = count, values[i]
                count += 1
            indices[i] = slots[slot]
        for number in range(count):
            rank = 0
            for other in range(count):
                rank += _order(seen[other], is_float) < _order(seen[number], is_float)
            ranks[number], tables[channel * room + rank] = rank, seen[number]
        for i in range(first, first + size * step, step):
            indices[i] = ranks[indices[i]]
        longest = max(longest, count)
    return longest


@inline
def _order(value: int, is_float: bool) -> int:
    """A key that sorts the bits of a float32 as NumPy sorts floats, NaN last, yet tells every pattern apart."""
    if not is_float or value >= 0:
        return value
    magnitude = value & 0x7FFF_FFFF
    return value & 0xFFFF_FFFF if magnitude > _INFINITY else ~magnitude


@kernel
def look_up(stream: Pointer, bits: int, tables: Pointer, stride: int, channels: int, run: int, out: Pointer) -> bool:
    """`tables` is the bytes of `channels * stride` values. Return whether every index was below `stride`."""
    values, channel, left = cast(tables, out), 0, run
    for i in range(len(out)):
        index = tflm_bits.peek(stream, i * bits, bits)
        if index >= stride:
            return False
        out[i] = values[channel * stride + index]
        left -= 1
        if not left:
            channel, left = channel + 1 if channel + 1 < channels else 0, run
    return True

"""Dictionary encoding, as in Apache Parquet: items as indices into the list of those that occur."""

import numpy as np

from tensorzip.kernels.cpu import records
from tensorzip.kernels.language import Pointer, bit_length, cast, fill, kernel


@kernel
def build(data: Pointer, width: int, indices: Pointer, values: Pointer, slots: Pointer) -> int:
    """Number the items as they first appear. Return how many differ, or -1 if they do not fit in `values`.

    `slots` is a hash table: its length is a power of two, and over twice that of `values`.
    """
    fill(slots, 0xFF)
    count, probes, bits = 0, 0, bit_length(len(slots) - 1)
    for i in range(len(indices)):
        value = records.read(data, i, width)
        slot = records.slot_of(value, bits)
        while slots[slot] >= 0 and values[slots[slot]] != value:
            slot, probes = (slot + 1) & (len(slots) - 1), probes + 1
        if slots[slot] < 0:
            if count == len(values):
                return -1
            slots[slot], values[count] = count, value
            count += 1
        if probes > 8 * len(indices):  # Values that all collide would take quadratic time.
            return -1
        indices[i] = slots[slot]
    return count


@kernel
def look_up(indices: Pointer, values: Pointer, width: int, out: Pointer) -> None:
    """Every index must be within `values`."""
    whole = max(0, len(indices) - 8)  # Before these, eight bytes always fit; the next item overwrites the excess.
    for i in range(whole):
        cast(out + i * width, np.int64)[0] = values[indices[i]]
    for i in range(whole, len(indices)):
        for byte in range(width):
            out[i * width + byte] = values[indices[i]] >> (8 * byte)


@kernel
def count(indices: Pointer, counts: Pointer) -> None:
    """Add to the count of each index. NumPy's `bincount` would first widen them all to 64 bits."""
    for i in range(len(indices)):
        counts[indices[i]] += 1

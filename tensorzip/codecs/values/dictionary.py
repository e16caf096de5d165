"""Dictionary encoding, as in Apache Parquet: items as indices into the list of those that occur."""

import numpy as np

from tensorzip.codecs.tree import Encode, Fill, Node, Step, read_numbers, require
from tensorzip.codecs.words import read_item, slot_of
from tensorzip.common import dtypes, memory, wire
from tensorzip.common.dtypes import UNSIGNED, Array, width_for
from tensorzip.common.wire import Bytes
from tensorzip.kernels.decorators import kernel
from tensorzip.kernels.language import Pointer, bit_length, cast, fill

MAX_ENTRIES = 1 << 16


def find(words: Array, group: int, limit: int) -> tuple[Array, Array] | None:
    """The distinct items of `group` words, as int64, and each item's index; or None if there are over `limit`."""
    indices, entries = memory.array((words.size // group,), UNSIGNED[2]), np.empty(limit, np.int64)
    slots = memory.array((4 << (limit.bit_length() - 1),), np.dtype(np.int32))
    distinct = build(dtypes.as_bytes(words), group * words.itemsize, indices, entries, slots)
    return (entries[:distinct], indices) if distinct > 0 else None


def encode(
    words: Array, group: int, entries: Array, indices: Array, keys: Array, encode_table: Encode, encode_indices: Encode
) -> Node:
    """Items as indices into a table that is sorted by `keys`, so that near values get near indices."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty_like(entries)
    ranks[order] = np.arange(len(order))
    ranked = memory.array(words.shape if group == 1 else words.shape[:-1], UNSIGNED[width_for(len(entries) - 1)])
    look_up(indices, ranks, ranked.itemsize, dtypes.as_bytes(ranked))
    table = entries[order].view(words.dtype).reshape(len(entries), -1)[:, :group].ravel()
    return Node(DICTIONARY, wire.varints(group, len(entries)), encode_table(table), encode_indices(ranked))


def by_channel(keys: Array, indices: Array, axis: int | None) -> Array:
    """Keys that put each channel's values together, if the channels share next to none, as after normalising each."""
    if axis is None:
        return keys
    used = np.zeros((indices.shape[axis], len(keys)), np.int64)
    for channel, counts in zip(np.moveaxis(indices, axis, 0), used, strict=True):
        count(np.ascontiguousarray(channel), counts)
    if np.count_nonzero(used) > 1.05 * len(keys):
        return keys
    return np.lexsort((keys, used.argmax(axis=0))).argsort()


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    group, count = read_numbers(parameters, 2)
    require(0 < group * out.itemsize <= 8 and out.size % group == 0)
    require(0 < count <= min(MAX_ENTRIES, out.size // group))
    fill(table := np.empty(count * group, out.dtype))
    fill(indices := memory.array((out.size // group,), UNSIGNED[width_for(count - 1)]))
    require(indices.max() < count)
    entries = np.zeros(count, np.int64)
    entries.view(out.dtype).reshape(count, -1)[:, :group] = table.reshape(count, group)
    look_up(indices, entries, group * out.itemsize, dtypes.as_bytes(out))


DICTIONARY = Step(19, "dictionary", decode, children=2)


@kernel(data="u8", indices="u16", values="i64", slots="i32")
def build(data: Pointer, width: int, indices: Pointer, values: Pointer, slots: Pointer) -> int:
    """Number the items as they first appear. Return how many differ, or -1 if they do not fit in `values`.

    `slots` is a hash table: its length is a power of two, and over twice that of `values`.
    """
    fill(slots, 0xFF)
    count, probes, bits = 0, 0, bit_length(len(slots) - 1)
    for i in range(len(indices)):
        value = read_item(data, i, width)
        slot = slot_of(value, bits)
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


@kernel(indices="u8 u16", values="i64", out="u8")
def look_up(indices: Pointer, values: Pointer, width: int, out: Pointer) -> None:
    """Every index must be within `values`."""
    whole = max(0, len(indices) - 8)  # Before these, eight bytes always fit; the next item overwrites the excess.
    for i in range(whole):
        cast(out + i * width, np.int64)[0] = values[indices[i]]
    for i in range(whole, len(indices)):
        for byte in range(width):
            out[i * width + byte] = values[indices[i]] >> (8 * byte)


@kernel(indices="u8 u16", counts="i64")
def count(indices: Pointer, counts: Pointer) -> None:
    """Add to the count of each index. NumPy's `bincount` would first widen them all to 64 bits."""
    for i in range(len(indices)):
        counts[indices[i]] += 1

"""TensorFlow Lite Micro's Huffman coding (Huffman, 1952): one prefix code, stored as the linked tables that decode it.

The code is canonical, with the leaves of each depth to the left of its branches. So the branches below any one are a
range at every depth, and the tree is known from its leaves by depth alone.
"""

from typing import Any

import numpy as np

from tensorzip.codecs.entropy import prefix_code
from tensorzip.codecs.protocol import CompressionResult
from tensorzip.codecs.tflm import runtime
from tensorzip.codecs.values import dictionary
from tensorzip.common import dtypes, float_modes
from tensorzip.common.dtypes import Array
from tensorzip.kernels.decorators import kernel
from tensorzip.kernels.language import Pointer, itemsize

METHOD = runtime.Method("huffman", 1, ("int8", "int16"))
_MAX_WIDTH = 15  # A leaf cannot consume more.
_WIDE_ENTRIES = 1


class HuffmanCompressor:
    """For an int8 or int16 tensor in which some values are much more common than others."""

    name = METHOD.name
    decode_type = METHOD.decode_type
    needs_whole_tensor = True

    @float_modes.standard
    def compress(self, array: Array) -> CompressionResult:
        symbols = dtypes.as_words(METHOD.checked(array))
        counts = np.zeros(1 << (8 * symbols.itemsize), np.int64)
        dictionary.count(symbols, counts)
        leaves = _leaves_by_depth(counts)

        codes, lengths, first = np.zeros_like(counts), np.zeros_like(counts), 0
        for depth, found in enumerate(leaves):
            codes[found], lengths[found] = first + np.arange(len(found)), depth
            first = 2 * (first + len(found))

        # An int8 code has at most 510 entries, so 16 bits always hold its links.
        entry_type = dtypes.UNSIGNED[2 * symbols.itemsize]
        entries, widths = _tables(leaves, 8 * entry_type.itemsize)
        header = METHOD.header(((widths[0] - 1) << 4) | (_WIDE_ENTRIES * (entry_type.itemsize == 4)))
        # The runtime reads 32-bit words, and its last look may go a table's width past the last code.
        nbytes = (int(counts @ lengths) + max(widths) + 31) // 32 * 4
        encoded = runtime.write_codes(symbols, codes, lengths, nbytes)
        return CompressionResult(encoded, header + np.array(entries, entry_type).tobytes())

    def decompress(self, result: CompressionResult, out: Array) -> None:
        decode(result.encoded_data, result.ancillary_data, out)


def decode(encoded: Any, ancillary: Any, out: Array, axis: int | None = None, zero_points: Any = None) -> None:
    """Fill `out` as the runtime does, from any prefix code. Channels and zero points play no part."""
    stream, parameters, body = METHOD.read(encoded, ancillary, out)
    entry_bytes = 4 if parameters[0] & _WIDE_ENTRIES else 2
    if len(body) % entry_bytes or entry_bytes < 2 * out.itemsize:
        raise METHOD.damage(f"{len(body):,} bytes of {8 * entry_bytes}-bit entries cannot decode {out.dtype}")
    entries = body.copy().view(dtypes.UNSIGNED[entry_bytes])  # The copy is aligned.
    if not _decode(stream, entries, (parameters[0] >> 4) + 1, dtypes.as_words(out)):
        raise METHOD.damage("a code leads outside the tables or past the end of the stream")


def _leaves_by_depth(counts: Array) -> list[Array]:
    """The symbols whose codes have 0, 1, 2... bits."""
    used = np.flatnonzero(counts)
    used = used[np.argsort(counts[used], kind="stable")]
    if len(used) == 1:
        return [used]
    depths, leaf_parents, node_parents = np.zeros((3, len(used) + 1), np.int64)
    _build_tree(np.append(counts[used], 0), len(used), depths, leaf_parents, node_parents)
    lengths = depths[leaf_parents[:-1]] + 1
    return [np.sort(used[lengths == length]) for length in range(lengths.max() + 1)]


def _best_widths(leaves: list[Array]) -> dict[int, Array]:
    """By depth, the width of the table at each branch that makes for the fewest entries in it and below it."""
    deepest, widths = len(leaves) - 1, {}
    totals = {deepest: np.zeros(1, np.int64)}  # By depth, running sums of those fewest entries over the branches.
    for depth in reversed(range(deepest)):
        branches = (len(leaves[depth + 1]) + len(totals[depth + 1]) - 1) // 2
        bounds, costs = np.arange(branches + 1), []
        for width in range(1, min(_MAX_WIDTH, deepest - depth) + 1):
            bounds = np.maximum(2 * bounds - len(leaves[depth + width]), 0)
            costs.append((1 << width) + np.diff(totals[depth + width][bounds]))
        widths[depth] = len(costs) - np.argmin(costs[::-1], 0)  # Of equals, the widest decodes fastest.
        totals[depth] = np.append(0, np.min(costs, 0).cumsum())
    return widths


def _tables(leaves: list[Array], entry_bits: int) -> tuple[list[int], list[int]]:
    """The entries of all tables, and the width of each table, root first."""
    is_leaf, count_shift = 1 << (entry_bits - 1), entry_bits - 5
    if len(leaves) == 1:  # A lone symbol takes no bits.
        return [is_leaf | int(leaves[0][0])] * 2, [1]
    widths = _best_widths(leaves)
    entries: list[int] = []
    tables = [(0, 0, int(widths[0][0]))]  # The depth, branch and width of each. It grows as links are written.
    end = 1 << tables[0][2]
    for depth, branch, width in tables:
        start, stop = branch, branch + 1
        for bits in range(1, width + 1):
            found = leaves[depth + bits]
            entries += (
                (is_leaf | (bits << count_shift) | found[2 * start : 2 * stop]).repeat(1 << (width - bits)).tolist()
            )
            start, stop = max(2 * start - len(found), 0), max(2 * stop - len(found), 0)
        for below in range(start, stop):
            next_width = int(widths[depth + width][below])
            tables.append((depth + width, below, next_width))
            entries.append(((next_width - 1) << count_shift) | (end - len(entries)))
            end += 1 << next_width
    return entries, [width for _, _, width in tables]


@kernel(leaves="i64", depths="i64", leaf_parents="i64", node_parents="i64")
def _build_tree(leaves: Pointer, used: int, depths: Pointer, leaf_parents: Pointer, node_parents: Pointer) -> None:
    prefix_code.build_tree(leaves, used, depths, leaf_parents, node_parents)


@kernel(stream="u8", entries="u16 u32 u32", out="u8 u8 u16")
def _decode(stream: Pointer, entries: Pointer, root_width: int, out: Pointer) -> bool:
    """Return whether all went well. Each link consumes a bit or more, so even a cycle of them ends with the stream."""
    count_shift, bit_offset = 8 * itemsize(entries) - 5, 0
    for i in range(len(out)):
        at, width = 0, root_width
        while True:
            at += runtime.peek(stream, bit_offset, width)
            if at >= len(entries):
                return False
            is_leaf, count = entries[at] >> (count_shift + 4), (entries[at] >> count_shift) & 15
            value = entries[at] & ((1 << count_shift) - 1)
            bit_offset += count if is_leaf else width
            if bit_offset > 8 * len(stream) or (is_leaf and count > width):
                return False
            if is_leaf:
                out[i] = value
                break
            at, width = at + value, count + 1
    return True

"""Canonical prefix codes (Schwartz and Kallick, 1964), length-limited by package-merge (Larmore and Hirschberg, 1990).

Choosing the lengths for bytes, storing them, and the codes that follow from them. PNG and TFLite Micro have codes of
their own, whose lengths come from Huffman's tree.
"""

import numpy as np

from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import Pointer, bit_length, fill, pick, stack

MAX_LENGTH = 11  # The decoder's table then takes half of a 32 KiB first-level cache.
_FIRST_SKIP = 12  # Nibbles from here up stand for 2, 8, 32 or 128 unused symbols.
_ROW = 512
_ALL_ROWS = MAX_LENGTH * _ROW
_NEVER = 1 << 60


@routine
def choose_lengths(counts: Pointer, lengths: Pointer) -> None:
    """The best lengths up to MAX_LENGTH, by package-merge. At least two counts must be above zero."""
    ranked, weights = stack(256, np.uint8), stack(257, np.int64)
    used = _sort_by_count(counts, ranked)
    for rank in range(used):
        weights[rank] = counts[ranked[rank]]
    weights[used] = _NEVER

    # Each level merges the symbols with pairs of the level below, and notes how many symbols lead up to each place.
    symbols_before = stack(_ALL_ROWS, np.uint16)
    merged, pairs = stack(_ROW, np.int64), stack(257, np.int64)
    pair_count = 0
    for level in range(MAX_LENGTH):
        pairs[pair_count] = _NEVER
        symbol = pair = 0
        for place in range(used + pair_count):
            is_symbol = weights[symbol] <= pairs[pair]
            merged[place] = pick(is_symbol, weights[symbol], pairs[pair])
            symbol += is_symbol
            pair += 1 - is_symbol
            symbols_before[level * _ROW + place] = symbol
        pair_count = (used + pair_count) // 2
        for pair in range(pair_count):
            pairs[pair] = merged[2 * pair] + merged[2 * pair + 1]

    fill(lengths, 0)
    taken = 2 * used - 2
    for level in range(MAX_LENGTH - 1, -1, -1):
        symbols = symbols_before[level * _ROW + taken - 1] if taken else 0
        for rank in range(symbols):
            lengths[ranked[rank]] += 1
        taken = 2 * (taken - symbols)


@inline
def build_tree(leaves: Pointer, used: int, depths: Pointer, leaf_parents: Pointer, node_parents: Pointer) -> None:
    """Huffman's method with two queues (van Leeuwen, 1976). A leaf's code has `depths[leaf_parents[leaf]] + 1` bits.

    `leaves` starts with `used` weights, at least two, lightest first. Every array needs room for `used + 1` elements.
    """
    nodes = depths  # It holds their weights at first.
    leaves[used] = _NEVER
    leaf = node = 0
    for parent in range(used - 1):
        nodes[parent], weight = _NEVER, 0
        for _ in range(2):
            is_leaf = leaves[leaf] <= nodes[node]
            weight += pick(is_leaf, leaves[leaf], nodes[node])
            leaf_parents[leaf] = node_parents[node] = parent
            leaf, node = leaf + is_leaf, node + 1 - is_leaf
        nodes[parent] = weight
    depths[used - 2] = 0
    for node in range(used - 3, -1, -1):
        depths[node] = depths[node_parents[node]] + 1


@routine
def _sort_by_count(counts: Pointer, ranked: Pointer) -> int:
    """List the symbols that occur, rarest first, and return their number."""
    keys = stack(256, np.int64)
    used = 0
    for symbol in range(256):
        keys[used] = (counts[symbol] << 8) | symbol
        used += counts[symbol] > 0
    # Quadratic, but it vectorises and never branches, which beats a sort at this size.
    for i in range(used):
        rank = 0
        for j in range(used):
            rank += keys[j] < keys[i]
        ranked[rank] = keys[i]
    return used


@routine
def assign_codes(lengths: Pointer, codes: Pointer) -> None:
    """Longer codes take the smaller values, and equal lengths go in symbol order; so every code is under 256."""
    next_code = stack(16, np.int64)
    fill(next_code, 0)
    for symbol in range(256):
        if lengths[symbol]:
            next_code[lengths[symbol]] += 1
    code = 0
    for length in range(MAX_LENGTH, 0, -1):
        next_code[length], code = code, (code + next_code[length]) >> 1
    for symbol in range(256):
        codes[symbol] = 0
        if lengths[symbol]:
            codes[symbol] = next_code[lengths[symbol]]
            next_code[lengths[symbol]] += 1


@routine
def write_lengths(lengths: Pointer, out: Pointer) -> int:
    """Store the lengths as nibbles, and return the bytes written."""
    nibbles = unused = 0
    for symbol in range(256):
        if lengths[symbol] == 0:
            unused += 1
            continue
        while True:
            if unused >= 2:
                scale = (bit_length(unused) - 2) // 2
                nibble, skipped = _FIRST_SKIP + scale, 2 << (2 * scale)
            else:
                nibble, skipped = (0, 1) if unused else (lengths[symbol], 0)
            out[nibbles >> 1] = out[nibbles >> 1] | (nibble << 4) if nibbles & 1 else nibble
            nibbles += 1
            unused -= skipped
            if not skipped:
                break
    return (nibbles + 1) >> 1


@routine
def read_lengths(source: Pointer, lengths: Pointer) -> int:
    """Read lengths until they make a complete code. Return the bytes read, or -1."""
    fill(lengths, 0)
    room = 1 << MAX_LENGTH
    nibbles = symbol = 0
    while room > 0 and symbol < 256 and nibbles < 2 * len(source):
        nibble = (source[nibbles >> 1] >> (4 * (nibbles & 1))) & 15
        nibbles += 1
        if nibble >= _FIRST_SKIP:
            symbol += 2 << (2 * (nibble - _FIRST_SKIP))
        else:
            lengths[symbol] = nibble
            symbol += 1
            room -= (1 << (MAX_LENGTH - nibble)) if nibble else 0
    return (nibbles + 1) >> 1 if room == 0 else -1

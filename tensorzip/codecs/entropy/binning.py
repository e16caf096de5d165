"""Choosing up to 256 bins for a set of words, as in Pcodec (Loncaric, 2025). The search is our own.

A bin is a range of 2**bits values that starts at a multiple of that. Words are first counted by key: their top nine
bits from the highest set one. Keys are the leaves of a binary trie, and the bins are the cut through that trie that
costs the fewest bits.
"""

import math

import numpy as np

from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import Pointer, bit_length, shift_left, shift_right, stack

MAX_BINS = 256
_KEY_BITS = 9
MAX_KEYS = (66 - _KEY_BITS) << (_KEY_BITS - 1)
_BITS_TO_STORE_A_BIN = 16.0
_MAX_DEPTH = 66


@inline
def key_of(word: int) -> int:
    shift = max(0, bit_length(word) - _KEY_BITS)
    return (shift << (_KEY_BITS - 1)) + shift_right(word, shift)


@inline
def _range_of(key: int) -> tuple[int, int]:
    """The lowest word with this key, and the bits that the key leaves open."""
    shift = max(0, (key >> (_KEY_BITS - 1)) - 1)
    return shift_left(key - (shift << (_KEY_BITS - 1)), shift), shift


@routine
def choose(counts: Pointer, total: int, max_bits: int, starts: Pointer, widths: Pointer) -> int:
    """Set each bin's start and bits, and return the number of bins. Both need room for a bin for each key."""
    count, bin_cost = MAX_BINS + 1, _BITS_TO_STORE_A_BIN
    while count > MAX_BINS:
        count = _best_cut(counts, total, max_bits, bin_cost, starts, widths)
        bin_cost *= 2
    return count


@routine
def _best_cut(counts: Pointer, total: int, max_bits: int, bin_cost: float, starts: Pointer, widths: Pointer) -> int:
    # The subtrees on the trie's right edge: their first bin, lowest word, number of words and best cost.
    first_bins, lowest = stack(_MAX_DEPTH, np.int64), stack(_MAX_DEPTH, np.int64)
    sizes, costs = stack(_MAX_DEPTH, np.int64), stack(_MAX_DEPTH, np.float64)
    depth = bin_count = 0
    for key in range(len(counts) + 1):
        is_end = key == len(counts)
        if not is_end and counts[key] == 0:
            continue
        start, bits = _range_of(key)

        # Join subtrees that are closer to each other than to this key, into one bin if that is cheaper.
        while depth > 1:
            left, right = depth - 2, depth - 1
            span = bit_length(lowest[left] ^ lowest[right])
            if not is_end and span > bit_length(lowest[right] ^ start):
                break
            sizes[left] += sizes[right]
            costs[left] += costs[right]
            depth -= 1
            as_one = sizes[left] * (span + math.log2(total / sizes[left])) + bin_cost
            if span <= max_bits and as_one <= costs[left]:
                costs[left], bin_count = as_one, first_bins[left] + 1
                starts[bin_count - 1], widths[bin_count - 1] = lowest[left] & -(1 << span), span

        if not is_end:
            starts[bin_count], widths[bin_count] = start, bits
            first_bins[depth], lowest[depth], sizes[depth] = bin_count, start, counts[key]
            costs[depth] = counts[key] * (bits + math.log2(total / counts[key])) + bin_cost
            depth, bin_count = depth + 1, bin_count + 1
    return bin_count

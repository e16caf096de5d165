"""Choosing up to 256 bins for a set of words.

Words are first counted by key: their top `seen` bits from the highest set one, leaving out at least the lowest
`unseen`. Keys are the leaves of a binary trie, and the bins are the cut through that trie that costs the fewest bits.
"""

import math

import numpy as np

from tensorzip.kernels.support.bits import bit_length, shift_left, shift_right, trailing_zeros
from tensorzip.kernels.support.jit import inline, routine
from tensorzip.kernels.support.pointer import Pointer, stack

MAX_BINS = 256
MAX_KEYS = 1 << 16
MAX_OFFSET_BITS = 56
# A tally is the number of words with a key and the OR of those words. A bin is its first key, its lowest possible
# word, and the mask of the bits in which its words may differ from that.
TALLY_FIELDS, BIN_FIELDS = 2, 3
_BITS_TO_STORE_A_BIN = 22.0
_MAX_DEPTH = 66


@inline
def key_of(word: int, seen: int, unseen: int) -> int:
    shift = max(unseen, bit_length(word) - seen)
    return shift_left(shift - unseen, seen - 1) + shift_right(word, shift)


@routine
def choose(tallies: Pointer, total: int, seen: int, unseen: int, bins: Pointer) -> int:
    """Fill `bins`, which has room for one for each key, and return their number."""
    count, bin_cost = MAX_BINS + 1, _BITS_TO_STORE_A_BIN
    while count > MAX_BINS:
        count = _best_cut(tallies, total, seen, unseen, bin_cost, bins)
        bin_cost *= 2
    return count


@routine
def _best_cut(tallies: Pointer, total: int, seen: int, unseen: int, bin_cost: float, bins: Pointer) -> int:
    # The subtrees on the trie's right edge: their first bin, their words' count, OR and first prefix, and best cost.
    first_bins, counts = stack(_MAX_DEPTH, np.int64), stack(_MAX_DEPTH, np.int64)
    unions, prefixes = stack(_MAX_DEPTH, np.int64), stack(_MAX_DEPTH, np.int64)
    costs = stack(_MAX_DEPTH, np.float64)
    key_count = len(tallies) // TALLY_FIELDS
    depth = bin_count = 0
    for key in range(key_count + 1):
        if key < key_count and tallies[TALLY_FIELDS * key] == 0:
            continue
        union = tallies[TALLY_FIELDS * key + 1] if key < key_count else 0
        shift = max(unseen, bit_length(union) - seen)
        prefix = shift_left(shift_right(union, shift), shift)

        # Join subtrees that are closer to each other than to this key, into one bin if that is cheaper.
        while depth > 1:
            left, right = depth - 2, depth - 1
            span = bit_length(prefixes[left] ^ prefixes[right])
            if key < key_count and span > bit_length(prefixes[right] ^ prefix):
                break
            counts[left] += counts[right]
            unions[left] |= unions[right]
            costs[left] += costs[right]
            depth -= 1
            if span <= MAX_OFFSET_BITS:
                mask = _offset_mask(unions[left], span)
                as_one = _cost(counts[left], total, mask) + bin_cost
                if as_one <= costs[left]:
                    costs[left], bin_count = as_one, first_bins[left] + 1
                    joined = bins + BIN_FIELDS * first_bins[left]
                    joined[1], joined[2] = unions[left] & ~mask, mask

        if key < key_count:
            mask, added = _offset_mask(union, shift), bins + BIN_FIELDS * bin_count
            added[0], added[1], added[2] = key, prefix, mask
            first_bins[depth], counts[depth] = bin_count, tallies[TALLY_FIELDS * key]
            unions[depth], prefixes[depth] = union, prefix
            costs[depth] = _cost(counts[depth], total, mask) + bin_cost
            depth, bin_count = depth + 1, bin_count + 1
    return bin_count


@inline
def _offset_mask(union: int, span: int) -> int:
    """The run of bits, below `span`, outside which every word has zeros."""
    low_bits = union & (shift_left(1, span) - 1)
    return shift_left(1, bit_length(low_bits)) - (low_bits & -low_bits) if low_bits else 0


@inline
def _cost(count: int, total: int, mask: int) -> float:
    offset_bits = bit_length(mask) - trailing_zeros(mask) if mask else 0
    return count * (offset_bits + math.log2(total / count))

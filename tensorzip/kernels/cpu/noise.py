"""A quick test, of our own, that floats are independent draws, as weights are. Others get the full search."""

import numpy as np

from tensorzip.kernels.cpu import statistics
from tensorzip.kernels.cpu.records import GOLDEN
from tensorzip.kernels.language import Pointer, cast, fill, inline, itemsize, kernel, routine, shift_right, stack

_PAIRS = 192
_SLOT_BITS = 12
_SLOTS = 1 << _SLOT_BITS
_LONGEST_RUN = 512
_SPARSE = 0.04  # The share of one value at which a bitmap may pay.


@kernel
def is_noise(words: Pointer, exponent_bits: int, bits_a_word: float, west: int, north: int, other: int) -> bool:
    """`bits_a_word` is what a predictor must get below. The last three arguments are the neighbours' strides, or 0.

    No address depends on the words' values, so they may change meanwhile.
    """
    below = 8 * itemsize(words) - exponent_bits - 2
    if _are_related(words, west, below) or _are_related(words, north, below) or _are_related(words, other, below):
        near = statistics.neighbours(cast(words, np.uint8), itemsize(words), True, west, north, other)
        if min(near[1], near[2], near[3], near[4], near[5]) < bits_a_word:
            return False
    if _repeats(words):
        return False
    if itemsize(words) == 4 and statistics.decimal_places(cast(words, np.float32), 9) >= 0:
        return False
    _, common_share, _, entropy = statistics.values(cast(words, np.uint8), itemsize(words))
    return common_share < _SPARSE and entropy + 1.5 >= bits_a_word


@routine
def _are_related(words: Pointer, stride: int, below: int) -> bool:
    """Whether neighbours often have the same sign, exponent and top bit of mantissa. In weights, one pair in 16 has."""
    step, alike = (len(words) - stride) // _PAIRS, 0
    for pair in range(_PAIRS if stride and step else 0):
        i = statistics.scattered(pair, step)
        alike += (words[i] ^ words[i + stride]) >> below == 0
    return 6 * alike > _PAIRS


@routine
def _repeats(words: Pointer) -> bool:
    """Whether either of two runs of words occurs again. Any copy spans one of the evenly spaced probes."""
    run, seen = min(_LONGEST_RUN, len(words) // 16), stack(_SLOTS, np.uint32)
    first, second, found = len(words) // 4 // run * run + 1, 5 * len(words) // 8 // run * run + 1, 0
    fill(seen, 0)
    for i in range(run - 1):
        for digest in _digest(words + (first + i)), _digest(words + (second + i)):
            seen[shift_right(digest, -_SLOT_BITS)] = digest >> 20
    for i in range(0, len(words) - 8, run):
        digest = _digest(words + i)
        found += seen[shift_right(digest, -_SLOT_BITS)] == (digest >> 20) & 0xFFFF_FFFF
        seen[shift_right(digest, -_SLOT_BITS)] = digest >> 20
    return found > 0


@inline
def _digest(words: Pointer) -> int:
    window = cast(words, np.int64)
    return (window[0] ^ shift_right(window[1], 7)) * GOLDEN

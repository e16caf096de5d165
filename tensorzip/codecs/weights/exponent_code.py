"""The code for the exponents of weights, a Golomb-Rice code (Golomb, 1966) of their ranks. Its choice is our own.

Each rank starts with a class of 2 or 3 bits. The classes from `short` up share the later ranks, and are followed by a
number in unary. That comes within 0.015 bits of Huffman on real models, and needs only byte shuffles.
"""

import numpy as np

from tensorzip.codecs.entropy import prefix_code
from tensorzip.codecs.entropy.histogram import count_bytes
from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import (
    Pointer,
    itemsize,
    load,
    reduce_add,
    reduce_or,
    splat,
    stack,
    store,
    trailing_zeros,
)

RANKS = 16
# The header's bytes. From EXPONENTS_AT on is each rank's exponent.
CLASS_BITS, SHORT, LOW_BITS, EXPONENTS_AT = range(4)
HEADER_BYTES = EXPONENTS_AT + RANKS
MAX_LOW_BITMAPS = 7

_RUNS, _RUN = 256, 8
_SAMPLES = _RUNS * _RUN
_PATCH_BITS = 24
# For each quality, the bits for each byte of a word that may be lost against Huffman.
_MOST_LOST = (0.22, 0.025)


@inline
def rank_step(header: Pointer) -> int:
    """How many ranks there are from one unary number to the next."""
    return (1 << header[CLASS_BITS]) - header[SHORT]


@routine
def choose(words: Pointer, quality: int, header: Pointer) -> int:
    """Fill the header from a sample and return the highest exponent; or -1, unless the words are like weights."""
    counts, top_shift = stack(256, np.int64), 8 * itemsize(words) - 16
    sampled, step = stack(_SAMPLES, np.uint8), len(words) // _RUNS
    any_ones = any_zeros = signs = splat(0, words, _RUN)
    for run in range(_RUNS):
        lanes = load(words + (run * step + ((((run * 40503) & 0xFFFF) * (step - _RUN)) >> 16)), _RUN)
        any_ones, any_zeros = any_ones | lanes, any_zeros | (lanes ^ -1)
        signs += lanes >> (top_shift + 15)
        store(sampled + run * _RUN, lanes >> (top_shift + 7))
    count_bytes(sampled, counts)
    ones, zeros, negative = reduce_or(any_ones), reduce_or(any_zeros), reduce_add(signs)
    dead = trailing_zeros(ones)
    low_bits, odd = top_shift - dead, 0
    for run in range(_RUNS):
        odd += (words[run * step] >> (dead & 63)) & 1
    mantissa = (1 << (top_shift + 7)) - (1 << dead) if low_bits >= 0 else -1
    has_both_signs = 4 * itemsize(words) * min(negative, _SAMPLES - negative) > _SAMPLES
    is_noise = ones & zeros & mantissa == mantissa and has_both_signs and 3 * abs(2 * odd - _RUNS) < _RUNS
    if not is_noise or MAX_LOW_BITMAPS < low_bits < 16:
        return -1
    top = _rank(counts, header + EXPONENTS_AT)
    header[LOW_BITS] = low_bits
    return top if _choose_classes(counts, quality, itemsize(words), header) else -1


@routine
def _rank(counts: Pointer, exponents: Pointer) -> int:
    """List 16 neighbouring exponents, the commonest first, and return the highest."""
    top = inside = most = 0
    for high in range(256):
        inside += counts[high] - (counts[high - RANKS] if high >= RANKS else 0)
        # A sample misses the largest weights, so one more exponent is allowed for where that costs nothing.
        if inside > most or (inside == most and high == top + 1 and counts[top]):
            top, most = high, inside
    top = max(top, RANKS - 1)
    for exponent in range(top - RANKS + 1, top + 1):
        rank = 0
        for other in range(top - RANKS + 1, top + 1):
            rank += (counts[other] << 8) + other > (counts[exponent] << 8) + exponent
        exponents[rank] = exponent
    return top


@routine
def _choose_classes(counts: Pointer, quality: int, width: int, header: Pointer) -> bool:
    lengths, huffman = stack(256, np.uint8), 0
    if counts[header[EXPONENTS_AT + 1]] == 0:
        return False
    prefix_code.choose_lengths(counts, lengths)
    for exponent in range(256):
        huffman += counts[exponent] * lengths[exponent]
    if quality == 0 and _cost(counts, header, 3, 7) - huffman < _MOST_LOST[0] * width * _SAMPLES:
        header[CLASS_BITS], header[SHORT] = 3, 7
        return True
    header[CLASS_BITS], header[SHORT] = 2, 3 if _cost(counts, header, 2, 3) <= _cost(counts, header, 2, 2) else 2
    return _cost(counts, header, 2, header[SHORT]) - huffman < _MOST_LOST[min(quality, 1)] * width * _SAMPLES


@routine
def _cost(counts: Pointer, header: Pointer, class_bits: int, short: int) -> int:
    bits, patched = class_bits * _SAMPLES, _SAMPLES
    for rank in range(RANKS):
        count = counts[header[EXPONENTS_AT + rank]]
        patched -= count
        bits += count * (1 + (rank - short) // ((1 << class_bits) - short)) if rank >= short else 0
    return bits + _PATCH_BITS * max(patched - 1, 0)  # One may be chance.

"""Writing DEFLATE's blocks (RFC 1951) from a list of symbols.

Literals, lengths, distances and their extra bits are all symbols of one alphabet, so that counting and writing them
never branch.
"""

import numpy as np

from tensorzip.codecs.entropy import prefix_code
from tensorzip.kernels.decorators import routine
from tensorzip.kernels.language import (
    Pointer,
    bit_length,
    copy,
    count_ones,
    fill,
    load,
    mask_to_bits,
    stack,
)
from tensorzip.pictures.png.deflate_bits import GROUP, LONGEST_CODE, put, turned, write_symbols

END, FIRST_LENGTH, FIRST_DISTANCE = 256, 257, 288
PLAIN_BITS = 320  # The symbol PLAIN_BITS + (1 << n) + value stands for a value in n bits, up to 7.
_ALPHABET = PLAIN_BITS + 256
_ALL_COUNTS = 4 * _ALPHABET
_LITERALS_AND_LENGTHS, _DISTANCES = 286, 30
_WORTH_SAMPLING, _SAMPLE_STEP = 32768, 11
_LONGEST_STORED = 0xFFFF
_REPEAT, _FEW_ZEROS, _MANY_ZEROS = 16, 17, 18
_HEADER_ORDER = np.array([16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15], np.uint8)
_PLAIN_LENGTHS = np.array([max(value.bit_length() - 1, 0) for value in range(256)], np.uint8)


@routine
def write_block(symbols: Pointer, data: Pointer, is_final: bool, writer: Pointer, out: Pointer) -> None:
    """The symbols, whose last is END, in Huffman codes; or the data that they stand for, if that is shorter."""
    counts, lengths, codes = stack(_ALL_COUNTS, np.uint32), stack(_ALPHABET, np.uint8), stack(_ALPHABET, np.uint16)
    is_literal = len(symbols) > _WORTH_SAMPLING and 2 * len(data) < 3 * len(symbols)  # As in a photograph.
    _count(symbols, is_literal, counts)
    if is_literal:
        _choose_grouped_lengths(counts[:FIRST_DISTANCE], lengths)
    else:
        _choose_lengths(counts[:FIRST_DISTANCE], LONGEST_CODE, lengths)
    _choose_lengths(counts[FIRST_DISTANCE:PLAIN_BITS], LONGEST_CODE, lengths + FIRST_DISTANCE)
    _assign_codes(lengths[:FIRST_DISTANCE], codes)
    _assign_codes(lengths[FIRST_DISTANCE:PLAIN_BITS], codes + FIRST_DISTANCE)
    for value in range(256):
        lengths[PLAIN_BITS + value] = length = _PLAIN_LENGTHS[value]
        codes[PLAIN_BITS + value] = turned(value & ((1 << length) - 1), length)
    start, left_over = writer[0], writer[1]
    put(is_final + 4, 3, writer, out)
    _write_lengths(lengths, writer, out)
    write_symbols(symbols, lengths[:_ALPHABET], codes, is_literal, writer, out)
    if writer[0] - start > 8 * len(data) + 32:
        writer[0], writer[1] = start, left_over
        write_stored(data, is_final, writer, out)


@routine
def write_stored(data: Pointer, is_final: bool, writer: Pointer, out: Pointer) -> None:
    """This ends on a byte boundary, with or without any data."""
    for start in range(0, max(len(data), 1), _LONGEST_STORED):
        size = min(len(data) - start, _LONGEST_STORED)
        put(int(is_final and start + size == len(data)), 3, writer, out)
        put(0, -writer[0] & 7, writer, out)
        put(size | ((size ^ 0xFFFF) << 16), 32, writer, out)
        copy(data + start, out + (writer[0] >> 3), size)
        writer[0] += 8 * size


@routine
def _count(symbols: Pointer, is_sampled: bool, counts: Pointer) -> None:
    # Four tables, so that a run of one symbol is not one long chain of increments.
    fill(counts, 0)
    whole = len(symbols) & -8
    for i in range(0, whole, 8 * _SAMPLE_STEP if is_sampled else 8):
        for j in range(8):
            counts[(j & 3) * _ALPHABET + symbols[i + j]] += 1
    for i in range(whole, len(symbols)):
        counts[symbols[i]] += 1
    for symbol in range(_ALPHABET):
        counts[symbol] += counts[_ALPHABET + symbol] + counts[2 * _ALPHABET + symbol] + counts[3 * _ALPHABET + symbol]
    if is_sampled:
        for symbol in range(FIRST_DISTANCE + _DISTANCES):
            counts[symbol] = _SAMPLE_STEP * counts[symbol] + (not _LITERALS_AND_LENGTHS <= symbol < FIRST_DISTANCE)


@routine
def _write_lengths(lengths: Pointer, writer: Pointer, out: Pointer) -> None:
    """A block's header."""
    literals, distances = _LITERALS_AND_LENGTHS, _DISTANCES
    while literals > FIRST_LENGTH and not lengths[literals - 1]:
        literals -= 1
    while not lengths[FIRST_DISTANCE + distances - 1]:
        distances -= 1
    listed, steps, extras = stack(PLAIN_BITS, np.uint8), stack(PLAIN_BITS, np.uint8), stack(PLAIN_BITS, np.uint16)
    copy(lengths, listed, literals)
    copy(lengths + FIRST_DISTANCE, listed + literals, distances)
    step_count = _shorten_runs(listed[: literals + distances], steps, extras)

    counts, step_lengths, step_codes = stack(19, np.uint32), stack(19, np.uint8), stack(19, np.uint16)
    fill(counts, 0)
    for i in range(step_count):
        counts[steps[i]] += 1
    _choose_lengths(counts, 7, step_lengths)
    _assign_codes(step_lengths, step_codes)
    sent = 19
    while sent > 4 and not step_lengths[_HEADER_ORDER[sent - 1]]:
        sent -= 1
    put((literals - FIRST_LENGTH) | ((distances - 1) << 5) | ((sent - 4) << 10), 14, writer, out)
    for i in range(sent):
        put(step_lengths[_HEADER_ORDER[i]], 3, writer, out)
    for i in range(step_count):
        length, extra_bits = step_lengths[steps[i]], _PLAIN_LENGTHS[extras[i]]
        put(turned(step_codes[steps[i]], length), length, writer, out)
        put(extras[i] - (1 << extra_bits), extra_bits, writer, out)


@routine
def _shorten_runs(lengths: Pointer, steps: Pointer, extras: Pointer) -> int:
    count = i = 0
    while i < len(lengths):
        length, run = lengths[i], 1
        longest = min(len(lengths) - i, 138 if length == 0 else 6 if i and lengths[i - 1] == length else 1)
        while run < longest and lengths[i + run] == length:
            run += 1
        if run < 3:
            steps[count], extras[count], run = length, 1, 1
        elif length:
            steps[count], extras[count] = _REPEAT, 4 + run - 3
        elif run < 11:
            steps[count], extras[count] = _FEW_ZEROS, 8 + run - 3
        else:
            steps[count], extras[count] = _MANY_ZEROS, 128 + run - 11
        count, i = count + 1, i + run
    return count


@routine
def _choose_grouped_lengths(counts: Pointer, lengths: Pointer) -> None:
    """Each group of large residuals is taken for one symbol, and then shares out that symbol's codes."""
    total = 0
    for symbol in range(len(counts)):
        total += counts[symbol]
        if GROUP < symbol < 256 - GROUP and symbol % GROUP:
            counts[symbol & -GROUP], counts[symbol] = counts[symbol & -GROUP] + counts[symbol], 0
    floor, longest = ((GROUP * total) >> LONGEST_CODE) + 1, LONGEST_CODE + 1
    while longest > LONGEST_CODE:
        for first in range(GROUP, 256 - GROUP, GROUP):
            counts[first] = max(counts[first], floor)
        _choose_lengths(counts, LONGEST_CODE, lengths)
        floor, longest = floor + floor // 2 + 1, 0
        for first in range(GROUP, 256 - GROUP, GROUP):
            fill(lengths[first : first + GROUP], lengths[first] + bit_length(GROUP - 1))
            longest = max(longest, lengths[first])


@routine
def _choose_lengths(counts: Pointer, limit: int, lengths: Pointer) -> None:
    """Of a complete code.

    Rare symbols are made to look less rare until no code is over the limit. That loses next to nothing, and takes a
    fraction of the time of package-merge.
    """
    keys, ranked = stack(PLAIN_BITS, np.int32), stack(PLAIN_BITS, np.int32)
    used = total = 0
    for symbol in range(len(counts)):
        keys[used] = (counts[symbol] << 9) | symbol
        used, total = used + (counts[symbol] > 0), total + counts[symbol]
    for symbol in range(2):
        if used < 2 and not counts[symbol]:
            keys[used] = symbol
            used += 1
    _sort(keys[:used], ranked)
    fill(lengths[: len(counts)], 0)
    floor = (total >> limit) + 1
    while _set_lengths(ranked[:used], floor, lengths) > limit:
        floor *= 2


@routine
def _assign_codes(lengths: Pointer, codes: Pointer) -> None:
    next_code = stack(16, np.int64)
    fill(next_code, 0)
    for symbol in range(len(lengths)):
        next_code[lengths[symbol]] += 1
    code = 0
    for length in range(1, LONGEST_CODE + 1):
        next_code[length], code = code, 2 * (code + next_code[length])
    for symbol in range(len(lengths)):
        codes[symbol] = next_code[lengths[symbol]] if lengths[symbol] else 0
        next_code[lengths[symbol]] += 1


@routine
def _sort(keys: Pointer, ranked: Pointer) -> None:
    """Quadratic, but it vectorises and never branches. No two keys are equal."""
    whole = (len(keys) + 31) & -32
    padded = stack(PLAIN_BITS, np.int32)
    fill(padded, 0x7F)
    copy(keys, padded, len(keys))
    for i in range(len(keys)):
        smaller = 0
        for j in range(0, whole, 32):
            smaller += count_ones(mask_to_bits(load(padded + j, 32) < keys[i]))
        ranked[smaller] = keys[i]


@routine
def _set_lengths(ranked: Pointer, floor: int, lengths: Pointer) -> int:
    """Huffman's lengths, with no count taken for less than `floor`. Returns the longest."""
    used = len(ranked)
    leaves, depths = stack(PLAIN_BITS, np.int64), stack(PLAIN_BITS, np.int64)
    leaf_parents, node_parents = stack(PLAIN_BITS, np.int32), stack(PLAIN_BITS, np.int32)
    for rank in range(used):
        leaves[rank] = max(ranked[rank] >> 9, floor)
    prefix_code.build_tree(leaves, used, depths, leaf_parents, node_parents)
    longest = 0
    for rank in range(used):
        length = lengths[ranked[rank] & 511] = depths[leaf_parents[rank]] + 1
        longest = max(longest, length)
    return longest

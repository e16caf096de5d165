"""Writing DEFLATE's blocks (RFC 1951) from a list of symbols.

Literals, lengths, distances and their extra bits are all symbols of one alphabet, so that counting and writing them
never branch. A writer is two integers: the bits written so far, and those of them that do not yet fill a byte.
"""

import numpy as np

from tensorzip.codecs.entropy import prefix_code
from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import (
    Pointer,
    cast,
    copy,
    count_ones,
    fill,
    load,
    mask_to_bits,
    shift_left,
    shift_right,
    stack,
)

END, FIRST_LENGTH, FIRST_DISTANCE = 256, 257, 288
PLAIN_BITS = 320  # The symbol PLAIN_BITS + (1 << n) + value stands for a value in n bits, up to 7.
_ALPHABET = PLAIN_BITS + 256
_ALL_COUNTS = 4 * _ALPHABET
_LITERALS_AND_LENGTHS, _DISTANCES = 286, 30
_LONGEST_CODE = 14  # Four then fit in a word, with the bits that are left over.
_WORTH_SAMPLING = 32768
_LONGEST_STORED = 0xFFFF
_REPEAT, _FEW_ZEROS, _MANY_ZEROS = 16, 17, 18
_HEADER_ORDER = np.array([16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15], np.uint8)
_PLAIN_LENGTHS = np.array([max(value.bit_length() - 1, 0) for value in range(256)], np.uint8)
_REVERSED = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


@routine
def write_block(symbols: Pointer, data: Pointer, is_final: bool, writer: Pointer, out: Pointer) -> None:
    """The symbols, whose last is END, in Huffman codes; or the data that they stand for, if that is shorter."""
    counts, lengths, codes = stack(_ALL_COUNTS, np.uint32), stack(_ALPHABET, np.uint8), stack(_ALPHABET, np.uint16)
    # Where nearly all are literals, as in a photograph, a sample tells enough.
    _count(symbols, len(symbols) > _WORTH_SAMPLING and 2 * len(data) < 3 * len(symbols), counts)
    _make_code(counts[:FIRST_DISTANCE], _LONGEST_CODE, lengths, codes)
    _make_code(counts[FIRST_DISTANCE:PLAIN_BITS], _LONGEST_CODE, lengths + FIRST_DISTANCE, codes + FIRST_DISTANCE)
    for value in range(256):
        lengths[PLAIN_BITS + value] = _PLAIN_LENGTHS[value]
        codes[PLAIN_BITS + value] = value & ((1 << _PLAIN_LENGTHS[value]) - 1)
    start, left_over = writer[0], writer[1]
    _put(is_final + 4, 3, writer, out)
    _write_lengths(lengths, codes, writer, out)
    _write_symbols(symbols, lengths, codes, writer, out)
    if writer[0] - start > 8 * len(data) + 32:
        writer[0], writer[1] = start, left_over
        write_stored(data, is_final, writer, out)


@routine
def write_stored(data: Pointer, is_final: bool, writer: Pointer, out: Pointer) -> None:
    """This ends on a byte boundary, with or without any data."""
    for start in range(0, max(len(data), 1), _LONGEST_STORED):
        size = min(len(data) - start, _LONGEST_STORED)
        _put(int(is_final and start + size == len(data)), 3, writer, out)
        _put(0, -writer[0] & 7, writer, out)
        _put(size | ((size ^ 0xFFFF) << 16), 32, writer, out)
        copy(data + start, out + (writer[0] >> 3), size)
        writer[0] += 8 * size


@inline
def _put(value: int, count: int, writer: Pointer, out: Pointer) -> None:
    held = writer[0] & 7
    word = writer[1] | shift_left(value, held)
    cast(out + (writer[0] >> 3), np.int64)[0] = word
    writer[0], writer[1] = writer[0] + count, shift_right(word, (held + count) & 56)


@routine
def _count(symbols: Pointer, is_sampled: bool, counts: Pointer) -> None:
    # Four tables, so that a run of one symbol is not one long chain of increments.
    fill(counts, 0)
    whole = len(symbols) & -8
    for i in range(0, whole, 56 if is_sampled else 8):
        for j in range(8):
            counts[(j & 3) * _ALPHABET + symbols[i + j]] += 1
    for i in range(whole, len(symbols)):
        counts[symbols[i]] += 1
    for symbol in range(_ALPHABET):
        counts[symbol] += counts[_ALPHABET + symbol] + counts[2 * _ALPHABET + symbol] + counts[3 * _ALPHABET + symbol]
    if is_sampled:
        for symbol in range(FIRST_DISTANCE + _DISTANCES):
            counts[symbol] = 7 * counts[symbol] + (not _LITERALS_AND_LENGTHS <= symbol < FIRST_DISTANCE)


@routine
def _write_symbols(symbols: Pointer, lengths: Pointer, codes: Pointer, writer: Pointer, out: Pointer) -> None:
    """Codes enter a word at its top. An entry has its length in the lowest bits, which four codes do not reach."""
    entries = stack(_ALPHABET, np.int64)
    for symbol in range(_ALPHABET):
        entries[symbol] = (shift_left(codes[symbol], 63 - lengths[symbol]) << 1) | lengths[symbol]
    start, position, whole = out + (writer[0] >> 3), writer[0] & 7, len(symbols) & -8
    word = shift_left(writer[1], -position)
    for i in range(0, whole, 8):
        front, front_bits = _four_codes(symbols + i, entries)
        back, back_bits = _four_codes(symbols + (i + 4), entries)
        bits = front_bits + back_bits
        if (bits & 0xFF) > 4 * _LONGEST_CODE:
            word, position = _append(front, front_bits, word, position, start)
            front, bits = 0, back_bits
        word, position = _append(shift_right(front, back_bits) | back, bits, word, position, start)
    writer[0], writer[1] = (writer[0] & -8) + position, shift_right(word, -(position & 7)) if position & 7 else 0
    for i in range(whole, len(symbols)):
        _put(codes[symbols[i]], lengths[symbols[i]], writer, out)


@inline
def _four_codes(symbols: Pointer, entries: Pointer) -> tuple[int, int]:
    codes = bits = entries[symbols[0]]
    for i in range(1, 4):
        entry = entries[symbols[i]]
        codes, bits = shift_right(codes, entry) | entry, bits + entry
    return codes, bits


@inline
def _append(codes: int, bits: int, word: int, position: int, out: Pointer) -> tuple[int, int]:
    at = position >> 3
    word, position = shift_right(word, bits) | (codes & -16), (position + bits) & 0xFFFF_FFFF
    cast(out + at, np.int64)[0] = shift_right(word, 8 * at - position)
    return word, position


@routine
def _write_lengths(lengths: Pointer, codes: Pointer, writer: Pointer, out: Pointer) -> None:
    """A block's header. The codes of the plain bits are borrowed from its alphabet."""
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
    _make_code(counts, 7, step_lengths, step_codes)
    sent = 19
    while sent > 4 and not step_lengths[_HEADER_ORDER[sent - 1]]:
        sent -= 1
    _put((literals - FIRST_LENGTH) | ((distances - 1) << 5) | ((sent - 4) << 10), 14, writer, out)
    for i in range(sent):
        _put(step_lengths[_HEADER_ORDER[i]], 3, writer, out)
    for i in range(step_count):
        length, extra = step_lengths[steps[i]], PLAIN_BITS + extras[i]
        _put(step_codes[steps[i]] | shift_left(codes[extra], length), length + lengths[extra], writer, out)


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
def _make_code(counts: Pointer, limit: int, lengths: Pointer, codes: Pointer) -> None:
    """A complete canonical code, with its bits in the order of writing.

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

    next_code = stack(16, np.int64)
    fill(next_code, 0)
    for rank in range(used):
        next_code[lengths[ranked[rank] & 511]] += 1
    code = 0
    for length in range(1, limit + 1):
        next_code[length], code = code, code + (next_code[length] << (16 - length))
    for symbol in range(len(counts)):
        length = lengths[symbol]
        if length:
            code = next_code[length]
            codes[symbol] = _REVERSED[code >> 8] | (_REVERSED[code & 0xFF] << 8)
            next_code[length] += 1 << (16 - length)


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

"""A fast DEFLATE encoder (RFC 1951) for filtered pixels.

Runs are found a vector at a time. Between them a hash table is probed, ever more seldom while that finds nothing. A
match is taken only if it looks cheaper than its literals, which in a photograph it seldom is.
"""

import numpy as np

from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import (
    Pointer,
    bit_length,
    cast,
    fill,
    load,
    mask_to_bits,
    shift_right,
    stack,
    store,
    trailing_zeros,
)
from tensorzip.pictures.png.deflate_blocks import (
    END,
    FIRST_DISTANCE,
    FIRST_LENGTH,
    PLAIN_BITS,
    write_block,
    write_stored,
)

MARGIN = 128  # Bytes behind the data, which are cleared and read.
_WINDOW, _SHORTEST, _LONGEST = 32768, 3, 258
_BLOCK_SYMBOLS, _FLAT_BLOCK_SYMBOLS = 100_000, 24_000  # A flat picture's content changes sooner.
_SYMBOL_ROOM = _BLOCK_SYMBOLS + 1024
_SLOT_BITS = 14
_SLOTS = 1 << _SLOT_BITS
WORK_BYTES = 2 * (_SLOTS + _SYMBOL_ROOM)
_HASH_FACTOR = 0x1E35_A7BD_9E37_79B1
_FIRST_MISSES, _MOST_MISSES = 256, 4096  # Each eight lengthen the step between probes by a byte.
_NOTED = 8  # Positions at the start of a match that later ones can find.
_LONGEST_MATCH = 64 * _LONGEST  # Its symbols fit in the room behind a full block.
_SAMPLES, _SAMPLE_STEP = 1024, 761
# Costs are in quarters of a bit.
_RUN_COST, _MATCH_COST = 4 * 10, 4 * 9


def _length_symbols(length: int) -> int:
    """The symbol of a match's length, and above it that of its extra bits."""
    rest = max(length - _SHORTEST, 0)
    bits = max(rest.bit_length() - 3, 0)
    code, extra = (28, 1) if length == _LONGEST else (4 * bits + (rest >> bits), (1 << bits) + rest % (1 << bits))
    return (FIRST_LENGTH + code) | ((PLAIN_BITS + extra) << 16)


_LENGTH_SYMBOLS = np.array([_length_symbols(length) for length in range(_LONGEST + 1)], np.int64)


def room_for(size: int) -> int:
    """The most that `compress` writes: stored blocks, and a coded one that it then takes back."""
    return size + size // 1024 + 512 + 2 * min(2 * size, _SYMBOL_ROOM)


@kernel(data="u8", work="u8", out="u8")
def compress(data: Pointer, start: int, searches: bool, is_final: bool, work: Pointer, out: Pointer) -> int:
    """Deflate all from `start` to the MARGIN, up to a byte boundary, and return the size.

    What comes before `start` is what the decoder has just seen. Without `searches`, the only matches are runs.
    """
    end = len(data) - MARGIN
    slots, symbols = cast(work, np.uint16)[:_SLOTS], cast(work, np.uint16) + _SLOTS
    costs, writer = stack(256, np.uint8), stack(2, np.int64)
    fill(data + end, 0)
    fill(slots, 0)
    fill(writer, 0)
    misses = _FIRST_MISSES
    while start < end:
        is_flat = _estimate_costs(data[start : min(start + 2 * _BLOCK_SYMBOLS, end)], costs)
        stop, count, misses = _parse(data, start, searches, is_flat, misses, costs, slots, symbols)
        symbols[count] = END
        write_block(symbols[: count + 1], data[start:stop], is_final and stop == end, writer, out)
        start = stop
    if not is_final and writer[0] & 7:
        write_stored(data[:0], False, writer, out)
    return (writer[0] + 7) >> 3


@routine
def _estimate_costs(data: Pointer, costs: Pointer) -> bool:
    """Of each literal, from a sample that leaves out the flat parts. Returns whether a third of it is flat."""
    counts = stack(256, np.int32)
    fill(counts, 0)
    seen = flat = 0
    for i in range(0, len(data) - 16, _SAMPLE_STEP):
        if not _word(data, i) | _word(data, i + 8):
            flat += 1
        elif seen < _SAMPLES:
            seen += 8
            for j in range(8):
                counts[data[i + j]] += 1
    for byte in range(256):
        costs[byte] = max(_log2(seen + 128) - _log2(counts[byte] + 1), 4)
    return 3 * flat * _SAMPLE_STEP >= len(data)


@inline
def _log2(value: int) -> int:
    """In quarters, roughly, and plus a constant."""
    bits = bit_length(value)
    return 4 * bits + shift_right(value << 3, bits)


@routine
def _parse(
    data: Pointer,
    start: int,
    searches: bool,
    is_flat: bool,
    misses: int,
    costs: Pointer,
    slots: Pointer,
    symbols: Pointer,
) -> tuple[int, int, int]:
    """List a block's symbols. Returns where it stops, their number, and the misses so far.

    Flat parts take no time, so a picture that has many can afford to probe more often and for shorter matches.
    """
    end = len(data) - MARGIN
    shortest_run = min(max(_RUN_COST // costs[0], _SHORTEST if is_flat else 5), 16)
    unhashed_bits, reward = (32, 4) if is_flat else (16, 2)
    most = _FLAT_BLOCK_SYMBOLS if is_flat else _BLOCK_SYMBOLS
    listed, at, count = start, max(start, 1), 0  # Literals wait from `listed` up to `at`.
    run, probe, stop = -1, at if searches else end, min(end, start + most)
    while at < stop:
        if run < at:
            run = _find_run(data, at, stop, shortest_run)
        length = distance = 0
        probe = max(probe, at)
        while probe < run:
            length, distance, gain = _probe(data, probe, end, unhashed_bits, costs, slots)
            if gain > 0:
                at, misses = probe, max(misses - ((gain * reward) >> 2), 0)
                break
            length, misses = 0, min(misses + 1 + (misses >> 9), _MOST_MISSES)
            probe += 1 + (misses >> 3)
        if not length:
            at = run
            if at >= stop:
                break
            length, distance = _match_length(data, at, 1, end), 1
            if length < _SHORTEST:  # The rest of it was in the margin.
                break
            if is_flat and searches:
                probe, misses = 0, misses if length < 12 else 0
                longer, farther, gain = _probe(data, at, end, unhashed_bits, costs, slots) if length < 12 else (0, 0, 0)
                if gain > length * costs[data[at]]:
                    length, distance = longer, farther
        while at > listed and at > distance and data[at - 1] == data[at - 1 - distance] and length < _LONGEST_MATCH:
            at, length = at - 1, length + 1
        if is_flat and distance > 1:
            for i in range(at + 1, at + min(length, _NOTED)):
                slots[_slot(_word(data, i) << unhashed_bits)] = i
        count = _list_match(length, distance, symbols, _list_literals(data, listed, at, symbols, count))
        listed = at = at + length
        stop = min(end, listed + max(most - count, 0))
    return stop, _list_literals(data, listed, stop, symbols, count), misses


@inline
def _slot(key: int) -> int:
    return shift_right(key * _HASH_FACTOR, 64 - _SLOT_BITS)


@inline
def _word(data: Pointer, at: int) -> int:
    word: int = cast(data + at, np.int64)[0]
    return word


@inline
def _find_run(data: Pointer, at: int, stop: int, shortest: int) -> int:
    """Where that many bytes first repeat the one before them, or else `stop`."""
    half = (shortest + 1) >> 1
    quarter = (half + 1) >> 1
    eighth = (quarter + 1) >> 1
    while at < stop:
        starts = mask_to_bits(load(data + at, 64) == load(data + (at - 1), 64))
        starts &= shift_right(starts, eighth - 1)
        starts &= shift_right(starts, quarter - eighth)
        starts &= shift_right(starts, half - quarter)
        starts &= shift_right(starts, shortest - half)
        if starts:
            at += trailing_zeros(starts)
            return min(at, stop)
        at += 65 - shortest
    return stop


@inline
def _probe(
    data: Pointer, at: int, end: int, unhashed_bits: int, costs: Pointer, slots: Pointer
) -> tuple[int, int, int]:
    """The length and distance of a match, and about what it would gain."""
    key = _word(data, at) << unhashed_bits
    distance = min(((at - slots[_slot(key)] - 1) & (_WINDOW - 1)) + 1, at)
    slots[_slot(key)] = at
    if key != _word(data, at - distance) << unhashed_bits:
        return 0, distance, 0
    length = _match_length(data, at, distance, end)
    first_four = costs[data[at]] + costs[data[at + 1]] + costs[data[at + 2]] + costs[data[at + 3]]
    rest = costs[data[at + 4]] + costs[data[at + (length >> 1)]] + 2 * costs[data[at + length - 1]]
    gain = first_four + (((min(length, 32) - 4) * rest) >> 2) - _MATCH_COST - 4 * bit_length(distance >> 2)
    return length, distance, gain if length >= _SHORTEST else 0


@inline
def _match_length(data: Pointer, at: int, distance: int, end: int) -> int:
    length, most = 0, min(end - at, _LONGEST_MATCH)
    while length < most:
        differences = mask_to_bits(load(data + (at + length), 32) != load(data + (at + length - distance), 32))
        if differences:
            length += trailing_zeros(differences)
            break
        length += 32
    return min(length, most)


@inline
def _list_literals(data: Pointer, start: int, stop: int, symbols: Pointer, count: int) -> int:
    store(symbols + count, load(data + start, 64))
    for i in range(64, stop - start, 64):
        store(symbols + (count + i), load(data + (start + i), 64))
    return count + stop - start


@inline
def _list_match(length: int, distance: int, symbols: Pointer, count: int) -> int:
    bits = max(bit_length(distance - 1) - 2, 0)
    extra, low_bits = (distance - 1) & ((1 << bits) - 1), min(bits, 7)
    code = FIRST_DISTANCE + 2 * bits + ((distance - 1) >> bits)
    low, high = PLAIN_BITS + (1 << low_bits) + (extra & 127), PLAIN_BITS + (1 << (bits - low_bits)) + (extra >> 7)
    distance_symbols, distance_count = code | (low << 16) | (high << 32), 1 + (bits > 0) + (bits > 7)
    while length:
        part = length if length <= _LONGEST else min(_LONGEST, length - _SHORTEST)
        cast(symbols + count, np.int64)[0] = _LENGTH_SYMBOLS[part]
        count += 1 + ((part > 10) & (part < _LONGEST))
        cast(symbols + count, np.int64)[0] = distance_symbols
        count, length = count + distance_count, length - part
    return count

"""Huffman coding (Huffman, 1952), in several streams like Zstandard's literals (RFC 8878).

This is the fast entropy coder: one prefix code, and many short bit streams that are decoded six at a time.
"""

import numpy as np

from tensorzip.codecs.entropy import prefix_code
from tensorzip.codecs.entropy.prefix_code import MAX_LENGTH
from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import (
    Pointer,
    Vector,
    cast,
    copy,
    fill,
    itemsize,
    load,
    mask_to_bits,
    minimum,
    reinterpret,
    shift_left,
    shift_right,
    splat,
    stack,
    store,
    swap_bytes,
    trailing_zeros,
)

STREAM_SYMBOLS = 4096
_PAIR_TABLE_BYTES = 8 << 16
WORK_BYTES = 2 * STREAM_SYMBOLS + _PAIR_TABLE_BYTES
_LANES = 6
_MIN_BYTES = 8
_CODES_PER_WORD = 5  # A word read at any bit offset holds 56 good bits.

# A table entry is up to six symbols, then a byte with their number and a byte with their total length.
_COUNT_BYTE, _LENGTH_BYTE = 6, 7
_ENTRY_LANES, _SHORT_ENTRY_LANES = 4, 16  # Entries that are made at once.
# A short entry is one symbol above its length. It is quicker to make and to use, so it serves few or long codes.
_LONG_CODE_BITS, _FEW_SYMBOLS = 5.5, 1024
_TABLE_ENTRIES = (1 << MAX_LENGTH) + _ENTRY_LANES
_BY_LENGTH = 256 * (MAX_LENGTH + 1)
_WORD_SYMBOLS = 6 * _CODES_PER_WORD  # At most.
_UNCHECKED_WORDS = 16  # That are decoded between two looks at whether a lane is full.
_LANE_BYTES = STREAM_SYMBOLS + _UNCHECKED_WORDS * _WORD_SYMBOLS + 32
_ALL_LANE_BYTES = _LANES * _LANE_BYTES
_DECODER_BYTES = _ALL_LANE_BYTES + 8 * _TABLE_ENTRIES


@inline
def stream_layout(symbol_count: int) -> tuple[int, int]:
    """The number of streams, a multiple of six, and the symbols in each but the last few."""
    streams = -(-symbol_count // (_LANES * STREAM_SYMBOLS)) * _LANES
    return streams, -(-symbol_count // (8 * streams)) * 8


@routine
def encode(symbols: Pointer, lengths: Pointer, out: Pointer, limit: int) -> int:
    """Return the bytes written, or -1 if they would exceed `limit`. `out` needs WORK_BYTES beyond that."""
    codes = stack(256, np.int64)
    prefix_code.assign_codes(lengths, codes)
    pairs = cast(out + ((limit + WORK_BYTES - _PAIR_TABLE_BYTES) & -64), np.int64)
    _build_pair_table(codes, lengths, pairs)

    streams, per_stream = stream_layout(len(symbols))
    written = prefix_code.write_lengths(lengths, out)
    sizes = cast(out + written, np.uint16)
    written += 2 * streams
    for stream in range(streams):
        if written >= limit:
            return -1
        start = min(stream * per_stream, len(symbols))
        stop = min(start + per_stream, len(symbols))
        sizes[stream] = _write_stream(symbols[start:stop], pairs, codes, out + written)
        written += sizes[stream]
    out[written] = 0  # The decoder marks the lowest bit of each word that it reads; this byte takes the last mark.
    return written + 1 if written < limit else -1


@inline
def _build_pair_table(codes: Pointer, lengths: Pointer, pairs: Pointer) -> None:
    """For each two symbols read as one uint16: their codes in the top bits, and their length in the low byte."""
    low, high = 256, 0
    for symbol in range(256):
        codes[symbol] = shift_left(codes[symbol], -lengths[symbol]) | lengths[symbol]
        if lengths[symbol]:
            low, high = min(low, symbol), symbol
    for second in range(low, high + 1):
        if lengths[second]:
            tail = splat(codes[second] & ~0xFF, np.uint64, 4)
            for first in range(low & -4, high + 1, 4):
                heads = load(cast(codes, np.uint64) + first, 4)
                store(pairs + ((second << 8) | first), heads + lengths[second] + (tail >> (heads & 0xFF)))


@routine
def _write_stream(symbols: Pointer, pairs: Pointer, codes: Pointer, out: Pointer) -> int:
    pending = used = written = 0
    whole = len(symbols) // 8 * 8
    for i in range(0, whole, 8):
        two = cast(symbols + i, np.uint16)
        a, b, c, d = pairs[two[0]], pairs[two[1]], pairs[two[2]], pairs[two[3]]
        # An entry serves as its own shift count, and the lengths that it drags along stay in the low byte.
        back, length = c | shift_right(d, c), (a + b + c + d) & 0xFF
        if length <= 56:
            group = a | shift_right(b | shift_right(back, b), a)
            pending, used, written = _append(out, pending, used, written, group, length)
        else:
            pending, used, written = _append(out, pending, used, written, a | shift_right(b, a), (a + b) & 0xFF)
            pending, used, written = _append(out, pending, used, written, back, (c + d) & 0xFF)
    for i in range(whole, len(symbols)):
        code = codes[symbols[i]]
        pending, used, written = _append(out, pending, used, written, code, code & 0xFF)
    return written + (used > 0)


@inline
def _append(out: Pointer, pending: int, used: int, written: int, bits: int, length: int) -> tuple[int, int, int]:
    """Add up to 56 bits to the `used` top bits of `pending`, and write out the whole bytes."""
    pending |= shift_right(bits & ~0xFF, used)
    cast(out + written, np.int64)[0] = swap_bytes(pending)
    used += length
    return shift_left(pending, used & 56), used & 7, written + (used >> 3)


@routine
def decode(source: Pointer, symbols: Pointer) -> int:
    """Fill `symbols`. Return the bytes read, or -1 if the source is malformed."""
    # One buffer, since LLVM puts off stores that cannot touch the table, and then runs out of registers.
    lengths, work = stack(256, np.uint8), stack(_DECODER_BYTES, np.uint8)
    lanes, table = work[:_ALL_LANE_BYTES], cast(work + _ALL_LANE_BYTES, np.uint64)
    described = prefix_code.read_lengths(source, lengths)
    streams, per_stream = stream_layout(len(symbols))
    offset = described + 2 * streams
    if described < 0 or offset >= len(source):
        return -1
    sizes, end = cast(source + described, np.uint16), offset + 1
    for stream in range(streams):
        end += sizes[stream]
    if end > len(source):
        return -1
    by_length, counts = stack(_BY_LENGTH, np.uint8), stack(16, np.int64)
    _sort_by_length(lengths, by_length, counts)
    is_short = 8 * (end - offset) > _LONG_CODE_BITS * (len(symbols) - _FEW_SYMBOLS)
    if is_short:
        _fill_table(by_length, counts, MAX_LENGTH, table, cast(table, np.uint16), True)
    else:
        _build_table(by_length, counts, table)

    starts = stack(_LANES, np.int64)
    for first in range(0, streams, _LANES):
        for lane in range(_LANES):
            starts[lane] = offset
            offset += sizes[first + lane]
        if is_short:
            _read_singly(source[:end], starts, cast(table, np.uint8), lanes, per_stream)
        else:
            _read_streams(source[:end], starts, table, lanes, per_stream)
        for lane in range(_LANES):
            start = min((first + lane) * per_stream, len(symbols))
            copy(lanes + lane * _LANE_BYTES, symbols + start, min(per_stream, len(symbols) - start))
    return end


@inline
def _sort_by_length(lengths: Pointer, by_length: Pointer, counts: Pointer) -> None:
    """A row of 256 for the symbols of each length, and how many each row has."""
    fill(counts, 0)
    for first in range(0, 256, 64):
        used = mask_to_bits(load(lengths + first, 64) != 0)
        while used:
            symbol, used = first + trailing_zeros(used), used & (used - 1)
            length = lengths[symbol]
            by_length[256 * length + counts[length]] = symbol
            counts[length] += 1


@routine
def _build_table(by_length: Pointer, counts: Pointer, table: Pointer) -> None:
    """For every MAX_LENGTH bits, the whole codes that they start with."""
    shortest = 1
    while not counts[shortest]:
        shortest += 1

    # A table for `width` bits is one code followed by the table for the bits left, so build up from width zero.
    narrower = stack(_TABLE_ENTRIES, np.uint64)
    for width in range(MAX_LENGTH + 1 - shortest):
        _fill_table(by_length, counts, width, narrower, narrower + (1 << width), False)
    _fill_table(by_length, counts, MAX_LENGTH, narrower, table, True)


@inline
def _fill_table(
    by_length: Pointer, counts: Pointer, width: int, narrower: Pointer, table: Pointer, is_final: bool
) -> None:
    """In the order of `prefix_code.assign_codes`. What a vector writes past a code's entries, the next one covers."""
    at = 1 << width
    for length in range(1, width + 1):
        at -= counts[length] << (width - length)
    fill(table[:at], 0)  # These bits start a longer code.
    for length in range(width, 0, -1):
        size = 1 << (width - length)
        for number in range(counts[length]):
            symbol = by_length[256 * length + number]
            if itemsize(table) == 2:
                for i in range(0, size, _SHORT_ENTRY_LANES):
                    store(table + (at + i), splat((symbol << 8) | length, table, _SHORT_ENTRY_LANES))
            else:
                for i in range(0, size, _ENTRY_LANES):
                    rests = load(narrower + (size + i), _ENTRY_LANES)
                    store(table + (at + i), _entry(symbol, length, rests) if is_final else _rest(symbol, length, rests))
            at += size


@inline
def _rest(symbol: int, length: int, rests: Vector) -> Vector:
    """An entry of a narrower table, which forgets all but its first five symbols.

    From the low end: a nibble with their number, five with the total length of the first one to five, and the symbols.
    """
    count = reinterpret(minimum(reinterpret((rests & 7) + 1, np.int32), 5), np.uint64)
    return ((rests >> 24) << 32) + ((rests & 0xF_FFF0) << 4) + count + ((symbol << 24) + length * 0x11_1110)


@inline
def _entry(symbol: int, length: int, rests: Vector) -> Vector:
    head = symbol | (1 << (8 * _COUNT_BYTE)) | (length << (8 * _LENGTH_BYTE))
    symbols, count, total = rests >> 24, rests & 7, (rests >> 20) & 15
    return (symbols << 8) + (count << (8 * _COUNT_BYTE)) + (total << (8 * _LENGTH_BYTE)) + head


@inline
def _read_streams(source: Pointer, positions: Pointer, table: Pointer, out: Pointer, count: int) -> None:
    """Decode `count` symbols into each lane.

    Each look-up waits for the one before, so the processor needs several streams to stay busy; six fit its registers.
    A stream that finishes early runs on into its lane's spare bytes, which leaves no special case for the end.
    """
    written, bits, left = stack(_LANES, np.int64), stack(_LANES, np.int64), count
    for lane in range(_LANES):
        written[lane], bits[lane] = 0, 1
    safe_words = _safe_words(source, positions)
    while left > 0:
        for _ in range(min(1 + left // _WORD_SYMBOLS, _UNCHECKED_WORDS)):
            _refill(source, positions, bits, safe_words > 0)
            safe_words -= 1
            for _ in range(_CODES_PER_WORD):
                for lane in range(_LANES):
                    entry = table + shift_right(bits[lane], 64 - MAX_LENGTH)
                    number, length = cast(entry, np.uint8)[_COUNT_BYTE], cast(entry, np.uint8)[_LENGTH_BYTE]
                    cast(out + (lane * _LANE_BYTES + written[lane]), np.int64)[0] = entry[0]
                    written[lane], bits[lane] = written[lane] + number, shift_left(bits[lane], length)
        left = 0
        for lane in range(_LANES):
            written[lane] = min(written[lane], count)
            left = max(left, count - written[lane])


@inline
def _safe_words(source: Pointer, positions: Pointer) -> int:
    """How many words each stream can read without a check. A word moves it on by under 8 bytes."""
    return (len(source) - positions[_LANES - 1]) // 8


@inline
def _refill(source: Pointer, positions: Pointer, bits: Pointer, is_safe: bool) -> None:
    """What follows in each stream, above a marker that later tells how far into the word we got."""
    if is_safe:
        for lane in range(_LANES):
            used = trailing_zeros(bits[lane])
            positions[lane] += used >> 3
            bits[lane] = shift_left(swap_bytes(cast(source + positions[lane], np.int64)[0]) | 1, used & 7)
        return
    for lane in range(_LANES):
        offset = 8 * positions[lane] + trailing_zeros(bits[lane])
        positions[lane], start = offset >> 3, min(offset >> 3, len(source) - _MIN_BYTES)
        word, skipped = swap_bytes(cast(source + start, np.int64)[0]), 8 * (positions[lane] - start)
        bits[lane] = shift_left((shift_left(word, skipped) if skipped < 64 else 0) | 1, offset & 7)  # Zeros follow.


@inline
def _read_singly(source: Pointer, positions: Pointer, table: Pointer, out: Pointer, count: int) -> None:
    """As `_read_streams`, with short entries. The lanes then keep in step."""
    bits, safe_words = stack(_LANES, np.int64), _safe_words(source, positions)
    for lane in range(_LANES):
        bits[lane] = 1
    for first in range(0, count, _CODES_PER_WORD):
        _refill(source, positions, bits, safe_words > 0)
        safe_words -= 1
        for i in range(_CODES_PER_WORD):
            for lane in range(_LANES):
                entry = table + 2 * shift_right(bits[lane], 64 - MAX_LENGTH)
                bits[lane] = shift_left(bits[lane], entry[0])
                out[lane * _LANE_BYTES + first + i] = entry[1]

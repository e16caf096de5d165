"""Huffman coding (Huffman, 1952), in several streams like Zstandard's literals (RFC 8878).

This is the fast entropy coder: one prefix code, and many short bit streams that are decoded six at a time.
"""

import numpy as np

from tensorzip.codecs.entropy import prefix_code
from tensorzip.codecs.entropy.prefix_code import MAX_LENGTH
from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import (
    Pointer,
    cast,
    copy,
    load,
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
_ENTRY_SYMBOLS = 6
_COUNT_BYTE, _LENGTH_BYTE = 6, 7
_TABLE_ENTRIES = 1 << MAX_LENGTH
_LANE_BYTES = STREAM_SYMBOLS + 64
_ALL_LANE_BYTES = _LANES * _LANE_BYTES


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
    lengths, table = stack(256, np.uint8), stack(_TABLE_ENTRIES, np.int64)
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
    _build_table(lengths, table)

    starts, lanes = stack(_LANES, np.int64), stack(_ALL_LANE_BYTES, np.uint8)
    for first in range(0, streams, _LANES):
        for lane in range(_LANES):
            starts[lane] = 8 * offset
            offset += sizes[first + lane]
        _read_streams(source[:end], starts, table, lanes, per_stream)
        for lane in range(_LANES):
            start = min((first + lane) * per_stream, len(symbols))
            copy(lanes + lane * _LANE_BYTES, symbols + start, min(per_stream, len(symbols) - start))
    return end


@routine
def _build_table(lengths: Pointer, table: Pointer) -> None:
    """For every MAX_LENGTH bits, the whole codes that they start with."""
    codes, used = stack(256, np.int64), stack(256, np.uint8)
    prefix_code.assign_codes(lengths, codes)
    used_count, shortest = 0, MAX_LENGTH
    for symbol in range(256):
        used[used_count] = symbol
        used_count += lengths[symbol] > 0
        shortest = min(shortest, lengths[symbol] or MAX_LENGTH)

    # A table for `width` bits is one code followed by the table for the bits left, so build up from width zero.
    narrower = stack(_TABLE_ENTRIES, np.int64)
    for width in range(MAX_LENGTH + 1):
        if MAX_LENGTH - shortest < width < MAX_LENGTH:  # No code leaves this many bits.
            continue
        target = table if width == MAX_LENGTH else narrower + (1 << width)
        for i in range(min(1 << width, used_count)):  # Only the first entries can be the start of a longer code.
            target[i] = 0
        for i in range(used_count):
            symbol = used[i]
            left = width - lengths[symbol]
            if left >= 0:
                rests, entries = narrower[1 << left : 2 << left], target + (codes[symbol] << left)
                _prepend(symbol, lengths, rests, entries, shortest == 1)  # Otherwise at most five codes fit.


@inline
def _prepend(symbol: int, lengths: Pointer, rests: Pointer, entries: Pointer, can_overflow: bool) -> None:
    head = symbol | (1 << (8 * _COUNT_BYTE)) | (lengths[symbol] << (8 * _LENGTH_BYTE))
    for i in range(len(rests)):
        entries[i] = head + ((rests[i] & 0xFF_FFFF_FFFF) << 8) + ((rests[i] >> 48) << 48)
    if can_overflow:
        for i in range(len(rests)):
            if (rests[i] >> (8 * _COUNT_BYTE)) & 0xFF == _ENTRY_SYMBOLS:  # Its last symbol fell off the end.
                entries[i] -= (1 << (8 * _COUNT_BYTE)) | (lengths[(rests[i] >> 40) & 0xFF] << (8 * _LENGTH_BYTE))


@inline
def _read_streams(source: Pointer, positions: Pointer, table: Pointer, out: Pointer, count: int) -> None:
    """Decode `count` symbols into each lane.

    Each look-up waits for the one before, so the processor needs several streams to stay busy; six fit its registers.
    A stream that finishes early runs on into its lane's spare bytes, which leaves no special case for the end.
    """
    last_word = len(source) - _MIN_BYTES
    a = b = c = d = e = f = 0
    while min(a, b, c, d, e, f) < count:
        a, a_bits = min(a, count), _refill(source, positions + 0, last_word)
        b, b_bits = min(b, count), _refill(source, positions + 1, last_word)
        c, c_bits = min(c, count), _refill(source, positions + 2, last_word)
        d, d_bits = min(d, count), _refill(source, positions + 3, last_word)
        e, e_bits = min(e, count), _refill(source, positions + 4, last_word)
        f, f_bits = min(f, count), _refill(source, positions + 5, last_word)
        for _ in range(_CODES_PER_WORD):
            a, a_bits = _look_up(table, out + 0 * _LANE_BYTES, a, a_bits)
            b, b_bits = _look_up(table, out + 1 * _LANE_BYTES, b, b_bits)
            c, c_bits = _look_up(table, out + 2 * _LANE_BYTES, c, c_bits)
            d, d_bits = _look_up(table, out + 3 * _LANE_BYTES, d, d_bits)
            e, e_bits = _look_up(table, out + 4 * _LANE_BYTES, e, e_bits)
            f, f_bits = _look_up(table, out + 5 * _LANE_BYTES, f, f_bits)
        positions[0] += trailing_zeros(a_bits)
        positions[1] += trailing_zeros(b_bits)
        positions[2] += trailing_zeros(c_bits)
        positions[3] += trailing_zeros(d_bits)
        positions[4] += trailing_zeros(e_bits)
        positions[5] += trailing_zeros(f_bits)


@inline
def _refill(source: Pointer, offset: Pointer, last_word: int) -> int:
    """The bits at an offset, with a marker below them that later tells how far into the word we got."""
    byte = min(offset[0] >> 3, last_word)
    bits = shift_left(swap_bytes(cast(source + byte, np.int64)[0]) | 1, offset[0] - 8 * byte)
    offset[0] = 8 * byte
    return bits


@inline
def _look_up(table: Pointer, out: Pointer, written: int, bits: int) -> tuple[int, int]:
    entry = table + shift_right(bits, 64 - MAX_LENGTH)
    fields = cast(entry, np.uint8)
    count, length = fields[_COUNT_BYTE], fields[_LENGTH_BYTE]
    cast(out + written, np.int64)[0] = entry[0]
    return written + count, shift_left(bits, length)

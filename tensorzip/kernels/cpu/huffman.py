"""The fast entropy coder: one prefix code, and many short bit streams that are decoded four at a time."""

import numpy as np

from tensorzip.kernels.cpu import prefix_code
from tensorzip.kernels.cpu.histogram import count_bytes
from tensorzip.kernels.cpu.prefix_code import MAX_LENGTH, MAX_STORED_BYTES
from tensorzip.kernels.support.bits import shift_left, shift_right, swap_bytes, trailing_zeros
from tensorzip.kernels.support.jit import inline, routine
from tensorzip.kernels.support.pointer import Pointer, cast, copy, stack

STREAM_SYMBOLS = 4096
WRITE_SLACK = 16  # `encode` may scribble this far past the size that it returns.
_LANES = 4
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
    """The number of streams, a multiple of four, and the symbols in each but the last few."""
    streams = -(-symbol_count // (_LANES * STREAM_SYMBOLS)) * _LANES
    return streams, -(-symbol_count // (8 * streams)) * 8


@routine
def encode(symbols: Pointer, out: Pointer, limit: int) -> int:
    """Return the bytes written, or -1 if they might exceed `limit`. At least two symbols must differ."""
    counts, lengths, codes = stack(256, np.int64), stack(256, np.uint8), stack(256, np.int64)
    count_bytes(symbols, counts)
    prefix_code.choose_lengths(counts, lengths)
    prefix_code.assign_codes(lengths, codes)
    description = stack(MAX_STORED_BYTES, np.uint8)
    described = prefix_code.write_lengths(lengths, description)

    streams, per_stream = stream_layout(len(symbols))
    bits = 0
    for symbol in range(256):
        bits += counts[symbol] * lengths[symbol]
    if described + 3 * streams + bits // 8 + 1 > limit:
        return -1

    copy(description, out, described)
    sizes, written = cast(out + described, np.uint16), described + 2 * streams
    for stream in range(streams):
        start = min(stream * per_stream, len(symbols))
        stop = min(start + per_stream, len(symbols))
        sizes[stream] = _write_stream(symbols[start:stop], codes, lengths, out + written)
        written += sizes[stream]
    out[written] = 0  # The decoder marks the lowest bit of each word that it reads; this byte takes the last mark.
    return written + 1


@inline
def _write_stream(symbols: Pointer, codes: Pointer, lengths: Pointer, out: Pointer) -> int:
    pending = position = 0
    whole = len(symbols) // _CODES_PER_WORD * _CODES_PER_WORD
    for i in range(0, whole, _CODES_PER_WORD):
        group = group_length = 0
        for j in range(_CODES_PER_WORD):
            symbol = symbols[i + j]
            group = shift_left(group, lengths[symbol]) | codes[symbol]
            group_length += lengths[symbol]
        pending, position = _append(out, pending, position, group, group_length)
    for i in range(whole, len(symbols)):
        pending, position = _append(out, pending, position, codes[symbols[i]], lengths[symbols[i]])
    return (position + 7) >> 3


@inline
def _append(out: Pointer, pending: int, position: int, code: int, length: int) -> tuple[int, int]:
    """Write 1 to 56 bits at a bit position. `pending` ends with the bits already in that position's byte."""
    pending = shift_left(pending, length) | code
    cast(out + (position >> 3), np.int64)[0] = swap_bytes(shift_left(pending, -((position & 7) + length)))
    return pending, position + length


@routine
def decode(source: Pointer, symbols: Pointer) -> int:
    """Fill `symbols`. Return the bytes read, or -1 if the source is malformed."""
    lengths, table = stack(256, np.uint8), stack(_TABLE_ENTRIES, np.int64)
    described = prefix_code.read_lengths(source, lengths)
    streams, per_stream = stream_layout(len(symbols))
    position = described + 2 * streams
    if described < 0 or position >= len(source):
        return -1
    sizes, end = cast(source + described, np.uint16), position + 1
    for stream in range(streams):
        end += sizes[stream]
    if end > len(source):
        return -1
    _build_table(lengths, table)

    starts, lanes = stack(_LANES, np.int64), stack(_ALL_LANE_BYTES, np.uint8)
    for first in range(0, streams, _LANES):
        for lane in range(_LANES):
            starts[lane] = 8 * position
            position += sizes[first + lane]
        _read_four_streams(source[:end], starts, table, lanes, per_stream)
        for lane in range(_LANES):
            start = min((first + lane) * per_stream, len(symbols))
            copy(lanes + lane * _LANE_BYTES, symbols + start, min(per_stream, len(symbols) - start))
    return end


@routine
def _build_table(lengths: Pointer, table: Pointer) -> None:
    """For every MAX_LENGTH bits, the whole codes that they start with."""
    codes, used = stack(256, np.int64), stack(256, np.uint8)
    prefix_code.assign_codes(lengths, codes)
    used_count = 0
    for symbol in range(256):
        used[used_count] = symbol
        used_count += lengths[symbol] > 0

    # A table for `width` bits is one code followed by the table for the bits left, so build up from width zero.
    narrower = stack(_TABLE_ENTRIES, np.int64)
    for width in range(MAX_LENGTH + 1):
        target = table if width == MAX_LENGTH else narrower + (1 << width)
        for i in range(min(1 << width, 256)):  # Only the first entries can be the start of a longer code.
            target[i] = 0
        for i in range(used_count):
            symbol = used[i]
            left = width - lengths[symbol]
            if left >= 0:
                _prepend(symbol, lengths, narrower[1 << left : 2 << left], target + (codes[symbol] << left))


@inline
def _prepend(symbol: int, lengths: Pointer, rests: Pointer, entries: Pointer) -> None:
    head = symbol | 1 << 8 * _COUNT_BYTE | lengths[symbol] << 8 * _LENGTH_BYTE
    for i in range(len(rests)):
        entries[i] = head + ((rests[i] & 0xFF_FFFF_FFFF) << 8) + (rests[i] >> 48 << 48)
    if len(rests) >= 1 << _ENTRY_SYMBOLS:
        for i in range(len(rests)):
            if (rests[i] >> 8 * _COUNT_BYTE) & 0xFF == _ENTRY_SYMBOLS:  # Its last symbol fell off the end.
                entries[i] -= 1 << 8 * _COUNT_BYTE | lengths[(rests[i] >> 40) & 0xFF] << 8 * _LENGTH_BYTE


@routine
def _read_four_streams(source: Pointer, starts: Pointer, table: Pointer, lanes: Pointer, count: int) -> None:
    """Decode `count` symbols into each lane.

    Each look-up waits for the one before, so four independent chains keep the processor busy. A stream that finishes
    early runs on into its lane's spare bytes, which leaves no special case for the end.
    """
    last_word = len(source) - _MIN_BYTES
    a, b, c, d = 0, _LANE_BYTES, 2 * _LANE_BYTES, 3 * _LANE_BYTES
    a_end, b_end, c_end, d_end = a + count, b + count, c + count, d + count
    while a < a_end or b < b_end or c < c_end or d < d_end:
        a, b, c, d = min(a, a_end), min(b, b_end), min(c, c_end), min(d, d_end)
        a_bits, b_bits = _refill(source, starts + 0, last_word), _refill(source, starts + 1, last_word)
        c_bits, d_bits = _refill(source, starts + 2, last_word), _refill(source, starts + 3, last_word)
        for _ in range(_CODES_PER_WORD):
            a, a_bits = _look_up(table, lanes, a, a_bits)
            b, b_bits = _look_up(table, lanes, b, b_bits)
            c, c_bits = _look_up(table, lanes, c, c_bits)
            d, d_bits = _look_up(table, lanes, d, d_bits)
        starts[0] += trailing_zeros(a_bits)
        starts[1] += trailing_zeros(b_bits)
        starts[2] += trailing_zeros(c_bits)
        starts[3] += trailing_zeros(d_bits)


@inline
def _refill(source: Pointer, position: Pointer, last_word: int) -> int:
    """The bits at a position, with a marker below them that later tells how far into the word we got."""
    byte = min(position[0] >> 3, last_word)
    bits = shift_left(swap_bytes(cast(source + byte, np.int64)[0]) | 1, position[0] - 8 * byte)
    position[0] = 8 * byte
    return bits


@inline
def _look_up(table: Pointer, out: Pointer, written: int, bits: int) -> tuple[int, int]:
    entry = table + shift_right(bits, 64 - MAX_LENGTH)
    fields = cast(entry, np.uint8)
    count, length = fields[_COUNT_BYTE], fields[_LENGTH_BYTE]
    cast(out + written, np.int64)[0] = entry[0]
    return written + count, shift_left(bits, length)

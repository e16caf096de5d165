"""Writing DEFLATE's codes.

A writer is two integers: the bits written so far, and those of them that do not yet fill a byte. Huffman codes go in
from their highest bit, so symbols are written in that order and the bits of each byte are turned round afterwards.

Like Luca Versari's fpnge, it looks literals up by byte shuffles. That takes a code in which the large residuals of
each GROUP have one length, and so have consecutive codes.
"""

import numpy as np

from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import (
    Pointer,
    Vector,
    add_saturating,
    cast,
    constants,
    convert,
    interleave,
    join,
    load,
    mask_to_bits,
    reinterpret,
    shift_left,
    shift_right,
    shuffle_bytes,
    stack,
    store,
    swap_bytes,
    where,
)

LONGEST_CODE = 14  # Four then fit in a word, with the bits that are left over.
GROUP = 16
_MOST_SYMBOLS, _LANES, _RUN = 1024, 32, 256
_QUADS = _RUN // 4
_LENGTH, _LOW, _HIGH = 0, 3 * _LANES, 6 * _LANES  # Each has a table for the first group, the last, and the others.
_TABLES = 9 * _LANES
_TURNED = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)
_TURNED_NIBBLES = np.tile(_TURNED[:16], 2)


@inline
def put(value: int, count: int, writer: Pointer, out: Pointer) -> None:
    """A plain number, from its lowest bit."""
    held = writer[0] & 7
    word = writer[1] | shift_left(value, held)
    cast(out + (writer[0] >> 3), np.int64)[0] = word
    writer[0], writer[1] = writer[0] + count, shift_right(word, (held + count) & 56)


@inline
def turned(value: int, count: int) -> int:
    """Up to eight bits in the other order."""
    return constants(_TURNED)[value] >> (8 - count)


@routine
def write_symbols(
    symbols: Pointer, lengths: Pointer, codes: Pointer, is_grouped: bool, writer: Pointer, out: Pointer
) -> None:
    entries, tables = stack(_MOST_SYMBOLS, np.int64), stack(_TABLES, np.uint8)
    for symbol in range(len(lengths)):  # The code is at the top, and its length in the lowest byte.
        entries[symbol] = (shift_left(codes[symbol], 63 - lengths[symbol]) << 1) | lengths[symbol]
    for i in range(_LANES):
        for table, symbol in enumerate((i % GROUP, 256 - GROUP + i % GROUP, i % GROUP * GROUP)):
            at = tables + (table * _LANES + i)
            at[_LENGTH], at[_LOW], at[_HIGH] = lengths[symbol], codes[symbol], codes[symbol] >> 8
    start, position = out + (writer[0] >> 3), writer[0] & 7
    word, done = turned(writer[1], position), len(symbols) & -_RUN if is_grouped else 0
    quads, quad_bits = stack(_QUADS, np.int64), stack(_QUADS, np.int64)
    for first in range(0, done, _RUN):
        for i in range(0, _RUN, _LANES):
            _join_quads(symbols + (first + i), tables, entries, quads + i // 4, quad_bits + i // 4)
        for eight in range(0, _QUADS, 8):
            for i in range(eight, eight + 8):
                word, position = _append(quads[i], quad_bits[i], word, position, start)
    for i in range(done, len(symbols) - 3, 4):
        word, position = _append(*_four_codes(symbols + i, entries), word, position, start)
    for i in range(len(symbols) & -4, len(symbols)):
        word, position = _append(codes[symbols[i]], lengths[symbols[i]], word, position, start)
    _turn_bytes(start, (position + 7) >> 3)
    writer[0], writer[1] = (writer[0] & -8) + position, start[position >> 3] if position & 7 else 0


@inline
def _join_quads(symbols: Pointer, tables: Pointer, entries: Pointer, quads: Pointer, quad_bits: Pointer) -> None:
    """The codes of 32 symbols, four to a word."""
    wide = load(symbols, _LANES)
    if mask_to_bits(reinterpret(wide, np.int16) > 0xFF):
        for i in range(_LANES // 4):
            quads[i], quad_bits[i] = _four_codes(symbols + 4 * i, entries)
        return
    # An interleave takes the first half of every 16 bytes, so those are made the first 16 symbols.
    first, second = join(load(symbols, 8), load(symbols + 16, 8)), join(load(symbols + 8, 8), load(symbols + 24, 8))
    literals = convert(join(first, second), np.uint8)
    low, high = add_saturating(literals, 128 - GROUP), add_saturating(literals + GROUP, 128 - GROUP)
    is_small = reinterpret(literals + (128 + GROUP), np.int8) < 2 * GROUP - 128
    places = low, high, where(is_small, 128, literals >> 4)
    lengths = interleave(_look_up(tables + _LENGTH, places), literals & 0)
    bases = interleave(_look_up(tables + _LOW, places), _look_up(tables + _HIGH, places))
    offsets = interleave(where(is_small, 0, literals & (GROUP - 1)), literals & 0)
    for half in range(2):
        codes = reinterpret(bases[half], np.uint16) + reinterpret(offsets[half], np.uint16)
        pairs, bits = _joined(reinterpret(codes, np.uint32), reinterpret(lengths[half], np.uint32), 16)
        fours, sums = _joined(reinterpret(pairs, np.uint64), reinterpret(bits, np.uint64), 32)
        store(quads + 4 * half, fours)
        store(quad_bits + 4 * half, sums)


@inline
def _look_up(tables: Pointer, places: tuple[Vector, Vector, Vector]) -> Vector:
    found = shuffle_bytes(load(tables, _LANES), places[0] & 0x8F)
    found |= shuffle_bytes(load(tables + _LANES, _LANES), places[1] & 0x8F)
    return found | shuffle_bytes(load(tables + 2 * _LANES, _LANES), places[2])


@inline
def _joined(codes: Vector, lengths: Vector, half: int) -> tuple[Vector, Vector]:
    """The code in the low half of each lane, and then that in the high half."""
    mask, later = (1 << half) - 1, lengths >> half
    return ((codes & mask) << later) | (codes >> half), (lengths & mask) + later


@inline
def _four_codes(symbols: Pointer, entries: Pointer) -> tuple[int, int]:
    codes = bits = entries[symbols[3]]
    for i in range(2, -1, -1):
        entry = entries[symbols[i]]
        codes, bits = shift_right(codes, entry) | entry, bits + entry
    return shift_right(codes, -bits) if bits & 0xFF else 0, bits & 0xFF


@inline
def _append(codes: int, bits: int, word: int, position: int, out: Pointer) -> tuple[int, int]:
    at, word, position = position >> 3, shift_left(word, bits) | codes, position + bits
    cast(out + at, np.int64)[0] = swap_bytes(shift_left(word, 8 * at - position))
    return word, position


@inline
def _turn_bytes(data: Pointer, count: int) -> None:
    table = load(constants(_TURNED_NIBBLES), _LANES)
    for i in range(0, count, _LANES):
        lanes = load(data + i, _LANES)
        store(data + i, shuffle_bytes(table, lanes & 15) | (shuffle_bytes(table, lanes >> 4) >> 4))

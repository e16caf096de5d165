"""The exact entropy coder: rANS (Duda, 2013), which spends fractions of a bit, at a fifth of Huffman's speed.

Symbols are coded in blocks of known size. In each, four states take turns and share one stream of 32-bit words.
A state takes two symbols between one word and the next, which halves the cost of looking after the stream.
"""

import numpy as np

from tensorzip.codecs.entropy.frequencies import normalise, read_frequencies, write_frequencies
from tensorzip.codecs.words import read_varint, write_varint
from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import Pointer, bit_length, cast, copy, fill, multiply_high, pick, shift_right, stack

PRECISION = 14
BLOCK_SYMBOLS = 1 << 16
_TOTAL = 1 << PRECISION
STATES = 4
ROUND = 2 * STATES
LOWEST_STATE = 1 << 31  # A state stays below this times 2**32.
_BLOCK_OVERHEAD = 3 + 8 * STATES
WORK_BYTES = 2 * BLOCK_SYMBOLS + 1024
# The columns of the table.
_FREQUENCY, _START, _REST, _RECIPROCAL, _SHIFT = 0, 256, 512, 768, 1024
_TABLE = 1280


@routine
def encode(symbols: Pointer, counts: Pointer, out: Pointer, limit: int) -> int:
    """Return the bytes written, or -1 if they would exceed `limit`. `out` needs WORK_BYTES beyond that.

    The counts need not be exact, but must be above zero for every symbol that occurs.
    """
    table = stack(_TABLE, np.int64)
    copy(counts, table + _FREQUENCY, 256)
    normalise(table[_FREQUENCY : _FREQUENCY + 256], _TOTAL)
    written = write_frequencies(table[_FREQUENCY : _FREQUENCY + 256], out)
    start = 0
    for symbol in range(256):
        frequency = table[_FREQUENCY + symbol]
        if frequency:
            table[_START + symbol], table[_REST + symbol] = start, _TOTAL - frequency
            table[_RECIPROCAL + symbol], table[_SHIFT + symbol] = reciprocal(frequency)
            start += frequency

    for first in range(0, len(symbols), BLOCK_SYMBOLS):
        block = symbols[first : min(first + BLOCK_SYMBOLS, len(symbols))]
        whole = len(block) // ROUND * ROUND
        if written > limit:
            return -1
        # The decoder undoes the steps in reverse, so the block is coded backwards, from the far end of its room.
        words, end = cast(out + (written + _BLOCK_OVERHEAD), np.uint32), whole // 2 + 1
        a = b = c = d = LOWEST_STATE
        at = end
        for i in range(whole - ROUND, -1, -ROUND):
            d, at = _push_two(d, block + (i + 6), table, words, at)
            c, at = _push_two(c, block + (i + 4), table, words, at)
            b, at = _push_two(b, block + (i + 2), table, words, at)
            a, at = _push_two(a, block + i, table, words, at)
        written = write_varint(out, written, end - at)
        states = cast(out + written, np.int64)
        states[0], states[1], states[2], states[3] = a, b, c, d
        written += 8 * STATES
        copy(words + at, out + written, end - at)
        written += 4 * (end - at)
        copy(block + whole, out + written, len(block) - whole)  # Less than a round is left, and goes as it is.
        written += len(block) - whole
    return written if written <= limit else -1


@inline
def reciprocal(divisor: int) -> tuple[int, int]:
    """The multiplier and shift with which `multiply_high(2 * x, multiplier) >> shift` is x // divisor, for 63-bit x."""
    shift = bit_length(divisor - 1)
    high, rest = divmod(1 << (shift + 31), divisor)
    return (high << 32) + ((rest << 32) + divisor - 1) // divisor, shift


@inline
def _push_two(state: int, symbols: Pointer, table: Pointer, words: Pointer, at: int) -> tuple[int, int]:
    first, second = table + symbols[0], table + symbols[1]
    is_full = state >> (63 - 2 * PRECISION) >= first[_FREQUENCY] * second[_FREQUENCY]
    words[at - 1] = state
    return _push(_push(pick(is_full, state >> 32, state), second), first), at - is_full


@inline
def _push(state: int, row: Pointer) -> int:
    return state + row[_START] + shift_right(multiply_high(2 * state, row[_RECIPROCAL]), row[_SHIFT]) * row[_REST]


@routine
def decode(source: Pointer, symbols: Pointer) -> int:
    """Fill `symbols`. Return the bytes read, or -1 if the source is malformed."""
    table, owners = stack(_REST, np.int64), stack(_TOTAL, np.uint8)
    read = read_frequencies(source, _TOTAL, table[_FREQUENCY : _FREQUENCY + 256])
    if read < 0:
        return -1
    start = 0
    for symbol in range(256):
        table[_START + symbol] = start
        fill(owners[start : start + table[_FREQUENCY + symbol]], symbol)
        start += table[_FREQUENCY + symbol]

    for first in range(0, len(symbols), BLOCK_SYMBOLS):
        block = symbols[first : min(first + BLOCK_SYMBOLS, len(symbols))]
        whole = len(block) // ROUND * ROUND
        count, read = read_varint(source, read)
        if not 0 <= count <= whole or read + 8 * STATES + 4 * count + len(block) - whole > len(source):
            return -1
        if not _read_rounds(cast(source + read, np.uint32), count, table, owners, block[:whole]):
            return -1
        read += 8 * STATES + 4 * count
        copy(source + read, block + whole, len(block) - whole)
        read += len(block) - whole
    return read


@inline
def _read_rounds(source: Pointer, count: int, table: Pointer, owners: Pointer, symbols: Pointer) -> bool:
    states, spare = cast(source, np.int64), stack(ROUND, np.uint32)
    a, b, c, d = states[0], states[1], states[2], states[3]
    if a | b | c | d < 0:
        return False
    words, at = source + 2 * STATES, 0
    for i in range(0, len(symbols), ROUND):
        if at + STATES > count:  # Words are read before we know that they are needed, so the last ones need padding.
            if at > count:
                return False
            copy(words + at, spare, count - at)
            words, at, count = spare, 0, count - at
        a, at = _pop_two(a, table, owners, words, at, symbols + i)
        b, at = _pop_two(b, table, owners, words, at, symbols + (i + 2))
        c, at = _pop_two(c, table, owners, words, at, symbols + (i + 4))
        d, at = _pop_two(d, table, owners, words, at, symbols + (i + 6))
    return at == count


@inline
def _pop_two(state: int, table: Pointer, owners: Pointer, words: Pointer, at: int, out: Pointer) -> tuple[int, int]:
    for i in range(2):
        slot = state & (_TOTAL - 1)
        symbol = owners[slot]
        state = table[_FREQUENCY + symbol] * shift_right(state, PRECISION) + slot - table[_START + symbol]
        out[i] = symbol
    is_low = state < LOWEST_STATE
    return pick(is_low, (state << 32) | words[at], state), at + is_low

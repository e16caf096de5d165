"""The exact entropy coder: rANS (Duda, 2013), which spends fractions of a bit, at a third of Huffman's speed.

Symbols are coded in blocks of known size. In each, four states take turns and share one stream of 16-bit words.
"""

import numpy as np

from tensorzip.kernels.cpu import varint
from tensorzip.kernels.cpu.histogram import count_bytes
from tensorzip.kernels.support.bits import multiply_high, pick
from tensorzip.kernels.support.jit import inline, routine
from tensorzip.kernels.support.pointer import Pointer, cast, copy, fill, stack

PRECISION = 14
BLOCK_SYMBOLS = 1 << 16
_TOTAL = 1 << PRECISION
_STATES = 4
_STATE_BYTES = 5
_LOWEST_STATE = 1 << 24  # A state stays below this times 2**16.
_BLOCK_OVERHEAD = 3 + _STATES * _STATE_BYTES


def max_size(count: int) -> int:
    """The room that `encode` needs."""
    return 2 * count + 3 * 256 + (count // BLOCK_SYMBOLS + 2) * _BLOCK_OVERHEAD


@routine
def encode(symbols: Pointer, alphabet: int, out: Pointer) -> int:
    """Write symbols below `alphabet`, and return the size."""
    frequencies, starts, reciprocals = stack(256, np.int64), stack(256, np.int64), stack(256, np.int64)
    count_bytes(symbols, frequencies)
    _normalise(frequencies[:alphabet], len(symbols))
    written = total = 0
    for symbol in range(alphabet):
        written = varint.write(out, written, frequencies[symbol])
        starts[symbol], reciprocals[symbol] = total, ((1 << 62) - 1) // max(frequencies[symbol], 1) + 1
        total += frequencies[symbol]

    for first in range(0, len(symbols), BLOCK_SYMBOLS):
        block = symbols[first : min(first + BLOCK_SYMBOLS, len(symbols))]
        # The decoder undoes the steps in reverse, so the block is coded backwards, from the far end of its room.
        words = cast(out + (written + _BLOCK_OVERHEAD + 2), np.uint16)
        states, at = stack(_STATES, np.int64), len(block)
        states[0] = states[1] = states[2] = states[3] = _LOWEST_STATE
        whole = len(block) // _STATES * _STATES
        for i in range(len(block) - 1, whole - 1, -1):
            states[i - whole], at = _push(states[i - whole], block[i], frequencies, starts, reciprocals, words, at)
        a, b, c, d = states[0], states[1], states[2], states[3]
        for i in range(whole - _STATES, -1, -_STATES):
            d, at = _push(d, block[i + 3], frequencies, starts, reciprocals, words, at)
            c, at = _push(c, block[i + 2], frequencies, starts, reciprocals, words, at)
            b, at = _push(b, block[i + 1], frequencies, starts, reciprocals, words, at)
            a, at = _push(a, block[i], frequencies, starts, reciprocals, words, at)
        states[0], states[1], states[2], states[3] = a, b, c, d

        written = varint.write(out, written, len(block) - at)
        for byte in range(_STATES * _STATE_BYTES):
            out[written + byte] = states[byte // _STATE_BYTES] >> 8 * (byte % _STATE_BYTES)
        written += _STATES * _STATE_BYTES
        copy(words + at, out + written, len(block) - at)
        written += 2 * (len(block) - at)
    return written


@routine
def _normalise(counts: Pointer, total: int) -> None:
    """Scale the counts to a sum of 2**PRECISION, keeping each one that is above zero so."""
    excess, largest = -_TOTAL, 0
    for symbol in range(len(counts)):
        if counts[symbol]:
            counts[symbol] = max(1, (counts[symbol] * _TOTAL + total // 2) // total)
            excess += counts[symbol]
            largest = symbol if counts[symbol] > counts[largest] else largest
    if excess < 0:
        counts[largest] -= excess
    while excess > 0:  # Take from each symbol in proportion.
        share = max(1, _TOTAL // excess)
        for symbol in range(len(counts)):
            taken = min(excess, max((counts[symbol] - 1) // share, symbol == largest and counts[symbol] > 1, 0))
            counts[symbol] -= taken
            excess -= taken
            largest = symbol if counts[symbol] > counts[largest] else largest


@inline
def _push(
    state: int, symbol: int, frequencies: Pointer, starts: Pointer, reciprocals: Pointer, words: Pointer, at: int
) -> tuple[int, int]:
    frequency = frequencies[symbol]
    is_full = state >= frequency * (_LOWEST_STATE >> PRECISION << 16)
    words[at - 1] = state
    state = pick(is_full, state >> 16, state)
    quotient = multiply_high(state << 2, reciprocals[symbol])  # state // frequency, exactly.
    return state + starts[symbol] + quotient * (_TOTAL - frequency), at - is_full


@routine
def decode(source: Pointer, alphabet: int, symbols: Pointer) -> int:
    """Fill `symbols`. Return the bytes read, or -1 if the source is malformed."""
    frequencies, starts, owners = stack(256, np.int64), stack(256, np.int64), stack(_TOTAL, np.uint8)
    read = total = 0
    for symbol in range(alphabet):
        frequency, read = varint.read(source, read)
        if not 0 <= frequency <= _TOTAL - total:
            return -1
        frequencies[symbol], starts[symbol] = frequency, total
        fill(owners[total : total + frequency], symbol)
        total += frequency
    if total != _TOTAL:
        return -1

    for first in range(0, len(symbols), BLOCK_SYMBOLS):
        block = symbols[first : min(first + BLOCK_SYMBOLS, len(symbols))]
        count, read = varint.read(source, read)
        if not 0 <= count <= len(block) or read + _STATES * _STATE_BYTES + 2 * count > len(source):
            return -1
        states = stack(_STATES, np.int64)
        fill(states, 0)
        for byte in range(_STATES * _STATE_BYTES):
            states[byte // _STATE_BYTES] |= source[read + byte] << 8 * (byte % _STATE_BYTES)
        read += _STATES * _STATE_BYTES
        words = cast(source + read, np.uint16)

        a, b, c, d = states[0], states[1], states[2], states[3]
        done = at = 0
        while done + _STATES <= len(block) and at + _STATES <= len(words):
            a, block[done], at = _pop(a, owners, frequencies, starts, words[at], at)
            b, block[done + 1], at = _pop(b, owners, frequencies, starts, words[at], at)
            c, block[done + 2], at = _pop(c, owners, frequencies, starts, words[at], at)
            d, block[done + 3], at = _pop(d, owners, frequencies, starts, words[at], at)
            done += _STATES
        states[0], states[1], states[2], states[3] = a, b, c, d
        for i in range(done, len(block)):
            word = words[at] if at < count else 0
            states[i % _STATES], block[i], at = _pop(states[i % _STATES], owners, frequencies, starts, word, at)
        if at != count:
            return -1
        read += 2 * count
    return read


@inline
def _pop(
    state: int, owners: Pointer, frequencies: Pointer, starts: Pointer, word: int, at: int
) -> tuple[int, int, int]:
    slot = state & (_TOTAL - 1)
    symbol = owners[slot]
    state = frequencies[symbol] * (state >> PRECISION) + slot - starts[symbol]
    is_low = state < _LOWEST_STATE
    return pick(is_low, state << 16 | word, state), symbol, at + is_low

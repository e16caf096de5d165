"""rANS (Duda, 2013) with a state in each lane of a vector and one stream between them (Giesen, 2014), and contexts.

A state stays between 2**15 and 2**31. Each step is followed by a refill, in which the lanes that have fallen below that
take the stream's next 16-bit words in turn. The encoder does it all backwards, from the end of its room.
"""

import numpy as np

from tensorzip.codecs.entropy.frequencies import normalise, read_frequencies, write_frequencies
from tensorzip.codecs.words import read_varint, write_varint
from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import (
    Constant,
    Pointer,
    Vector,
    cast,
    constants,
    convert,
    copy,
    count_ones,
    gather,
    load,
    mask_to_bits,
    maximum,
    reinterpret,
    shuffle_bytes,
    stack,
    store,
    where,
)

LANES = 8  # In one vector. A coder takes turns with several, so that the processor is not left waiting.
ALPHABET = 256
LOWEST_STATE = 1 << 15
MAX_RAW_BITS = 15
MAX_TABLE_BYTES = 3 * ALPHABET  # Of one context.

_SET_LANES = (np.arange(256)[:, None] >> np.arange(LANES)) & 1  # For each mask.
_BOTH_BYTES = np.array([0, 1])
# Byte shuffles for each mask: from the stream's next words to the set lanes, and from those lanes to the last words.
_SPREAD = (
    np.where(_SET_LANES[..., None], 2 * _SET_LANES.cumsum(1)[..., None] - 2 + _BOTH_BYTES, 128).astype("u1").ravel()
)
_PACK = (2 * _SET_LANES.argsort(1, kind="stable")[..., None] + _BOTH_BYTES).astype("u1").ravel()


@inline
def split(numbers: Vector, kept: Constant) -> Vector:
    """Tokens for int32 numbers from 0 up: their top 1 + `kept` bits, and how many more they have. As in JPEG XL."""
    magnitudes = reinterpret(convert(numbers & ((numbers >> 1) ^ -1), np.float32), np.int32) >> 23  # Never rounds up.
    bits = maximum(magnitudes - (127 + kept), 0)
    return (numbers >> bits) + (bits << kept)


@inline
def raw_bits(tokens: Vector, kept: Constant) -> Vector:
    """How many bits follow a token of `split`."""
    return maximum((tokens >> kept) - 1, 0)


@inline
def lowest_number(tokens: Vector, bits: Vector, kept: Constant) -> Vector:
    return (tokens - (bits << kept)) << bits


@routine
def write_tables(table: Pointer, precision: int, out: Pointer) -> int:
    """Turn each context's counts into the entries of `push_token`. Return the bytes written."""
    frequencies, written = stack(ALPHABET, np.int64), 0
    for first in range(0, len(table), ALPHABET):
        total = 0
        for token in range(ALPHABET):
            frequencies[token] = table[first + token]
            total += frequencies[token]
        frequencies[0] += total == 0
        normalise(frequencies, 1 << precision)
        written += write_frequencies(frequencies, out + written)
        start = 0
        for token in range(ALPHABET):
            table[first + token] = (start << 16) | frequencies[token]
            start += frequencies[token]
    return written


@routine
def read_tables(source: Pointer, precision: int, table: Pointer) -> int:
    """Fill the 2**precision entries of `pop_token` for each context. Return the bytes read, or -1."""
    frequencies, read = stack(ALPHABET, np.int64), 0
    for first in range(0, len(table), 1 << precision):
        size = read_frequencies(source + read, 1 << precision, frequencies)
        if size < 0:
            return -1
        read, entries = read + size, table + first
        for token in range(ALPHABET):
            frequency = frequencies[token]
            for rank in range(frequency):
                entries[rank] = (token << 24) | ((frequency - 1) << 12) | rank
            entries += frequency
    return read


@routine
def finish(words: Pointer, first: int, states: Pointer, out: Pointer) -> int:
    """Write the words from `first` on, and the states. Return the bytes written."""
    count = len(words) - first
    written = write_varint(out, 0, count)
    copy(words + first, out + written, count)
    copy(states, out + (written + 2 * count), len(states))
    return written + 2 * count + 4 * len(states)


@inline
def begin(source: Pointer, states: Pointer) -> tuple[Pointer, int]:
    """Read what `finish` wrote: the states, and where the words are and how many; or -1 for that."""
    count, read = read_varint(source, 0)
    if not 0 <= count <= len(source) or read + 2 * count + 4 * len(states) > len(source):
        return cast(source, np.uint16), -1
    copy(cast(source + (read + 2 * count), states), states, len(states))
    return cast(source + read, np.uint16), count


@inline
def pop_token(state: Vector, contexts: Vector, table: Pointer, precision: Constant) -> tuple[Vector, Vector]:
    """The state, which then needs a refill, and the tokens. All are int32."""
    return pop_entry(state, gather(table, slots(state, contexts, precision)), precision)


@inline
def slots(state: Vector, contexts: Vector, precision: Constant) -> Vector:
    return (contexts << precision) | (state & ((1 << precision) - 1))


@inline
def pop_entry(state: Vector, entries: Vector, precision: Constant) -> tuple[Vector, Vector]:
    return (state >> precision) * (((entries >> 12) & 0xFFF) + 1) + (entries & 0xFFF), (entries >> 24) & 0xFF


@inline
def pop_bits(state: Vector, bits: Vector) -> tuple[Vector, Vector]:
    rest = state >> bits
    return rest, state - (rest << bits)


@inline
def refill(state: Vector, words: Pointer, at: int, count: int) -> tuple[Vector, int]:
    """A stream that runs out ends with `at` past `count`. The states that follow the words make reading there safe."""
    is_low = state < LOWEST_STATE
    lanes = mask_to_bits(is_low)
    spread = shuffle_bytes(load(cast(words + min(at, count), np.uint8), 16), load(constants(_SPREAD) + 16 * lanes, 16))
    return where(is_low, state << 16, state) | convert(reinterpret(spread, np.uint16), np.int32), at + count_ones(lanes)


@inline
def push_token(state: Vector, entries: Vector, precision: Constant, words: Pointer, at: int) -> tuple[Vector, int]:
    frequency = entries & 0xFFFF
    state, at = _spill(state, frequency > state >> (31 - precision), words, at)
    # A quotient in float32 is off by one at most.
    quotient = convert(convert(state, np.float32) / convert(frequency, np.float32), np.int32)
    rest = state - quotient * frequency
    quotient += (rest >> 31) - ((frequency - 1 - rest) >> 31)
    return state + (entries >> 16) + quotient * ((1 << precision) - frequency), at


@inline
def push_bits(state: Vector, numbers: Vector, bits: Vector, words: Pointer, at: int) -> tuple[Vector, int]:
    """The low `bits` of the numbers, up to MAX_RAW_BITS."""
    state, at = _spill(state, state >> (31 - bits) == 0, words, at)
    return (state << bits) | (numbers & ((1 << bits) - 1)), at


@inline
def _spill(state: Vector, has_room: Vector, words: Pointer, at: int) -> tuple[Vector, int]:
    lanes = mask_to_bits(has_room) ^ 0xFF
    low = reinterpret(convert(state, np.uint16), np.uint8)
    store(cast(words + (at - LANES), np.uint8), shuffle_bytes(low, load(constants(_PACK) + 16 * lanes, 16)))
    return where(has_room, state, state >> 16), at - count_ones(lanes)

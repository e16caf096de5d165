"""Adaptive binary arithmetic coding (Rissanen and Langdon, 1979; Witten, Neal and Cleary, 1987).

Each call both writes and reads, so that a syntax need be spelled out only once.

A coder is a tuple of its state, its stream, a stream of plain bits, and its probabilities. A writer's streams start as
zeros. Each call takes the value to write, which a reader ignores, and returns the value.
"""

from typing import Any, TypeAlias

import numpy as np

from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import bit_length, cast, fill, pick

Coder: TypeAlias = Any

STATE_SIZE = 6
_LOW, _HIGH, _CODE, _OFFSET, _PLAIN_BITS, _IS_READING = range(STATE_SIZE)
_EVEN, _LOWEST_CHANCE, _HIGHEST_CHANCE = 1 << 15, 96, 0xFFE0
_SLOWEST_RATE = 6  # A probability is 16 bits, above a byte that counts its uses: it adapts fast while they are few.
_MASK = 0xFFFF_FFFF


@routine
def start(coder: Coder, is_reading: bool) -> None:
    state, _, _, probabilities = coder
    for context in range(len(probabilities)):
        probabilities[context] = _EVEN << 8
    fill(state, 0)
    state[_HIGH], state[_IS_READING] = _MASK, is_reading
    for _ in range(4 * is_reading):
        _shift_in(coder)


@inline
def _shift_in(coder: Coder) -> None:
    """Past its end, a stream is zeros."""
    state, stream, _, _ = coder
    state[_CODE] = ((state[_CODE] << 8) & _MASK) | (stream[state[_OFFSET]] if state[_OFFSET] < len(stream) else 0)
    state[_OFFSET] += 1


@routine
def bit(coder: Coder, context: int, value: int) -> int:
    return bit_in_place(coder, context, value, coder[0][_IS_READING])


@inline
def bit_in_place(coder: Coder, context: int, value: int, is_reading: int) -> int:
    """For a syntax's few busiest bits, which repay a copy of this code."""
    state, stream, _, probabilities = coder
    chance, uses = probabilities[context] >> 8, probabilities[context] & 0xFF
    middle = state[_LOW] + (((state[_HIGH] - state[_LOW]) * chance) >> 16)
    value = pick(is_reading != 0, state[_CODE] <= middle, value)
    low, high = pick(value != 0, state[_LOW], middle + 1), pick(value != 0, middle, state[_HIGH])
    while (low ^ high) >> 24 == 0:
        if is_reading:
            _shift_in(coder)
        else:
            stream[state[_OFFSET]] = high >> 24
            state[_OFFSET] += 1
        low, high = (low << 8) & _MASK, ((high << 8) & _MASK) | 0xFF
    state[_LOW], state[_HIGH] = low, high
    chance += (pick(value != 0, _HIGHEST_CHANCE, _LOWEST_CHANCE) - chance) >> min(bit_length(uses + 2), _SLOWEST_RATE)
    probabilities[context] = (chance << 8) | min(uses + 1, 0xFF)
    return value


@routine
def plain(coder: Coder, bits: int, value: int) -> int:
    """Up to 16 bits that are as likely 0 as 1. They go in a stream of their own, lowest first."""
    state, _, stream, _ = coder
    byte, shift, mask = state[_PLAIN_BITS] >> 3, state[_PLAIN_BITS] & 7, (1 << bits) - 1
    state[_PLAIN_BITS] += bits
    if not state[_IS_READING]:
        cast(stream + byte, np.uint32)[0] |= (value & mask) << shift
    found = 0
    for i in range(3):
        found |= stream[byte + i] << (8 * i) if byte + i < len(stream) else 0
    return (found >> shift) & mask


@inline
def tree(coder: Coder, context: int, bits: int, value: int) -> int:
    """A number of `bits` bits, each in the context of those above it. It uses 2**bits contexts."""
    node = 1
    for place in range(bits - 1, -1, -1):
        node = (node << 1) | bit(coder, context + node, (value >> place) & 1)
    return node - (1 << bits)


@inline
def magnitude(coder: Coder, context: int, value: int) -> int:
    """A number below 2**15 - 1: the length of value + 1 in unary, and then its bits. It uses 32 contexts."""
    length = 0
    while length < 14 and bit(coder, context + length, (value + 1) >> (length + 1) != 0):
        length += 1
    if length == 0:
        return 0
    top = 2 | bit(coder, context + 16 + length, ((value + 1) >> (length - 1)) & 1)
    return ((top << (length - 1)) | plain(coder, length - 1, value + 1)) - 1


@inline
def finish(coder: Coder) -> tuple[int, int]:
    """End the written streams, and return their sizes."""
    state, stream, _, _ = coder
    stream[state[_OFFSET]] = state[_HIGH] >> 24
    return state[_OFFSET] + 1, (state[_PLAIN_BITS] + 7) // 8


@inline
def offset(coder: Coder) -> int:
    """The bytes written so far, or read: a reader is four ahead of the writer."""
    return coder[0][_OFFSET]

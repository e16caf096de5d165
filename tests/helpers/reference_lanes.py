"""The part of the reference decoder that reads deltas of floats, which are rANS in lanes."""

import numpy as np


def frequencies(source, total):
    """For each slot, its symbol, that symbol's frequency, and the slot less the symbol's start."""
    slots, symbol = [], 0
    while len(slots) < total:
        frequency = source.varint()
        slots += [(symbol, frequency, offset) for offset in range(frequency)]
        symbol += 1 if frequency else 1 + source.number()
    return slots


def pop(state, slots):
    symbol, frequency, offset = slots[state % len(slots)]
    return symbol, frequency * (state // len(slots)) + offset


class Lanes:
    def __init__(self, source, count):
        self.words = [source.number(2) for _ in range(source.varint())][::-1]
        self.states = [source.number(4) for _ in range(count)]

    def _step(self, take, arguments):
        found = []
        for lane, argument in enumerate(arguments):
            value, state = take(self.states[lane], argument)
            self.states[lane] = state if state >= 2**15 else state << 16 | self.words.pop()
            found.append(value)
        return found

    def tokens(self, tables):
        return self._step(pop, tables)

    def bits(self, counts):
        return self._step(lambda state, count: (state % 2**count, state >> count), counts)


def raw_bits(token, kept):
    return max((token >> kept) - 1, 0)


def lowest_number(token, kept):
    return (token - (raw_bits(token, kept) << kept)) << raw_bits(token, kept)


def floats(source, predicted):
    (mantissa, dead, lowest), words, width = source.take(3), predicted.tolist(), predicted.itemsize
    sign, changed, is_changed = 1 << 8 * width - 1, [], True
    while len(changed) < len(words) // 64:
        changed, is_changed = changed + [is_changed] * source.varint(), not is_changed
    tables = [frequencies(source, 2**11) for _ in range(12)]
    words[64 * len(changed) :] = [source.number(width) for _ in range(len(words) % 64)]
    lanes = Lanes(source, 64)
    for first in 64 * np.flatnonzero(changed):
        old = words[first : first + 64]
        tokens = lanes.tokens([tables[min(max((word % sign >> mantissa) - lowest, 0), 11)] for word in old])
        numbers = [lowest_number(token >> 2, 1) for token in tokens]
        for shift in range(0, 15 * (width // 2), 15):
            more = lanes.bits([min(max(raw_bits(token >> 2, 1) - shift, 0), 15) for token in tokens])
            numbers = [number + (low << shift) for number, low in zip(numbers, more, strict=True)]
        for lane, (word, token, number) in enumerate(zip(old, tokens, numbers, strict=True)):
            magnitude = ((word % sign >> dead) + (-1 - number if token & 2 else number)) << dead
            words[first + lane] = magnitude % sign + ((word & sign) ^ (sign * (token & 1)))
    assert not lanes.words
    return np.array(words, predicted.dtype)

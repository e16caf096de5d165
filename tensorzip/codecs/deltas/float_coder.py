"""Floats as residuals from a prediction, entropy-coded with its exponent as the context. The method is our own.

Training moves a weight by about the same amount whatever its size, so the residual in last places depends on the
exponent. Words go in groups of 64, one to a lane, and a group that has not changed is passed over.
"""

import numpy as np

from tensorzip.codecs.entropy import lane_rans
from tensorzip.codecs.entropy.lane_rans import ALPHABET, LANES, LOWEST_STATE, MAX_RAW_BITS
from tensorzip.codecs.words import read_varint, write_varint
from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import (
    Pointer,
    Vector,
    cast,
    convert,
    copy,
    fill,
    itemsize,
    load,
    maximum,
    minimum,
    reduce_max,
    reduce_or,
    splat,
    stack,
    store,
    trailing_zeros,
)

GROUP, _WIDE = 8 * LANES, 2 * LANES
_CONTEXTS, _PRECISION, _KEPT = 12, 11, 1
TABLE_ENTRIES = _CONTEXTS << _PRECISION
_ALL_TOKENS = _CONTEXTS * ALPHABET
_HEADER_BYTES = 3
_UNCHANGED = 0xFFFF  # In place of the first symbol of such a group.


def max_size(count: int) -> int:
    return 8 * count + _CONTEXTS * lane_rans.MAX_TABLE_BYTES + 16 * GROUP


@kernel(words="u16 u32", predicted="u16 u32", symbols="u16", out="u8")
def encode(words: Pointer, predicted: Pointer, mantissa_bits: int, symbols: Pointer, out: Pointer) -> int:
    """Return the size. `symbols` has a uint16 for each word."""
    whole, bits = len(words) // GROUP * GROUP, 8 * itemsize(words)
    dead, lowest = _measure(words, predicted, mantissa_bits, symbols)
    out[0], out[1], out[2] = mantissa_bits, dead, lowest
    written, table = _write_runs(symbols[:whole], out, _HEADER_BYTES), stack(_ALL_TOKENS, np.int32)
    fill(table, 0)
    for group in range(0, whole, GROUP):
        if symbols[group] != _UNCHANGED:
            for i in range(group, group + GROUP, _WIDE):
                old = load(predicted + i, _WIDE)
                numbers, flags = _residuals(load(words + i, _WIDE), old, bits, dead)
                tokens = convert(lane_rans.split(convert(numbers, np.int32), _KEPT), words)
                store(symbols + i, (_contexts(old, bits, mantissa_bits, lowest) << 8) | (tokens << 2) | flags)
            for i in range(group, group + GROUP):
                table[symbols[i]] += 1
    written += lane_rans.write_tables(table, _PRECISION, out + written)

    states, entries, stream = stack(GROUP, np.int32), stack(GROUP, np.int32), cast(out, np.uint16)
    ranges = stack(GROUP, np.int32)
    store(states, splat(LOWEST_STATE, np.int32, GROUP))
    at = len(stream)
    for group in range(whole - GROUP, -1, -GROUP):
        if symbols[group] != _UNCHANGED:
            store(entries, _residuals(load(words + group, GROUP), load(predicted + group, GROUP), bits, dead)[0])
            for lane in range(GROUP):  # Early, since a vector cannot be loaded from stores that are still in flight.
                ranges[lane] = table[symbols[group + lane]]
            for half in range(bits // 16 - 1, -1, -1):
                for lane in range(GROUP - LANES, -1, -LANES):
                    numbers = load(entries + lane, LANES)
                    count = _share((convert(load(symbols + (group + lane), LANES), np.int32) & 0xFF) >> 2, half)
                    state, at = lane_rans.push_bits(
                        load(states + lane, LANES), numbers >> (half * MAX_RAW_BITS), count, stream, at
                    )
                    store(states + lane, state)
            for lane in range(GROUP - LANES, -1, -LANES):
                state, at = lane_rans.push_token(
                    load(states + lane, LANES), load(ranges + lane, LANES), _PRECISION, stream, at
                )
                store(states + lane, state)
    copy(words + whole, out + written, len(words) - whole)
    written += itemsize(words) * (len(words) - whole)
    return written + lane_rans.finish(stream, at, states, out + written)


@kernel(source="u8", table="i32", words="u16 u32")
def decode(source: Pointer, table: Pointer, words: Pointer) -> bool:
    """Turn the prediction in `words` into the values, or return False if the source is malformed."""
    whole, bits = len(words) // GROUP * GROUP, 8 * itemsize(words)
    if len(source) < _HEADER_BYTES or not source[1] <= source[0] < bits:
        return False
    mantissa_bits, dead, lowest = source[0], source[1], source[2]
    read, left = _HEADER_BYTES, whole // GROUP
    while left:
        length, read = read_varint(source, read)
        if read > len(source) or not 0 <= length <= left:
            return False
        left -= length
    size = lane_rans.read_tables(source + read, _PRECISION, table)
    tail, tail_bytes = source + (read + size), itemsize(words) * (len(words) - whole)
    if size < 0 or tail_bytes > len(tail):
        return False
    copy(cast(tail, words), words + whole, len(words) - whole)
    states = stack(GROUP, np.int32)
    stream, count = lane_rans.begin(tail + tail_bytes, states)
    if count < 0:
        return False

    tokens, numbers = stack(GROUP, np.int32), stack(GROUP, np.int32)
    read, start, at, is_changed = _HEADER_BYTES, 0, 0, True
    while start < whole:
        length, read = read_varint(source, read)
        for group in range(start, start + GROUP * length * is_changed, GROUP):
            contexts = convert(_contexts(load(words + group, GROUP), bits, mantissa_bits, lowest), np.int32)
            store(tokens, lane_rans.slots(load(states, GROUP), contexts, _PRECISION))
            for lane in range(GROUP):  # Faster than a gather for each vector, which waits on each insertion.
                tokens[lane] = table[tokens[lane]]
            for lane in range(0, GROUP, LANES):
                state, token = lane_rans.pop_entry(load(states + lane, LANES), load(tokens + lane, LANES), _PRECISION)
                state, at = lane_rans.refill(state, stream, at, count)
                store(states + lane, state)
                store(tokens + lane, token)
            for half in range(bits // 16):
                for lane in range(0, GROUP, LANES):
                    token = load(tokens + lane, LANES) >> 2
                    raw = lane_rans.raw_bits(token, _KEPT)
                    state, low = lane_rans.pop_bits(load(states + lane, LANES), _share(token, half))
                    state, at = lane_rans.refill(state, stream, at, count)
                    store(states + lane, state)
                    high = load(numbers + lane, LANES) if half else lane_rans.lowest_number(token, raw, _KEPT)
                    store(numbers + lane, high | (low << (half * MAX_RAW_BITS)))
            moves, flags = convert(load(numbers, GROUP), words), convert(load(tokens, GROUP), words)
            store(words + group, _restored(load(words + group, GROUP), moves, flags, bits, dead))
        start, is_changed = start + GROUP * length, not is_changed
    return at == count and len(cast(stream + count, np.uint8)) == 4 * GROUP


@inline
def _magnitudes(words: Vector, bits: int) -> Vector:
    return words & ((1 << (bits - 1)) - 1)


@inline
def _contexts(predicted: Vector, bits: int, mantissa_bits: int, lowest: int) -> Vector:
    return minimum(maximum(_magnitudes(predicted, bits) >> mantissa_bits, lowest) - lowest, _CONTEXTS - 1)


@inline
def _residuals(words: Vector, predicted: Vector, bits: int, dead: int) -> tuple[Vector, Vector]:
    """How far the magnitude moved, less one if down; and two flags: whether it fell, and whether the sign changed."""
    moved = (_magnitudes(words, bits) >> dead) - (_magnitudes(predicted, bits) >> dead)
    fell = (moved >> (bits - 1)) & 1
    return moved ^ (0 - fell), (fell << 1) | (((words ^ predicted) >> (bits - 1)) & 1)


@inline
def _restored(predicted: Vector, numbers: Vector, tokens: Vector, bits: int, dead: int) -> Vector:
    magnitudes = ((_magnitudes(predicted, bits) >> dead) + (numbers ^ (0 - ((tokens >> 1) & 1)))) << dead
    return _magnitudes(magnitudes, bits) | (((predicted >> (bits - 1)) ^ tokens) << (bits - 1))


@inline
def _share(tokens: Vector, half: int) -> Vector:
    """How many of a token's raw bits go in the first step, or in the second."""
    return minimum(maximum(lane_rans.raw_bits(tokens, _KEPT) - half * MAX_RAW_BITS, 0), MAX_RAW_BITS)


@routine
def _measure(words: Pointer, predicted: Pointer, mantissa_bits: int, symbols: Pointer) -> tuple[int, int]:
    """Mark the unchanged groups. Return how many low bits are 0 in every word, and the first context's exponent."""
    used, largest = splat(1 << mantissa_bits, words, GROUP), splat(0, words, GROUP)
    for group in range(0, len(words) - GROUP + 1, GROUP):
        new, old = load(words + group, GROUP), load(predicted + group, GROUP)
        symbols[group] = 0 if reduce_or(new ^ old) else _UNCHANGED
        used, largest = used | new, maximum(largest, old << 1)
    return trailing_zeros(reduce_or(used)), max(0, (reduce_max(largest) >> (mantissa_bits + 1)) - _CONTEXTS + 1)


@routine
def _write_runs(symbols: Pointer, out: Pointer, written: int) -> int:
    """The numbers of groups that are changed and unchanged, in turn."""
    start, is_changed = 0, True
    for group in range(0, len(symbols), GROUP):
        if (symbols[group] != _UNCHANGED) != is_changed:
            written, start, is_changed = write_varint(out, written, (group - start) // GROUP), group, not is_changed
    return write_varint(out, written, (len(symbols) - start) // GROUP) if len(symbols) else written

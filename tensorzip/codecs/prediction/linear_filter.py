"""Linear prediction (Makhoul, 1975) from words at any distances, with weights for each span of words, as in FLAC.

Taps are the `near` words just before, and then those at the offsets in `far`. A span's row of weights starts with a
shift. The far taps are summed in vectors, so that only the near ones wait for the word before.
In a signal, the near taps see zeros before their span, so that eight spans can be decoded in the lanes of a vector.
"""

import numpy as np

from tensorzip.codecs.words import unzigzag, unzigzag_lanes, zigzag, zigzag_lanes
from tensorzip.kernels.decorators import WORDS, inline, kernel, routine
from tensorzip.kernels.language import (
    Constant,
    Pointer,
    Vector,
    convert,
    copy,
    fill,
    itemsize,
    load,
    shift_right,
    splat,
    stack,
    store,
    transpose_square,
)

PRECISION = 14
NEAREST_FAR = _LANES = 16
MAX_TAPS = 40
_SIGNAL = _SPANS = 8  # Near taps; and spans that are decoded together.
_ALL_TAPS, _NEAR_WEIGHTS, _TILE, _HISTORY = (
    _SPANS * MAX_TAPS,
    _SPANS * _SIGNAL,
    _SPANS * _LANES,
    _SPANS * (_SIGNAL + _LANES),
)
_HALF = 1 << (PRECISION - 1)


@routine
def _prepare(row: Pointer, near: int, far: Pointer, offsets: Pointer, weights: Pointer) -> tuple[int, int]:
    """List the near taps and the far ones that have a weight. Return their number and the largest offset."""
    count, reach = 0, near
    for tap in range(near + len(far)):
        offsets[count], weights[count] = tap + 1 if tap < near else far[tap - near], row[1 + tap] << (row[0] & 15)
        if tap < near or weights[count]:
            count, reach = count + 1, max(reach, offsets[count])
    weights[0] -= 1 << PRECISION  # The sum is relative to the word before, so that 64 bits do not overflow.
    return count, reach


@routine
def _predict(words: Pointer, i: int, first: int, count: int, reach: int, offsets: Pointer, weights: Pointer) -> int:
    """The near taps see no word before `first`."""
    total = _HALF
    for tap in range(count if i >= reach else 0):
        if offsets[tap] >= NEAREST_FAR or i - offsets[tap] >= first:
            total += weights[tap] * words[i - offsets[tap]]
    return (words[i - 1] if i > first else 0) + (total >> PRECISION)


@inline
def _sum(at: Pointer, first: int, count: int, offsets: Pointer, weights: Pointer, sums: Pointer) -> Vector:
    total = splat(_HALF, sums, _LANES)
    for tap in range(first, count):
        total += convert(load(at + -offsets[tap], _LANES), sums) * weights[tap]
    return total


@kernel(words=WORDS, far="i64", rows="i16", sums="i32 i32 i64 i64", out=WORDS)
def forward(words: Pointer, span: int, near: int, far: Pointer, rows: Pointer, sums: Pointer, out: Pointer) -> None:
    """`sums` is NEAREST_FAR integers to work in, of 32 bits for words of up to 16."""
    offsets, weights, bits = stack(MAX_TAPS, np.int64), stack(MAX_TAPS, np.int64), 8 * itemsize(words)
    for start in range(0, len(words), span):
        count, reach = _prepare(rows + start // span * (1 + near + len(far)), near, far, offsets, weights)
        i, first, end = start, start * (near == _SIGNAL), min(start + span, len(words))
        while i < end:
            if i < max(reach, first + near) or i + _LANES > end:
                out[i] = zigzag(words[i] - _predict(words, i, first, count, reach, offsets, weights), bits)
                i += 1
                continue
            change = convert(_sum(words + i, 0, count, offsets, weights, sums) >> PRECISION, words)
            store(out + i, zigzag_lanes(load(words + i, _LANES) - load(words + (i - 1), _LANES) - change, bits))
            i += _LANES


@kernel(words=WORDS, far="i64", rows="i16", sums="i32 i32 i64 i64")
def inverse(words: Pointer, span: int, near: int, far: Pointer, rows: Pointer, sums: Pointer) -> None:
    """Undo `forward` in place. `near` is 2 or 8."""
    offsets, weights = stack(MAX_TAPS, np.int64), stack(MAX_TAPS, np.int64)
    i = 0
    while i < len(words):
        row, first, end = rows + i // span * (1 + near + len(far)), i * (near == _SIGNAL), min(i + span, len(words))
        if itemsize(words) <= 2 and near == _SIGNAL and _add_to_spans(words, i, span, far, row):
            i += _SPANS * span
            continue
        count, reach = _prepare(row, near, far, offsets, weights)
        while i < end:
            if i < max(reach, first + near) or i + _LANES > end:
                words[i] = unzigzag(words[i]) + _predict(words, i, first, count, reach, offsets, weights)
                i += 1
            elif near == 2:
                i = _add_predictions(words[:end], i, 2, count, offsets, weights, sums)
            else:
                i = _add_predictions(words[:end], i, 8, count, offsets, weights, sums)


@inline
def _add_predictions(
    words: Pointer, first: int, near: Constant, count: int, offsets: Pointer, weights: Pointer, sums: Pointer
) -> int:
    mask, is_wide = shift_right(-1, -8 * itemsize(words)), itemsize(words) == 8
    w1, w2 = weights[0] + (0 if is_wide else 1 << PRECISION), weights[1]
    last, second = words[first - 1], words[first - 2]
    end = first + (len(words) - first) // _LANES * _LANES
    for i in range(first, end, _LANES):
        at = words + i
        total = _sum(at, near, count, offsets, weights, sums)
        if not is_wide:  # There is room above the word, so its residual can join the sum.
            total += convert(unzigzag_lanes(load(at, _LANES)), sums) << PRECISION
        store(sums, total)
        for lane in range(_LANES):
            earlier = sums[lane] + w2 * second
            for tap in range(2, near):
                earlier += weights[tap] * at[lane - tap - 1]
            word = ((earlier + w1 * last) >> PRECISION) & mask
            second, last = last, word + last + unzigzag(at[lane]) if is_wide else word
            at[lane] = last
    return end


@routine
def _add_to_spans(words: Pointer, start: int, span: int, far: Pointer, rows: Pointer) -> bool:
    """Decode _SPANS spans of a signal, unless they are not all there or need each other."""
    if span % _LANES or start + _SPANS * span > len(words):
        return False
    offsets, weights, counts = stack(_ALL_TAPS, np.int64), stack(_ALL_TAPS, np.int64), stack(_SPANS, np.int64)
    near, tile, history = stack(_NEAR_WEIGHTS, np.int32), stack(_TILE, np.int32), stack(_HISTORY, np.int32)
    for lane in range(_SPANS):
        own, own_weights = offsets + lane * MAX_TAPS, weights + lane * MAX_TAPS
        counts[lane], reach = _prepare(rows + lane * (1 + _SIGNAL + len(far)), _SIGNAL, far, own, own_weights)
        for tap in range(counts[lane]):
            if tap < _SIGNAL:
                near[tap * _SPANS + lane] = own_weights[tap] + ((tap == 0) << PRECISION)
            elif own[tap] < _SPANS * span:
                return False
        if start + lane * span < reach:
            return False

    fill(history, 0)
    steps, last, mask = history + _NEAR_WEIGHTS, splat(0, np.int32, _SPANS), shift_right(-1, -8 * itemsize(words))
    for i in range(start, start + span, _LANES):
        for lane in range(_SPANS):
            at = words + (i + lane * span)
            total = _sum(at, _SIGNAL, counts[lane], offsets + lane * MAX_TAPS, weights + lane * MAX_TAPS, tile)
            store(tile + lane * _LANES, total + (convert(unzigzag_lanes(load(at, _LANES)), np.int32) << PRECISION))
        _transpose(tile, _SPANS, _LANES, steps)
        for step in range(0, _TILE, _SPANS):
            sums = load(steps + step, _SPANS)
            for tap in range(_SIGNAL - 1, 0, -1):
                sums += load(steps + (step - (tap + 1) * _SPANS), _SPANS) * load(near + tap * _SPANS, _SPANS)
            last = ((sums + last * load(near, _SPANS)) >> PRECISION) & mask
            store(steps + step, last)
        _transpose(steps, _LANES, _SPANS, tile)
        copy(history + _TILE, history, _NEAR_WEIGHTS)
        for lane in range(_SPANS):
            store(words + (i + lane * span), load(tile + lane * _LANES, _LANES))
    return True


@inline
def _transpose(source: Pointer, rows: Constant, columns: Constant, target: Pointer) -> None:
    for row in range(0, rows, 4):
        for column in range(0, columns, 4):
            transpose_square(source + (row * columns + column), columns, target + (column * rows + row), rows)

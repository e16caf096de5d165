"""Linear prediction (Makhoul, 1975) from words at any distances, with weights for each span of words, as in FLAC.

Taps are the `near` words just before, and then those at the offsets in `far`. A span's row of weights starts with a
shift. The far taps are summed in vectors, so that only the near ones wait for the word before.
"""

import numpy as np

from tensorzip.kernels.cpu.signs import unzigzag, unzigzag_lanes, zigzag, zigzag_lanes
from tensorzip.kernels.language import (
    Constant,
    Pointer,
    Vector,
    convert,
    inline,
    itemsize,
    kernel,
    load,
    routine,
    shift_right,
    splat,
    stack,
    store,
)

PRECISION = 14
NEAREST_FAR = _LANES = 16
MAX_TAPS = 40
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
def _predict(words: Pointer, i: int, count: int, reach: int, offsets: Pointer, weights: Pointer) -> int:
    if i < reach:
        return words[i - 1] if i else 0
    total = _HALF
    for tap in range(count):
        total += weights[tap] * words[i - offsets[tap]]
    return words[i - 1] + (total >> PRECISION)


@inline
def _sum(at: Pointer, first: int, count: int, offsets: Pointer, weights: Pointer, sums: Pointer) -> Vector:
    total = splat(_HALF, sums, _LANES)
    for tap in range(first, count):
        total += convert(load(at + -offsets[tap], _LANES), sums) * weights[tap]
    return total


@kernel
def forward(words: Pointer, span: int, near: int, far: Pointer, rows: Pointer, sums: Pointer, out: Pointer) -> None:
    """`sums` is NEAREST_FAR integers to work in, of 32 bits for words of up to 16."""
    offsets, weights, bits = stack(MAX_TAPS, np.int64), stack(MAX_TAPS, np.int64), 8 * itemsize(words)
    for start in range(0, len(words), span):
        count, reach = _prepare(rows + start // span * (1 + near + len(far)), near, far, offsets, weights)
        i, end = start, min(start + span, len(words))
        while i < end:
            if i < reach or i + _LANES > end:
                out[i] = zigzag(words[i] - _predict(words, i, count, reach, offsets, weights), bits)
                i += 1
                continue
            change = convert(_sum(words + i, 0, count, offsets, weights, sums) >> PRECISION, words)
            store(out + i, zigzag_lanes(load(words + i, _LANES) - load(words + (i - 1), _LANES) - change, bits))
            i += _LANES


@kernel
def inverse(words: Pointer, span: int, near: int, far: Pointer, rows: Pointer, sums: Pointer) -> None:
    """Undo `forward` in place. `near` is 2 or 8."""
    offsets, weights = stack(MAX_TAPS, np.int64), stack(MAX_TAPS, np.int64)
    for start in range(0, len(words), span):
        count, reach = _prepare(rows + start // span * (1 + near + len(far)), near, far, offsets, weights)
        i, end = start, min(start + span, len(words))
        while i < end:
            if i < reach or i + _LANES > end:
                words[i] = unzigzag(words[i]) + _predict(words, i, count, reach, offsets, weights)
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

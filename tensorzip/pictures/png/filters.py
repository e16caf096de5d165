"""PNG's row filters (ISO/IEC 15948), each row with the one whose residuals look cheapest."""

import math

import numpy as np

from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import (
    Pointer,
    Vector,
    constants,
    copy,
    fill,
    load,
    mask_to_bits,
    maximum,
    minimum,
    prefetch,
    reduce_add,
    reinterpret,
    shuffle_bytes,
    splat,
    stack,
    store,
    subtract_saturating,
    where,
)

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
MARGIN = 32
_GROUP = 8 * 256  # The costs of eight vectors add up in 8-bit lanes.
_PHASES = np.array([0, 4, 2, 6, 1, 5, 3, 7], np.uint8)
_READ_AHEAD = 2048
# About what a residual of each size takes, in quarters of a bit.
_COSTS = np.array([round(4 * math.log2(1 + size)) for size in range(16)] * 2, np.uint8)


@kernel(rows="u8", scratch="u8", out="u8")
def apply(
    rows: Pointer, width: int, step: int, skipped: int, is_cut: bool, effort: int, scratch: Pointer, out: Pointer
) -> None:
    """Write each row of `width` bytes, `step` to a pixel, behind its filter's number.

    `skipped` is 1 if the first row is only there to be above the second, or else 0. If `is_cut`, the row above the
    first is unknown. A row is read once, and sampled until its cheapest filter has cost `effort`. `scratch` holds two
    rows with a MARGIN on both sides of each, and `out` has a MARGIN to spare.
    """
    fill(scratch, 0)
    row, above = scratch + MARGIN, scratch + (width + 3 * MARGIN)
    copy(rows, above, skipped * width)
    for start in range(skipped * width, len(rows), width):
        is_repeated = _copy_and_compare(rows + start, width, above, row)
        chosen = _SUB if is_cut and not start else _UP if is_repeated else _choose(row, above, width, step, effort)
        out[0] = chosen
        _subtract(chosen, row, above, width, step, out + 1)
        row, above, out = above, row, out + (width + 1)


@inline
def _copy_and_compare(source: Pointer, width: int, above: Pointer, row: Pointer) -> bool:
    changes, whole = splat(0, np.uint8, 32), width & -32
    for i in range(0, whole, 32):
        prefetch(source + (i + _READ_AHEAD))
        here = load(source + i, 32)
        store(row + i, here)
        changes |= here ^ load(above + i, 32)
    copy(source + whole, row + whole, width - whole)
    return mask_to_bits((changes | (load(row + whole, 32) ^ load(above + whole, 32))) != 0) == 0


@routine
def _choose(row: Pointer, above: Pointer, width: int, step: int, effort: int) -> int:
    """From every eighth vector, and from more while too little has been seen, as in a row that is mostly flat."""
    totals, table = stack(5, np.int64), load(constants(_COSTS), 32)
    fill(totals, 0)
    best = _NONE
    for phase in range(8):
        for group in range(32 * _PHASES[phase], width, _GROUP):
            none = sub = up = average = paeth = splat(0, np.uint8, 32)
            for i in range(group, min(group + _GROUP, width), 256):
                here, left, over = load(row + i, 32), load(row + (i - step), 32), load(above + i, 32)
                none += _cost(here, table)
                if mask_to_bits(((here ^ left) | (here ^ over)) != 0):
                    sub += _cost(here - left, table)
                    up += _cost(here - over, table)
                    average += _cost(here - _average(left, over), table)
                    paeth += _cost(here - _paeth(left, over, load(above + (i - step), 32)), table)
            totals[_NONE] += _sum(none)
            totals[_SUB] += _sum(sub)
            totals[_UP] += _sum(up)
            totals[_AVERAGE] += _sum(average)
            totals[_PAETH] += _sum(paeth)
        for kind in range(len(totals)):
            best = kind if totals[kind] < totals[best] else best
        if totals[best] > effort:
            break
    return best


@routine
def _subtract(kind: int, row: Pointer, above: Pointer, width: int, step: int, out: Pointer) -> None:
    if kind == _NONE:
        copy(row, out, width)
    elif kind in (_SUB, _UP):
        neighbours = above if kind == _UP else row + -step
        for i in range(0, width, 32):
            store(out + i, load(row + i, 32) - load(neighbours + i, 32))
    elif kind == _AVERAGE:
        for i in range(0, width, 32):
            store(out + i, load(row + i, 32) - _average(load(row + (i - step), 32), load(above + i, 32)))
    else:
        for i in range(0, width, 32):
            predicted = _paeth(load(row + (i - step), 32), load(above + i, 32), load(above + (i - step), 32))
            store(out + i, load(row + i, 32) - predicted)


@inline
def _average(left: Vector, over: Vector) -> Vector:
    return (left & over) + ((left ^ over) >> 1)


@inline
def _paeth(left: Vector, over: Vector, corner: Vector) -> Vector:
    """In 8 bits: the corner if it lies in the middle third between the others, or else the one farther from it."""
    low, high = minimum(left, over), maximum(left, over)
    rise, fall = subtract_saturating(high, corner), subtract_saturating(corner, low)
    unless_low = where(fall > subtract_saturating(rise, fall), corner, high)
    return where(rise > subtract_saturating(fall, rise), unless_low, low)


@inline
def _cost(residuals: Vector, table: Vector) -> Vector:
    size = minimum(residuals, 0 - residuals)
    return shuffle_bytes(table, minimum(size, 15)) + (size >> 4)


@inline
def _sum(costs: Vector) -> int:
    pairs = reinterpret(costs, np.uint16)
    return reduce_add((pairs & 0xFF) + (pairs >> 8))

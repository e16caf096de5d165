"""Smoothing the seams between ranges with Wiener weights that the encoder fits, like the adaptive loop filter of H.266.

The taps are our own. Each pixel near a seam gains a weighted sum of four things: the step across the seam, clipped
tightly and loosely, and the slope on either side. The weights depend on its distance from the seam and on the smaller
range's level. Seams are taken four pixels at a time, along which they never change; upright ones are level in the
plane transposed.
"""

import numpy as np

from tensorzip.codecs.fractal.render import transpose
from tensorzip.codecs.fractal.syntax import WHITE
from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import Pointer, Vector, convert, load, maximum, minimum, reduce_add, store

FEATURES, WEIGHT_BITS, FILTERS = 4, 7, 11
_FIRST_FILTER = (0, 1, 3, 7, 7)  # For each level.
_REACH = (1, 2, 4, 4, 4)
_TIGHT, _LOOSE = 96, 640
_RUN = 4


@inline
def _run(pixels: Pointer) -> Vector:
    return convert(load(pixels, _RUN), np.int32)


@inline
def _clipped(values: Vector, limit: int) -> Vector:
    return minimum(maximum(values, -limit), limit)


@inline
def _features(near: Pointer, away: int) -> tuple[Vector, ...]:
    """For the pixels next to a seam, from which a step of `away` leads."""
    own, other = _run(near), _run(near + -away)
    slopes = _clipped(_run(near + away) - own, _LOOSE), _clipped(_run(near + -2 * away) - other, _LOOSE)
    return _clipped(other - own, _TIGHT), _clipped(other - own, _LOOSE), slopes[0], slopes[1]


@inline
def _seam_level(cell: Pointer, row: int, down: int) -> int:
    """The smaller level at the seam above a cell, or -1 if there is no seam."""
    level = cell[0] & 7
    return min(level, cell[-down] & 7) if row & ((1 << level) - 1) == 0 else -1


@kernel(cells="u16", weights="i8", plane="i16", work="i16")
def smooth(cells: Pointer, rows: int, columns: int, zoom: int, weights: Pointer, plane: Pointer, work: Pointer) -> None:
    """First the level seams, and then the upright ones. `cells` is `rows` by `columns`."""
    _smooth_level_seams(cells, rows, columns, columns, 1, zoom, weights, plane)
    transpose(plane, 2 * zoom * rows, 2 * zoom * columns, work)
    _smooth_level_seams(cells, columns, rows, 1, columns, zoom, weights, work)
    transpose(work, 2 * zoom * columns, 2 * zoom * rows, plane)


@routine
def _smooth_level_seams(
    cells: Pointer, rows: int, columns: int, down: int, across: int, zoom: int, weights: Pointer, plane: Pointer
) -> None:
    width = 2 * zoom * columns
    for y in range(1, rows):
        for x in range(0, columns, _RUN // 2):
            level = _seam_level(cells + (y * down + x * across), y, down)
            for part in range(zoom if level >= 0 else 0):
                below = plane + (2 * zoom * (y * width + x) + part * _RUN)
                found = _features(below + -width, -width), _features(below, width)
                _correct(below + -width, -width, found[0], level, weights)
                _correct(below, width, found[1], level, weights)


@inline
def _correct(near: Pointer, away: int, features: tuple[Vector, ...], level: int, weights: Pointer) -> None:
    for distance in range(_REACH[level]):
        own, pixels = weights + FEATURES * (_FIRST_FILTER[level] + distance), near + distance * away
        change = features[0] * own[0] + features[1] * own[1] + features[2] * own[2] + features[3] * own[3]
        store(pixels, minimum(maximum(_run(pixels) + ((change + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS), 0), WHITE))


@kernel(cells="u16", plane="i16", wanted="i16", products="i64")
def gather_products(
    cells: Pointer, rows: int, columns: int, plane: Pointer, wanted: Pointer, products: Pointer
) -> None:
    """Add the level seams to each filter's normal equations: the features' products, and then those with the errors."""
    width = 2 * columns
    for y in range(1, rows):
        for x in range(0, columns, _RUN // 2):
            level = _seam_level(cells + (y * columns + x), y, columns)
            for side in range(2 if level >= 0 else 0):
                near, away = (2 * y - side) * width + 2 * x, -width if side else width
                features = _features(plane + near, away)
                for distance in range(_REACH[level]):
                    own = products + (FEATURES + 1) * FEATURES * (_FIRST_FILTER[level] + distance)
                    errors = _run(wanted + (near + distance * away)) - _run(plane + (near + distance * away))
                    for row in range(FEATURES + 1):
                        for column in range(FEATURES):
                            own[row * FEATURES + column] += reduce_add(
                                (features[row] if row < FEATURES else errors) * features[column]
                            )

"""Fractal block matching (Jacquin, 1992) by nearest-neighbour search (Saupe, 1995).

For each range, the best map in each window: nearest neighbours on block features, then an exact fit.

A block's feature is the block less its mean, shrunk to at most 8 x 8. Domains' features have unit length, and lie so
that one vector compares a range with eight domains side by side.
"""

import math

import numpy as np

from tensorzip.codecs.fractal import syntax
from tensorzip.codecs.fractal.syntax import SCALE_BITS, WINDOW_BITS, WINDOWS
from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import (
    Pointer,
    Vector,
    cast,
    convert,
    fill,
    load,
    maximum,
    minimum,
    multiply_pairs,
    reduce_min,
    reinterpret,
    splat,
    stack,
    store,
    where,
)

LANES = 8
MAX_FEATURE_SIDE = 8
MAX_SCALE = 0.98
_UNIT = 4096.0
_WIDEST = 64
_KEYS = _WIDEST * (_WIDEST + 2 * LANES)
_NO_MATCH = 0x7F00_0000  # Keys are errors, as floats compared as integers, with a turn and a place in the low bits.


@inline
def _describe(block: Pointer, pitch: int, level: int, feature: Pointer) -> float:
    """Set the feature, in which each value stands for as much energy as its pixels. Return the block's own energy."""
    side = 2 << level
    shift = max(level - 2, 0)
    total = squares = 0
    for i in range((side >> shift) ** 2):
        feature[i] = 0
    for y in range(side):
        for x in range(side):
            value = block[y * pitch + x]
            total, squares = total + value, squares + value * value
            feature[(y >> shift) * (side >> shift) + (x >> shift)] += value
    for i in range((side >> shift) ** 2):
        feature[i] = (feature[i] - (total << (2 * shift)) / (side * side)) / (1 << shift)
    return squares - total * total / (side * side)


@kernel(half="i16", groups="i32")
def describe_domains(half: Pointer, pitch: int, level: int, row: int, count: int, groups: Pointer) -> None:
    """One row of `count` domains. For each eight, `groups` gets a vector for each pair of values, then the lengths."""
    feature, values, step = stack(64, np.float32), min(2 << level, MAX_FEATURE_SIDE) ** 2, syntax.grid_step(level)
    fill(groups, 0)
    for column in range(count):
        length = math.sqrt(max(_describe(half + step * (row * pitch + column), pitch, level, feature), 0.0))
        group = groups + (column // LANES * (values // 2 + 1) * LANES + column % LANES)
        for i in range(values):
            cast(group + i // 2 * LANES, np.int16)[i % 2] = feature[i] * (_UNIT / max(length, 1.0))
        cast(group + values // 2 * LANES, np.float32)[0] = length


@kernel(plane="i16", half="i16", least_energies="f32", domains="i32", maps="i32", errors="f32")
def search_row(
    plane: Pointer,
    half: Pointer,
    height: int,
    width: int,
    level: int,
    y: int,
    least_energies: Pointer,
    domains: Pointer,
    maps: Pointer,
    errors: Pointer,
) -> None:
    """For the ranges whose top is at `y`: a map and its error for each window, after the flat block's.

    A window is searched only if the range has more than that window's least energy.
    """
    side, small = 2 << level, min(2 << level, MAX_FEATURE_SIDE)
    feature, turned, keys = stack(64, np.float32), stack(512, np.int16), stack(_KEYS, np.int32)
    rows, columns = syntax.grid_size(height, level), syntax.grid_size(width, level)
    for x in range(0, width - side + 1, side):
        block, found, losses = (
            plane + (y * width + x),
            maps + x // side * (WINDOWS + 1),
            errors + x // side * (WINDOWS + 1),
        )
        energy = _describe(block, width, level, feature)
        for window in range(WINDOWS + 1):
            found[window], losses[window] = syntax.FLAT, energy if window == 0 else np.inf
        windows = 0
        while windows < len(least_energies) and energy > least_energies[windows]:
            windows += 1
        if windows == 0 or rows * columns == 0:
            continue
        gain = _UNIT / math.sqrt(energy)
        for turn in range(8):
            for i in range(small * small):
                row, column = syntax.turned(i // small, i % small, turn, small)
                turned[((row * small + column) // 2 * 8 + turn) * 2 + column % 2] = feature[i] * gain

        left, top = syntax.domain_place(x, level, 0), syntax.domain_place(y, level, 0)
        size = 1 << WINDOW_BITS[windows - 1]
        _compare(
            cast(turned, np.int32), small * small // 2, math.sqrt(energy), domains, rows, columns, top, left, size, keys
        )
        last = _NO_MATCH
        for window in range(windows):
            key, down = _best_in(keys + (left & (LANES - 1)), 1 << WINDOW_BITS[window])
            if key < last:
                last, across = key & -1024, (key & 0x7F) - (left & (LANES - 1))
                step, turn = syntax.grid_step(level), (key >> 7) & 7
                domain = half + step * ((top + down) * (width // 2) + left + across)
                scale, losses[window + 1] = _fit(block, width, domain, width // 2, level, turn, energy)
                found[window + 1] = syntax.pack(window, turn, scale, across, down)


@inline
def _ranked(sums: Vector, turn: int) -> Vector:
    return (maximum(sums, 0 - sums) & -8) | turn


@routine
def _compare(
    turned: Pointer,
    pairs: int,
    length: float,
    domains: Pointer,
    rows: int,
    columns: int,
    top: int,
    left: int,
    size: int,
    keys: Pointer,
) -> None:
    """A key for each domain of a window. Keys lie as in the widest one, with its left edge on a multiple of LANES."""
    groups, places, first = -(-columns // LANES), stack(LANES, np.int32), left >> 3
    for lane in range(LANES):
        places[lane] = lane
    corner = (_WIDEST - size + 1) // 2
    for down in range(corner, corner + size):
        for group in range((left + corner) >> 3, (left + corner + size + 7) >> 3):
            out = keys + (down * (_WIDEST + 2 * LANES) + (group - first) * LANES)
            if not (0 <= top + down < rows and 0 <= group < groups):
                store(out, splat(_NO_MATCH, np.int32, LANES))
                continue
            values = domains + ((top + down) * groups + group) * (pairs + 1) * LANES
            a = b = c = d = e = f = g = h = splat(0, np.int32, LANES)
            for pair in range(pairs):
                value, own = load(values + pair * LANES, LANES), turned + 8 * pair
                a, b = a + _times(value, own[0]), b + _times(value, own[1])
                c, d = c + _times(value, own[2]), d + _times(value, own[3])
                e, f = e + _times(value, own[4]), f + _times(value, own[5])
                g, h = g + _times(value, own[6]), h + _times(value, own[7])
            best = maximum(maximum(_ranked(a, 0), _ranked(b, 1)), maximum(_ranked(c, 2), _ranked(d, 3)))
            best = maximum(best, maximum(maximum(_ranked(e, 4), _ranked(f, 5)), maximum(_ranked(g, 6), _ranked(h, 7))))

            # The share of the energy that is left, given that a scale under 1 cannot stretch a faint domain.
            lengths = load(cast(values + pairs * LANES, np.float32), LANES)
            cosine = convert(best, np.float32) * (1 / (_UNIT * _UNIT))
            taken = minimum(cosine, lengths * (MAX_SCALE / length))
            left_over = maximum(1 - taken * (2 * cosine - taken), 0)
            key = (
                (reinterpret(left_over, np.int32) & -1024)
                | ((best & 7) << 7)
                | (load(places, LANES) + (group - first) * LANES)
            )
            store(out, where(lengths > 0, key, _NO_MATCH))


@inline
def _times(values: Vector, pair: int) -> Vector:
    return multiply_pairs(values, splat(pair, np.int32, LANES))


@inline
def _best_in(keys: Pointer, size: int) -> tuple[int, int]:
    """The least key in a window, and its row."""
    corner, best, best_row = 32 - size // 2, _NO_MATCH, 0
    for down in range(corner, corner + size):
        row = keys + (down * (_WIDEST + 2 * LANES) + corner)
        least = splat(_NO_MATCH, np.int32, LANES)
        for across in range(0, size - LANES + 1, LANES):
            least = minimum(least, load(row + across, LANES))
        found = reduce_min(least)
        for across in range(size % LANES):
            found = min(found, row[across])
        if found < best:
            best, best_row = found, down
    return best, best_row


@routine
def _fit(
    block: Pointer, width: int, domain: Pointer, pitch: int, level: int, turn: int, energy: float
) -> tuple[int, float]:
    """The best quantized scale, and the error that it leaves."""
    side = 2 << level
    ranges = domains = squares = products = 0
    for row in range(side):
        for column in range(side):
            y, x = syntax.turned(row, column, turn, side)
            r, d = block[row * width + column], domain[y * pitch + x]
            ranges, domains, squares, products = ranges + r, domains + d, squares + d * d, products + r * d
    spread, together = squares - domains * domains / side**2, products - ranges * domains / side**2
    steps = 1 << SCALE_BITS[level]
    scale = ((min(max(round(abs(together) / max(spread, 1.0) * steps * 256 / 252), 1), steps) - 1) << 1) | (
        together < 0
    )
    factor = syntax.scale_of(level, scale) / 256
    return scale, energy - factor * (2 * together - factor * spread)

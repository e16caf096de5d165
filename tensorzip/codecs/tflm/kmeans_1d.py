"""Optimal scalar quantization by dynamic programming (Bruce, 1965), or k-means in one dimension.

Each cluster is a range of the sorted values.

The values are first cut into many more groups than there are levels, finest where the error is greatest. Dynamic
programming then finds the best clusters that are made of whole groups, at a cost that no longer grows with the values.
"""

import math

import numpy as np

from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import Pointer, bit_length, copy, fill, stack

MAX_LEVELS = 256
_GROUPS_PER_LEVEL = 16  # The excess error falls with its square, and is about 0.2% here.
_MIN_GROUPS = 256  # So 8-bit integers are solved exactly.
MAX_CUTS = 2 * _GROUPS_PER_LEVEL * MAX_LEVELS + 1


@kernel(rows="f64", sums="f64", starts="i16", levels="f64")
def choose(rows: Pointer, count: int, is_whole: bool, sums: Pointer, starts: Pointer, levels: Pointer) -> None:
    """Find `count` ascending levels for each sorted row.

    `sums` is scratch for two numbers a value and two more, and `starts` for `count * MAX_CUTS`.
    """
    size, cuts = len(sums) // 2 - 1, stack(MAX_CUTS, np.int64)
    for row in range(len(rows) // size):
        values = rows[row * size : (row + 1) * size]
        _add_up(values, sums)
        groups = _group(values, sums, max(_MIN_GROUPS, _GROUPS_PER_LEVEL * count), cuts)
        _partition(sums, cuts, groups, count, is_whole, starts)
        stop, level = groups, 0.0
        for number in range(count - 1, -1, -1):
            if stop:  # Levels that are not needed repeat the lowest.
                start = starts[number * (groups + 1) + stop]
                level, stop = _mean(values[cuts[start] : cuts[stop]]), start
            levels[row * count + number] = np.rint(level) if is_whole else level


@kernel(rows="f64", levels="f64", indices="u8")
def assign(rows: Pointer, size: int, levels: Pointer, count: int, indices: Pointer) -> None:
    """The nearest of its row's levels for each value. `count` is a power of two."""
    borders = stack(MAX_LEVELS, np.float64)
    for row in range(len(rows) // size):
        for number in range(1, count):
            borders[number] = levels[row * count + number - 1] / 2 + levels[row * count + number] / 2
        for i in range(row * size, (row + 1) * size):
            index, step = 0, count >> 1
            while step:
                index += step * (rows[i] > borders[index + step])
                step >>= 1
            indices[i] = index


@routine
def _add_up(values: Pointer, sums: Pointer) -> None:
    """Running sums of the distances from the median and of their squares, outwards so that no outlier swamps them."""
    middle = len(values) // 2
    sums[2 * middle] = sums[2 * middle + 1] = 0.0
    for i in range(middle, len(values)):
        distance = values[i] - values[middle]
        sums[2 * i + 2], sums[2 * i + 3] = sums[2 * i] + distance, sums[2 * i + 1] + distance * distance
    for i in range(middle - 1, -1, -1):
        distance = values[i] - values[middle]
        sums[2 * i], sums[2 * i + 1] = sums[2 * i + 2] - distance, sums[2 * i + 3] - distance * distance


@inline
def _error(sums: Pointer, start: int, stop: int, is_whole: bool) -> float:
    """The squared error of a range about its best level."""
    total = sums[2 * stop] - sums[2 * start]
    level = np.rint(total / (stop - start)) if is_whole else total / (stop - start)
    return sums[2 * stop + 1] - sums[2 * start + 1] - level * (2 * total - level * (stop - start))


@routine
def _mean(values: Pointer) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i] - values[0]
    return values[0] + total / len(values)


@routine
def _group(values: Pointer, sums: Pointer, wanted: int, cuts: Pointer) -> int:
    """Split the worst groups until there are `wanted`, at most twice that, or one for each distinct value."""
    before, errors = stack(MAX_CUTS, np.int64), stack(MAX_CUTS, np.float64)
    groups, cuts[0], cuts[1] = 1, 0, len(values)
    while groups < wanted:
        worst = -1.0
        for group in range(groups):
            start, stop = cuts[group], cuts[group + 1]
            errors[group] = max(_error(sums, start, stop, False), 0.0) if values[start] < values[stop - 1] else -1.0
            worst = max(worst, errors[group])
        if worst < 0:
            break
        copy(cuts, before, groups + 1)
        count, groups = groups, 0
        for group in range(count):
            if errors[group] >= worst / 4:
                groups += 1
                cuts[groups] = _first_above_mean(values, sums, before[group], before[group + 1])
            groups += 1
            cuts[groups] = before[group + 1]
    return groups


@routine
def _first_above_mean(values: Pointer, sums: Pointer, start: int, stop: int) -> int:
    """However the mean is rounded, each side gets something, and equal values stay together."""
    mean = max(values[start], values[len(values) // 2] + (sums[2 * stop] - sums[2 * start]) / (stop - start))
    low, high = start, stop - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if values[middle] > mean or values[middle] == values[stop - 1]:
            high = middle
        else:
            low = middle
    return high


@routine
def _partition(sums: Pointer, cuts: Pointer, groups: int, count: int, is_whole: bool, starts: Pointer) -> None:
    """Row `n` of `starts` gets, for each stop, where the last of the best `n + 1` clusters up to that stop starts.

    That start never moves back as the stop or `n` grows, so stops are solved coarse to fine, between their neighbours.
    """
    before, best = stack(MAX_CUTS, np.float64), stack(MAX_CUTS, np.float64)
    fill(starts[0 : count * (groups + 1)], 0)
    best[0] = 0.0
    for stop in range(1, groups + 1):
        best[stop] = _error(sums, 0, cuts[stop], is_whole)
    for number in range(1, count):
        copy(best, before, groups + 1)
        row, step = starts + number * (groups + 1), 1 << (bit_length(groups) - 1)
        while step:
            for stop in range(step, groups + 1, 2 * step):
                high = min(stop - 1, row[stop + step]) if stop + step <= groups else stop - 1
                low = min(high, max(row[stop - step], row[stop - groups - 1]))
                least, chosen = math.inf, low
                for start in range(low, high + 1):
                    error = before[start] + _error(sums, cuts[start], cuts[stop], is_whole)
                    if error < least:
                        least, chosen = error, start
                best[stop], row[stop] = least, chosen
            step >>= 1

"""Whether exact floats could take less room than rounded ones, judged from small samples. The tests are our own.

Trying everything takes five times as long as the lattice alone. Lossless coding can win only if rounding merges few
values, or spoils an exact pattern, or if the values repeat.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from tensorzip.codecs.bounded import floats
from tensorzip.codecs.bounded.bounds import Bound
from tensorzip.codecs.sampling import Repeats
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Shape
from tensorzip.kernels.decorators import kernel
from tensorzip.kernels.language import Pointer

_ALWAYS_SEARCHED, _QUICKLY_SEARCHED = 4096, 16384  # Values.
_SAMPLES, _CUBES = 2049, 64
# A smooth field that was rounded to decimals is within a unit of many patterns, so a true one must be finer.
_FINER_THAN_ROUNDING = 32
_MERGING = 1.25  # Times the bound. Values that are closer are well under a step apart, so rounding saves bits.
_PARTS = 8
_ENOUGH_DISTINCT, _ENOUGH_CLOSE = 64, 3
_ONLY_ROUNDING = 2.0  # Bits. Differences this small are what an exact pattern leaves once it has been rounded.


class Verdict(NamedTuple):
    search_indices: bool  # Or else they are coded as a plain field.
    try_lossless: bool


def judge(values: Array, bound: Bound, quality: int) -> Verdict:
    if (
        quality == 2
        or values.size < _ALWAYS_SEARCHED
        or not floats.precision(values.dtype)
        or Repeats.of(values, skips_runs=True).are_many
    ):
        return Verdict(True, True)
    (ranked := floats.widened(values.take(_places(values.size, _SAMPLES)))).sort()
    close = (0, _MERGING * bound.error) if bound.is_pointwise else (_MERGING * bound.error, 0)
    unit = merged_gap(ranked, *close)
    has_a_pattern = bool(unit) and _has_a_pattern(values, unit / _FINER_THAN_ROUNDING)
    # Logarithms are less like a plain field: a search takes up to a sixth off their size.
    repays_a_search = values.size < _QUICKLY_SEARCHED or (bound.is_pointwise and quality > 0)
    return Verdict(has_a_pattern or repays_a_search, has_a_pattern or not unit)


def _has_a_pattern(values: Array, unit: float) -> bool:
    """Whether some difference of neighbours, along one axis or several, is within a few of this unit."""
    places, weights = _stencil(values.shape)
    if not len(places):
        return True  # It is too thin to tell.
    cubes = floats.widened(values.take(places))
    precision = 2.0 ** (-23 if cubes.itemsize == 4 else -52)
    return bool(has_a_pattern(cubes, places.shape[1], weights, unit, precision))


@functools.lru_cache(maxsize=64)
def _places(size: int, count: int) -> Array:
    """From all over, and in step with no axis."""
    numbers = np.arange(count)
    return numbers * size // count + numbers**2 * 40_503 % max(size // count, 1) if count else numbers


@functools.lru_cache(maxsize=64)
def _stencil(shape: Shape) -> tuple[Array, Array]:
    """The places of some cubes of neighbours, and the neighbours' weights in each difference."""
    shape = tuple(size for size in shape if size > 1)
    first, *others = (math.prod(shape[axis + 1 :]) for axis in reversed(range(len(shape))))
    steps = [first] * 3 + others[:2]
    choices = {choice for count in range(len(steps)) for choice in itertools.combinations(steps, count + 1)}
    choices |= {choice for stride in others[2:] for choice in ((stride,), (first, stride))}
    choices |= {(stride, stride) for stride, size in zip(others, shape[-2::-1], strict=True) if size > 3}
    offsets = sorted({0, *map(sum, choices)})
    weights = np.zeros((len(choices), len(offsets)))
    for row, choice in zip(weights, choices, strict=True):
        for taken in itertools.product((0, 1), repeat=len(choice)):
            row[offsets.index(sum(itertools.compress(choice, taken)))] += (-1) ** sum(taken)
    room = math.prod(shape) - offsets[-1]
    return _places(room, _CUBES if room >= _CUBES else 0)[:, None] + offsets, weights


@kernel(ranked="f32 f64")
def merged_gap(ranked: Pointer, close: float, close_share: float) -> float:
    """The smallest gap between sorted samples; or 0, unless they come close in each part of their range."""
    size, smallest = (len(ranked) - 1) // _PARTS, math.inf
    all_distinct = all_close = recurring = 0
    for part in range(_PARTS):
        distinct = closes = 0
        for i in range(part * size, (part + 1) * size):
            gap = ranked[i + 1] - ranked[i]
            distinct += gap > 0
            closes += (gap > 0) & (gap < close + close_share * abs(ranked[i]))
            recurring += (gap > 0) & (ranked[min(i + 2, len(ranked) - 1)] == ranked[i + 1])
            smallest = min(smallest, gap if gap > 0 else math.inf)
        if closes < _ENOUGH_CLOSE and distinct > 8 * _ENOUGH_CLOSE:
            return 0.0
        all_distinct, all_close = all_distinct + distinct, all_close + closes
    is_by_chance = 4 * all_close <= all_distinct <= 32 * recurring
    return smallest if all_distinct >= _ENOUGH_DISTINCT and all_close and not is_by_chance else 0.0


@kernel(cubes="f32 f64", weights="f64")
def has_a_pattern(cubes: Pointer, size: int, weights: Pointer, unit: float, precision: float) -> bool:
    """Whether some row of weights leaves only a few units of each cube of `size` neighbours."""
    for row in range(0, len(weights), size):
        bits, counted = 0.0, 0
        for cube in range(0, len(cubes), size):
            difference, lowest, highest = 0.0, math.inf, -math.inf
            for i in range(size):
                difference += weights[row + i] * cubes[cube + i]
                lowest, highest = min(lowest, cubes[cube + i]), max(highest, cubes[cube + i])
            if highest > lowest and abs(difference) < math.inf:  # Flat places and gaps are cheap either way.
                # The smallest gap lies near zero, where floats are finer than in most places.
                spacing = np.int64((np.float64(max(-lowest, highest)).view(np.int64) >> 52) << 52).view(np.float64)
                bits += math.log2(1 + 2 * abs(difference) / max(unit, spacing * precision))
                counted += 1
                if bits > _ONLY_ROUNDING * (len(cubes) // size):
                    break
        if bits <= _ONLY_ROUNDING * counted:
            return True
    return False

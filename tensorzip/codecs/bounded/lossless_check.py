"""When a chunk needs no search. Trying everything, lossless coding too, takes five times as long as the lattice.

Lossless coding can win only if rounding merges few values, or spoils an exact pattern, or if the values repeat.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from tensorzip.codecs.auto import lz
from tensorzip.codecs.bounded import floats
from tensorzip.codecs.bounded.bounds import Bound
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Shape
from tensorzip.kernels import cpu

_ALWAYS_SEARCHED, _QUICKLY_SEARCHED = 4096, 16384  # Values.
_SAMPLES, _CUBES = 2049, 64
# A smooth field that was rounded to decimals is within a unit of many patterns, so a true one must be finer.
_FINER_THAN_ROUNDING = 32
_MERGING = 1.25  # Times the bound. Values that are closer are well under a step apart, so rounding saves bits.


class Verdict(NamedTuple):
    search_indices: bool  # Or else they are coded as a plain field.
    try_lossless: bool


def judge(values: Array, bound: Bound, quality: int) -> Verdict:
    if quality == 2 or values.size < _ALWAYS_SEARCHED or not floats.precision(values.dtype) or lz.has_repeats(values):
        return Verdict(True, True)
    (ranked := floats.widened(values.take(_places(values.size, _SAMPLES)))).sort()
    close = (0, _MERGING * bound.error) if bound.is_pointwise else (_MERGING * bound.error, 0)
    unit = cpu.lossless_check.merged_gap(ranked, *close)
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
    return bool(cpu.lossless_check.has_a_pattern(cubes, places.shape[1], weights, unit, precision))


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

"""When a chunk needs no search. Trying everything, lossless coding too, takes five times as long as the lattice.

Lossless coding can win only if rounding merges few values, or spoils an exact pattern, or if the values repeat.
"""

import functools
import itertools
import math

import numpy as np

from tensorzip.codecs.auto import lz
from tensorzip.codecs.bounded import bounds
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Shape

_ALWAYS_SEARCHED = 1 << 15  # Values.
_SAMPLES, _PARTS, _CUBES = 2048, 8, 64
_ENOUGH_DISTINCT, _ENOUGH_CLOSE = 64, 3
_ONLY_ROUNDING = 2.0  # Bits. Differences this small are what an exact pattern leaves once it has been rounded.


def is_plain_field(values: Array, bound: float, quality: int) -> bool:
    if quality == 2 or values.size < _ALWAYS_SEARCHED or not bounds.precision(values.dtype):
        return False
    if _repeats(dtypes.as_words(values)):
        return False
    ranked = np.sort(bounds.widened(values.ravel()[_places(values.size, _SAMPLES + 1)]))
    gaps = (ranked[1:] - ranked[:-1]).reshape(_PARTS, -1)
    return _merges_values(gaps, bound) and not _has_a_pattern(values, float(gaps[gaps > 0].min()))


def _merges_values(gaps: Array, bound: float) -> bool:
    """Whether sorted samples come much closer than the bound in each part of their range, and not by rare chance."""
    is_new = gaps > 0
    distinct, close = is_new.sum(axis=1), (is_new & (gaps < bound / 2)).sum(axis=1)
    if distinct.sum() < _ENOUGH_DISTINCT or not close.any():
        return False
    if ((close < _ENOUGH_CLOSE) & (distinct > 8 * _ENOUGH_CLOSE)).any():
        return False
    recurring = np.count_nonzero(is_new[:, :-1] > is_new[:, 1:])
    return bool(4 * close.sum() > distinct.sum() or 32 * recurring < distinct.sum())


def _has_a_pattern(values: Array, unit: float) -> bool:
    """Whether some difference of neighbours, along one axis or several, is within a few of the finest step."""
    offsets, differences = _stencil(tuple(size for size in values.shape if size > 1))
    if offsets[-1] + _CUBES > values.size:
        return True  # It is too thin to tell.
    cubes = bounds.widened(values.ravel()[offsets[:, None] + _places(values.size - offsets[-1], _CUBES)])
    cubes = cubes[:, cubes.max(axis=0) > cubes.min(axis=0)]  # Flat places, and those with NaN, are cheap either way.
    # The smallest gap lies near zero, where floats are finer than in most places.
    units = np.maximum(unit, np.spacing(np.abs(cubes).max(axis=0)))
    bits = np.log2(1 + np.abs(np.einsum("dn,nc->dc", differences, cubes)) * (2 / units))
    return not bits.sum(axis=1).min() > _ONLY_ROUNDING * cubes.shape[1]


@functools.lru_cache(maxsize=64)
def _places(size: int, count: int) -> Array:
    """From all over, and in step with no axis."""
    return np.arange(count) * size // count + np.arange(count) ** 2 * 40_503 % max(size // count, 1)


@functools.lru_cache(maxsize=64)
def _stencil(shape: Shape) -> tuple[Array, Array]:
    """The offsets of a few neighbours, and their weights in each difference."""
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
    return np.array(offsets), weights


def _repeats(words: Array) -> bool:
    """The edges of flat areas look like repeats, so a second look leaves runs out."""
    return lz.has_repeats(words) and lz.has_repeats(words[1:][words[1:] != words[:-1]])

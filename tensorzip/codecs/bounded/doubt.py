"""When a chunk needs no search. Trying everything, lossless coding too, takes five times as long as the lattice.

Lossless coding can win only if rounding merges few values, or spoils an exact pattern, or if the values repeat.
"""

import functools
import itertools

import numpy as np

from tensorzip.codecs.auto import lz
from tensorzip.codecs.auto.statistics import Strides
from tensorzip.codecs.bounded import bounds
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array

_ALWAYS_SEARCHED = 1 << 15  # Values.
_SAMPLES, _PARTS, _ENOUGH_CLOSE, _CUBES = 2048, 8, 3, 128
_ONLY_ROUNDING = 2.0  # Bits. Differences this small are what an exact pattern leaves once it has been rounded.


def is_plain_field(values: Array, bound: float, quality: int) -> bool:
    if quality == 2 or values.size < _ALWAYS_SEARCHED or not bounds.precision(values.dtype):
        return False
    if _repeats(dtypes.as_words(values)):
        return False
    with np.errstate(all="ignore"):
        ranked = np.sort(bounds.widened(values.ravel()[_places(values.size, _SAMPLES + 1)]))
        gaps = (ranked[1:] - ranked[:-1]).reshape(_PARTS, -1)
        return _merges_values(gaps, bound) and not _has_a_pattern(values, float(gaps[gaps > 0].min()))


def _merges_values(gaps: Array, bound: float) -> bool:
    """Whether sorted samples come much closer than the bound in each part of their range, and not by rare chance."""
    is_new = gaps > 0
    distinct, close = is_new.sum(axis=1), (is_new & (gaps < bound / 2)).sum(axis=1)
    if not close.any() or ((close < _ENOUGH_CLOSE) & (distinct > 8 * _ENOUGH_CLOSE)).any():
        return False
    recurring = np.count_nonzero(is_new[:, :-1] > is_new[:, 1:])
    return bool(4 * close.sum() > distinct.sum() or 32 * recurring < distinct.sum())


def _has_a_pattern(values: Array, unit: float) -> bool:
    """Whether some difference of neighbours, along one axis or several, is within a few of the smallest gap."""
    offsets, differences = _stencil(*filter(None, Strides.of(values.shape, False)))
    if offsets[-1] + _CUBES > values.size:
        return True  # It is too thin to tell.
    cubes = bounds.widened(values.ravel()[offsets[:, None] + _places(values.size - offsets[-1], _CUBES)])
    cubes = cubes[:, cubes.max(axis=0) > cubes.min(axis=0)]  # Flat places, and those with NaN, are cheap either way.
    bits = np.log2(1 + np.abs(np.einsum("dn,nc->dc", differences, cubes)) * (2 / unit))
    return not bits.sum(axis=1).min() > _ONLY_ROUNDING * cubes.shape[1]


@functools.lru_cache(maxsize=64)
def _places(size: int, count: int) -> Array:
    """From all over, and in step with no axis."""
    return np.arange(count) * size // count + np.arange(count) ** 2 * 40_503 % max(size // count, 1)


@functools.lru_cache(maxsize=64)
def _stencil(*strides: int) -> tuple[Array, Array]:
    """The offsets of a few neighbours, and their weights in each difference."""
    first, *others = strides
    steps = [first] * 3 + others
    choices = {choice for count in range(len(steps)) for choice in itertools.combinations(steps, count + 1)}
    offsets = sorted({0, *map(sum, choices)})
    weights = np.zeros((len(choices), len(offsets)))
    for row, choice in zip(weights, choices, strict=True):
        for taken in itertools.product((0, 1), repeat=len(choice)):
            row[offsets.index(sum(itertools.compress(choice, taken)))] += (-1) ** sum(taken)
    return np.array(offsets), weights


def _repeats(words: Array) -> bool:
    """The edges of flat areas look like repeats, so a second look leaves runs out."""
    return lz.has_repeats(words) and lz.has_repeats(words[1:][words[1:] != words[:-1]])

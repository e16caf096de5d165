"""Cheap facts about an array, from samples."""

import functools
import math
from typing import NamedTuple

import numpy as np

from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array
from tensorzip.kernels import cpu

_SAMPLES_FOR_LEVELS = 4096


class Strides(NamedTuple):
    """How far back, in words, the neighbours lie along up to three axes; 0 where there is none."""

    west: int
    north: int
    other: int

    @classmethod
    @functools.lru_cache(maxsize=256)
    def of(cls, shape: tuple[int, ...], is_interleaved: bool) -> "Strides":
        strides = [math.prod(shape[axis + 1 :]) for axis in reversed(range(len(shape))) if shape[axis] > 1]
        west, north, other, *_ = [*strides, 0, 0, 0]
        return cls(north, other, west) if is_interleaved else cls(west, north, other)


class Neighbours(NamedTuple):
    """The bits a word that each prediction leaves."""

    unrelated: float
    west: float
    north: float
    other: float
    median: float
    gradient: float

    @classmethod
    def of(cls, words: Array, strides: Strides, is_float: bool = False) -> "Neighbours":
        return cls(*cpu.statistics.neighbours(dtypes.as_bytes(words), words.itemsize, is_float, *strides))

    @property
    def best(self) -> float:
        return min(self[1:])

    @property
    def saving(self) -> float:
        """What the best prediction saves. Subtracting an unrelated word costs about half a bit more than none."""
        return self.unrelated - min(0.55, 0.4 * self.unrelated) - self.best


class Values(NamedTuple):
    common: int
    common_share: float
    new_share: float  # Of samples that had not been seen before.
    entropy: float  # Of all but the common value. It is the collision entropy, which errs low.

    @classmethod
    def of(cls, words: Array, group: int = 1) -> "Values":
        return cls(*cpu.statistics.values(dtypes.as_bytes(words), group * words.itemsize))


class Repeats(NamedTuple):
    windows: int
    flat_share: float

    @classmethod
    def of(cls, words: Array, group: int = 1, skips_runs: bool = False) -> "Repeats":
        return cls(*cpu.statistics.repeats(dtypes.as_bytes(words), group * words.itemsize, skips_runs))


def cost(words: Array, west: int, north: int, *, reach: int, back: int = 0, is_float: bool = False) -> float:
    """About the bits a word that prediction at these strides leaves. Costs of the same `reach` share a sample."""
    return float(cpu.tap_fitting.cost(dtypes.as_bytes(words), words.itemsize, is_float, west, north, back, reach))


def sample(words: Array, count: int = 257) -> Array:
    """About `count` words from all over."""
    return words.ravel()[:: (words.size // count) | 1]


def common_step(words: Array, lowest: int) -> int:
    """The greatest number that divides every word's distance from the lowest."""
    step = int(np.gcd.reduce(sample(words, 31) - lowest))
    if step == 1:
        return 1
    distances = words.ravel() - lowest
    if step.bit_count() == 1:  # As in floats that were widened.
        return math.gcd(step, (bits := int(np.bitwise_or.reduce(distances))) & -bits)
    if step:
        # Dividing by a scalar is vectorised, where gcd and remainder are not.
        distances = distances - distances // step * step
    return math.gcd(step, int(np.gcd.reduce(distances[distances != 0]))) or 1


def skips_levels(symbols: Array) -> bool:
    """Whether most of the byte values in use have an unused one next to them, as after a contrast stretch."""
    if symbols.size < 4 * _SAMPLES_FOR_LEVELS:
        return False
    levels = np.bincount(sample(symbols, _SAMPLES_FOR_LEVELS)).nonzero()[0]
    return bool(2 * np.count_nonzero(np.diff(levels) > 1) > len(levels))


def has_few_colours(pixels: Array) -> bool:
    """Whether pixels, along the last axis, look as if they came from a palette, and not mostly from one entry."""
    found = Values.of(pixels, pixels.shape[-1])
    return found.new_share < 0.5 and found.common_share < 0.4

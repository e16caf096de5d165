"""What a few hundred samples say about an array, for choosing a step. The estimators are our own.

It must cost next to nothing, for on weights it finds nothing.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from tensorzip.codecs.entropy.histogram import X_LOG2_X
from tensorzip.codecs.words import GOLDEN, ordered, read_item, scattered, slot_of, zigzag
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array
from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import (
    Pointer,
    bit_length,
    cast,
    count_ones,
    fill,
    itemsize,
    shift_right,
    stack,
    trailing_zeros,
)

_SAMPLES_FOR_LEVELS = 4096
_MAX_SAMPLES = 512
_DECIMAL_SAMPLES = 64
_SLOT_BITS = 11
_SLOTS = 1 << _SLOT_BITS
_PREDICTORS, _LENGTHS = 6, 65
_ALL_LENGTHS = _PREDICTORS * _LENGTHS
_WINDOW, _WINDOW_SLOTS = 16, 2 * _SLOTS
_MIN_VARIETY = 20  # Bits that change from item to item. Duller windows repeat by chance, and are cheap to code anyway.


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
        return cls(*neighbours(dtypes.as_bytes(words), words.itemsize, is_float, *strides))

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
        return cls(*values(dtypes.as_bytes(words), group * words.itemsize))


class Repeats(NamedTuple):
    windows: int
    flat_share: float

    @classmethod
    def of(cls, words: Array, group: int = 1, skips_runs: bool = False) -> "Repeats":
        return cls(*repeats(dtypes.as_bytes(words), group * words.itemsize, skips_runs))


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


@kernel(data="u8")
def neighbours(data: Pointer, width: int, is_float: bool, west: int, north: int, other: int) -> tuple[float, ...]:
    """The bits a word that are left after each of six predictions. The last three arguments are strides, or 0.

    In order: an unrelated word; the word one stride back, for each stride; the median predictor; and the gradient.
    """
    count, bits, reach = len(data) // width, 8 * width, max(west + north, other)
    samples = min(_MAX_SAMPLES, max((count - reach) // 8, 32), count - reach)
    lengths = stack(_ALL_LENGTHS, np.int16)
    fill(lengths, 0)
    values, differing = stack(_MAX_SAMPLES, np.int64), 0
    for sample in range(samples):
        i = reach + scattered(sample, (count - reach) // samples)
        here, w = _number(data, i, width, is_float), _number(data, i - west, width, is_float)
        n, nw = _number(data, i - north, width, is_float), _number(data, i - north - west, width, is_float)
        median = w + n - min(max(nw, min(w, n)), max(w, n))
        predictions = (w, n, _number(data, i - other, width, is_float), median, w + n - nw)
        for predictor in range(1, _PREDICTORS):
            lengths[predictor * _LENGTHS + bit_length(zigzag(here - predictions[predictor - 1], bits))] += 1
        values[sample] = here
        differing |= here ^ values[0]
    for sample in range(samples):
        far = sample + samples // 3 + 1
        lengths[bit_length(zigzag(values[sample] - values[far - samples * (far >= samples)], bits))] += 1

    dead, unusable = trailing_zeros(differing) & 63, 2.0 * bits
    return (
        _bits_a_word(lengths, samples, dead),
        _bits_a_word(lengths + _LENGTHS, samples, dead) if west else unusable,
        _bits_a_word(lengths + 2 * _LENGTHS, samples, dead) if north else unusable,
        _bits_a_word(lengths + 3 * _LENGTHS, samples, dead) if other else unusable,
        _bits_a_word(lengths + 4 * _LENGTHS, samples, dead) if north else unusable,
        _bits_a_word(lengths + 5 * _LENGTHS, samples, dead) if north else unusable,
    )


@inline
def _number(data: Pointer, index: int, width: int, is_float: bool) -> int:
    word = read_item(data, index, width)
    return ordered(word, 8 * width) if is_float else word


@routine
def _bits_a_word(lengths: Pointer, samples: int, dead: int) -> float:
    """The entropy of the residuals' bit lengths, plus their lower bits but for the `dead` ones that never vary."""
    total = X_LOG2_X[samples] + 0.0
    for length in range(_LENGTHS):
        total += lengths[length] * max(length - 1 - dead, 0) - X_LOG2_X[lengths[length]]
    return total / max(samples, 1)


@kernel(data="u8")
def values(data: Pointer, width: int) -> tuple[int, float, float, float]:
    """The commonest item, its share, the share of items that are new, and the collision entropy of the others."""
    count = len(data) // width
    samples = min(_MAX_SAMPLES, max(count // 4, 64), count)
    items, tallies = stack(_SLOTS, np.int64), stack(_SLOTS, np.int16)
    fill(tallies, 0)
    common = most = distinct = pairs = 0
    for sample in range(samples):
        item = read_item(data, scattered(sample, count // samples), width)
        slot = slot_of(item, _SLOT_BITS)
        while tallies[slot] and items[slot] != item:
            slot = (slot + 1) % _SLOTS
        distinct, pairs = distinct + (tallies[slot] == 0), pairs + tallies[slot]
        items[slot], tallies[slot] = item, tallies[slot] + 1
        if tallies[slot] > most:
            common, most = item, tallies[slot]
    others, pairs = samples - most, pairs - most * (most - 1) // 2
    entropy = math.log2(others * (others - 1) / (2 * pairs)) if pairs > 2 else 8.0 * width
    return common, (most - 1) / samples, distinct / samples, entropy


@kernel(data="u8")
def repeats(data: Pointer, width: int, skips_runs: bool) -> tuple[int, float]:
    """How many of a sample of 16-byte windows equal an earlier one, and the share that are only one item over and over.

    By the birthday effect, 4 * sqrt(n) windows find about eight pairs if everything occurs twice, at any distance.
    """
    places = (len(data) - _WINDOW - width) // width + 1
    if places <= 0:
        return 0, 0.0
    step = max(4, int(math.sqrt(places)) // 4)
    seen = stack(_WINDOW_SLOTS, np.uint32)
    fill(seen, 0)
    repeated = flat = 0
    for sample in range(places // step):
        at = data + scattered(sample, step) * width
        window, shifted = cast(at, np.int64), cast(at + width, np.int64)
        variety = count_ones(window[0] ^ shifted[0]) + count_ones(window[1] ^ shifted[1])
        flat += variety == 0
        if variety < _MIN_VARIETY or (skips_runs and _has_a_run(at, width)):
            continue
        mixed = (window[0] ^ shift_right(window[0], 29)) * GOLDEN + window[1]
        mixed = (mixed ^ shift_right(mixed, 32)) * GOLDEN
        slot, fingerprint = shift_right(mixed, 63 - _SLOT_BITS), ((mixed >> 20) & 0xFFFF_FFFF) | 1
        repeated += seen[slot] == fingerprint
        seen[slot] = fingerprint
    return repeated, flat / max(places // step, 1)


@inline
def _has_a_run(window: Pointer, width: int) -> bool:
    equal = 0
    for i in range(_WINDOW // width):
        equal += read_item(window, i, width) == read_item(window, i + 1, width)
    return equal > 0


@kernel(floats="f32 f64")
def decimal_places(floats: Pointer, most: int) -> int:
    """The fewest decimal places that nearly all of a sample has, or -1. Zeros, which have any number, do not count."""
    samples, precision = min(_DECIMAL_SAMPLES, len(floats)), 2.0 ** (-22 if itemsize(floats) == 4 else -51)
    for places in range(most + 1):
        hits = misses = 0
        for sample in range(samples):
            scaled = abs(floats[scattered(sample, len(floats) // samples)] * 10.0**places)
            if scaled > 0 and scaled < math.inf:
                is_whole = abs(scaled - np.rint(scaled)) <= scaled * precision < 1 / 32
                hits, misses = hits + is_whole, misses + 1 - is_whole
            if misses > 1:
                break
        if misses <= 1 and hits >= samples // 4:
            return places
    return -1

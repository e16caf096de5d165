"""Telling a field's extremes from its markers, such as -9999 or 9.97e36, which lie far outside all its other values.

One pass finds the few lowest and highest distinct values. The method is our own.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tensorzip.codecs.words import scattered
from tensorzip.common.dtypes import Array
from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import Pointer, load, mask_to_bits, trailing_zeros

MOST = 16  # Markers on either side.
_LANES, _SAMPLES = 32, 256


class Extremes(NamedTuple):
    lowest: float
    highest: float
    is_few: bool  # Whether there are so few distinct values that all of them may be markers.


def extremes(pieces: Iterable[Array], gap: float = 1.0, fill_value: float = math.nan) -> Extremes:
    """Of the finite values that are no markers. The pieces are float32 or float64.

    Markers lie more than `gap` times the range of all the other values outside that range. The narrowest such range is
    taken, so whatever is a marker of a whole tensor is a marker or an extreme of each chunk, unless that `is_few`.
    """
    lows, negated_highs = np.full((2, MOST + 1), np.inf)
    for piece in pieces:
        update(piece, fill_value, lows, negated_highs)
    lowest, highest = narrowest_range(lows, negated_highs, gap)
    return Extremes(lowest, highest, bool(lows[-1] >= -negated_highs[-1]))


@kernel(values="f32 f64", lows="f64", highs="f64")
def update(values: Pointer, ignored: float, lows: Pointer, highs: Pointer) -> None:
    """Take in more finite values. Both lists rise, and are padded with infinity; `highs` holds negated values."""
    for sample in range(_SAMPLES if len(values) > _SAMPLES else 0):  # Or in sorted data each value would be new.
        _take(values[scattered(sample, len(values) // _SAMPLES)], ignored, lows, highs)
    whole, last, before = len(values) // _LANES * _LANES, lows[0], -highs[0]
    for start in range(0, whole, _LANES):
        lanes = load(values + start, _LANES)
        outer = mask_to_bits((lanes < lows[len(lows) - 1]) | (lanes > -highs[len(highs) - 1]))
        if outer:  # Zeros and markers come again and again.
            outer &= ~mask_to_bits((lanes == last) | (lanes == before))
        while outer:
            last, before = values[start + trailing_zeros(outer)], last
            _take(last, ignored, lows, highs)
            outer &= ~mask_to_bits(lanes == last)
    for i in range(whole, len(values)):
        _take(values[i], ignored, lows, highs)


@kernel(lows="f64", highs="f64")
def narrowest_range(lows: Pointer, highs: Pointer, gap: float) -> tuple[float, float]:
    """The ends of the narrowest range beyond which the next values lie over `gap` times as far away; or zeros."""
    least, lowest, highest = math.inf, 0.0, 0.0
    for i in range(len(lows)):
        for j in range(len(highs)):
            half = -highs[j] / 2 - lows[i] / 2  # The whole could overflow.
            is_apart = min(_half_gap(lows, i), _half_gap(highs, j)) > gap * half
            if lows[i] < -highs[j] and half < least and is_apart:
                least, lowest, highest = half, lows[i], -highs[j]
    return lowest, highest


@inline
def _half_gap(rising: Pointer, place: int) -> float:
    return rising[place] / 2 - rising[place - 1] / 2 if place else math.inf


@inline
def _take(value: float, ignored: float, lows: Pointer, highs: Pointer) -> None:
    if abs(value) < math.inf and value != ignored:
        if value < lows[len(lows) - 1]:
            _insert(value, lows)
        if -value < highs[len(highs) - 1]:
            _insert(-value, highs)


@routine
def _insert(value: float, rising: Pointer) -> None:
    place = 0
    while rising[place] < value:
        place += 1
    if rising[place] != value:
        for i in range(len(rising) - 1, place, -1):
            rising[i] = rising[i - 1]
        rising[place] = value

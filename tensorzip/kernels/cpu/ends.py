"""The few lowest and highest distinct values of an array, in one pass. The method is our own."""

import math

from tensorzip.kernels.cpu.statistics import scattered
from tensorzip.kernels.language import Pointer, inline, kernel, load, mask_to_bits, routine, trailing_zeros

_LANES, _SAMPLES = 32, 256


@kernel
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


@kernel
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

"""Scalar quantization within an error bound, with the check and exceptions of SZ (Di and Cappello, 2016).

The quantizers only propose indices. `find_misses` judges what those decode to, so it alone keeps the promise.
"""

import math

import numpy as np

from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import Pointer, cast, itemsize, pick, stack

_ROUNDER = 1.5 * 2.0**52  # Adding this leaves no bits for a fraction, and the integer in the low ones.
_ROUNDER_BITS = 0x4338 << 48
_MANTISSA, _ONE, _BIAS = (1 << 52) - 1, 1023 << 52, 1023
_TINY, _BOOST_BITS = 2.0**-900, 200  # Boosted, even a subnormal number has all its precision.
_BOOST = 2.0**_BOOST_BITS
_OCTAVES = 1100.0  # Beyond any float, either way.


@kernel(values="f32 f64", restored="f32 f64", terms="f32 f64", is_missed="u8")
def find_misses(values: Pointer, restored: Pointer, terms: Pointer, is_missed: Pointer) -> int:
    """Flag and count the values that `restored` does not stand for.

    `terms` are the lowest and highest values, the fill value, the error allowed, and the share of a value allowed.
    """
    lowest, highest, fill_value, error, share = terms[0], terms[1], terms[2], terms[3], terms[4]
    count = np.int32(0)
    for i in range(len(values)):
        value, back = values[i], restored[i]
        is_near = abs(back - value) <= error if share == 0 else abs(back - value) / abs(value) <= share
        is_exact = (value == 0) | (value == lowest) | (value == highest) | (value == fill_value)
        is_exact |= (back == fill_value) & (back != 0)  # It would pass for a gap.
        keeps_sign = (back == 0) | ((back < 0) == (value < 0))
        holds = (value >= lowest) & (value <= highest) & ((back == value) | (is_near & keeps_sign & (not is_exact)))
        is_missed[i] = not holds
        count = np.int32(count + (not holds))
    return int(count)


@kernel(indices="i32 i64", is_missed="u8")
def hold_over_misses(indices: Pointer, is_missed: Pointer) -> None:
    """Give each missed value the index before it, which is cheap to code."""
    first, eights = 0, cast(is_missed, np.int64)
    while first < len(indices) - 1 and is_missed[first]:
        first += 1
    indices[0] = indices[first]
    for start in range(0, len(indices), 8):
        if start + 8 > len(indices) or eights[start >> 3]:
            last = indices[max(start - 1, 0)]
            for i in range(start, min(start + 8, len(indices))):
                indices[i] = last = pick(is_missed[i] != 0, last, indices[i])


# A lattice with even steps


@kernel(values="f32 f64", indices="i32 i64")
def quantize(values: Pointer, step: float, lowest: float, highest: float, indices: Pointer) -> tuple[int, int]:
    """Return the least and the greatest index. Those are the extremes', and lie beyond them, to be clipped to them."""
    scale = 1 / step
    below, above = _nearest(lowest * scale, indices), _nearest(highest * scale, indices)
    below, above = below - (below * step > lowest), above + (above * step < highest)
    for i in range(len(values)):
        value = np.float64(values[i])
        number = value * scale if value < highest else np.float64(above)
        indices[i] = _nearest(number if value > lowest else np.float64(below), indices)
    return below, above


@kernel(indices="i32 i64", values="f32 f64")
def restore(indices: Pointer, step: float, lowest: float, highest: float, values: Pointer) -> None:
    for i in range(len(values)):
        values[i] = _clipped(_as_float(indices[i], indices) * step, lowest, highest)


# A lattice whose steps grow with the values


@kernel(values="f32 f64")
def find_origin(values: Pointer, step: float, largest: float) -> float:
    """The place that zero takes: two below that of the smallest magnitude, which leaves one for an extreme."""
    return np.rint(_logarithm(_smallest_magnitude(values, largest)) / step) - 2


@kernel(values="f32 f64", indices="i32 i64")
def quantize_logarithms(
    values: Pointer, step: float, origin: float, lowest: float, highest: float, indices: Pointer
) -> tuple[int, int]:
    """As `quantize`."""
    below, above = _place(lowest, step, origin), _place(highest, step, origin)
    below, above = below - (_point(below, step, origin) > lowest), above + (_point(above, step, origin) < highest)
    for i in range(len(values)):
        value = np.float64(values[i])
        number = _place(value, step, origin)
        indices[i] = _nearest((number if value < highest else above) if value > lowest else below, indices)
    return _nearest(below, indices), _nearest(above, indices)


@kernel(indices="i32 i64", values="f32 f64")
def restore_logarithms(
    indices: Pointer, step: float, origin: float, lowest: float, highest: float, values: Pointer
) -> None:
    for i in range(len(values)):
        values[i] = _clipped(_point(_as_float(indices[i], indices), step, origin), lowest, highest)


@inline
def _place(value: float, step: float, origin: float) -> float:
    place = np.rint(_logarithm(abs(value)) / step) - origin
    return place if value > 0 else -place if value < 0 else 0.0


@inline
def _point(place: float, step: float, origin: float) -> float:
    magnitude = _power((abs(place) + origin) * step)
    return magnitude if place > 0 else -magnitude if place < 0 else 0.0


@inline
def _power(octaves: float) -> float:
    """Nearly 2**octaves: a parabola in each octave, smooth where they meet. Unlike `exp`, it is the same everywhere."""
    octaves = _clipped(octaves, -_OCTAVES, _OCTAVES)
    whole = np.floor(octaves)
    root, half = (octaves - whole) + 1, np.floor(whole / 2)
    return (root * root + 2) / 3 * _two_to_the(half) * _two_to_the(whole - half)


@inline
def _logarithm(magnitude: float) -> float:
    """The inverse of `_power`."""
    is_tiny = magnitude < _TINY
    bits = np.float64(magnitude * _BOOST if is_tiny else magnitude).view(np.int64)
    whole = np.int64((bits >> 52) + _ROUNDER_BITS).view(np.float64) - (_ROUNDER + _BIAS)
    mantissa = np.int64((bits & _MANTISSA) | _ONE).view(np.float64)
    return whole - (_BOOST_BITS if is_tiny else 0.0) + (math.sqrt(3 * mantissa - 2) - 1)


@inline
def _two_to_the(whole: float) -> float:
    return np.int64((np.float64(whole + _ROUNDER).view(np.int64) + _BIAS) << 52).view(np.float64)


@inline
def _smallest_magnitude(values: Pointer, largest: float) -> float:
    """Other than zero. Magnitudes sort as their bits do, and less one, zero's wrap round to the top."""
    least, mask = stack(1, values), (1 << (8 * itemsize(values) - 1)) - 1
    least[0] = largest
    if itemsize(values) == 4:
        smallest = np.int32(cast(least, np.int32)[0] - 1)
        for i in range(len(values)):
            smallest = min(smallest, np.int32((cast(values, np.int32)[i] - 1) & mask))
        cast(least, np.int32)[0] = smallest + 1
    else:
        wide = cast(least, np.int64)[0] - 1
        for i in range(len(values)):
            wide = min(wide, (cast(values, np.int64)[i] - 1) & mask)
        cast(least, np.int64)[0] = wide + 1
    return least[0]


# A lattice around each value's prediction


@kernel(values="f32 f64", predicted="f64", indices="i32 i64")
def quantize_corrections(
    values: Pointer, predicted: Pointer, step: float, reach: float, lowest: float, highest: float, indices: Pointer
) -> None:
    """Each index is 0 if that will do, and otherwise the best of the nearest three."""
    for i in range(len(values)):
        value, start = _clipped(values[i], lowest, highest), _snapped(predicted[i], reach, lowest, highest)
        nearest, least, best = _nearest((value - start) / step, indices), math.inf, 0
        is_exact = (value == 0) | (value == lowest) | (value == highest)
        for choice in range(4):
            index = pick(choice == 0, 0, nearest + choice - 2)
            back = _corrected(start, index, step, lowest, highest)
            error = max(abs(back - value), step / 2)
            is_wrong = back != value if is_exact else back < 0 < value or value < 0 < back
            if error < least and not is_wrong:
                least, best = error, index
        indices[i] = best if value == values[i] else 0


@kernel(indices="i32 i64", predicted="f64", values="f32 f64")
def restore_corrections(
    indices: Pointer, predicted: Pointer, step: float, reach: float, lowest: float, highest: float, values: Pointer
) -> None:
    for i in range(len(values)):
        values[i] = _corrected(_snapped(predicted[i], reach, lowest, highest), indices[i], step, lowest, highest)


@inline
def _snapped(prediction: float, reach: float, lowest: float, highest: float) -> float:
    """Zero and the extremes draw in what is near them, so that a plateau of one needs no corrections."""
    if abs(prediction) < reach:
        return 0.0
    return lowest if not prediction >= lowest + reach else highest if prediction > highest - reach else prediction


@inline
def _corrected(start: float, index: int, step: float, lowest: float, highest: float) -> float:
    """On its way to the other sign, the lattice stops at zero."""
    value = start + index * step
    value = min(value + step, 0.0) if value < 0 < start else max(value - step, 0.0) if start < 0 < value else value
    return _clipped(value, lowest, highest)


@inline
def _clipped(value: float, lowest: float, highest: float) -> float:
    """NaN becomes the lowest."""
    value = np.float64(value) if value >= lowest else lowest
    return value if value <= highest else highest


@inline
def _nearest(number: float, like: Pointer) -> int:
    """One that is out of range gives some other integer, and so a miss."""
    most = 2.0 ** (30 if itemsize(like) == 4 else 50)
    return int(np.float64(_clipped(number, -most, most) + _ROUNDER).view(np.int64)) - _ROUNDER_BITS


@inline
def _as_float(index: int, like: Pointer) -> float:
    """Processors convert vectors only from 32 bits."""
    return np.float64(np.int32(index)) if itemsize(like) == 4 else np.float64(index)

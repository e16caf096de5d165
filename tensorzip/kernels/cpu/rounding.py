"""Uniform scalar quantization within an error bound, with the check and exceptions of SZ (Di and Cappello, 2016)."""

import numpy as np

from tensorzip.kernels.language import Pointer, convert, fill, inline, itemsize, kernel, load, mask_to_bits, pick, store

_RUN, _LANES = 64, 8
_EXACT_PRODUCTS = 1 << 17  # An index below this, times a step of seven bits, is a float32.


@kernel
def quantize(
    values: Pointer,
    predicted: Pointer,
    step: float,
    bound: float,
    largest: float,
    fill_value: float,
    indices: Pointer,
    is_exact: Pointer,
) -> int:
    """Return how many values must be stored exactly. Each of those repeats the index before it, which is cheap to code.

    `predicted` may be empty, for zeros. Then a value that has been restored keeps its index, so errors never add up.
    """
    scale, most, count = 1 / step, 2.0 ** (8 * itemsize(values) - 2), 0
    for first in range(0, len(values), _RUN):
        run = values[first : min(first + _RUN, len(values))]
        if (
            len(run) == _RUN
            and not len(predicted)
            and _is_ordinary(run, step, bound, largest, fill_value, indices + first)
        ):
            fill(is_exact[first : first + _RUN], 0)
            continue
        for i in range(first, first + len(run)):
            prediction = predicted[i] if len(predicted) else 0.0
            index = np.rint((values[i] - prediction) * scale)
            restored = _rounded(index * step + prediction, values)
            holds = (abs(index) < most) & (abs(restored) <= largest) & (abs(restored - values[i]) <= bound)
            holds &= np.rint((restored - prediction) * scale) == index
            holds &= (values[i] != fill_value) | (restored == fill_value)
            indices[i], is_exact[i] = _narrow(index if holds else 0.0, indices), not holds
            count += not holds
    if count and not len(predicted):
        first = 0
        while first < len(values) - 1 and is_exact[first]:
            first += 1
        last = indices[first]
        for i in range(len(values)):
            indices[i] = last = pick(is_exact[i] != 0, last, indices[i])
    return count


@kernel
def restore(indices: Pointer, predicted: Pointer, step: float, values: Pointer) -> None:
    for i in range(len(values)):
        values[i] = indices[i] * step + (predicted[i] if len(predicted) else 0.0)


@inline
def _is_ordinary(run: Pointer, step: float, bound: float, largest: float, fill_value: float, indices: Pointer) -> bool:
    """Quantize in the values' own type, in vectors, and return whether that kept every one well within the bound."""
    rounder = 1.5 * 2.0 ** (23 if itemsize(run) == 4 else 52)  # Adding this leaves no bits for a fraction.
    highest, holding = min(largest, _EXACT_PRODUCTS * step), -1
    for i in range(0, _RUN, _LANES):
        lanes = load(run + i, _LANES)
        index = (lanes * (1 / step) + rounder) - rounder
        restored = index * step
        error = restored - lanes
        holds = (error < bound) & (error > -bound) & (restored < highest) & (restored > -highest)
        holding &= mask_to_bits(holds) & ~mask_to_bits(lanes == fill_value)
        store(indices + i, convert(index, np.int32))
    return holding == (1 << _LANES) - 1


@inline
def _rounded(number: float, like: Pointer) -> float:
    return np.float64(np.float32(number)) if itemsize(like) == 4 else number


@inline
def _narrow(number: float, like: Pointer) -> np.int64:
    """Processors convert vectors only to 32 bits."""
    return np.int64(np.int32(number)) if itemsize(like) == 4 else np.int64(number)

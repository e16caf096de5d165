"""Uniform scalar quantization within an error bound, with the check and exceptions of SZ (Di and Cappello, 2016)."""

import numpy as np

from tensorzip.kernels.language import Pointer, inline, itemsize, kernel, pick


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
    for i in range(len(values)):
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
def _rounded(number: float, like: Pointer) -> float:
    return np.float64(np.float32(number)) if itemsize(like) == 4 else number


@inline
def _narrow(number: float, like: Pointer) -> np.int64:
    """Processors convert vectors only to 32 bits."""
    return np.int64(np.int32(number)) if itemsize(like) == 4 else np.int64(number)

"""The CDF 9/7 wavelet by lifting (Daubechies and Sweldens, 1998), on planes of float64.

Each line is a few single IEEE operations, which NumPy does one at a time, so every machine gives the same bits.
"""

from collections.abc import Iterator

import numpy as np

from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Shape

_LIFTS = (-1.586134342059924, -0.052980118572961, 0.882911075530934, 0.443506852043971)
_SCALE = 1.149604398860241  # Makes it nearly orthonormal, so that one step size suits every band.
_SHORTEST = 6


def most_levels(size: int) -> int:
    return 0 if size < _SHORTEST else 1 + most_levels((size + 1) // 2)


def forward(values: Array, levels: Shape) -> None:
    """In place. `levels` has a number for each of the three axes."""
    for line in _passes(values, levels):
        low, high = line[0::2].copy(), line[1::2].copy()
        for number, factor in enumerate(_LIFTS):
            _lift(low, high, number % 2, factor)
        line[: len(low)], line[len(low) :] = low * _SCALE, high / _SCALE


def inverse(values: Array, levels: Shape) -> None:
    for line in reversed(list(_passes(values, levels))):
        half = (len(line) + 1) // 2
        low, high = line[:half] / _SCALE, line[half:] * _SCALE
        for number, factor in reversed(list(enumerate(_LIFTS))):
            _lift(low, high, number % 2, -factor)
        line[0::2], line[1::2] = low, high


def _passes(values: Array, levels: Shape) -> Iterator[Array]:
    """What each pass splits, with that axis first: all the levels across the planes, and then a pyramid in each."""
    for level in range(levels[0]):
        yield values[: -(-len(values) >> level)]
    for level in range(max(levels[1:])):
        height, width = (-(-size >> min(level, most)) for size, most in zip(values.shape[1:], levels[1:], strict=True))
        yield from (values[:, :height, :width].swapaxes(0, axis) for axis in (1, 2) if level < levels[axis])


def _lift(low: Array, high: Array, updates_low: int, factor: float) -> None:
    """Add the two neighbours in the other band, which is mirrored at its ends."""
    target, other = (low, high) if updates_low else (high, low)
    padded = np.concatenate([other[:updates_low], other, other[-1:]])
    target += (padded[: len(target)] + padded[1 : len(target) + 1]) * factor

"""Encoding one plane: a search for every possible range's maps, and the best quadtree for a given lambda."""

import math

import numpy as np

from tensorzip.codecs.fractal import syntax
from tensorzip.codecs.fractal.decoder import MAX_MEAN_STEP, Plane
from tensorzip.codecs.fractal.search import Searcher
from tensorzip.common import wire
from tensorzip.common.dtypes import Array

_BEST_FIT = 0.7  # The share of a range's energy that a map can hope to take. If that would not pay, it is not sought.
# Bits, roughly, for being flat and for a map in each window: its mode, turn, scale and place.
_MODE_BITS = np.array([1.0, 7.5, 12.5, 14.8, 17.0, 18.8, 20.3], np.float32)
_SPLIT_BITS = 0.8


class Quadtree:
    """`plane` is int16 with FRACTION_BITS, and its sides are multiples of 4. Errors count `weight` times."""

    def __init__(self, plane: Array, weight: float, searcher: Searcher) -> None:
        self.plane, self._weight, self._searcher = plane, weight, searcher
        self._means, self._surprises = [], []
        means: Array = plane.astype(np.float32)
        for _ in range(syntax.LEVELS):
            means = _pooled(means) / 4
            around = np.pad(means, ((1, 0), (1, 0)), "edge" if means.size else "constant")
            self._means.append(means)
            self._surprises.append(abs(means - 0.625 * (around[1:, :-1] + around[:-1, 1:]) + 0.25 * around[:-1, :-1]))
        self._starts = np.cumsum([0, *(means.size for means in self._means)], dtype=np.int32)
        self._all_means = np.concatenate([np.rint(means).ravel() for means in self._means]).astype(np.int32)
        # For each level, every range's maps and their errors. Until a search, each range can only be flat.
        self._options: list[tuple[Array, Array]] = []
        sums, squares = plane.astype(np.float64), np.square(plane, dtype=np.float64)
        for level in range(syntax.LEVELS):
            sums, squares = _pooled(sums), _pooled(squares)
            energies = (squares - sums * sums / (4 << (2 * level))).astype(np.float32)[..., None]
            self._options.append((np.zeros(energies.shape, np.int32), energies))

    def search(self, source: Array, lambda_: float, windows: int) -> None:
        """Find maps from the domains of `source`, which is the plane or something like what a decoder will have."""
        half = (_pooled(source) + 2) >> 2
        least_energies = (_MODE_BITS[1 : windows + 1] - _MODE_BITS[0]) * np.float32(lambda_ / self._weight / _BEST_FIT)
        for level, options in self._searcher.search(self.plane, half, least_energies).items():
            self._options[level] = options

    def write(self, lambda_: float) -> tuple[bytes, Plane]:
        """The plane for which squared error plus `lambda_` times bits is least."""
        lambda_ /= self._weight
        mean_step = min(round(1.6 * math.sqrt(lambda_)) + 1, MAX_MEAN_STEP)  # For level 0; it halves with each level.
        choices, below = [], None
        for level, (maps, errors) in enumerate(self._options):
            step = max(1, mean_step >> level)
            costs = errors + np.float32(lambda_) * (_MODE_BITS[: errors.shape[-1]] if level else 0)
            best = costs.argmin(-1)[..., None]
            choice, cost = np.take_along_axis(maps, best, -1)[..., 0], np.take_along_axis(costs, best, -1)[..., 0]
            cost += lambda_ * (1.2 + 1.7 * np.log2(1 + self._surprises[level] / step)) + (step << (level + 1)) ** 2 / 12
            if below is not None:
                split = _pooled(below)
                choice, cost = (
                    np.where(split < cost, syntax.SPLIT, choice),
                    np.minimum(split, cost) + lambda_ * _SPLIT_BITS,
                )
            choices.append(choice.ravel())
            below = cost

        plane, streams = Plane.empty(self.plane.shape), np.zeros((2, 8 * self.plane.size + 64), np.uint8)
        count, *sizes = syntax.code(
            streams[0],
            streams[1],
            self.plane.shape[0],
            self.plane.shape[1],
            mean_step,
            self._starts,
            np.concatenate(choices),
            self._all_means,
            plane.cells,
            plane.leaves,
        )
        coded, plain = (stream[:size].tobytes().rstrip(b"\0") for stream, size in zip(streams, sizes, strict=True))
        return wire.varints(mean_step, len(coded), len(plain)) + coded + plain, plane._replace(
            leaves=plane.leaves[:count]
        )


def _pooled(values: Array) -> Array:
    """The sum of each whole 2 x 2 block."""
    whole = values[: len(values) // 2 * 2, : values.shape[1] // 2 * 2]
    total: Array = whole[::2, ::2] + whole[1::2, ::2] + whole[::2, 1::2] + whole[1::2, 1::2]
    return total

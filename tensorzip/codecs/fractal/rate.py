"""Finding the Lagrange multiplier, lambda, at which a picture's planes just fit a budget."""

import math
from typing import NamedTuple

import numpy as np

from tensorzip.codecs.fractal import deblock
from tensorzip.codecs.fractal.decoder import Plane
from tensorzip.codecs.fractal.quadtree import Quadtree
from tensorzip.common.dtypes import Array

LOWEST_LAMBDA, HIGHEST_LAMBDA = 16.0, 2.0**32
_MAX_TRIALS = 16
_SLOPE = -0.5  # How the size's logarithm follows lambda's, until two trials say better.


class Encoded(NamedTuple):
    lambda_: float
    data: bytes
    planes: list[Plane]


def write(trees: list[Quadtree], lambda_: float) -> Encoded:
    written = [tree.write(lambda_) for tree in trees]
    return Encoded(lambda_, b"".join(data for data, _ in written), [plane for _, plane in written])


def fit(trees: list[Quadtree], budget: int, lambda_: float, slack: float) -> Encoded | None:
    """The largest encoding found within the budget, starting from `lambda_`, and content with `slack` of it unused."""
    best: Encoded | None = None
    too_low, high_enough = None, None  # Each is the logarithms of a lambda and of its size over the aim.
    for trial in range(_MAX_TRIALS):
        lambda_ = (
            HIGHEST_LAMBDA
            if best is None and trial == _MAX_TRIALS - 1
            else min(max(lambda_, LOWEST_LAMBDA), HIGHEST_LAMBDA)
        )
        found = write(trees, lambda_)
        point = math.log(lambda_), math.log(len(found.data) / (budget * (1 - slack / 2)))
        if len(found.data) <= budget:
            best, high_enough = found if best is None or len(found.data) > len(best.data) else best, point
            if len(found.data) >= budget * (1 - slack) or lambda_ == LOWEST_LAMBDA:
                break
        else:
            too_low = point
        if too_low and high_enough:
            share = min(max(too_low[1] / (too_low[1] - high_enough[1]), 0.1), 0.9)
            lambda_ = math.exp(too_low[0] + share * (high_enough[0] - too_low[0]))
        else:
            lambda_ = math.exp(point[0] - min(max(point[1] * (1 + trial) / _SLOPE, -9), 9))
    return best


def fit_filter(plane: Plane, wanted: Array) -> Array:
    """The deblocking weights that bring the decoded plane nearest to the one that is wanted."""
    products = np.zeros((deblock.FILTERS, deblock.FEATURES + 1, deblock.FEATURES), np.int64)
    level = plane.cells, plane.iterate(), wanted
    for cells, decoded, target in (level, [np.ascontiguousarray(array.T) for array in level]):
        rows, columns = cells.shape
        deblock.gather_products(cells, rows, columns, decoded, target, products)
    system = products[:, :-1] + 1e4 * np.eye(deblock.FEATURES)  # The ridge keeps seldom used weights small.
    weights = np.linalg.solve(system, products[:, -1, :, None])
    rounded: Array = np.rint(weights * 0.95 * (1 << deblock.WEIGHT_BITS)).clip(-127, 127).astype(np.int8).ravel()
    return rounded

"""Iteratively reweighted least squares (Holland and Welsch, 1977), for a few dozen unknowns.

The weights are our own.
"""

import numpy as np

from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import Pointer, Vector, fill, load, maximum, minimum, splat, stack, store

BATCH = 256  # Samples come in batches. Each is SIZE rows of this many float32: the features, and then the target.
SIZE = 32
_SYSTEM = SIZE * SIZE
_LANES = 16
_RIDGE = 1e-5


@routine
def fit(samples: Pointer, unknowns: int, rounds: int, solution: Pointer) -> None:
    """Least squares, reweighted each round by the errors of the round before, which starts from `solution`.

    A sample counts by the inverse square of its error, roughly. That minimises the errors' logarithms, as bits do.
    """
    system, weights = stack(_SYSTEM, np.float64), stack(BATCH, np.float32)
    for _ in range(rounds):
        fill(system, 0)
        for start in range(0, len(samples), SIZE * BATCH):
            _weigh(samples + start, unknowns, solution, weights)
            _add_products(samples + start, unknowns, weights, system)
        _solve(system, unknowns, _RIDGE, solution)


@routine
def fit_afresh(samples: Pointer, unknowns: int, rounds: int, ridge: float, solution: Pointer) -> None:
    """With no solution to start from. A sample counts by its features' size, and then by Cauchy's law of its error."""
    system, weights, sizes = stack(_SYSTEM, np.float64), stack(BATCH, np.float32), stack(BATCH, np.float32)
    for done in range(rounds):
        fill(system, 0)
        for start in range(0, len(samples), SIZE * BATCH):
            _measure(samples + start, unknowns, solution, weights, sizes)
            _weigh_by_cauchy(weights, sizes, done > 0)
            _add_products(samples + start, unknowns, weights, system)
        _solve(system, unknowns, ridge, solution)


@inline
def _measure(batch: Pointer, unknowns: int, solution: Pointer, errors: Pointer, sizes: Pointer) -> None:
    for i in range(0, BATCH, _LANES):
        error, size = load(batch + (unknowns * BATCH + i), _LANES), splat(1, np.float32, _LANES)
        for row in range(unknowns):
            feature = load(batch + (row * BATCH + i), _LANES)
            error, size = error - feature * solution[row], size + maximum(feature, 0 - feature)
        store(errors + i, maximum(error, 0 - error))
        store(sizes + i, size)


@inline
def _weigh_by_cauchy(errors: Pointer, sizes: Pointer, has_errors: bool) -> None:
    """Errors become weights. The error to expect is a share of the size, and partly the same for all."""
    shares, totals, lanes = splat(0, np.float32, _LANES), splat(0, np.float32, _LANES), stack(_LANES, np.float32)
    for i in range(0, BATCH, _LANES):
        shares += minimum(load(errors + i, _LANES) / load(sizes + i, _LANES), splat(1, np.float32, _LANES))
        totals += splat(1, np.float32, _LANES) / load(sizes + i, _LANES)
    share, usual = _total(shares, lanes) / BATCH, BATCH / _total(totals, lanes)
    for i in range(0, BATCH, _LANES):
        error, expected = (
            load(errors + i, _LANES) * (1.0 if has_errors else 0.0),
            (load(sizes + i, _LANES) + usual) * share + 0.5,
        )
        store(errors + i, splat(1, np.float32, _LANES) / (error * error + expected * expected))


@inline
def _total(vector: Vector, lanes: Pointer) -> float:
    store(lanes, vector)
    store(lanes, load(lanes, 4) + load(lanes + 4, 4) + (load(lanes + 8, 4) + load(lanes + 12, 4)))
    return lanes[0] + lanes[1] + (lanes[2] + lanes[3])


@inline
def _weigh(batch: Pointer, unknowns: int, solution: Pointer, weights: Pointer) -> None:
    for i in range(0, BATCH, _LANES):
        error, magnitude = load(batch + (unknowns * BATCH + i), _LANES), splat(0, np.float32, _LANES)
        for row in range(unknowns):
            feature = load(batch + (row * BATCH + i), _LANES)
            error, magnitude = error - feature * solution[row], magnitude + maximum(feature, 0 - feature)
        error = maximum(error, 0 - error) + 0.5
        store(weights + i, error * (error + magnitude * (0.25 / unknowns)))
    for i in range(BATCH):
        weights[i] = 1 / weights[i]


@inline
def _add_products(batch: Pointer, unknowns: int, weights: Pointer, system: Pointer) -> None:
    scaled, lanes = stack(BATCH, np.float32), stack(_LANES, np.float32)
    for row in range(unknowns):
        for i in range(0, BATCH, _LANES):
            store(scaled + i, load(batch + (row * BATCH + i), _LANES) * load(weights + i, _LANES))
        for column in range(row, unknowns + 1):  # The lower half follows by symmetry.
            total = splat(0, np.float32, _LANES)
            for i in range(0, BATCH, _LANES):
                total += load(scaled + i, _LANES) * load(batch + (column * BATCH + i), _LANES)
            system[row * SIZE + column] += _total(total, lanes)


@routine
def _solve(system: Pointer, unknowns: int, ridge: float, solution: Pointer) -> None:
    """Gaussian elimination on the upper half. A small ridge settles features that are constant or the same."""
    trace = 0.0
    for row in range(unknowns):
        trace += system[row * SIZE + row]
    for row in range(unknowns):
        system[row * SIZE + row] += ridge * trace / unknowns + 1e-9
    for pivot in range(unknowns):
        above = system + pivot * SIZE
        for row in range(pivot + 1, unknowns):
            factor = above[row] / above[pivot]
            for column in range(row, unknowns + 1):
                system[row * SIZE + column] -= factor * above[column]
    for row in range(unknowns - 1, -1, -1):
        rest = system[row * SIZE + unknowns]
        for column in range(row + 1, unknowns):
            rest -= system[row * SIZE + column] * solution[column]
        solution[row] = rest / system[row * SIZE + row]

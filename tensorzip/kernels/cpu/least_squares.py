"""Weighted least squares for a few dozen unknowns."""

from tensorzip.kernels.support.jit import routine
from tensorzip.kernels.support.pointer import Pointer
from tensorzip.kernels.support.vector import load, store

SIZE = 32  # The most unknowns, plus one. The system is a SIZE x SIZE matrix of float64 that starts as zeros.
_RIDGE = 1e-5


@routine
def add_sample(system: Pointer, sample: Pointer, unknowns: int, weight: float) -> None:
    """`sample` is SIZE numbers: the features, and after them the target."""
    for row in range(unknowns):
        scaled = sample[row] * weight
        for column in range(row & -4, unknowns + 1, 4):  # The lower half follows by symmetry.
            entry = system + (row * SIZE + column)
            store(entry, load(entry, 4) + load(sample + column, 4) * scaled)


@routine
def solve(system: Pointer, unknowns: int, solution: Pointer) -> None:
    """Gaussian elimination on the upper half. A small ridge settles features that are constant or the same."""
    trace = 0.0
    for row in range(unknowns):
        trace += system[row * SIZE + row]
    for row in range(unknowns):
        system[row * SIZE + row] += _RIDGE * trace / unknowns + 1e-9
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

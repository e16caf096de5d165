"""Calls that must give the same on a GPU as on the CPU. Each module has `cases(full)`.

The tests run the small ones in Numba's simulator and on a stand-in driver. `check_gpu.py` runs the full ones.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from tensorzip.backend.gpu import Resident

MODULES = ("filters", "weights", "fractal", "palettes")


def to_host(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [to_host(part) for part in value]
    return resident.download() if (resident := Resident.of(value)) else value


def same_bits(found: Any, expected: Any) -> bool:
    found = to_host(found)
    if isinstance(expected, tuple | list):
        return len(found) == len(expected) and all(map(same_bits, found, expected))
    return (found.dtype, found.shape) == (expected.dtype, expected.shape) and found.tobytes() == expected.tobytes()


class Case(NamedTuple):
    name: str
    call: Callable[..., Any]  # Takes the arrays, and `backend=`.
    arrays: tuple[np.ndarray, ...]  # For the GPU's turn they are put there first. Throughput counts their bytes.
    agrees: Callable[[Any, Any], bool] = same_bits  # Takes the GPU's result and the CPU's.


def all_cases(full: bool) -> Iterator[Case]:
    for module in MODULES:
        yield from import_module(f"{__name__}.{module}").cases(full)

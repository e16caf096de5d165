"""What CUDA kernels of several kinds share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda, njit

from tensorzip.backend.gpu import DeviceArray, Gpu, driver

WARP = 1 if driver.is_simulated() else 32  # The simulator has no warps, and pays dearly for each thread.
_BLOCK = 256
_RUN = 16


def kernel(function: Callable[..., None]) -> Any:
    """`cuda.jit`, with what it compiles kept on disk."""
    dispatcher = cuda.jit(function)
    if not driver.is_simulated():
        from tensorzip.kernels.cuda.cache import Cache

        dispatcher._cache = Cache(function)
    return dispatcher


def arithmetic(function: Callable[..., Any]) -> Any:
    """A helper on numbers alone. It is compiled for the simulator too, so that its integers wrap as on a GPU."""
    return njit(function) if driver.is_simulated() else device_function(function)


def device_function(function: Callable[..., Any]) -> Any:
    """A helper that may take arrays. It may use `cuda` only if it is in the same module as the kernels that call it.

    The simulator gets it bare, since its threads would queue at its wrapper for milliseconds a call.
    """
    return function if driver.is_simulated() else cuda.jit(device=True, inline="always")(function)


def whole_warps(threads: int) -> int:
    return -(-threads // WARP) * WARP


def grid_for(items: int, most_blocks: int = 1 << 15, run: int = _RUN) -> tuple[int, int]:
    """Blocks and threads for a loop that strides by the whole grid, with about `run` items for each thread."""
    threads = -(-items // run)
    return min(-(-threads // _BLOCK), most_blocks), whole_warps(min(threads, _BLOCK))


def zeros(gpu: Gpu, shape: tuple[int, ...], dtype: type) -> DeviceArray:
    """Work space, of elements that are whole 32-bit words."""
    words = gpu.empty(math.prod(shape) * np.dtype(dtype).itemsize // 4, np.uint32)
    gpu.launch(_clear, *grid_for(len(words), run=4 * _RUN), words)
    return words.view(dtype).reshape(shape)


@kernel
def _clear(words: DeviceArray) -> None:
    for i in range(cuda.grid(1), len(words), cuda.gridsize(1)):
        words[i] = 0

"""The PNG Sub filter, along any axis."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from tensorzip import arguments, arrays, dtypes
from tensorzip import backend as backends
from tensorzip import threads as pool
from tensorzip.dtypes import Array
from tensorzip.kernels import cpu

_BYTES_PER_TASK = 4 << 20


def sub_filter(tensor: Any, axis: int = -1, *, backend: str = "auto", threads: int | None = None) -> Any:
    """Replace each element by its wrapping difference from the one before it along `axis`.

    The result has the input's kind, shape and dtype. Floats are subtracted as bit patterns, so nothing is rounded.
    On an 8-bit image of shape (height, width, channels), `axis=1` gives the bytes of PNG's filter type 1.

    >>> sub_filter(np.array([10, 13, 12], np.uint8))
    array([ 10,   3, 255], dtype=uint8)
    """
    return _filter(tensor, axis, backend, threads, undo=False)


def inverse_sub_filter(tensor: Any, axis: int = -1, *, backend: str = "auto", threads: int | None = None) -> Any:
    """Undo `sub_filter`, bit for bit: wrapping running sums along `axis`."""
    return _filter(tensor, axis, backend, threads, undo=True)


def _filter(tensor: Any, axis: int, backend: str, threads: int | None, undo: bool) -> Any:
    array, kind = arrays.to_numpy(tensor)
    axis, kernels, threads = arguments.axis(axis, array.ndim), backends.choose(backend), pool.check(threads)
    out = np.ndarray(array.shape, array.dtype)
    if array.nbytes:
        (add_up if undo else subtract)(dtypes.little_endian(array), out, axis, kernels, threads)
        if dtypes.is_big_endian(out.dtype):
            dtypes.as_words(out).byteswap(inplace=True)
        if kind.framework == "pillow" and out.dtype == bool:  # A 1-bit image wraps at 2.
            dtypes.as_words(out)[...] &= 1
    return kind.restore(out)


def subtract(array: Array, out: Array, axis: int, kernels: ModuleType = cpu, threads: int | None = 1) -> None:
    """Filter a C-contiguous, little-endian array that is not empty."""
    _by_lines(kernels.sub_filter.forward, array, out, axis, threads if kernels is cpu else 1)


def add_up(array: Array, out: Array, axis: int, kernels: ModuleType = cpu, threads: int | None = 1) -> None:
    """Undo `subtract`. `out` may be `array` itself."""
    _by_lines(kernels.sub_filter.inverse, array, out, axis, threads if kernels is cpu else 1)


def _by_lines(kernel: Callable[..., None], array: Array, out: Array, axis: int, threads: int | None) -> None:
    words, out_words = dtypes.as_words(array), dtypes.as_words(out)
    stride = math.prod(array.shape[axis + 1 :]) * (len(words) // array.size)
    line = stride * (array.shape[axis] if array.ndim else 1)
    step = len(words) if threads == 1 else max(1, _BYTES_PER_TASK // (line * words.itemsize)) * line
    starts = range(0, len(words), step)
    pool.run(lambda i: kernel(words[i : i + step], out_words[i : i + step], line, stride), starts, len(starts), threads)

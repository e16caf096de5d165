"""The PNG Sub filter, along any axis."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorzip import arrays
from tensorzip import backend as backends
from tensorzip.backend import threads as pool
from tensorzip.backend.gpu import Gpu, Resident
from tensorzip.codecs.prediction import difference
from tensorzip.common import arguments, dtypes, float_modes
from tensorzip.common.dtypes import Array

_BYTES_PER_TASK = 4 << 20


def sub_filter(tensor: Any, axis: int = -1, *, backend: str = "auto", threads: int | None = None) -> Any:
    """Replace each element by its wrapping difference from the one before it along `axis`.

    The result has the input's kind, shape and dtype. Floats are subtracted as bit patterns, so nothing is rounded.
    On an 8-bit image of shape (height, width, channels), `axis=1` gives the bytes of PNG's filter type 1.

    >>> sub_filter(np.array([10, 13, 12], np.uint8))
    array([ 10,   3, 255], dtype=uint8)
    """
    return _filter(tensor, axis, backend, threads, inverse=False)


def inverse_sub_filter(tensor: Any, axis: int = -1, *, backend: str = "auto", threads: int | None = None) -> Any:
    """Undo `sub_filter`, bit for bit: wrapping running sums along `axis`."""
    return _filter(tensor, axis, backend, threads, inverse=True)


@float_modes.standard
def _filter(tensor: Any, axis: int, backend: str, threads: int | None, inverse: bool) -> Any:
    array, kind = arrays.where_it_is(tensor)
    axis, backend, threads = arguments.axis(axis, array.ndim), backends.check(backend), pool.check(threads)
    if not array.nbytes:
        return kind.restore(np.ndarray(array.shape, array.dtype))
    is_swapped = dtypes.is_big_endian(array.dtype)
    values = dtypes.little_endian(arrays.on_host(array)) if is_swapped else array
    on_gpu, on_cpu = partial(_on_gpu, values, axis, inverse), partial(_on_cpu, values, axis, inverse, threads)
    out = backends.run(JOB, backend, kind.place, array.nbytes, on_gpu, on_cpu)
    if is_swapped:
        out = dtypes.as_words(arrays.on_host(out)).byteswap().view(array.dtype).reshape(array.shape)
    if kind.framework == "pillow" and array.dtype == bool:  # A 1-bit image wraps at 2.
        out = (arrays.on_host(out).view(np.uint8) & 1).view(bool)
    return kind.restore(out)


def _on_cpu(array: Array | Resident, axis: int, inverse: bool, threads: int | None) -> Array | Resident:
    out = np.ndarray(array.shape, array.dtype)
    (add_up if inverse else subtract)(dtypes.contiguous(arrays.on_host(array)), out, axis, threads)
    return out


def _on_gpu(array: Array | Resident, axis: int, inverse: bool, gpu: Gpu) -> Array | Resident:
    from tensorzip.codecs.prediction.cuda import difference as cuda_difference

    word, out = dtypes.UNSIGNED[dtypes.word_size(array.dtype)], gpu.result(array.shape, array.dtype)
    kernel = cuda_difference.inverse if inverse else cuda_difference.forward
    kernel(gpu, gpu.read(array, word), out.flat(word), *_line_and_stride(array, axis))
    return out


def _agrees(gpu: Gpu) -> bool:
    tiny = np.random.default_rng(0).integers(0, 256, (2, 19, 3), np.uint8)
    cases = [(tiny, axis, inverse) for axis in (0, 1) for inverse in (False, True)]
    return all(np.array_equal(arrays.on_host(_on_gpu(*case, gpu)), arrays.on_host(_on_cpu(*case, 1))) for case in cases)


JOB = backends.Job("Sub filter", _agrees)


def subtract(array: Array, out: Array, axis: int, threads: int | None = 1) -> None:
    """Filter a C-contiguous, little-endian array that is not empty."""
    _by_lines(difference.forward, array, out, axis, threads)


def add_up(array: Array, out: Array, axis: int, threads: int | None = 1) -> None:
    """Undo `subtract`. `out` may be `array` itself."""
    _by_lines(difference.inverse, array, out, axis, threads)


def _line_and_stride(array: Array | Resident, axis: int) -> tuple[int, int]:
    """In words."""
    stride = math.prod(array.shape[axis + 1 :]) * (array.dtype.itemsize // dtypes.word_size(array.dtype))
    return stride * (array.shape[axis] if array.ndim else 1), stride


def _by_lines(kernel: Callable[..., None], array: Array, out: Array, axis: int, threads: int | None) -> None:
    words, out_words, (line, stride) = dtypes.as_words(array), dtypes.as_words(out), _line_and_stride(array, axis)
    step = len(words) if threads == 1 else max(1, _BYTES_PER_TASK // (line * words.itemsize)) * line
    starts = range(0, len(words), step)
    pool.run(lambda i: kernel(words[i : i + step], out_words[i : i + step], line, stride), starts, len(starts), threads)

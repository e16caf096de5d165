"""Making weights easier to compress. These steps lose information, so they are never taken unasked."""

import numbers
from typing import Any

import numpy as np

from tensorzip import arrays
from tensorzip import backend as backends
from tensorzip.backend import threads as pool
from tensorzip.codecs.tflm import kmeans_1d
from tensorzip.common import arguments, dtypes, float_modes, memory
from tensorzip.common.dtypes import Array

_VALUES_PER_TASK = 1 << 16


@float_modes.standard
def bin_weights(
    tensor: Any, bits: int, axis: int | None = None, *, backend: str = "auto", threads: int | None = None
) -> Any:
    """Move each weight to the nearest of `2**bits` levels, which k-means chooses for the least squared error.

    Args:
        tensor: Finite floats, or integers, whose levels are whole numbers. The result has its kind, dtype and shape.
        bits: 1 to 8.
        axis: Each channel along it gets levels of its own. By default the whole tensor shares them.

    >>> bin_weights(np.array([1, 2, 3, 10, 12]), 1)
    array([ 2,  2,  2, 11, 11])
    """
    array, kind = _weights(tensor, backend, threads)
    count = 1 << arguments.integer("bits", bits, 1, 8)
    axis = None if axis is None else arguments.axis(axis, array.ndim)
    if not np.isfinite(_computable(array)).all():
        raise ValueError("tensor holds NaN or infinity, which no level is near to")
    if not array.size:
        return kind.restore(array.copy())

    channels_first = array[np.newaxis] if axis is None or not array.ndim else np.moveaxis(array, axis, 0)
    rows = channels_first.reshape(len(channels_first), -1)
    out, step = np.empty(rows.shape, array.dtype), max(1, _VALUES_PER_TASK // rows.shape[1])

    def work(start: int) -> None:
        out[start : start + step] = _bin_rows(rows[start : start + step], count)

    starts = range(0, len(rows), step)
    pool.run(work, starts, len(starts), pool.check(threads))
    return kind.restore(np.moveaxis(out.reshape(channels_first.shape), 0, axis or 0).reshape(array.shape).copy())


@float_modes.standard
def prune_weights(tensor: Any, sparsity: float, *, backend: str = "auto", threads: int | None = None) -> Any:
    """Set the `round(sparsity * size)` weights of least magnitude to zero. Of equals, the first in C order go first.

    The result has the input's kind, dtype and shape.

    >>> prune_weights(np.array([4, -1, 3, -5]), 0.5)
    array([ 4,  0,  0, -5])
    """
    array, kind = _weights(tensor, backend, threads)
    if isinstance(sparsity, bool) or not isinstance(sparsity, numbers.Real):
        raise TypeError(f"sparsity must be a number, not {type(sparsity).__name__}")
    if not 0 <= float(sparsity) <= 1:
        raise ValueError(f"sparsity must be from 0 to 1, not {sparsity}")
    magnitudes = np.abs(_computable(array).ravel())
    if np.isnan(magnitudes).any():
        raise ValueError("tensor holds NaN, which has no magnitude")

    out = array.copy()
    if count := round(float(sparsity) * array.size):
        magnitudes = dtypes.as_words(magnitudes)  # Their bits sort alike, and the abs() of an int8's -128 becomes 128.
        limit = np.partition(magnitudes, count - 1)[count - 1]
        is_pruned = magnitudes < limit
        is_pruned[np.flatnonzero(magnitudes == limit)[: count - np.count_nonzero(is_pruned)]] = True
        dtypes.as_words(out)[...] *= ~is_pruned
    return kind.restore(out)


def _weights(tensor: Any, backend: str, threads: int | None) -> tuple[Array, arrays.Kind]:
    array, kind = arrays.to_numpy(tensor)
    backends.check(backend)  # Only to check it: neither step has a CUDA kernel.
    pool.check(threads)
    if array.dtype.kind not in "iu" and not (array.dtype.name.startswith(("float", "bfloat")) and array.itemsize <= 8):
        raise TypeError(f"tensor must hold integers or floats of up to 64 bits, not {array.dtype}")
    return memory.copy(array), kind  # It is read many times, and another thread could change it in between.


def _computable(array: Array) -> Array:
    """The same numbers, in a type that NumPy is quick with."""
    is_narrow_float = array.dtype.kind not in "iu" and array.itemsize < 4
    return array.astype(np.float32 if is_narrow_float else array.dtype.newbyteorder("="), copy=False)


def _bin_rows(rows: Array, count: int) -> Array:
    is_whole, size = rows.dtype.kind in "iu", rows.shape[1]
    values = np.add(_computable(rows), 0, order="C")  # Adding makes -0.0 into 0.0, or a table would need both.
    ordered = np.sort(values, kind="stable" if values.itemsize == 1 else None)  # For bytes that is a radix sort.
    is_binned = (np.count_nonzero(ordered[:, 1:] != ordered[:, :-1], 1) < count)[:, np.newaxis]

    # Floats are scaled to about 1, so that their squares neither overflow nor vanish.
    ordered = ordered.astype(np.float64, copy=False)
    exponents = 0 if is_whole else np.frexp(np.abs(ordered[:, [0, -1]]).max(1, keepdims=True))[1]
    np.ldexp(ordered, -exponents, out=ordered)
    levels, starts = np.empty((len(rows), count)), np.empty(count * kmeans_1d.MAX_CUTS, np.int16)
    kmeans_1d.choose(ordered, count, is_whole, np.empty(2 * size + 2), starts, levels)
    if is_whole and rows.itemsize == 8:  # As a float, the largest integer rounds up and out of range.
        levels = levels.clip(None, np.nextafter(float(np.iinfo(values.dtype).max), 0))
    levels = np.ldexp(levels, exponents).astype(rows.dtype).astype(values.dtype)

    indices = np.empty(rows.shape, np.uint8)
    kmeans_1d.assign(values.astype(np.float64, copy=False), size, levels.astype(np.float64), count, indices)
    return np.where(is_binned, values, np.take_along_axis(levels, indices, 1))

"""Pruning and binning a model's weights, with regard to their quantization."""

import numpy as np

from tensorzip.codecs.tflm import weights
from tensorzip.common.dtypes import Array
from tensorzip.errors import CompressionError
from tensorzip.formats.tflite.graph import Tensor


def simplify(tensor: Tensor, values: Array, bits: int | None, sparsity: float | None) -> Array:
    _, zero_points, axis = _quantization(tensor)
    if not np.isfinite(values).all():
        raise CompressionError("it holds NaN or infinity")
    if (zero_points.astype(values.dtype) != zero_points).any():
        raise CompressionError(f"its zero points do not fit {tensor.type}")
    zeros, pruned = zero_points.astype(values.dtype), np.zeros(values.shape, bool)
    if sparsity:
        pruned = weights.prune_weights(values.astype(np.float32) - zeros, sparsity) == 0
        values = np.where(pruned, zeros, values)
    if bits:
        values = weights.bin_weights(values, bits, axis)
    if bits and sparsity:  # the bin that took a channel's pruned weights moves back to its zero
        within = tuple(each for each in range(values.ndim) if each != axis)
        level = np.where(pruned, values, -np.inf).max(within, keepdims=True)
        values = np.where(values == level, zeros, values)
    return values


def error(tensor: Tensor, before: Array, after: Array) -> float:
    """The root of the squared error over that of the squared weights, in real numbers."""
    if before.tobytes() == after.tobytes():
        return 0.0
    scales, zero_points, _ = _quantization(tensor)
    old, new = ((values.astype(np.float64) - zero_points) * scales for values in (before, after))
    return float(np.linalg.norm(new - old) / (np.linalg.norm(old) or 1))


def _quantization(tensor: Tensor) -> tuple[Array, Array, int | None]:
    """Shaped to broadcast against the values."""
    scales, zero_points, axis = tensor.quantization()
    shape = [-1 if each == axis else 1 for each in range(len(tensor.shape))]
    return scales.reshape(shape), zero_points.reshape(shape), axis

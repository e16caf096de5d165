"""Multiplying torch's tensors by a compressed matrix, and looking up its rows."""

import ctypes
import functools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from tensorzip.codecs.matrices.matrix import Matrix, Team
from tensorzip.codecs.matrices.products import MOST_VALUES, MOST_VECTORS
from tensorzip.common.dtypes import Array

_PANEL_WEIGHTS, _FEWEST_PANEL_ROWS = 1 << 20, 256
# Without instructions for bfloat16, torch multiplies float32 several times as fast.
_PANEL_DTYPE = torch.bfloat16 if getattr(torch.cpu, "_is_avx512_bf16_supported", bool)() else torch.float32
_IMPORTED_BY = os.getpid()


@functools.cache
def _team_of(threads: int) -> Team:
    """torch's own threads, where it has OpenMP. They do not survive a fork."""
    launcher = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None) if os.getpid() == _IMPORTED_BY else None
    return Team(threads, ctypes.cast(launcher, ctypes.c_void_p).value or 0) if launcher else Team(threads)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_team_of.cache_clear)


def words_of(tensor: torch.Tensor) -> memoryview:
    """The memory of a contiguous tensor, which the caller keeps alive. `Tensor.numpy` would bar resizing it."""
    word = ctypes.c_uint16 if tensor.itemsize == 2 else ctypes.c_uint32
    return memoryview((word * tensor.numel()).from_address(tensor.data_ptr()))


def decode(matrix: Matrix, rows: Array, out: torch.Tensor) -> torch.Tensor:
    matrix.decode(rows, words_of(out), _team_of(torch.get_num_threads()))
    return out


def linear(inputs: torch.Tensor, matrix: Matrix, bias: torch.Tensor | None) -> torch.Tensor:
    """As torch's, for bfloat16 inputs of the right shape. It records no gradient."""
    *leading, columns = (inputs := inputs.contiguous()).shape  # Or torch would round before it adds the bias.
    if (count := math.prod(leading)) > MOST_VECTORS or count * columns > MOST_VALUES:
        return _multiply_by_panels(inputs.to(_PANEL_DTYPE), matrix, bias)
    out = inputs.new_empty(*leading, matrix.rows)
    bias = None if bias is None else bias.contiguous()
    bias_at = 0 if bias is None else bias.data_ptr()
    matrix.multiply(count, inputs.data_ptr(), bias_at, out.data_ptr(), _team_of(torch.get_num_threads()))
    return out


def _multiply_by_panels(inputs: torch.Tensor, matrix: Matrix, bias: torch.Tensor | None) -> torch.Tensor:
    out = inputs.new_empty(*inputs.shape[:-1], matrix.rows, dtype=torch.bfloat16)
    with torch.autocast("cpu", enabled=False):
        for rows, panel in _panels(matrix, inputs.dtype):
            product = torch.nn.functional.linear(inputs, panel, None if bias is None else bias[rows].to(inputs.dtype))
            if len(panel) == matrix.rows:
                return product.bfloat16()
            out[..., rows] = product
    return out


def _panels(matrix: Matrix, dtype: torch.dtype) -> Iterator[tuple[slice, torch.Tensor]]:
    step = max(_PANEL_WEIGHTS // matrix.columns, _FEWEST_PANEL_ROWS)
    for first in range(0, matrix.rows, step):
        rows = np.arange(first, min(first + step, matrix.rows))
        panel = torch.empty(len(rows), matrix.columns, dtype=dtype, device="cpu")
        yield slice(first, first + step), decode(matrix, rows, panel)


class Linear(torch.autograd.Function):  # type: ignore[misc]
    """`linear` with gradients. The backward pass decodes the matrix again, so the graph holds no plain weights."""

    @staticmethod
    def forward(context: Any, inputs: Any, weight: Any, bias: Any, matrix: Matrix, is_transposed: bool) -> torch.Tensor:
        context.matrix, context.is_transposed = matrix, is_transposed
        context.save_for_backward(inputs if weight.requires_grad else None)
        return linear(inputs, matrix, bias)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        matrix, [inputs] = context.matrix, context.saved_tensors
        for_inputs, for_weight, for_bias, *_ = context.needs_input_grad
        of_inputs = of_weight = None
        gradient = gradient.float()
        by_token = gradient.reshape(-1, matrix.rows)
        with torch.autocast("cpu", enabled=False):
            if for_inputs:
                of_inputs = sum(gradient[..., rows] @ panel for rows, panel in _panels(matrix, torch.float32))
            if for_weight:
                of_matrix = by_token.T @ inputs.reshape(-1, matrix.columns).float()
                of_weight = of_matrix.T if context.is_transposed else of_matrix
        return of_inputs, of_weight, by_token.sum(0) if for_bias else None, None, None

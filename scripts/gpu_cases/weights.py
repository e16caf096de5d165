"""Decoding weights into an array that is on the GPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import tensorzip as tz
from gpu_cases import Case


def _decompress(data: bytes, out: Any, backend: str) -> Any:
    return tz.decompress(data, out=out, backend=backend)


def kinds(count: int) -> Iterator[tuple[str, np.ndarray, int, str]]:
    """A name, a tensor, its quality and its codec."""
    weights = 0.02 * np.random.default_rng(0).standard_normal(count, np.float32)
    weights[::1000] *= 1e-9  # The exponents codec patches these.
    halves = weights.astype(ml_dtypes.bfloat16)
    yield "bfloat16", halves, 1, "auto"
    yield "bfloat16 at quality 0", halves, 0, "auto"
    yield "bfloat16 at quality 2", halves, 2, "planes"
    yield "float32", weights, 1, "auto"
    yield "float32 that holds float16", weights.astype(np.float16).astype(np.float32), 1, "auto"
    yield "float16", weights.astype(np.float16), 1, "planes"
    yield "int8", (1000 * weights).astype(np.int8), 1, "planes"


def cases(full: bool) -> Iterator[Case]:
    for name, tensor, quality, codec in kinds(16381 * 16411 if full else 2309):
        data = tz.compress(tensor, quality, codec=codec)
        yield Case(f"weights decoding, {name}", partial(_decompress, data), (np.zeros_like(tensor),))

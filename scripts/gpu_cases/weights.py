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


def cases(full: bool) -> Iterator[Case]:
    weights = 0.02 * np.random.default_rng(0).standard_normal((16381, 16411) if full else (37, 53), np.float32)
    for name, tensor, quality in [
        ("bfloat16", weights.astype(ml_dtypes.bfloat16), 1),
        ("float32", weights, 1),
        ("float32 that holds float16", weights.astype(np.float16).astype(np.float32), 1),
        ("int8", (1000 * weights).astype(np.int8), 1),
        ("bfloat16 at quality 2", weights.astype(ml_dtypes.bfloat16), 2),
    ]:
        data = tz.compress(tensor, quality, codec="auto" if full else "planes")
        yield Case(f"weights decoding, {name}", partial(_decompress, data), (np.zeros_like(tensor),))

"""What a case is, and the arrays that cases are made from."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import ml_dtypes  # noqa: F401 (it teaches NumPy names such as "bfloat16")
import numpy as np
from PIL import Image

import tensorzip as tz
from tensorzip.common.dtypes import Array
from tensorzip.tensor import encoding

Tensors = dict[str, Any]


class Case(NamedTuple):
    """A file's bytes, and what reading them must give. A frame's one tensor is called "tensor"."""

    data: bytes
    tensors: Tensors
    metadata: dict[str, Any] | None = None
    base: str | None = None  # The golden file that it is a delta of.
    file: bytes | None = None  # What was packed.
    folder: dict[str, bytes | None] | None = None  # Or, by path, each file's bytes and None for each folder.


Cases = Iterator[tuple[str, Case]]


def seeded() -> np.random.Generator:
    return np.random.default_rng(0)


def make_noise(shape: tuple[int, ...], dtype: Any) -> Array:
    return np.frombuffer(seeded().bytes(math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)


def make_weights(shape: int | tuple[int, ...], dtype: str = "f4") -> Array:
    return seeded().normal(0, 0.02, shape).astype(dtype)


def make_photo(height: int, width: int) -> Array:
    with Image.open(Path(tz.__file__).parent / "data" / "chelsea.png") as image:
        return np.array(image)[70 : 70 + height, 120 : 120 + width].copy()


def make_field(height: int, width: int, dtype: str) -> Array:
    y, x = np.mgrid[:height, :width]
    peak = 2.0 ** (6 * np.dtype(dtype).itemsize)
    return (peak * (1 + np.sin(x / 30) * np.cos(y / 20)) + seeded().uniform(0, 4, x.shape)).astype(dtype)


def make_records(count: int) -> Array:
    rows = np.zeros(count, np.dtype([("time", ">i8"), ("flag", "u1"), ("place", "f4", (3,))], align=True))
    rows["time"], rows["flag"], rows["place"] = (
        np.arange(count) * 999,
        make_noise((count,), "u1") % 3,
        make_weights((count, 3)),
    )
    return rows


def in_small_chunks(make: Callable[[], Case]) -> Case:
    with mock.patch.object(encoding, "CHUNK_BYTES", 512):
        return make()


def small_symbols() -> Array:
    """Three classes of blocks, which suit tuples of 1, 2 and 4 bits."""
    blocks = [0] * 63 + [1], [0] * 44 + [1] * 14 + [2] * 5 + [3], [0] * 30 + [1, 2, 4] * 11 + [99]
    rows = np.repeat(np.array(blocks, "u1"), [70, 70, 260], axis=0)
    return seeded().permuted(rows, axis=1).ravel()[:-3]

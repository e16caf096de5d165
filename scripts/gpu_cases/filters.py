"""The Sub filter and its inverse."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import tensorzip as tz
from gpu_cases import Case

# What the case is for, its small shape, its full shape and its dtype. The filter runs along axis 1.
_SHAPES = [
    ("RGB rows", (2, 41, 3), (8191, 8191, 3), "u1"),
    ("float32 rows", (3, 67), (16383, 4099), "f4"),
    ("short rows", (5, 17), (4_000_037, 17), "f4"),
    ("one long line", (1, 2100), (1, 100_000_007), "u2"),
    ("columns", (1, 19, 35), (1, 4099, 16383), "i4"),
    ("a short axis", (9, 3, 11), (4099, 3, 4099), "u8"),
]


def cases(full: bool) -> Iterator[Case]:
    for name, small, large, dtype in _SHAPES:
        shape = large if full else small
        noise = np.frombuffer(np.random.default_rng(0).bytes(np.prod(shape) * np.dtype(dtype).itemsize), dtype)
        yield Case(f"Sub filter, {name}", partial(tz.sub_filter, axis=1), (noise.reshape(shape),))
        yield Case(f"inverse Sub filter, {name}", partial(tz.inverse_sub_filter, axis=1), (noise.reshape(shape),))

"""How close a palette image is to its original, and the fewest colours that are close enough."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from tensorzip.common.dtypes import Array
from tensorzip.errors import CompressionError

Result = TypeVar("Result")

_STRIP_PIXELS = 1 << 16


class FloorError(CompressionError):
    """Even the most colours that are allowed fall short of `min_psnr`."""


def mean_square_error(original: Array, indices: Array, rgba: Array) -> float:
    """Of HWC pixels of uint8 or uint16, on a scale of 1. It goes a strip at a time, as floats take much memory."""
    has_alpha = original.shape[2] % 2 == 0
    palette, rows, total = _as_seen(rgba), max(_STRIP_PIXELS // original.shape[1], 1), 0.0
    for top in range(0, len(original), rows):
        found, wanted = palette.take(indices[top : top + rows], axis=0), _as_seen(original[top : top + rows])
        total += float(np.square(found[..., :3] - wanted[..., : wanted.shape[2] - has_alpha]).sum())
        total += float(np.square(found[..., 3] - wanted[..., -1]).sum()) if has_alpha else 0
    return total / int(indices.size * (3 + has_alpha))


def _as_seen(pixels: Array) -> Array:
    """With colour multiplied by alpha, since what cannot be seen is no error."""
    values = pixels.astype(np.float32) / np.float32(np.iinfo(pixels.dtype).max)
    if values.shape[-1] % 2 == 0:
        values[..., :-1] *= values[..., -1:]
    return values


def psnr(mean_square_error: float) -> float:
    return -10 * math.log10(mean_square_error) if mean_square_error else math.inf


def with_fewest_colors(attempt: Callable[[int], tuple[Result, float]], colors: range, min_psnr: float) -> Result:
    """By bisection. `attempt` takes a number of colours, and gives a result and its PSNR."""
    best, reached = attempt(enough := colors[-1])
    if reached < min_psnr:
        raise FloorError(f"{enough} colours reach a PSNR of {math.floor(100 * reached) / 100} dB, not {min_psnr:g}")
    too_few = colors[0] - 1
    while enough - too_few > 1:
        result, reached = attempt(middle := min(max(math.isqrt(too_few * enough), too_few + 1), enough - 1))
        best, too_few, enough = (result, too_few, middle) if reached >= min_psnr else (best, middle, enough)
    return best

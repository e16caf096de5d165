"""Pixel values of any type as 8-bit samples."""

import numpy as np

from tensorzip.common import memory
from tensorzip.common.dtypes import Array, DType

_STRIP_SAMPLES = 1 << 18  # Wide temporaries stay in cache, however large the image is.


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name  # NumPy does not count bfloat16 among its floats.


def is_readable(dtype: DType) -> bool:
    return is_float(dtype) or dtype.name in ("bool", "uint8", "uint16")


def to_bytes(array: Array, name: str) -> Array:
    """The array itself if it is uint8; otherwise its values rounded to 0..255, in the same order in memory."""
    dtype = array.dtype
    if dtype == np.uint8:
        return array
    if not is_readable(dtype):
        raise TypeError(
            f"{name} has dtype {dtype}, whose white is unknown; pass uint8, uint16, bool, or floats from 0 to 1"
        )
    result = np.empty_like(array, np.uint8)
    rows = max(1, _STRIP_SAMPLES // array[0].size)
    for top in range(0, len(array), rows):
        strip = array[top : top + rows]
        result[top : top + rows] = _from_floats(strip, name) if is_float(dtype) else _from_integers(strip)
    return result


def _from_integers(strip: Array) -> Array:
    return strip * np.uint8(255) if strip.dtype == bool else (strip.astype(np.uint32) + 128) // 257


def _from_floats(strip: Array, name: str) -> Array:
    values: Array = strip.astype(np.float64 if strip.itemsize > 4 else np.float32)
    lowest, highest = values.min(), values.max()
    if np.isnan(lowest):
        raise ValueError(f"{name} has NaN values")
    if lowest < 0 or highest > 1:
        stray = lowest if lowest < 0 else highest
        raise ValueError(f"{name} has floats outside 0..1, such as {stray!s}; scale or clip them, or pass uint8")
    values *= 255
    np.rint(values, out=values)
    return values


def interleave(pixels: Array) -> Array:
    """A C-contiguous copy of an (H, W, C) array, which no other thread can change."""
    if pixels.flags.c_contiguous or pixels.strides[1:] == (pixels.shape[2], 1):
        return memory.copy(pixels)
    result = np.empty(pixels.shape, pixels.dtype)
    for channel in range(pixels.shape[2]):  # Several times faster than NumPy's own copy, whose inner loop is a pixel.
        result[..., channel] = pixels[..., channel]
    return result

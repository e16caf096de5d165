"""Palettes as users write them, with one to four channels, and as the engine takes them, in RGBA."""

from collections.abc import Collection
from typing import Any

import numpy as np

from tensorzip import arrays
from tensorzip.common.dtypes import Array
from tensorzip.pictures.reading.viewing import samples

MAX_COLORS = 256
NO_COLORS = np.empty((0, 4), np.uint8)
_CHANNELS_OF_RGBA = {1: [0], 2: [0, 3], 3: [0, 1, 2], 4: [0, 1, 2, 3]}


def check(palette: Any) -> Array:
    """A `palette=` argument in RGBA."""
    rgba = _parse(arrays.to_numpy(palette, "palette")[0], "palette")
    if not 1 <= len(rgba) <= MAX_COLORS:
        raise ValueError(f"palette must have from 1 to {MAX_COLORS} colours, not {len(rgba)}")
    return rgba


def check_pinned(pinned: Any, colors: int) -> Array:
    """The distinct colours of a `pinned=` argument in RGBA, in the order given."""
    if pinned is None:
        return NO_COLORS
    array, _ = arrays.to_numpy(pinned, "pinned")
    if array.shape in ((3,), (4,)):
        raise ValueError("pinned could be one colour or several greys; write [(r, g, b)] or [(grey,), (grey,), ...]")
    rgba = _parse(array, "pinned")
    rgba = rgba[np.sort(np.unique(rgba, axis=0, return_index=True)[1])]
    if len(rgba) > colors:
        raise ValueError(f"pinned has {len(rgba)} colours, which is more than colors={colors}")
    return rgba


def _parse(array: Array, name: str) -> Array:
    if array.shape[:1] == (0,):
        return NO_COLORS
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or array.shape[1] not in _CHANNELS_OF_RGBA:
        raise ValueError(f"{name} must be a list of colours with 1 to 4 channels, but it has shape {array.shape}")
    if array.dtype.kind in "iu" and array.dtype.name != "uint16":
        if array.min() < 0 or array.max() > 255:
            raise ValueError(f"{name} has integers outside 0..255")
        array = array.astype(np.uint8)
    return to_rgba(samples.to_bytes(array, name))


def has_alpha(channels: int) -> bool:
    return channels % 2 == 0


def to_rgba(palette: Array) -> Array:
    channels = palette.shape[1]
    rgba = np.empty((len(palette), 4), np.uint8)
    rgba[:, :3] = palette[:, : 3 if channels >= 3 else 1]
    rgba[:, 3] = palette[:, -1] if has_alpha(channels) else 255
    return rgba


def from_rgba(rgba: Array, channels: Collection[int]) -> Array:
    """A palette for images with these numbers of channels. It has more than they do only if an entry needs more."""
    colour = max(channels) >= 3 or bool((rgba[:, 1:3] != rgba[:, :1]).any())
    alpha = any(map(has_alpha, channels)) or bool(rgba[:, 3].min() < 255)
    return rgba.take(_CHANNELS_OF_RGBA[1 + 2 * colour + alpha], axis=1)


def shown(palette: Array, channels: int) -> Array:
    """Without an alpha that an image of so many channels has no use for: an opaque one uses only the opaque entries."""
    is_spare = has_alpha(palette.shape[-1]) and not has_alpha(channels) and palette[..., -1].max() == 255
    return palette[..., :-1] if is_spare else palette


def pad(palette: Array, length: int) -> Array:
    """Lengthened by repeating the last entry."""
    return palette.take(np.arange(length), axis=0, mode="clip")

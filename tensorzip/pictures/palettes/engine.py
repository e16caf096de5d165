"""Finding a palette and mapping pixels onto it. Images here are C-contiguous uint8 (height, width, channels)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorzip.backend import threads as pool
from tensorzip.common import memory
from tensorzip.common.dtypes import Array
from tensorzip.pictures.palettes.colors import NO_COLORS
from tensorzip.pictures.palettes.mapping import nearest, remap
from tensorzip.pictures.palettes.training import histogram, kmeans, neuquant

_PIXELS_A_TASK = 1 << 20
_INT32 = np.dtype(np.int32)


class Recipe(NamedTuple):
    """How to find a palette."""

    colors: int
    method: str
    sample_factor: int = 1
    pinned: Array = NO_COLORS
    is_shared: bool = False


def find_palette(images: Sequence[Array], recipe: Recipe, threads: int | None) -> Array:
    """Up to `colors` RGBA rows, starting with the pinned ones."""
    colors, method, sample_factor, pinned, _ = recipe
    fixed = histogram.packed(pinned)
    found = histogram.build(images, kmeans.samples_for(colors) if method == "kmeans" else None, threads)
    # Faint pixels may get no entry of their own, and are then better clear than a halo.
    loses_faint = found.has_faint and len(found.colours) > colors and len(fixed) + 1 < colors
    if (found.clear is not None or loses_faint) and len(fixed) < colors and not (fixed < 1 << 24).any():
        fixed = np.append(fixed, np.uint32(found.clear or 0))
    missing = _without(found.colours, fixed) if found.counts is not None else None
    if missing is not None and len(fixed) + len(missing) <= colors:
        learnt = missing
    elif len(fixed) == colors or not len(found.colours):
        learnt = fixed[:0]
    elif method == "kmeans":
        learnt = kmeans.learn(found, colors, fixed)
    else:
        learnt = kmeans.revive(found, neuquant.learn(found, colors - len(fixed), sample_factor), fixed)
    if found.has_opaque and len(learnt) and max(learnt.max(), fixed.max(initial=0)) < histogram.OPAQUE:
        learnt[learnt.argmax()] |= histogram.OPAQUE
    return np.concatenate([fixed, _without(learnt, fixed)]).view(np.uint8).reshape(-1, 4)


def map_pixels(image: Array, palette: Array, dither: str | None, threads: int | None) -> Array:
    """The index of each pixel in a palette of RGBA rows."""
    height, width, channels = image.shape
    indices, entries = np.empty((height, width), np.uint8), histogram.packed(palette)

    def map_band(top: int) -> None:
        band, out = image[top : top + rows], indices[top : top + rows]
        finder = memory.array((nearest.FINDER_SIZE,), _INT32)
        nearest.prepare(entries, channels % 2 == 0, finder)
        if dither is None:
            remap.plain(band, channels, finder, out)
        elif dither == "ordered":
            remap.ordered(band, channels, width, top, finder, out)
        else:
            remap.floyd_steinberg(band, channels, width, finder, np.empty(6 * (width + 2), _INT32), out)
        if channels % 2 == 0:
            remap.clear_halos(band, channels, finder, out)

    # Error diffusion runs from the first pixel to the last, so it is one band.
    rows = height if dither == "floyd-steinberg" else max(1, max(_PIXELS_A_TASK, height * width // 16) // width)
    pool.run(map_band, range(0, height, rows), -(-height // rows), threads)
    return indices


def _without(colours: Array, others: Array) -> Array:
    """`np.setdiff1d`, whose first call spends 8 ms importing masked arrays."""
    return np.array(sorted(set(colours.tolist()) - set(others.tolist())), np.uint32)

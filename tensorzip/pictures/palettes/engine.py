"""Finding a palette and mapping pixels onto it. Images here are C-contiguous uint8 (height, width, channels)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorzip.backend import threads as pool
from tensorzip.common import memory
from tensorzip.common.dtypes import Array
from tensorzip.pictures.palettes.colors import NO_COLORS
from tensorzip.pictures.palettes.mapping import diffusion, nearest, remap
from tensorzip.pictures.palettes.training import histogram, kmeans, neuquant

_PIXELS_A_TASK = 1 << 20
_DRIFT_UNDONE, _FEW_PIXELS = 0.9, 256  # All of it would add grain, and an entry that is seldom used moves less.
_INT32 = np.dtype(np.int32)


class Recipe(NamedTuple):
    """How to find a palette."""

    colors: int
    method: str
    sample_factor: int = 1
    pinned: Array = NO_COLORS
    is_shared: bool = False
    min_psnr: float | None = None


def find_palette(images: Sequence[Array], recipe: Recipe, threads: int | None) -> Array:
    """Up to `colors` RGBA rows, starting with the pinned ones."""
    colors, method, sample_factor, pinned, *_ = recipe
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
        if dither == "floyd-steinberg":
            columns = diffusion.BANDS * (width + 2)
            work = np.empty(3 * columns, np.uint32), np.empty(8 * columns, np.float32)
            diffusion.floyd_steinberg(band, channels, entries, finder, *work, out)
            return
        if dither == "ordered":
            remap.ordered(band, channels, width, top, entries, finder, out)
        else:
            remap.plain(band, channels, finder, out)
        if channels % 2 == 0:
            remap.clear_halos(band, channels, finder, out)

    # Error diffusion runs from the first pixel to the last, so it is one band.
    rows = height if dither == "floyd-steinberg" else max(1, max(_PIXELS_A_TASK, height * width // 16) // width)
    pool.run(map_band, range(0, height, rows), -(-height // rows), threads)
    return indices


def drift_of(image: Array, palette: Array, indices: Array) -> Array:
    """What `without_drift` needs of one image. Those of several add up."""
    sums = np.zeros((len(palette), 5), np.int64)
    diffusion.tally_drift(image, image.shape[2], image.shape[1], histogram.packed(palette), indices, sums)
    return sums


def without_drift(palette: Array, drift: Array, pinned: int) -> Array:
    """Each entry's colour moved by the error that dithering has left around its pixels, as the eye averages it."""
    moved = palette.copy()
    moved[:, :3] = np.rint(palette[:, :3] + _DRIFT_UNDONE * drift[:, :3] / (drift[:, 4:] + _FEW_PIXELS)).clip(0, 255)
    moved[:pinned] = palette[:pinned]
    return moved


def _without(colours: Array, others: Array) -> Array:
    """`np.setdiff1d`, whose first call spends 8 ms importing masked arrays."""
    return np.array(sorted(set(colours.tolist()) - set(others.tolist())), np.uint32)

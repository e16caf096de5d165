"""`quantize` and `remap`: their arguments, and the form of their results."""

import itertools
import math
import numbers
from typing import Any

import numpy as np

from tensorzip import backend as backends
from tensorzip.backend import threads as pool
from tensorzip.backend.gpu import Resident
from tensorzip.common import arguments, float_modes
from tensorzip.common.dtypes import Array
from tensorzip.pictures.inputs import Pictures
from tensorzip.pictures.palettes import colors as palettes
from tensorzip.pictures.palettes import jobs
from tensorzip.pictures.palettes.engine import Recipe
from tensorzip.pictures.palettes.quantized import Quantized

METHODS = ("kmeans", "neuquant")
DITHERS = ("floyd-steinberg", "ordered")


@float_modes.standard
def quantize(
    image: Any,
    colors: int = 256,
    *,
    method: str = "kmeans",
    dither: str | None = None,
    min_psnr: float | None = None,
    sample_factor: int = 10,
    shared_palette: bool = False,
    pinned: Any = None,
    layout: str | None = None,
    backend: str = "auto",
    threads: int | None = None,
) -> Quantized:
    """Reduce an image, a batch or a list of images to a palette. One with few enough colours comes out exact.

    Args:
        image: Grey or RGB, with or without alpha: a NumPy array or a torch tensor of uint8, uint16, bool or floats
            from 0 to 1, or a Pillow image, which is turned upright and keeps its appearance. It is not changed.
        colors: The most colours to use, from 2 to 256.
        method: "kmeans", or "neuquant" for Dekker's self-organising network.
        dither: None, "floyd-steinberg" or "ordered".
        min_psnr: Use the fewest colours at which each image has this PSNR in decibels, such as 38. It is a
            `CompressionError` if `colors` are too few.
        sample_factor: NeuQuant learns from one pixel in this many: 1 is best and 30 is fastest.
        shared_palette: Find one palette for all the images, not one each.
        pinned: A list of colours, such as [(255, 0, 0)], that start the palette and are kept exactly.
        layout: Of arrays: "HW", "HWC" or "CHW", with "N" in front for a batch. By default it is told from the shape.
        backend: "auto", "cpu" or "cuda". Images on a GPU give results there. A palette may differ between backends.
        threads: By default, one for each core. The result does not depend on it.

    >>> quantize(np.array([[0, 2, 200, 202]], np.uint8), 2).to_array()
    array([[  1,   1, 201, 201]], dtype=uint8)
    """
    colors = arguments.integer("colors", colors, 2, palettes.MAX_COLORS)
    method = arguments.choice("method", method, METHODS)
    sample_factor = arguments.integer("sample_factor", sample_factor, 1, 30)
    shared = arguments.flag("shared_palette", shared_palette)
    kept = palettes.check_pinned(pinned, colors)
    threads = _check_options(dither, backend, threads)
    recipe = Recipe(colors, method, sample_factor, kept, shared, _check_floor(min_psnr))
    return _map(Pictures(image, layout), recipe, dither, backend, threads)


@float_modes.standard
def remap(
    image: Any,
    palette: Any,
    *,
    dither: str | None = None,
    layout: str | None = None,
    backend: str = "auto",
    threads: int | None = None,
) -> Quantized:
    """Give each pixel the nearest colour of a palette, whose order is kept.

    Clear, partly clear and opaque pixels each keep to entries of their own kind, if the palette has any. But a pixel
    takes the clear entry rather than one that is far bolder than itself.

    Args:
        image: As for `quantize`, and so are the keyword arguments.
        palette: From 1 to 256 colours, as an array or a list of shape (n, channels), or (n,) for greys: integers
            from 0 to 255, or floats from 0 to 1. Or a `Quantized`, whose palette is used.

    >>> remap(np.array([[10, 250, 100]], np.uint8), [0, 255]).indices
    array([[0, 1, 0]], dtype=uint8)
    """
    if isinstance(palette, Quantized):
        palette = palette.palette
        if isinstance(palette, list) or palette.ndim == 3:
            raise ValueError("palette has a palette for each image; pick one with [i], or use shared_palette=True")
    rgba = palettes.check(palette)
    threads = _check_options(dither, backend, threads)
    return _map(Pictures(image, layout), rgba, dither, backend, threads)


def _check_floor(min_psnr: Any) -> float | None:
    if min_psnr is None:
        return None
    if isinstance(min_psnr, bool) or not isinstance(min_psnr, numbers.Real):
        raise TypeError(f"min_psnr must be a number of decibels, not {type(min_psnr).__name__}")
    if not float(min_psnr) > 0:
        raise ValueError(f"min_psnr must be above 0, not {min_psnr}")
    return float(min_psnr)


def _check_options(dither: Any, backend: Any, threads: Any) -> int | None:
    if dither is not None:
        arguments.choice("dither", dither, DITHERS)
    backends.check(backend)
    return pool.check(threads)


def _map(
    pictures: Pictures, palette: Array | Recipe, dither: str | None, backend: str, threads: int | None
) -> Quantized:
    reduced = jobs.reduce(pictures, palette, dither, backend, threads)
    is_one_each = isinstance(palette, Recipe) and not palette.is_shared
    return Quantized(_indices(pictures, reduced), _palette(pictures, reduced, is_one_each), reduced.origins, backend)


def _indices(pictures: Pictures, reduced: jobs.Reduced) -> Any:
    indices, _, _, shapes = reduced
    restore = pictures.kind.restore
    if not isinstance(indices, Resident):
        if pictures.is_list:
            return list(map(restore, indices))
        return restore(np.stack(indices) if pictures.is_batch else indices[0])
    flat = restore(indices)
    if not pictures.is_list:
        return flat.reshape((len(shapes), *shapes[0]) if pictures.is_batch else shapes[0])
    spans = itertools.pairwise([0, *itertools.accumulate(map(math.prod, shapes))])
    return [flat[start:stop].reshape(shape) for (start, stop), shape in zip(spans, shapes, strict=True)]


def _palette(pictures: Pictures, reduced: jobs.Reduced, is_one_each: bool) -> Any:
    _, found, origins, _ = reduced
    restore, channels = pictures.kind.restore, [origin.channels for origin in origins]
    if is_one_each and pictures.is_list:
        return [restore(palettes.from_rgba(rgba, [count])) for rgba, count in zip(found, channels, strict=True)]
    if is_one_each and pictures.is_batch:
        longest = max(map(len, found))
        rows = np.concatenate([rgba if len(rgba) == longest else palettes.pad(rgba, longest) for rgba in found])
        return restore(palettes.from_rgba(rows, channels[:1]).reshape(len(found), longest, -1))
    return restore(palettes.from_rgba(found[0], set(channels)))

"""`quantize` and `remap`: their arguments, and the spreading of many images over the cores."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorzip import arguments
from tensorzip import backend as backends
from tensorzip import threads as pool
from tensorzip.color import engine, palettes
from tensorzip.color.pictures import Origin, Pictures
from tensorzip.color.quantized import Quantized
from tensorzip.dtypes import Array

METHODS = ("kmeans", "neuquant")
DITHERS = ("floyd-steinberg", "ordered")

_FindPalette = Callable[[Sequence[Array], int | None], Array]


def quantize(
    image: Any,
    colors: int = 256,
    *,
    method: str = "kmeans",
    dither: str | None = None,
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
            from 0 to 1, or a Pillow image, which is turned upright and keeps its ICC profile. It is not changed.
        colors: The most colours to use, from 2 to 256.
        method: "kmeans", or "neuquant" for Dekker's self-organising network.
        dither: None, "floyd-steinberg" or "ordered".
        sample_factor: NeuQuant learns from one pixel in this many: 1 is best and 30 is fastest.
        shared_palette: Find one palette for all the images, not one each.
        pinned: A list of colours, such as [(255, 0, 0)], that start the palette and are kept exactly.
        layout: Of arrays: "HW", "HWC" or "CHW", with "N" in front for a batch. By default it is told from the shape.
        backend: "auto", "cpu" or "cuda".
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
    pictures = Pictures(image, layout)

    def find(images: Sequence[Array], threads: int | None) -> Array:
        return engine.find_palette(images, colors, method, sample_factor, kept, threads)

    return _map(pictures, find(pictures, threads) if shared else find, dither, threads)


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

    Clear, partly clear and opaque pixels each keep to entries of their own kind, if the palette has any.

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
    return _map(Pictures(image, layout), rgba, dither, threads)


def _check_options(dither: Any, backend: Any, threads: Any) -> int | None:
    if dither is not None:
        arguments.choice("dither", dither, DITHERS)
    backends.choose(backend)
    return pool.check(threads)


def _map(pictures: Pictures, palette: Array | _FindPalette, dither: str | None, threads: int | None) -> Quantized:
    """Map all the images onto one RGBA palette, or each onto the one that is found for it."""
    count = len(pictures)
    threads_each = threads if count == 1 else 1
    done: dict[int, tuple[Array, Array, Origin]] = {}

    def work(number: int) -> None:
        pixels, origin = pictures.read(number)
        rgba = palette([pixels], threads_each) if callable(palette) else palette
        done[number] = engine.map_pixels(pixels, rgba, dither, threads_each), rgba, origin

    pool.run(work, range(count), count, threads)  # With no `consume`, a large image holds up no other.
    indices, found, origins = zip(*(done[number] for number in range(count)), strict=True)

    colours: Any
    if callable(palette) and (pictures.is_list or pictures.is_batch):
        colours = [palettes.from_rgba(rgba, [origin.channels]) for rgba, origin in zip(found, origins, strict=True)]
        if pictures.is_batch:
            longest = max(map(len, colours))
            colours = np.stack([palettes.pad(each, longest) for each in colours])
    else:
        colours = palettes.from_rgba(found[0], {origin.channels for origin in origins})
    gathered = list(indices) if pictures.is_list else np.stack(indices) if pictures.is_batch else indices[0]
    return Quantized(gathered, colours, origins)

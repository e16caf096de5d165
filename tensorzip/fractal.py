"""Fractal image coding: a picture as the fixed point of maps from itself to itself. The codec is `codecs/fractal`."""

import math
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image

from tensorzip import arrays
from tensorzip import backend as backends
from tensorzip.backend import threads as pool
from tensorzip.codecs.fractal import deblock, decoder, rate, syntax
from tensorzip.codecs.fractal.block_maps.codec import block_average, decode_blocks, encode_blocks
from tensorzip.codecs.fractal.quadtree import Quadtree
from tensorzip.codecs.fractal.search import Searcher
from tensorzip.codecs.protocol import Chunk
from tensorzip.common import arguments, float_modes, memory, wire
from tensorzip.common.dtypes import UNSIGNED, Array
from tensorzip.errors import CorruptDataError
from tensorzip.pictures.inputs import Pictures
from tensorzip.pictures.reading.viewing import display
from tensorzip.tensor import frame
from tensorzip.tensor.frame import Header, MemoryFrame

__all__ = ["block_average", "decode", "decode_blocks", "encode", "encode_blocks"]

_COLOUR_WEIGHT = 2.5  # A colour sample covers four pixels, but the eye forgives it more.
_FIRST_WINDOWS = 5  # The first search only has to show what a decoded picture is like.
_WORTH_A_FILTER = 600  # Bytes.


@float_modes.standard
def encode(
    image: Any, *, bpp: float = 0.5, layout: str | None = None, backend: str = "auto", threads: int | None = None
) -> bytes:
    """Compress a grey or RGB image, with loss, into at most `bpp` bits a pixel, header and all.

    It takes the images that `tensorzip.quantize` takes, unless they use alpha. The result is a tensorzip frame.
    """
    if not isinstance(bpp, Real) or isinstance(bpp, bool):
        raise TypeError(f"bpp must be a number, not {type(bpp).__name__}")
    if not 0 < bpp < math.inf:
        raise ValueError(f"bpp must be a finite number above 0, not {bpp}")
    backend, threads = backends.check(backend), pool.check(threads)
    if isinstance(image, Image.Image):  # A frame has no place for a colour profile, so it is applied.
        image = display.from_pillow(image, "image", srgb=True).pixels
        layout = "HWC"[: image.ndim]
    pictures = Pictures(image, layout)
    pixels, shape, flags = _read(pictures)
    decoder.check_size(*pixels.shape[:2])
    area, header = pixels.shape[0] * pixels.shape[1], Header(UNSIGNED[1], shape, shape)
    searcher = Searcher(backend, threads, pictures.kind.place, area)
    trees = [
        Quadtree(plane, _COLOUR_WEIGHT if number else 1, searcher) for number, plane in enumerate(_to_planes(pixels))
    ]

    def framed(payload: bytes) -> bytes:
        return frame.to_bytes(header, lambda number, region: Chunk(decoder.NUMBER, payload, b""))

    smallest = rate.write(trees, rate.HIGHEST_LAMBDA)
    allowed = math.floor(min(float(bpp) * area / 8, 8 * area + 1000))
    least = framed(wire.varints(flags) + smallest.data)
    if len(least) > allowed:
        possible = math.ceil(8000 * len(least) / area) / 1000
        raise ValueError(
            f"bpp={bpp} is too low for this image: the smallest file is {len(least)} bytes, or bpp={possible}"
        )

    has_filter = allowed >= len(least) + _WORTH_A_FILTER
    overhead = len(least) - len(smallest.data) + len(wire.varints(allowed)) - 1
    budget = allowed - overhead - has_filter * deblock.FILTERS * deblock.FEATURES
    best = _search(trees, budget) if budget > len(smallest.data) else None
    if best is None:
        return least
    weights = rate.fit_filter(best.planes[0], trees[0].plane).tobytes() if has_filter else b""
    return framed(wire.varints(flags | (decoder.HAS_FILTER * has_filter)) + weights + best.data)


def _read(pictures: Pictures) -> tuple[Array, tuple[int, ...], int]:
    """The pixels as (height, width, 1 or 3), the shape to give them back in, and the flags that say so."""
    if pictures.is_list or pictures.is_batch:
        raise ValueError("image must be one image, not a batch or a list")
    pixels, origin = pictures.read(0)
    if pixels.shape[2] % 2 == 0:
        if pixels[..., -1].min() < 255:
            raise ValueError("image has transparent pixels, and the fractal codec has no alpha; flatten it first")
        pixels = pixels[..., :-1]
    height, width, channels = pixels.shape
    shape = {"HW": (height, width), "HWC": pixels.shape, "CHW": (channels, height, width)}[origin.layout]
    return pixels, shape, decoder.CHANNELS_FIRST * (origin.layout == "CHW")


def _search(trees: list[Quadtree], budget: int) -> rate.Encoded | None:
    """A decoder's domains are not the original's, so search once in the original, and again in what that decodes to."""
    found = rate.fit(trees, budget, 3e4, slack=0.3)  # Flat ranges alone give an idea of lambda.
    if found:
        for tree in trees:
            tree.search(tree.plane, found.lambda_ / 2, _FIRST_WINDOWS)
        found = rate.fit(trees, budget, found.lambda_, slack=0.05) or found
        for tree, plane in zip(trees, found.planes, strict=True):
            tree.search((tree.plane + 3 * plane.iterate()) >> 2, found.lambda_, syntax.WINDOWS)
        found = rate.fit(trees, budget, found.lambda_, slack=0.003) or found
    return found


def _to_planes(pixels: Array) -> list[Array]:
    """Brightness, and orange and green at half the size (YCoCg), in fixed point."""
    values = np.moveaxis(pixels, -1, 0).astype(np.int16) << syntax.FRACTION_BITS
    planes = list(values)
    if len(values) == 3:
        red, green, blue = values
        planes = [(red + 2 * green + blue) >> 2]
        for colour in ((red - blue) >> 1, (2 * green - red - blue) >> 2):
            even = np.pad(colour, [(0, side % 2) for side in colour.shape], "edge")
            total = even[::2, ::2] + even[1::2, ::2] + even[::2, 1::2] + even[1::2, 1::2]
            planes.append((((total + 2) >> 2) + (128 << syntax.FRACTION_BITS)).clip(0, syntax.WHITE))
    return [np.ascontiguousarray(np.pad(plane, [(0, -side % 4) for side in plane.shape], "edge")) for plane in planes]


@float_modes.standard
def decode(
    data: Any, *, scale: int = 1, max_bytes: int | None = None, backend: str = "auto", threads: int | None = None
) -> Array:
    """The uint8 picture. With `scale` 2 or 4 the same maps are iterated on a grid that many times as fine."""
    if (scale := arguments.integer("scale", scale, 1, 4)) == 3:
        raise ValueError("scale must be 1, 2 or 4, not 3")
    backend = backends.check(backend)
    pool.check(threads)
    stored = MemoryFrame(memoryview(bytes(arrays.byte_view(data))), max_bytes)
    header = stored.header
    chunk = stored.read_chunk(0) if header.chunk_count == 1 else None
    is_plain = header.dtype == np.uint8 and header.sub_filter_axis is None
    if chunk is None or chunk.codec != decoder.NUMBER or chunk.ancillary_data or not is_plain:
        raise CorruptDataError("the data was not written by tensorzip.fractal.encode; use tensorzip.decompress")
    memory.check_claim(header.nbytes * scale * scale, max_bytes)
    return decoder.decode(chunk.encoded_data, header.shape, scale, backend)

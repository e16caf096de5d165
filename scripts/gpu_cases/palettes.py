"""Finding palettes, and mapping pixels onto them."""

from collections.abc import Iterator
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np
from PIL import Image

import tensorzip as tz
from gpu_cases import Case, same_bits, to_host

_TOLERANCE = 0.1  # dB


def _photographs(count: int, height: int, width: int) -> np.ndarray:
    """Different parts of one picture, with the grain that enlarging takes away."""
    rng, batch = np.random.default_rng(0), np.empty((count, height, width, 3), np.uint8)
    grain = rng.integers(-2, 3, batch.shape[1:], np.int16)
    with Image.open(files("tensorzip") / "data" / "chelsea.png") as picture:
        for image in batch:
            left, top = rng.integers(0, 100, 2).tolist()
            part = picture.convert("RGB").resize((width, height), box=(left, top, left + 300, top + 200))
            image[...] = (np.asarray(part) + grain).clip(0, 255)
    return batch


def _is_same(found: Any, expected: Any) -> bool:
    return same_bits((found.indices, found.palette), (expected.indices, expected.palette))


def _is_as_close(batch: np.ndarray, found: Any, expected: Any) -> bool:
    """For every image, since a mean would hide one that went wrong."""

    def errors(result: Any) -> np.ndarray:
        pairs = zip(to_host(result.to_array()), batch, strict=True)
        return np.array([np.square(pixels.astype(np.float32) - image).mean() for pixels, image in pairs])

    return bool((errors(found) <= errors(expected) * 10 ** (_TOLERANCE / 10)).all())


def cases(full: bool) -> Iterator[Case]:
    batch = _photographs(256, 512, 768) if full else _photographs(2, 7, 9)
    colors, few = (256, batch[:32]) if full else (4, _photographs(1, 3, 7))
    name, trained = "a batch of 256 images" if full else "a batch", batch if full else _photographs(2, 1, 7)
    quantize = partial(tz.quantize, colors=colors, layout="NHWC")
    yield Case(f"k-means, {name}", quantize, (trained,), partial(_is_as_close, trained))
    if full:
        yield Case("k-means, 16 colours", partial(quantize, colors=16), (few,), partial(_is_as_close, few))
        yield Case("k-means, one image", quantize, (batch[:1],), partial(_is_as_close, batch[:1]))
    trained = batch if full else few
    yield Case(f"NeuQuant, {name}", partial(quantize, method="neuquant"), (trained,), partial(_is_as_close, trained))

    palette = tz.quantize(batch[0], 256 if full else 19, backend="cpu").palette
    yield Case("remapping", partial(tz.remap, palette=palette), (batch,), _is_same)
    yield Case("remapping, ordered dithering", partial(tz.remap, palette=palette, dither="ordered"), (batch,), _is_same)
    yield Case("remapping, uint16", partial(tz.remap, palette=palette), (batch[:32] * np.uint16(257),), _is_same)
    floats = np.ascontiguousarray(batch[:32].transpose(0, 3, 1, 2)) / np.float32(255)
    yield Case("remapping, float32 NCHW", partial(tz.remap, palette=palette), (floats,), _is_same)

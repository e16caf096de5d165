"""The colours that some images have: all of them if they are few, and a sample. Colours are packed RGBA, in uint32."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorzip.backend import threads as pool
from tensorzip.codecs.values import dictionary
from tensorzip.codecs.values.dictionary import find
from tensorzip.common.dtypes import Array
from tensorzip.pictures.palettes.mapping import nearest, remap
from tensorzip.pictures.palettes.mapping.pixels import sample

OPAQUE = 0xFF00_0000
FEW_COLOURS = 4096
MAX_STEP = 24  # Even in a huge image, a small detail gets some samples.
_MAX_SAMPLES = 1 << 24  # From all the images together.


class Histogram(NamedTuple):
    """Clear pixels are only noted, and are in neither list."""

    samples: Array
    colours: Array  # Every distinct colour if `counts` is there, or else the samples again.
    counts: Array | None
    clear: int | None  # The colour of the first clear pixel.
    has_opaque: bool
    has_faint: bool


def packed(rows: Array) -> Array:
    return np.ascontiguousarray(rows, np.uint8).reshape(-1, 4).view(np.uint32).ravel()


def _sample(pixels: Array, step: int) -> Array:
    out = np.empty(max(1, len(pixels) // step), np.uint32)
    sample(pixels, pixels.shape[1], min(step, len(pixels)), out)
    return out


def _of_image(image: Array, wanted: int | None, most: int, few: int) -> Histogram:
    pixels = image.reshape(-1, image.shape[2])
    step = 1 if wanted is None else min(max(1, len(pixels) // max(wanted, 1)), MAX_STEP)
    samples = _sample(pixels, max(step, -(-len(pixels) // most)))
    clear, has_opaque, has_faint = None, True, False
    if pixels.shape[1] % 2 == 0:
        faintest, boldest = _sample(pixels[[pixels[:, -1].argmin(), pixels[:, -1].argmax()]], 1)
        has_opaque, has_faint = bool(boldest >= OPAQUE), bool(faintest >> 24 <= remap.FAINT)
        if faintest < 1 << 24:  # Whatever colours hide under clear pixels must not count as colours.
            clear, pixels, samples = int(faintest), pixels[pixels[:, -1] > 0], samples[samples >= 1 << 24]
        if boldest >= 1 << 24 and samples.max(initial=0) < min(boldest & OPAQUE, OPAQUE):
            samples = np.append(samples, boldest)
    if not len(pixels):
        return Histogram(samples, samples, np.zeros(0, np.int64), clear, has_opaque, has_faint)
    if (found := find(pixels, pixels.shape[1], few)) is None:
        return Histogram(samples, samples, None, clear, has_opaque, has_faint)
    entries = np.ascontiguousarray(found[0].view(np.uint8).reshape(-1, 8)[:, : pixels.shape[1]])
    counts = np.zeros(len(entries), np.int64)
    dictionary.count(found[1], counts)
    return Histogram(samples, _sample(entries, 1), counts, clear, has_opaque, has_faint)


def build(images: Sequence[Array], wanted: int | None, threads: int | None) -> Histogram:
    """`wanted` is about how many samples are enough, or None for every pixel."""
    if len(images) == 1:
        return _of_image(images[0], wanted, 1 << 62, FEW_COLOURS)
    parts: list[Histogram] = []
    share, most = wanted and wanted // len(images), max(1, _MAX_SAMPLES // len(images))
    pool.run(
        lambda number: _of_image(images[number], share, most, nearest.MAX_COLOURS),
        range(len(images)),
        len(images),
        threads,
        parts.append,
    )
    samples = np.concatenate([part.samples for part in parts])
    clear = next((part.clear for part in parts if part.clear is not None), None)
    has_opaque, has_faint = any(part.has_opaque for part in parts), any(part.has_faint for part in parts)
    counted = [part.counts for part in parts if part.counts is not None]
    if len(counted) < len(parts):
        return Histogram(samples, samples, None, clear, has_opaque, has_faint)
    colours, places = np.unique(np.concatenate([part.colours for part in parts]), return_inverse=True)
    return Histogram(
        samples, colours, np.bincount(places, np.concatenate(counted)).astype(np.int64), clear, has_opaque, has_faint
    )

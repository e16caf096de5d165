"""What a Pillow image says beside its samples, as PNG's chunks."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from tensorzip.common.dtypes import Array
from tensorzip.pictures.png.stream import Raster
from tensorzip.pictures.reading import appearance, facts
from tensorzip.pictures.reading.png_chunks import Chunk, join, split
from tensorzip.pictures.reading.viewing import profiles

_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16L", "I;16B", "I;16N")


def check_mode(image: Image.Image) -> None:
    if image.mode in ("I", "F"):
        raise ValueError(f"PNG has no 32-bit samples (mode {image.mode}); scale them, and pass a uint8 or uint16 array")
    if image.mode not in _MODES:
        wanted = "LA" if image.mode == "La" else "RGBA" if image.mode in ("PA", "RGBa") else "RGB"
        raise ValueError(f"PNG cannot hold mode {image.mode}; pass image.convert({wanted!r})")


def appearance_chunks(looks: Mapping[str, Any], raster: Raster) -> list[Chunk]:
    """PNG forbids a profile of other colours than its own, such as the RGB one that `convert("L")` leaves behind."""
    is_grey = raster.pixels.shape[2] < 3 and not raster.is_indexed
    fits = profiles.mode_of(appearance.profile(looks)) in (None, "L" if is_grey else "RGB")
    return appearance.to_chunks(looks if fits else appearance.without(looks, [facts.PROFILE]))


def with_appearance(data: bytes, looks: Mapping[str, str]) -> bytes:
    """The same PNG, with the chunks that say how to show it."""
    header, *rest = split(data)
    return join([header, *appearance.to_chunks(looks), *rest])


def paletted(image: Image.Image, indices: Array) -> tuple[Raster, list[Chunk]]:
    """With as few bits as the palette needs. An index past its end is black, as Pillow shows it."""
    entries = np.array(image.getpalette("RGBA") or (), np.uint8).reshape(-1, 4)
    rgba = np.full((max(len(entries), int(indices.max()) + 1), 4), (0, 0, 0, 255), np.uint8)
    rgba[: len(entries)] = entries
    clear = image.info.get("transparency")
    if isinstance(clear, bytes):
        rgba[: len(clear), 3] = np.frombuffer(clear, np.uint8)[: len(rgba)]
    elif isinstance(clear, int | np.integer) and clear >= 0:
        rgba[clear : int(clear) + 1, 3] = 0
    elif clear is not None:
        raise _no_such_colour(image)
    chunks = [(b"PLTE", rgba[:, :3].tobytes())]
    if alpha := rgba[:, 3].tobytes().rstrip(b"\xff"):
        chunks.append((b"tRNS", alpha))
    depth = next(bits for bits in (1, 2, 4, 8) if len(rgba) <= 1 << bits)
    return Raster(indices[..., None], depth, is_indexed=True, is_filtered=False), chunks


def clear_colour(image: Image.Image, depth: int) -> list[Chunk]:
    """The one colour that is transparent, if an image without alpha has one."""
    clear = image.info.get("transparency")
    if clear is None or "A" in image.mode:
        return []
    samples = np.ravel(clear != 0 if image.mode == "1" and isinstance(clear, int) else clear).tolist()
    if len(samples) != len(image.getbands()) or not all(isinstance(s, int) and 0 <= s < 1 << depth for s in samples):
        raise _no_such_colour(image)
    return [(b"tRNS", struct.pack(f">{len(samples)}H", *samples))]


def _no_such_colour(image: Image.Image) -> ValueError:
    """Pillow copies `info` to an image of another mode, as in `split` and `quantize`."""
    clear = image.info["transparency"]
    return ValueError(f"image.info['transparency'] is {clear!r}, which is no colour of mode {image.mode}; delete it")

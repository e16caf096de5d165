"""Animated GIF, PNG and WebP files, as whole frames with their timing."""

import io
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageSequence

from tensorzip.common import memory
from tensorzip.errors import TensorzipError
from tensorzip.io import streams
from tensorzip.pictures.reading import appearance, image_files, loading, png
from tensorzip.pictures.reading.decoded import Decoded, check_size
from tensorzip.pictures.reading.png_chunks import Chunk, join, split
from tensorzip.pictures.reading.viewing import samples

_ERASE, _RESTORE = 1, 2  # An animated PNG's dispose_op.
_FRAME_CHUNKS = (b"IHDR", b"IDAT", b"IEND", b"acTL", b"fcTL", b"fdAT")


class Animation(NamedTuple):
    frames: list[Decoded]
    durations: list[float]  # milliseconds; none for a still image
    plays: int  # how often in all, or 0 for ever


def read(file: BinaryIO) -> Animation:
    """Any other image is one frame."""
    found, kind = None, image_files.format_of(data := file.read())
    if kind in ("GIF", "WEBP", "PNG"):
        with image_files.decoding(kind):
            found = _of_png(data) if kind == "PNG" else _by_pillow(data, kind)
    return found or Animation([image_files.read(io.BytesIO(data))], [], 0)


def is_animated_gif(source: streams.File) -> bool:
    """What is wrong with a file is left for `read` to say."""
    if isinstance(source, Path) and not source.is_file():  # A pipe can be read only once.
        return False
    with suppress(TensorzipError, OSError), streams.for_reading(source) as file, image_files.decoding("GIF"):
        return bool(getattr(loading.open_image(file.read(), "GIF"), "is_animated", False))
    return False


def _by_pillow(data: bytes, kind: str) -> Animation | None:
    if kind == "GIF":
        loading.check_gif_is_whole(data)
    image: Any = loading.open_image(data, kind)
    if image.n_frames == 1:
        return None
    memory.check_claim(image.n_frames * image.width * image.height * 4, None)
    plays = image.info.get("loop")
    if kind == "GIF":  # It counts repeats, and plays once if it has no count.
        plays = 1 if plays is None else plays and plays + 1
    found, looks = Animation([], [], plays), appearance.of_image(image)
    for frame in ImageSequence.Iterator(image):
        loading.load(frame)  # Only then does a WebP say how long it lasts.
        found.frames.append(_decoded(frame.convert("RGBA"), looks))
        found.durations.append(frame.info.get("duration", 0))
    return found


def _of_png(data: bytes) -> Animation | None:
    """Pillow blends partial alpha wrongly, and erases a palette's frames to entry 0, so they are composed here."""
    if b"acTL" not in data or b"acTL" not in dict(chunks := split(data)):
        return None
    count, plays = struct.unpack(">II", dict(chunks)[b"acTL"])
    header, shared = dict(chunks)[b"IHDR"], [chunk for chunk in chunks if chunk[0] not in _FRAME_CHUNKS]
    check_size(*(size := struct.unpack_from(">II", header)))
    parts: list[tuple[bytes, list[Chunk]]] = []
    for kind, contents in chunks:
        if kind == b"fcTL":
            parts.append((contents, []))
        elif kind in (b"IDAT", b"fdAT") and parts:  # Any before the first fcTL are a default image, not a frame.
            parts[-1][1].append((b"IDAT", contents[4:] if kind == b"fdAT" else contents))
    if len(parts) != count:
        raise ValueError(f"it has {len(parts)} of its {count} frames")
    if not parts:
        return None
    memory.check_claim(count * size[0] * size[1] * 4, None)
    found, canvas = Animation([], [], plays), Image.new("RGBA", size)
    for control, pixel_chunks in parts:
        width, height, left, top, numerator, denominator, disposal, blends = struct.unpack(">4xIIIIHHBB", control)
        if left + width > canvas.width or top + height > canvas.height:
            raise ValueError("a frame lies outside the picture")
        part = png.read(join([(b"IHDR", control[4:12] + header[8:]), *shared, *pixel_chunks, (b"IEND", b"")]), None)
        box = left, top, left + width, top + height
        before, drawn = canvas.crop(box), Image.fromarray(samples.to_bytes(part.pixels, "frame")).convert("RGBA")
        canvas.paste(Image.alpha_composite(before, drawn) if blends else drawn, box)
        found.frames.append(_decoded(canvas, part.appearance))
        found.durations.append(1000 * numerator / (denominator or 100))
        if disposal in (_ERASE, _RESTORE):
            canvas.paste(before if disposal == _RESTORE else (0, 0, 0, 0), box)
    return found


def _decoded(rgba: Image.Image, looks: dict[str, str]) -> Decoded:
    return Decoded(np.asarray(rgba if rgba.getchannel("A").getextrema()[0] != 255 else rgba.convert("RGB")), looks)

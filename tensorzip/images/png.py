"""Samples to PNG bytes and back. Pillow drops the low byte of 16-bit colour, so that goes to imagecodecs (libpng)."""

import io
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from tensorzip.images import png_decoding
from tensorzip.images.calibration import UNCALIBRATED, Calibration
from tensorzip.images.decoded import check_size

_BIT_DEPTH_AT, _COLOUR_TYPE_AT = 24, 25  # in IHDR, which always comes first


def can_hold(pixels: NDArray[Any]) -> bool:
    """Whether PNG has a form for this HW or HWC array."""
    shaped = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (2, 3, 4))
    return shaped and pixels.size > 0 and pixels.dtype in (np.uint8, np.uint16)


def encode(pixels: NDArray[Any]) -> bytes:
    """A lossless PNG of an array that `can_hold` accepts, at the library's default settings."""
    check_size(*pixels.shape[:2])
    if pixels.ndim == 3 and pixels.dtype == np.uint16:
        import imagecodecs

        return bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def encode_paletted(image: Image.Image) -> bytes:
    """An image of mode P, with 8 bits a pixel, its palette and its transparency."""
    check_size(*image.size)
    length = max(len(image.getpalette() or ()), 3 * (int(np.asarray(image).max()) + 1))
    image.save(file := io.BytesIO(), "PNG", bits=8, icc_profile=None)  # This pads the palette to 256 entries.
    entries = {b"PLTE": length, b"tRNS": length // 3}
    return png_decoding.join((kind, data[: entries.get(kind)]) for kind, data in png_decoding.split(file.getvalue()))


def with_appearance(data: bytes, profile: bytes, orientation: int, calibration: Calibration = UNCALIBRATED) -> bytes:
    """The same PNG, with a colour profile unless that is empty, and an EXIF orientation unless that is 1."""
    added = calibration.to_chunks()
    if profile:
        added.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(profile)))
    if orientation != 1:
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        added.append((b"eXIf", exif.tobytes().removeprefix(b"Exif\0\0")))
    header, *rest = png_decoding.split(data)
    return png_decoding.join([header, *added, *rest])


def decode(data: bytes) -> NDArray[Any]:
    """The samples of a PNG from `encode`, by the library alone, so that its speed can be measured."""
    if data[_BIT_DEPTH_AT] == 16 and data[_COLOUR_TYPE_AT]:
        import imagecodecs

        return np.asarray(imagecodecs.png_decode(data))
    return np.asarray(Image.open(io.BytesIO(data), formats=["PNG"]))

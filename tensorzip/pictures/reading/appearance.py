"""What a viewer needs beside an image's samples. It is text, so that the metadata of any format can hold it."""

import base64
import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from tensorzip.common.dtypes import Array
from tensorzip.errors import CorruptDataError
from tensorzip.pictures.reading import calibration

TONE_KEYS = ("maxval", "min_is_white", *calibration.KEYS)  # these take only a few bytes
KEYS = ("color_mode", "icc_profile", "exif_orientation", *TONE_KEYS)

_TURNED = tuple("2345678")  # the EXIF orientations other than upright
_EXIF_ENTRY_BYTES = 12
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)([0-9])')


def describe(mode: str | None = None, profile: Any = None, orientation: Any = 1) -> dict[str, str]:
    """`mode` is that of pixels which are neither grey nor RGB."""
    found = {"color_mode": mode} if mode else {}
    if profile and isinstance(profile, bytes):
        found["icc_profile"] = base64.b64encode(profile).decode()
    if str(orientation) in _TURNED:
        found["exif_orientation"] = str(orientation)
    return found


def of_image(image: Image.Image) -> dict[str, str]:
    mode = image.mode if image.mode in ("CMYK", "LAB", "YCbCr") else None
    found = describe(mode, image.info.get("icc_profile"), stated_orientation(image.info))
    return found | calibration.Calibration.from_info(image.info).to_metadata()


def profile(appearance: Mapping[str, Any]) -> bytes:
    try:
        return base64.b64decode(appearance.get("icc_profile", ""), validate=True)
    except (TypeError, ValueError) as error:
        raise CorruptDataError("the metadata's icc_profile is not base64 text") from error


def orientation(appearance: Mapping[str, Any]) -> int:
    text = str(appearance.get("exif_orientation"))
    return int(text) if text in _TURNED else 1


def upright(pixels: Array, orientation: int) -> Array:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def full_range(pixels: Array, appearance: Mapping[str, Any]) -> Array:
    """uint8 or uint16 samples, HW or HWC, with black at 0 and white at the largest value of their dtype."""
    white = np.iinfo(pixels.dtype).max
    if (text := appearance.get("maxval")) is not None:
        if not str(text).isdecimal() or not 0 < (maxval := int(text)) <= white:
            raise CorruptDataError(f"the metadata's maxval is not a whole number from 1 to {white}")
        pixels = np.rint(np.arange(white + 1) / maxval * white).clip(max=white).astype(pixels.dtype)[pixels]
    if appearance.get("min_is_white"):
        pixels = pixels.copy()
        np.atleast_3d(pixels)[..., 0] ^= white
    return pixels


def stated_orientation(info: Mapping[Any, Any]) -> int:
    """From "exif", or failing that from "xmp", as Pillow takes it."""
    if (found := _exif_orientation(info.get("exif"))) is not None:
        return found
    match = _XMP_ORIENTATION.search(xmp) if isinstance(xmp := info.get("xmp"), bytes) else None
    return int(match[1]) if match else 1


def _exif_orientation(exif: Any) -> int | None:
    """Viewers pass over EXIF that they cannot parse. Pillow's parser warns of it, and only a global can stop that."""
    with suppress(AttributeError, TypeError, KeyError, struct.error):
        while exif.startswith(b"Exif\0\0"):
            exif = exif[6:]
        order = {b"II": "<", b"MM": ">"}[exif[:2]]
        [start] = struct.unpack_from(f"{order}I", exif, 4)
        for number in range(*struct.unpack_from(f"{order}H", exif, start)):
            tag, kind, value = struct.unpack_from(f"{order}HH4x4s", exif, start + 2 + number * _EXIF_ENTRY_BYTES)
            if tag == ExifTags.Base.Orientation:
                return int(struct.unpack_from(order + {3: "H", 4: "I", 8: "h", 9: "i"}[kind], value)[0])
    return None

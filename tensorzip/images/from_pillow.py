"""A Pillow image of any mode as the pixels that a viewer would show."""

from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image

from tensorzip.common.dtypes import Array
from tensorzip.images import given, profiles, samples
from tensorzip.images.calibration import Calibration

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read(image: Image.Image, name: str) -> tuple[Array, bytes, Calibration]:
    """Upright uint8 pixels, HW or HWC, the ICC profile that still applies to them, if any, and their calibration."""
    if 0 in image.size:
        raise ValueError(f"{name} is empty: it has size {image.size}")
    given.load(image)  # This turns a TIFF, and drops its orientation.
    profile = image.info.get("icc_profile") or b""
    calibration = Calibration.from_info(image.info)
    image = _upright(image)
    if image.mode == "CMYK":
        return np.asarray(profiles.image_to_srgb(image, profile)), b"", Calibration()
    is_grey = Image.getmodebase(image.mode) == "L" and image.mode not in ("P", "PA")
    if image.mode[0] in "IF":
        pixels = _deep_grey(image, name)
    else:
        mode = ("L" if is_grey else "RGB") + ("A" if image.has_transparency_data else "")
        pixels = np.asarray(image if image.mode == mode else image.convert(mode))
    applies = profiles.mode_of(profile) in (("L", "RGB") if is_grey else ("RGB",))
    return pixels, profile if applies else b"", calibration


def _upright(image: Image.Image) -> Image.Image:
    """Unlike `ImageOps.exif_transpose`, this neither copies an upright image nor trips over other tags."""
    turn = None
    with suppress(Exception):  # Viewers too pass over EXIF that they cannot parse.
        turn = _TO_UPRIGHT.get(image.getexif()[ExifTags.Base.Orientation])
    return image if turn is None else image.transpose(turn)


def _deep_grey(image: Image.Image, name: str) -> Array:
    """Pillow's own conversion to 8 bits would clip these, not scale them."""
    values = np.asarray(image)
    if image.mode == "I":  # This is how Pillow opens 16-bit grey from some formats.
        if values.min() < 0 or values.max() > 65535:
            raise ValueError(f"{name} has mode I, which is read as 16-bit grey, but has values outside 0..65535")
        values = values.astype(np.uint16)
    grey = samples.to_bytes(values, name)
    clear = image.info.get("transparency")
    return grey if clear is None else np.dstack([grey, (values != clear) * np.uint8(255)])

"""ICC profiles. One that is damaged, or is for another colour space, is passed over, as viewers do."""

import io

import numpy as np
from PIL import Image

from tensorzip.common.dtypes import Array

_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}


def mode_of(profile: bytes) -> str | None:
    """The Pillow mode of the colours that a profile describes."""
    return _MODES.get(profile[16:20])


def image_to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    if mode_of(profile) == image.mode:
        from PIL import ImageCms

        try:
            return ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
            ) or image.convert("RGB")
        except ImageCms.PyCMSError:
            pass
    return image.convert("RGB")


def palette_to_srgb(rgba: Array, profile: bytes) -> Array:
    """The colours that look in sRGB as these do under an RGB or a grey profile."""
    if not profile:
        return rgba
    is_grey = mode_of(profile) == "L"
    # A grey profile says nothing about a pinned hue.
    described = (rgba[:, :3] == rgba[:, :1]).all(axis=1) if is_grey else np.ones(len(rgba), bool)
    swatches = Image.fromarray(rgba[None, :, 0] if is_grey else rgba[None, :, :3])
    result = rgba.copy()
    result[described, :3] = np.asarray(image_to_srgb(swatches, profile))[0, described]
    return result

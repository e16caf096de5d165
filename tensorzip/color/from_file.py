"""Image files as a viewer shows them: upright, and in grey, RGB or RGBA."""

import base64
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tensorzip.color import profiles, samples
from tensorzip.errors import TensorzipError
from tensorzip.io import images, streams


class Picture(NamedTuple):
    pixels: NDArray[Any]  # HWC, uint8 or uint16, with 1, 3 or 4 channels
    profile: bytes  # an RGB profile, or empty for sRGB


def read(source: Path | BinaryIO, *, srgb: bool = False) -> Picture:
    """An RGB profile is kept unless `srgb` is asked for. Any other is applied, as a palette image cannot carry it."""
    with streams.for_reading(source) as file:
        pixels = _unsigned(np.atleast_3d(images.read(file)))
        file.seek(0)
        appearance = images.appearance(file)
    pixels = _upright(pixels, int(appearance.get("exif_orientation", 1)))
    mode = appearance.get("color_mode", "L" if pixels.shape[2] < 3 else "RGB")
    profile = base64.b64decode(appearance.get("icc_profile", ""))
    if profiles.mode_of(profile) != mode:
        profile = b""  # viewers too pass over one that does not fit the pixels
    if mode not in ("L", "RGB") or (profile and (srgb or mode == "L")):
        pixels, profile = _to_srgb(samples.to_bytes(pixels, "image"), mode, profile), b""
    return Picture(widen(pixels, 4) if pixels.shape[2] == 2 else pixels, profile)


def widen(pixels: NDArray[Any], channels: int) -> NDArray[Any]:
    """The same colours as RGB or RGBA, along the last axis."""
    if pixels.shape[-1] == channels:
        return pixels
    wide = np.full((*pixels.shape[:-1], channels), np.iinfo(pixels.dtype).max, pixels.dtype)
    wide[..., :3] = pixels[..., :1] if pixels.shape[-1] < 3 else pixels
    if pixels.shape[-1] == 2:
        wide[..., 3] = pixels[..., 1]
    return wide


def _unsigned(pixels: NDArray[Any]) -> NDArray[Any]:
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels
    if pixels.dtype.kind != "f" or not (pixels.min() >= 0 and pixels.max() <= 1):
        raise TensorzipError(f"its {pixels.dtype} samples are not colours: those have 8 or 16 bits, or lie in 0..1")
    return np.asarray(np.rint(pixels * 65535), np.uint16)


def _upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _to_srgb(pixels: NDArray[np.uint8], mode: str, profile: bytes) -> NDArray[np.uint8]:
    colour, alpha = np.split(pixels, [Image.getmodebands(mode)], axis=2)
    image = Image.frombytes(mode, (pixels.shape[1], pixels.shape[0]), colour.tobytes())
    return np.dstack([np.asarray(profiles.image_to_srgb(image, profile)), alpha])

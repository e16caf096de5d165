"""Image files as a viewer shows them: upright, and in grey, RGB or RGBA."""

from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tensorzip.errors import TensorzipError
from tensorzip.images import appearance, image_files, profiles, samples
from tensorzip.images.calibration import UNCALIBRATED, Calibration
from tensorzip.images.decoded import Decoded
from tensorzip.io import streams


class Picture(NamedTuple):
    pixels: NDArray[Any]  # HWC, uint8 or uint16, with 1, 3 or 4 channels
    profile: bytes  # an RGB profile, or empty for sRGB
    calibration: Calibration = UNCALIBRATED


def read(source: Path | BinaryIO, *, srgb: bool = False) -> Picture:
    """An RGB profile is kept unless `srgb` is asked for. Any other is applied, as a palette image cannot carry it."""
    with streams.for_reading(source) as file:
        image = image_files.read(file)
    pixels = appearance.full_range(_unsigned(_visible_bands(image)), image.appearance)
    pixels = appearance.upright(pixels, appearance.orientation(image.appearance))
    mode = image.appearance.get("color_mode", "L" if pixels.shape[2] < 3 else "RGB")
    if mode not in ("L", "RGB", "RGBa", "CMYK", "LAB", "YCbCr"):
        raise TensorzipError(f"its {mode} samples cannot be shown as colours")
    if mode == "RGBa":
        pixels, mode = _with_straight_alpha(pixels), "RGB"
    profile, calibration = appearance.profile(image.appearance), Calibration.from_metadata(image.appearance)
    if profiles.mode_of(profile) != mode:
        profile = b""  # viewers too pass over one that does not fit the pixels
    if mode not in ("L", "RGB") or (profile and (srgb or mode == "L")):
        pixels = _to_srgb(samples.to_bytes(pixels, "image"), mode, profile)
        profile, calibration = b"", UNCALIBRATED
    return Picture(widen(pixels, 4) if pixels.shape[2] == 2 else pixels, profile, calibration)


def widen(pixels: NDArray[Any], channels: int) -> NDArray[Any]:
    """The same colours as RGB or RGBA, along the last axis."""
    if pixels.shape[-1] == channels:
        return pixels
    wide = np.full((*pixels.shape[:-1], channels), np.iinfo(pixels.dtype).max, pixels.dtype)
    wide[..., :3] = pixels[..., :1] if pixels.shape[-1] < 3 else pixels
    if pixels.shape[-1] == 2:
        wide[..., 3] = pixels[..., 1]
    return wide


def _visible_bands(image: Decoded) -> NDArray[Any]:
    pixels = image.as_one_picture()
    visible = pixels.shape[2] - image.extra_bands
    if visible == 1 and image.extra_bands > 1:
        raise TensorzipError(f"it has {pixels.shape[2]} bands, and does not say which are colours")
    return pixels[..., :visible]


def _unsigned(pixels: NDArray[Any]) -> NDArray[Any]:
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels
    if pixels.dtype.kind not in "bf" or not (pixels.min() >= 0 and pixels.max() <= 1):
        raise TensorzipError(f"its {pixels.dtype} samples are not colours: those have 8 or 16 bits, or lie in 0..1")
    return np.asarray(np.rint(pixels * 65535), np.uint16)


def _with_straight_alpha(pixels: NDArray[Any]) -> NDArray[Any]:
    white, alpha = np.iinfo(pixels.dtype).max, pixels[..., 3:]
    colour = np.rint(pixels[..., :3] / np.maximum(alpha, 1) * white).clip(max=white)
    return np.dstack([colour.astype(pixels.dtype), alpha])


def _to_srgb(pixels: NDArray[np.uint8], mode: str, profile: bytes) -> NDArray[np.uint8]:
    colour, alpha = np.split(pixels, [Image.getmodebands(mode)], axis=2)
    image = Image.frombytes(mode, (pixels.shape[1], pixels.shape[0]), colour.tobytes())
    return np.dstack([np.asarray(profiles.image_to_srgb(image, profile)), alpha])

"""Image files and Pillow images as a viewer shows them: upright, and in grey, RGB or RGBA."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from tensorzip.common.dtypes import Array
from tensorzip.errors import TensorzipError
from tensorzip.io import streams
from tensorzip.pictures.reading import appearance, exif, facts, image_files, pillow_input
from tensorzip.pictures.reading.decoded import Decoded
from tensorzip.pictures.reading.viewing import animations, colour_spaces, profiles, samples


class Picture(NamedTuple):
    pixels: Array  # uint8 or uint16
    appearance: dict[str, str]  # what still applies: the colour space and the size of a pixel


class Film(NamedTuple):
    frames: list[Picture]
    durations: list[float]  # milliseconds; none for a still image
    plays: int  # 0 is for ever


def from_file(source: streams.File, *, srgb: bool = False) -> Picture:
    """HWC, with 1, 3 or 4 channels. An RGB colour space is kept unless `srgb` is asked for; any other is applied."""
    with streams.for_reading(source) as file:
        return _shown(image_files.read(file), srgb)


def film_from_file(source: streams.File, *, srgb: bool = False) -> Film:
    """Each frame of an animation as `from_file` would give it, or the one of a still image."""
    with streams.for_reading(source) as file:
        frames, durations, plays = animations.read(file)
    return Film([_shown(frame, srgb) for frame in frames], durations, plays)


def _shown(image: Decoded, srgb: bool) -> Picture:
    pixels = appearance.full_range(_unsigned(_visible_bands(image)), image.appearance)
    picture = _as_shown(pixels, image.appearance, kept=() if srgb else ("RGB",))
    return picture._replace(pixels=widen(picture.pixels, 4)) if picture.pixels.shape[2] == 2 else picture


def from_pillow(image: Image.Image, name: str, *, srgb: bool = False) -> Picture:
    """uint8, HW or HWC. A grey profile is kept too, so that a grey image gets a grey palette."""
    if 0 in image.size:
        raise ValueError(f"{name} is empty: it has size {image.size}")
    pillow_input.load(image)  # This turns a TIFF, and drops its orientation.
    looks = appearance.of_image(image)
    if image.mode != "CMYK":  # Pillow converts the others.
        looks.pop("color_mode", None)
    with suppress(Exception):  # Viewers too pass over EXIF that they cannot parse.
        edited = exif.with_orientation(image.getexif().get(exif.ORIENTATION, 1))  # The caller may have changed it.
        looks = appearance.without(looks, [facts.ORIENTATION]) | appearance.of_info({"exif": edited})
    picture = _as_shown(np.atleast_3d(_pillow_samples(image, name)), looks, kept=() if srgb else ("L", "RGB"))
    return picture._replace(pixels=picture.pixels[..., 0]) if picture.pixels.shape[2] == 1 else picture


def _as_shown(pixels: Array, looks: Mapping[str, str], kept: tuple[str, ...]) -> Picture:
    """Turn HWC pixels upright, and apply their colour space unless it is for one of the modes in `kept`."""
    pixels, looks = appearance.upright(pixels, looks)
    mode = looks.get("color_mode", "L" if pixels.shape[2] < 3 else "RGB")
    if mode not in ("L", "RGB", "RGBa", "CMYK", "LAB", "YCbCr"):
        raise TensorzipError(f"its {mode} samples cannot be shown as colours")
    if mode == "RGBa":
        pixels, mode = _with_straight_alpha(pixels), "RGB"
    profile = appearance.profile(looks)
    if profiles.mode_of(profile) != mode:  # viewers too pass over one that does not fit the pixels
        profile, looks = b"", appearance.without(looks, [facts.PROFILE])
    measures = appearance.only(looks, facts.MEASURES)
    if mode in kept or (kept and mode == "L" and not profile):
        return Picture(pixels, appearance.only(looks, facts.COLOURS) | measures)
    space = colour_spaces.stated(looks) if mode in ("L", "RGB") else None
    return Picture(pixels if space == colour_spaces.SRGB else _to_srgb(pixels, mode, space, profile), measures)


def widen(pixels: Array, channels: int) -> Array:
    """The same colours as RGB or RGBA, along the last axis."""
    if pixels.shape[-1] == channels:
        return pixels
    wide = np.full((*pixels.shape[:-1], channels), np.iinfo(pixels.dtype).max, pixels.dtype)
    wide[..., :3] = pixels[..., :1] if pixels.shape[-1] < 3 else pixels
    if pixels.shape[-1] == 2:
        wide[..., 3] = pixels[..., 1]
    return wide


def _visible_bands(image: Decoded) -> Array:
    pixels = image.as_one_picture()
    visible = pixels.shape[2] - image.extra_bands
    if visible == 1 and image.extra_bands > 1:
        raise TensorzipError(f"it has {pixels.shape[2]} bands, and does not say which are colours")
    return pixels[..., :visible]


def _unsigned(pixels: Array) -> Array:
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels
    if pixels.dtype.kind not in "bf" or not (pixels.min() >= 0 and pixels.max() <= 1):
        raise TensorzipError(f"its {pixels.dtype} samples are not colours: those have 8 or 16 bits, or lie in 0..1")
    return np.asarray(np.rint(pixels * 65535), np.uint16)


def _with_straight_alpha(pixels: Array) -> Array:
    white, alpha = np.iinfo(pixels.dtype).max, pixels[..., 3:]
    colour = np.rint(pixels[..., :3] / np.maximum(alpha, 1) * white).clip(max=white)
    return np.dstack([colour.astype(pixels.dtype), alpha])


def _to_srgb(pixels: Array, mode: str, space: colour_spaces.Space | None, profile: bytes) -> Array:
    bands, narrow = Image.getmodebands(mode), samples.to_bytes(pixels, "image")
    if space:
        return np.dstack([space.to_srgb(pixels[..., :bands]), narrow[..., bands:]])
    image = Image.frombytes(mode, (pixels.shape[1], pixels.shape[0]), narrow[..., :bands].tobytes())
    return np.dstack([np.asarray(profiles.image_to_srgb(image, profile)), narrow[..., bands:]])


def _pillow_samples(image: Image.Image, name: str) -> Array:
    if image.mode[0] in "IF":
        return _deep_grey(image, name)
    is_grey = Image.getmodebase(image.mode) == "L" and image.mode not in ("P", "PA")
    mode = ("L" if is_grey else "RGB") + ("A" if image.has_transparency_data else "")
    return np.asarray(image if image.mode in (mode, "CMYK") else image.convert(mode))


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

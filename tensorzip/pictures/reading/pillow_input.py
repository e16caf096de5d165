"""A caller's Pillow image, which may stand for more than Pillow gives of it."""

import io
import math
import os
import re
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image, ImageFile
from PIL.ExifTags import Base as Tag

from tensorzip.errors import warn
from tensorzip.pictures.reading import appearance, facts, image_files, loading, microscopy, netpbm, png_chunks

_MP_ENTRIES = 0xB002
_UNREAD = ("cicp", "mdcv", "clli")  # Pillow passes over these chunks of a PNG.
_SRGB = (1, 13, 0, 1)  # as a cICP
_SIGNED = 2  # TIFF's SampleFormat
_STACK = re.compile(r'^images=|"truncated": true', re.MULTILINE)  # in the descriptions of ImageJ and tifffile


def load(image: Image.Image) -> None:
    """Decode the current frame. A loop over `ImageSequence` passes the whole file for each, so that is no error."""
    if _has_other_frames(image):
        warn(
            f"this {image.format} image has several frames, and only frame {image.tell()} is taken; pass image.copy() "
            "if that is meant, or for all of them [frame.copy() for frame in PIL.ImageSequence.Iterator(image)]"
        )
    _check_whole(image)
    complete_info(image)
    is_turning = _lies_on_its_side(image)  # Loading removes the tag.
    loading.load(image)
    if is_turning or _lies_on_its_side(image):
        _turn_resolution(image)


def complete_info(image: Any) -> None:
    """Add what the file says and Pillow leaves out. It stays in `info`, as the file may be gone by the next call."""
    if image.format == "PNG" and "cicp" not in image.info:
        found = _unread_in_png(image)
    elif tags := getattr(image, "tag_v2", None):
        size = tags.get(Tag.ImageWidth), tags.get(Tag.ImageLength)
        resolution = tags.get(Tag.XResolution), tags.get(Tag.YResolution)
        if not getattr(image, "tile", None) and _lies_on_its_side(image):
            _turn_resolution(image)
        found = microscopy.pixel_sizes(tags.get(Tag.ImageDescription), size, resolution)
    else:
        return
    image.info.update({name: value for name, value in found.items() if name not in image.info})


def _lies_on_its_side(image: Any) -> bool:
    """Whether this is a TIFF that Pillow turns by a quarter as it loads it, or has turned."""
    if not (tags := getattr(image, "tag_v2", None)):
        return False
    stored = tags.get(Tag.ImageWidth), tags.get(Tag.ImageLength)
    return tags.get(Tag.Orientation) in (5, 6, 7, 8) or stored != image.size == stored[::-1]


def _turn_resolution(image: Any) -> None:
    """Pillow turns only the pixels. A pair that is no longer in the file's proportion is turned, or is the caller's."""
    x, y = image.tag_v2.get(Tag.XResolution, 1), image.tag_v2.get(Tag.YResolution, 1)
    for name in image.info.keys() & {"dpi", "resolution"}:
        with suppress(*facts.UNFIT):
            across, down = image.info[name]
            if math.isclose(float(across) * float(y), float(down) * float(x)):
                image.info[name] = down, across


def _unread_in_png(image: Any) -> dict[str, Any]:
    """From the open file. Pillow lets go of that when it loads, and then its name may lead to another picture."""
    with suppress(OSError, ValueError):  # The file is gone, or closed.
        if getattr(image, "fp", None) is not None:
            position, found = image.fp.tell(), _unread(image.fp)
            image.fp.seek(position)
            return found
        if os.path.isfile(name := getattr(image, "filename", "")):  # noqa: PTH113 - the name may be bytes
            with open(name, "rb") as file:  # noqa: PTH123
                if not (found := _unread(file)) or _is_in(file, image):
                    return found
            if found.get("cicp") not in (None, _SRGB) and "icc_profile" not in image.info:  # Those are as good.
                warn(
                    f"{os.fsdecode(name)!r} has a cICP colour space, but is not the same picture as this image now, "
                    f"so that is left out; if it applies, set image.info['cicp'] = {found['cicp']}"
                )
    return {}


def _unread(file: Any) -> dict[str, Any]:
    found = appearance.info_in_chunks(png_chunks.small_leading(file))
    return {name: found[name] for name in _UNREAD if name in found}


def _is_in(file: Any, image: Image.Image) -> bool:
    with Image.open(file, formats=["PNG"]) as twin:
        return (twin.mode, twin.size) == (image.mode, image.size) and twin.tobytes() == image.tobytes()


def check_exact(image: Any) -> None:
    """Refuse an image that is still in its file, if Pillow would change its samples as it decoded them."""
    if getattr(image, "tile", None) and image.fp is not None and _would_change(image):
        raise ValueError(
            f"Pillow would cut or change the samples of this {image.format} to fit its mode {image.mode}; read the "
            "file with tensorzip.load, which keeps every bit and band, or pass image.copy() for what Pillow gives"
        )


def _check_whole(image: Any) -> None:
    """Two decoders read the file for themselves, so `loading.load` does not see them reach its end."""
    if not getattr(image, "tile", None) or image.fp is None:
        return
    decoder = image.tile[0][0]
    try:
        if decoder == "ppm_plain":
            netpbm.decode(_contents(image), None)
        elif decoder == "jpeg2k" and ImageFile.LOAD_TRUNCATED_IMAGES:  # otherwise Pillow raises
            import imagecodecs  # slow to import

            imagecodecs.jpeg2k_decode(_contents(image))
    except (ValueError, RuntimeError) as error:
        raise loading.CutImageError(f"damaged {image.format} image: {error}") from error


def _contents(image: Any) -> bytes:
    position, _, data = image.fp.tell(), image.fp.seek(0), image.fp.read()
    image.fp.seek(position)
    return bytes(data)


def _has_other_frames(image: Any) -> bool:
    if image.format == "MPO":  # a camera's JPEG, whose other frames are mostly previews
        entries = getattr(image, "mpinfo", {}).get(_MP_ENTRIES, ())  # a pickle keeps none
        return any(entry["Attribute"]["MPType"].startswith("Multi-Frame") for entry in entries)
    if image.format == "PSD":  # its frames are the layers that make it up
        return False
    if image.format == "GIF":  # it looks for a second frame by seeking, which undoes any drawing on the first
        twin = object.__new__(type(image))
        vars(twin).update(vars(image), info=dict(image.info))
        image = twin
    with suppress(ValueError):  # its file is closed, so there is no more to be had
        return bool(getattr(image, "is_animated", False))
    return False


def _would_change(image: Any) -> bool:
    bands = len(image.getbands())
    if image.format == "PPM":
        return bands > 1 and netpbm.maxval_of(image) > 255
    if image.format == "TIFF":
        return _would_change_tiff(image, bands)
    return not image.mode.startswith(("I", "F")) and any(map(_has_16_bits, image.tile))


def _has_16_bits(tile: Any) -> bool:
    raw_mode = tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args
    return tile.codec_name == "SGI16" or str(raw_mode).endswith((";16B", ";16L"))


def _would_change_tiff(image: Any, bands: int) -> bool:
    tags = image.tag_v2
    bits, is_signed = max(tags.get(Tag.BitsPerSample, (1,))), _SIGNED in tags.get(Tag.SampleFormat, ())
    if tags.get(Tag.SamplesPerPixel, 1) > bands or (bands > 1 and bits > 8):
        return True
    if image.is_animated or not (is_signed or bits == 32 or _STACK.search(str(tags.get(Tag.ImageDescription)))):
        return False
    # Only the values tell whether signs or bytes are mistaken, or whether a stack lies behind the one page.
    found = image_files.read(io.BytesIO(data := _contents(image)))
    with Image.open(io.BytesIO(data), formats=["TIFF"]) as twin:
        return not np.array_equal(np.asarray(found.paletted or found.pixels), np.asarray(twin), equal_nan=True)

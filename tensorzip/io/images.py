"""Image files, told by content, and read and written with their exact pixels."""

import base64
import io
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageMode, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from tensorzip import limits, memory
from tensorzip.errors import CorruptDataError, LimitError, TensorzipError
from tensorzip.io import png

# Pillow opens more than these, but it rounds some of the others to 8 bits unasked, and hands EPS to an interpreter.
_SIGNATURES = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WEBP": rb"RIFF....WEBP",
    "PPM": rb"P[1-6f]\s",
    "QOI": rb"qoif",
}
HEAD_BYTES = 32
APPEARANCE_KEYS = ("color_mode", "icc_profile", "exif_orientation")
_TURNED = tuple("2345678")  # the EXIF orientations other than upright


def matches(head: bytes) -> bool:
    """Whether a file that starts with these `HEAD_BYTES` is an image of a kind that `read` takes."""
    return _format_of(head) is not None


def read(file: BinaryIO, max_bytes: int | None = None) -> NDArray[Any]:
    """The pixels of an image as an HW or HWC array, in the order stored and with no colour management.

    A palette becomes its colours, a transparent colour becomes an alpha channel, and samples of under 8 bits are
    scaled to 0..255. An image that cannot be read whole is refused.
    """
    data = file.read()
    kind = _format_of(data)
    if kind is None:
        raise TensorzipError(f"not an image in a format that tensorzip reads ({', '.join(_SIGNATURES)})")
    try:
        # Pillow warns of large images and of odd metadata; neither changes the pixels.
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(data), formats=[kind])
            memory.check_claim(_least_bytes(image, data), max_bytes)
            if kind == "PNG":
                _verify_png(data)
            _refuse_partial_reading(image)
            pixels = _pixels(image, data)
    except (TensorzipError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(str(error)) from error
    except UnidentifiedImageError as error:
        raise CorruptDataError(f"the {kind} header is damaged, or of a kind that Pillow does not read") from error
    except Exception as error:  # the decoders raise a dozen unrelated types
        if "MAX_TEXT_" in str(error):  # Pillow names its limit, but raises a plain ValueError.
            raise LimitError(f"this PNG's text or colour profile is too large: {error}") from error
        raise CorruptDataError(f"damaged {kind} image: {error}") from error
    memory.check_claim(pixels.nbytes, max_bytes)
    return np.require(pixels, pixels.dtype.newbyteorder("="), ["C", "W"])


def appearance(file: BinaryIO) -> dict[str, str]:
    """What a viewer needs beside the pixels of an image that `read` takes, under `APPEARANCE_KEYS`; often nothing."""
    found = {}
    with warnings.catch_warnings(action="ignore"), Image.open(file, formats=list(_SIGNATURES)) as image:
        if image.mode in ("CMYK", "LAB", "YCbCr"):
            found["color_mode"] = image.mode
        if profile := image.info.get("icc_profile"):
            found["icc_profile"] = base64.b64encode(profile).decode()
        with suppress(Exception):  # viewers too pass over EXIF that they cannot parse
            exif = Image.Exif()
            exif.load(image.info["exif"])  # not getexif(): a TIFF has an orientation too, but Pillow applies that
            if (orientation := str(exif[ExifTags.Base.Orientation])) in _TURNED:
                found["exif_orientation"] = orientation
    return found


def write_png(file: BinaryIO, pixels: NDArray[Any], appearance: Mapping[str, Any]) -> None:
    """Write pixels that `png.can_hold` accepts, so that they look as they did in the image they came from."""
    if mode := appearance.get("color_mode"):
        raise TensorzipError(f"PNG cannot hold {mode} pixels; write .npy or .tzip instead")
    try:
        profile = base64.b64decode(appearance.get("icc_profile", ""), validate=True)
    except (TypeError, ValueError) as error:
        raise CorruptDataError("the metadata's icc_profile is not base64 text") from error
    limits.check(len(profile), PngImagePlugin.MAX_TEXT_CHUNK, "bytes in the PNG's colour profile")
    orientation = str(appearance.get("exif_orientation"))
    file.write(png.with_appearance(png.encode(pixels), profile, int(orientation) if orientation in _TURNED else 1))


def _format_of(head: bytes) -> str | None:
    return next((kind for kind, pattern in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL)), None)


def _verify_png(data: bytes) -> None:
    """Check the checksums, which loading alone skips."""
    image = Image.open(io.BytesIO(data), formats=["PNG"])
    if not image.tile:
        raise CorruptDataError("damaged PNG image: it has no pixel data")
    image.verify()


def _least_bytes(image: ImageFile.ImageFile, data: bytes) -> int:
    """What the header promises. A transparent colour may yet add a channel."""
    mode = ImageMode.getmode("RGB" if image.mode in ("P", "PA") else image.mode)
    is_16_bit = (image.format == "PNG" and png.bit_depth(data) == 16) or (image.format, image.mode) == ("PPM", "I")
    channels = png.channels(data) if is_16_bit and image.format == "PNG" else len(mode.bands)
    return image.width * image.height * channels * (2 if is_16_bit else np.dtype(mode.typestr).itemsize)


def _refuse_partial_reading(image: ImageFile.ImageFile) -> None:
    frames = getattr(image, "n_frames", 1)
    if frames > 1 and image.format != "MPO":  # a camera's JPEG, whose other frames are previews
        raise TensorzipError(f"this {image.format} holds {frames} frames, and only single images are read")
    if len(image.getbands()) > 1 and _has_deep_samples(image):
        raise TensorzipError(f"Pillow would cut this {image.format}'s colour to 8 bits; save it as PNG or .npy")


def _has_deep_samples(image: ImageFile.ImageFile) -> bool:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return bool(np.max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, 1)) > 8)
    arguments = image.tile[0].args if image.format == "PPM" else None
    return isinstance(arguments, tuple) and arguments[-1] > 255  # the largest value, given if it is not 255


def _pixels(image: ImageFile.ImageFile, data: bytes) -> NDArray[Any]:
    if image.mode in ("P", "PA"):
        return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    depth = png.bit_depth(data) if image.format == "PNG" else 8
    samples = png.decode(data) if depth == 16 else np.asarray(image.convert("L") if image.mode == "1" else image)
    if image.format == "PPM" and image.mode == "I":  # Pillow widens 16-bit grey
        samples = samples.astype(np.uint16)
    clear = image.info.get("transparency")
    if clear is None:
        return samples
    if depth < 8:  # Pillow scales the samples but not always the transparent one
        largest = 2**depth - 1
        clear = (clear & largest) * (255 // largest)
    opaque = (np.atleast_3d(samples) != clear).any(axis=2)
    return np.dstack([samples, opaque * samples.dtype.type(np.iinfo(samples.dtype).max)])

"""PNG bytes to samples and back, with all 16 bits.

Pillow drops the low byte of 16-bit colour, so that case goes to imagecodecs (libpng) if it is installed, and
otherwise to pypng, which is small but is pure Python and writes without filters.
"""

import io
import logging
import zlib
from importlib.util import find_spec
from typing import Any

import numpy as np
import png
from numpy.typing import NDArray
from PIL import ExifTags, Image

from tensorzip import limits
from tensorzip.errors import CorruptDataError

_BIT_DEPTH_AT, _COLOUR_TYPE_AT = 24, 25  # in IHDR, which always comes first
_HEADER_END = 33
_PASSES = 7  # of interlacing; each may give a row one more filter byte
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type


def can_hold(pixels: NDArray[Any]) -> bool:
    """Whether PNG has a form for this HW or HWC array."""
    shaped = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (2, 3, 4))
    return shaped and pixels.size > 0 and pixels.dtype in (np.uint8, np.uint16)


def needs_pypng(pixels: NDArray[Any]) -> bool:
    """Whether these pixels take the slow, unfiltered route."""
    return _is_deep_colour(pixels) and not _has_libpng()


def bit_depth(data: bytes) -> int:
    """The bits in each stored sample."""
    return data[_BIT_DEPTH_AT]


def channels(data: bytes) -> int:
    """The stored samples in each pixel."""
    return _CHANNELS[data[_COLOUR_TYPE_AT]]


def encode(pixels: NDArray[Any]) -> bytes:
    """A lossless PNG of an array that `can_hold` accepts, at the library's default settings."""
    if Image.MAX_IMAGE_PIXELS:  # Pillow refuses to open twice that many.
        limits.check(pixels.shape[0] * pixels.shape[1], 2 * Image.MAX_IMAGE_PIXELS, "pixels in the image")
    file = io.BytesIO()
    if not _is_deep_colour(pixels):
        Image.fromarray(pixels).save(file, "PNG")
    elif _has_libpng():
        import imagecodecs

        return bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
    else:
        height, width, samples = pixels.shape
        writer = png.Writer(width, height, greyscale=samples == 2, alpha=samples != 3, bitdepth=16)
        writer.write_packed(file, (row.tobytes() for row in pixels.astype(">u2")))
    return file.getvalue()


def with_appearance(data: bytes, icc_profile: bytes, orientation: int) -> bytes:
    """A PNG from `encode`, with a colour profile unless that is empty, and an EXIF orientation unless that is 1."""
    file = io.BytesIO()
    if icc_profile:
        png.write_chunk(file, b"iCCP", b"ICC profile\0\0" + zlib.compress(icc_profile))
    if orientation != 1:
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        png.write_chunk(file, b"eXIf", exif.tobytes().removeprefix(b"Exif\0\0"))
    return data[:_HEADER_END] + file.getvalue() + data[_HEADER_END:]


def decode(data: bytes) -> NDArray[Any]:
    """The samples of a PNG of 8 or 16 bits as they are stored: neither a palette nor tRNS is applied."""
    if bit_depth(data) < 16 or channels(data) == 1:
        return np.asarray(Image.open(io.BytesIO(data), formats=["PNG"]))
    if _has_libpng():
        import imagecodecs

        logging.getLogger("imagecodecs").addFilter(_is_about_the_file)
        return np.asarray(imagecodecs.png_decode(data))[..., : channels(data)]  # libpng turns tRNS into a channel
    width, height, rows, _ = png.Reader(bytes=data).read()
    _check_inflated_size(data, height * (2 * width * channels(data) + _PASSES))
    return np.array([np.asarray(row, np.uint16) for row in rows]).reshape(height, width, channels(data))


def _check_inflated_size(data: bytes, most: int) -> None:
    """pypng inflates whatever is there, however small the image says it is."""
    stream = b"".join(contents for kind, contents in png.Reader(bytes=data).chunks() if kind == b"IDAT")
    if len(zlib.decompressobj().decompress(stream, most + 1)) > most:
        raise CorruptDataError("damaged PNG image: it has more pixel data than its size needs")


def _is_about_the_file(record: logging.LogRecord) -> bool:
    """libpng scolds imagecodecs for how it reads interlaced files, and then reads them correctly."""
    return "Interlace handling" not in record.getMessage()


def _is_deep_colour(pixels: NDArray[Any]) -> bool:
    return pixels.ndim == 3 and pixels.dtype == np.uint16


def _has_libpng() -> bool:
    return find_spec("imagecodecs") is not None

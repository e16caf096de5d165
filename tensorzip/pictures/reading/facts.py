"""The one table of what goes with a picture. Each fact has a key in metadata, and most a place in Pillow and in PNG."""

import base64
import struct
import zlib
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from PIL import PngImagePlugin

from tensorzip.common import limits
from tensorzip.errors import CorruptDataError
from tensorzip.pictures.reading import exif

UNFIT = (ArithmeticError, TypeError, ValueError, struct.error)  # Such a value is passed over, as viewers do.

_METRES_PER_INCH = 0.0254


@dataclass(frozen=True)
class Fact:
    """Its forms are text, a value in Pillow's `info`, and a chunk's contents. Each method may raise one of `UNFIT`."""

    key: str
    name: str = ""  # in `info`
    chunk: bytes = b""

    def to_text(self, value: Any) -> str:
        if not isinstance(value, str) or not value.isprintable() or not value:
            raise TypeError(value)
        return str(value)

    def from_text(self, text: str) -> Any:
        return self.to_text(text)

    def to_chunk(self, value: Any) -> bytes:
        return self.name.encode() + bytes(5) + str(value).encode()

    def from_chunk(self, contents: bytes) -> Any:
        """Only the chunks of numbers are read here. The others may be deflated, so the PNG reader limits them."""
        raise TypeError(contents)


@dataclass(frozen=True)
class _Numbers(Fact):
    layout: str = ""
    unit: float = 1  # of the chunk's numbers in one of Pillow's

    def to_text(self, value: Any) -> str:
        return " ".join(map(str, np.ravel(self.from_chunk(self.to_chunk(value)))))

    def from_text(self, text: str) -> Any:
        return self.from_chunk(self.to_chunk(list(map(float, text.split()))))

    def to_chunk(self, value: Any) -> bytes:
        return struct.pack(self.layout, *(round(number * self.unit) for number in _floats(value)))

    def from_chunk(self, contents: bytes) -> Any:
        numbers = tuple(n if self.unit == 1 else n / self.unit for n in struct.unpack(self.layout, contents))
        return numbers if len(numbers) > 1 else numbers[0]


class _Dpi(Fact):
    """Only PNG rounds it, to whole pixels in a metre."""

    def to_text(self, value: Any) -> str:
        self.to_chunk(value)
        return " ".join(f"{number:.12g}" for number in _floats(value))

    def from_text(self, text: str) -> Any:
        self.to_chunk(value := tuple(map(float, text.split())))
        return value

    def to_chunk(self, value: Any) -> bytes:
        if _floats(value) == [1, 1]:  # Pillow's word for a TIFF that has none
            raise ValueError(value)
        return _densities([round(number / _METRES_PER_INCH) for number in _floats(value)], is_metric=True)

    def from_chunk(self, contents: bytes) -> Any:
        x, y, unit = struct.unpack(">IIB", contents)
        if unit != 1:
            raise ValueError(unit)
        return x * _METRES_PER_INCH, y * _METRES_PER_INCH


class _Ratio(_Numbers):
    """Of the pixels across and down in one length. Square pixels need no word."""

    def to_chunk(self, value: Any) -> bytes:
        x, y = _floats(value)
        if (ratio := Fraction(x / y).limit_denominator(1 << 16)) == 1:
            raise ValueError(value)
        return _densities([ratio.numerator, ratio.denominator], is_metric=False)

    def from_chunk(self, contents: bytes) -> Any:
        x, y, unit = struct.unpack(">IIB", contents)
        if unit != 0:
            raise ValueError(unit)
        return x, y


class _Profile(Fact):
    def to_text(self, value: Any) -> str:
        if not value:
            raise ValueError(value)
        return base64.b64encode(value).decode()

    def from_text(self, text: str) -> Any:
        try:
            return base64.b64decode(text, validate=True)
        except (TypeError, ValueError) as error:
            raise CorruptDataError("the metadata's icc_profile is not base64 text") from error

    def to_chunk(self, value: Any) -> bytes:
        limits.check(len(value), PngImagePlugin.MAX_TEXT_CHUNK, "bytes in the PNG's colour profile")
        return b"ICC profile\0\0" + zlib.compress(value)


class _Orientation(Fact):
    def to_text(self, value: Any) -> str:
        return str(_turned(exif.numbers(value).get(exif.ORIENTATION)))

    def from_text(self, text: str) -> Any:
        return exif.with_orientation(_turned(int(text)))

    def to_chunk(self, value: Any) -> bytes:
        return bytes(value.removeprefix(exif.PREFIX))


def _floats(value: Any) -> list[float]:
    if isinstance(value, str):  # In Pillow's `info`, a PNG's text may stand under any name.
        raise TypeError(value)
    return [float(number) for number in (value if isinstance(value, bytes) else np.ravel(value))]


def _densities(numbers: list[int], is_metric: bool) -> bytes:
    if min(numbers) <= 0:
        raise ValueError(numbers)
    return struct.pack(">iiB", *numbers, is_metric)


def _turned(orientation: Any) -> int:
    if orientation not in range(2, 9):
        raise ValueError(orientation)
    return int(orientation)


PROFILE = _Profile("icc_profile", "icc_profile", b"iCCP")
ORIENTATION = _Orientation("exif_orientation", "exif", b"eXIf")
DPI = _Dpi("resolution_dpi", "dpi", b"pHYs")
RATIO = _Ratio("resolution_ratio", "aspect", b"pHYs")
PIXEL_SIZES = tuple(Fact(f"pixel_size_{axis}", f"pixel_size_{axis}", b"iTXt") for axis in "xyz")

# What colours the samples stand for.
COLOURS = (
    _Numbers("png_gamma", "gamma", b"gAMA", ">I", 100_000),
    _Numbers("png_chromaticity", "chromaticity", b"cHRM", ">8I", 100_000),
    _Numbers("png_srgb", "srgb", b"sRGB", "B"),
    PROFILE,
    _Numbers("png_cicp", "cicp", b"cICP", "4B"),
    _Numbers("png_mdcv", "mdcv", b"mDCV", ">8H2I"),
    _Numbers("png_clli", "clli", b"cLLI", ">2I"),
)
# How large a pixel is.
MEASURES = (DPI, RATIO, *PIXEL_SIZES)
# How the samples are stored, where they are not yet a picture such as Pillow or PNG holds.
STORAGE = tuple(map(Fact, ("color_mode", "maxval", "min_is_white", "axes")))
IN_PICTURES = (*COLOURS, *MEASURES, ORIENTATION)
ALL = (*IN_PICTURES, *STORAGE)

"""The orientation and the resolution in EXIF and XMP."""

import re
import struct
from contextlib import suppress
from typing import Any

from PIL import ExifTags, Image

PREFIX = b"Exif\0\0"
ORIENTATION = ExifTags.Base.Orientation

_ENTRY_BYTES = 12
_INTEGERS, _RATIONAL = {3: "H", 4: "I", 8: "h", 9: "i"}, 5  # by TIFF's type
_UNITS_PER_INCH = {2: 1, 3: 2.54}  # by ResolutionUnit
# Only the forms that Pillow removes when it turns a picture. Any other would be applied a second time.
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)([0-9])')


def numbers(exif: Any) -> dict[int, float]:
    """By tag. Viewers pass over EXIF that they cannot parse. Pillow warns of it, and only a global can stop that."""
    found: dict[int, float] = {}
    with suppress(AttributeError, TypeError, KeyError, struct.error):
        while exif.startswith(PREFIX):
            exif = exif[len(PREFIX) :]
        order = {b"II": "<", b"MM": ">"}[exif[:2]]
        [start] = struct.unpack_from(f"{order}I", exif, 4)
        for number in range(*struct.unpack_from(f"{order}H", exif, start)):
            tag, kind, value = struct.unpack_from(f"{order}HH4x4s", exif, start + 2 + number * _ENTRY_BYTES)
            if kind in _INTEGERS:
                found.setdefault(tag, *struct.unpack_from(order + _INTEGERS[kind], value))
            elif kind == _RATIONAL:
                with suppress(ZeroDivisionError, struct.error):
                    above, below = struct.unpack_from(f"{order}II", exif, *struct.unpack(f"{order}I", value))
                    found.setdefault(tag, above / below)
    return found


def resolution(x: Any, y: Any, unit: Any) -> dict[str, Any]:
    """TIFF's three tags, which EXIF shares, as entries of Pillow's `info`."""
    if not x or not y:
        return {}
    scale = _UNITS_PER_INCH.get(2 if unit is None else unit)
    return {"dpi": (x * scale, y * scale)} if scale else {"aspect": (x, y)}


def orientation_in_xmp(xmp: Any) -> int:
    xmp = xmp.encode(errors="replace") if isinstance(xmp, str) else xmp
    match = _XMP_ORIENTATION.search(xmp) if isinstance(xmp, bytes) else None
    return int(match[1]) if match else 1


def from_raw_profile(text: Any) -> bytes | None:
    """The EXIF that ImageMagick keeps in a PNG's text."""
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        return bytes.fromhex(text.split("\n", 3)[3])
    return None


def with_orientation(orientation: int) -> bytes:
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return exif.tobytes()


def xmp_with_orientation(orientation: int) -> bytes:
    return (
        b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        b'<rdf:Description rdf:about="" xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="%d"/>'
        b"</rdf:RDF></x:xmpmeta>" % orientation
    )

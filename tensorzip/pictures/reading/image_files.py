"""Image files, told by content."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
from PIL import Image

from tensorzip.common import memory
from tensorzip.errors import CorruptDataError, LimitError, TensorzipError
from tensorzip.pictures.reading import loading, netpbm, png
from tensorzip.pictures.reading.decoded import Decoded

HEAD_BYTES = 32  # enough for `matches`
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


def format_of(head: bytes) -> str | None:
    return next((kind for kind, pattern in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL)), None)


def matches(head: bytes) -> bool:
    return format_of(head) is not None


def read(file: BinaryIO, max_bytes: int | None = None) -> Decoded:
    """The pixels with no colour management, as docs/images.md describes. What cannot be read whole is refused."""
    kind = format_of(data := file.read())
    if kind is None:
        raise TensorzipError(f"not an image in a format that tensorzip reads ({', '.join(_SIGNATURES)})")
    with decoding(kind):
        found = _decode(data, kind, max_bytes)
    memory.check_claim(found.pixels.nbytes, max_bytes)
    return found._replace(pixels=np.require(found.pixels, found.pixels.dtype.newbyteorder("="), ["C", "W"]))


@contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Turns a decoder's errors into ours."""
    try:
        yield
    except (TensorzipError, MemoryError, ImportError, Warning):  # a warning is raised only if the caller asks for that
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(str(error)) from error
    except Exception as error:  # the decoders raise a dozen unrelated types
        raise CorruptDataError(f"damaged {kind} image: {error}") from error


def _decode(data: bytes, kind: str, max_bytes: int | None) -> Decoded:
    if kind == "TIFF":
        from tensorzip.pictures.reading.tiff import decoding as tiff_decoding  # tifffile is slow to import

        return tiff_decoding.decode(data, max_bytes)
    if kind == "PNG":
        return png.read(data, max_bytes)
    if kind == "BMP":
        return loading.decode_bmp(data, max_bytes)
    if kind == "PPM":
        return netpbm.decode(data, max_bytes)
    if kind == "GIF":
        loading.check_gif_is_whole(data)
    image = loading.open_image(data, kind)
    found = loading.decode(image, max_bytes)
    clear = image.info.get("transparency")  # a GIF whose palette is the greys in order opens as grey
    return found if clear is None or found.paletted else found.with_clear(clear)

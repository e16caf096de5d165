"""Decoding with Pillow, without depending on its global flags or silencing its warnings, and with its lapses mended."""

import io
import struct
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image, ImageFile, ImageMode, JpegImagePlugin

from tensorzip.common import memory
from tensorzip.errors import CorruptDataError
from tensorzip.pictures.reading import appearance
from tensorzip.pictures.reading.decoded import Decoded, check_size, too_many_frames

_BMP_INFO_AT = 14
_OLDEST_BMP_INFO_BYTES = 12
_SCREEN_FLAGS, _FRAME_FLAGS = 10, 9  # where each is, in a GIF's header and in a frame's descriptor
_FRAME, _EXTENSION, _TRAILER = b",!;"


class CutImageError(CorruptDataError, OSError):
    """It is an OSError too, as Pillow's own is."""


class _Jpeg(JpegImagePlugin.JpegImageFile):
    """The main picture, without a camera's previews."""

    def getexif(self) -> Image.Exif:
        """Pillow asks as it opens a file, for the resolution, and warns of any odd tag."""
        return Image.Exif()


def open_image(data: bytes, kind: str) -> ImageFile.ImageFile:
    """The header alone. `Image.open` would warn of a large image that is within the limit."""
    if kind not in Image.OPEN:
        Image.init()
    try:
        image = (_Jpeg if kind == "JPEG" else Image.OPEN[kind][0])(io.BytesIO(data), "")
    except SyntaxError as error:
        raise CorruptDataError(f"the {kind} header is damaged, or of a kind that Pillow does not read") from error
    check_size(*image.size)
    return image


def load(image: Image.Image) -> None:
    """As `image.load()`, but data that ends too soon is an error even under `LOAD_TRUNCATED_IMAGES`."""
    lazy: Any = image
    if not getattr(lazy, "tile", None) or lazy.fp is None or "load_read" in vars(lazy):
        image.load()
        return
    file, read = lazy.fp, getattr(lazy, "load_read", lazy.fp.read)
    position, _, end = file.tell(), file.seek(0, io.SEEK_END), file.tell()
    file.seek(position)

    def read_on(count: int) -> Any:
        with suppress(IndexError, struct.error):  # how the plug-ins meet the end of a file
            if file.tell() < end and (data := read(count)):  # at the end, JPEG's would make up a closing marker
                return data
        raise CutImageError(f"damaged {image.format} image: the file is truncated")

    lazy.load_read = read_on  # Pillow's hook for the decoder's input
    try:
        image.load()
    finally:
        del lazy.load_read


def decode(image: ImageFile.ImageFile, max_bytes: int | None) -> Decoded:
    """Of an image whose samples Pillow holds whole."""
    mode = ImageMode.getmode("RGB" if image.mode in ("P", "PA") else image.mode)
    memory.check_claim(image.width * image.height * len(mode.bands) * np.dtype(mode.typestr).itemsize, max_bytes)
    if (frames := getattr(image, "n_frames", 1)) > 1:
        raise too_many_frames(str(image.format), frames)
    load(image)
    if image.mode in ("P", "PA"):
        return Decoded.from_palette(image, appearance.of_image(image))
    return Decoded(np.asarray(image.convert("L") if image.mode == "1" else image), appearance.of_image(image))


def decode_bmp(data: bytes, max_bytes: int | None) -> Decoded:
    """Pillow takes a palette of greys for no palette, and then assumes 1 or 8 bits whatever the file has."""
    image = open_image(data, "BMP")
    [info_bytes] = struct.unpack_from("<I", data, _BMP_INFO_AT)
    [depth] = struct.unpack_from("<H", data, _BMP_INFO_AT + (10 if info_bytes == _OLDEST_BMP_INFO_BYTES else 14))
    if depth == {"1": 1, "L": 8}.get(image.mode, depth):
        return decode(image, max_bytes)
    palette_at = _BMP_INFO_AT + info_bytes
    image = open_image(data[:palette_at] + b"\1" + data[palette_at + 1 :], "BMP")  # tint its black
    decode(image, max_bytes)
    image.putpalette([0, 0, 0, *(image.getpalette() or [])[3:]])
    return Decoded.from_palette(image, appearance.of_image(image))._replace(pixels=np.asarray(image.convert("L")))


def check_gif_is_whole(data: bytes) -> None:
    """The blocks must lead to the trailer. Pillow takes the end of the file for the end of the frames."""
    try:
        at = _SCREEN_FLAGS + 3 + _gif_palette_bytes(data[_SCREEN_FLAGS])
        while (kind := data[at]) != _TRAILER:
            if kind == _FRAME:
                at = _after_gif_data(data, at + _FRAME_FLAGS + 2 + _gif_palette_bytes(data[at + _FRAME_FLAGS]))
            elif kind == _EXTENSION:
                at = _after_gif_data(data, at + 2)
            else:  # Pillow passes over stray bytes too
                at += 1
    except IndexError:
        raise ValueError("the file is truncated: it has no trailer, so frames may be missing") from None


def _gif_palette_bytes(flags: int) -> int:
    return 6 << (flags & 7) if flags & 0x80 else 0


def _after_gif_data(data: bytes, at: int) -> int:
    while length := data[at]:
        at += 1 + length
    return at + 1

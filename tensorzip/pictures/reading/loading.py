"""Decoding with Pillow, in a way that neither depends on its global flags nor needs its warnings silenced."""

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

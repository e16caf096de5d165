"""Reading PNG files. Pillow drops the low byte of 16-bit colour, so libpng reads that."""

import io
import struct
import zlib
from contextlib import suppress
from typing import Any

import numpy as np
import png as pypng
from PIL import Image, PngImagePlugin

from tensorzip.common import memory
from tensorzip.common.dtypes import Array
from tensorzip.errors import LimitError
from tensorzip.pictures.reading import appearance, facts, loading
from tensorzip.pictures.reading.decoded import Decoded, check_size, too_many_frames
from tensorzip.pictures.reading.png_chunks import Chunk, join, split

_BIT_DEPTH_AT, _COLOUR_TYPE_AT, _INTERLACE_AT = 24, 25, 28  # in IHDR, which always comes first
_PASSES = 7  # of interlacing; each may give a row one more filter byte
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
_SAMPLE_CHUNKS = (b"IHDR", b"IDAT", b"IEND")
# Pillow sees no others: it would inflate text that nobody reads, and refuse the image if that is long.
_PICTURE_CHUNKS = (*_SAMPLE_CHUNKS, b"PLTE", b"tRNS", b"iCCP")
# The keywords of the text that is read. The second is ImageMagick's.
_TEXTS = ("XML:com.adobe.xmp", "Raw profile type exif", *(fact.name for fact in facts.PIXEL_SIZES))


def read(data: bytes, max_bytes: int | None) -> Decoded:
    if data[12:16] == b"IHDR" and len(data) > _COLOUR_TYPE_AT:  # before the checksums, which take a while
        width, height = struct.unpack_from(">II", data, 16)
        check_size(width, height)
        memory.check_claim(width * height * _CHANNELS.get(data[_COLOUR_TYPE_AT], 1), max_bytes)
    chunks = split(data)
    _check_frames([kind for kind, _ in chunks])
    data = join(chunk for chunk in chunks if chunk[0] in _PICTURE_CHUNKS)
    try:
        image = loading.open_image(data, "PNG")
    except ValueError as error:
        if "MAX_TEXT_" in str(error):  # Pillow names its limit, but raises a plain ValueError.
            raise LimitError(f"this is over the limit on a PNG's text or colour profile: {error}") from error
        raise
    image.info.update(_info(chunks).items())
    depth, channels = data[_BIT_DEPTH_AT], _CHANNELS[data[_COLOUR_TYPE_AT]]
    if depth == 16 and channels > 1:  # Pillow would drop the low bytes
        memory.check_claim(image.width * image.height * channels * 2, max_bytes)
        found = Decoded(_deep_colour(chunks, (image.height, image.width, channels)), appearance.of_image(image))
    else:
        found = loading.decode(image, max_bytes)
    clear = image.info.get("transparency")
    if clear is None or found.paletted:
        return found
    if depth < 8:  # Pillow scales the samples but not always the transparent one
        largest = 2**depth - 1
        clear = (clear & largest) * (255 // largest)
    return found.with_clear(clear)


def _info(chunks: list[Chunk]) -> dict[str, Any]:
    texts = {
        data[:80].partition(b"\0")[0]: (kind, data) for kind, data in chunks if kind in (b"tEXt", b"zTXt", b"iTXt")
    }
    found = appearance.info_in_chunks(chunks)
    for keyword in _TEXTS:
        with suppress(LookupError, zlib.error):
            kind, data = texts[keyword.encode()]
            found[keyword] = _text(kind, data).decode("utf-8" if kind == b"iTXt" else "latin-1", "replace")
    if exif := dict(chunks).get(b"eXIf"):
        found["exif"] = exif
    return found


def _text(kind: bytes, data: bytes) -> bytes:
    """Of a text chunk. No more is inflated than Pillow would take."""
    text, is_deflated = data.partition(b"\0")[2], kind == b"zTXt"
    if kind == b"iTXt":
        text, is_deflated = text[2:].split(b"\0", 2)[2], bool(text[0])
    elif is_deflated:
        text = text[1:]
    return zlib.decompressobj().decompress(text, PngImagePlugin.MAX_TEXT_CHUNK) if is_deflated else text


def _check_frames(kinds: list[bytes]) -> None:
    if kinds[0] != b"IHDR" or b"IDAT" not in kinds:
        raise ValueError("it has no header, or no pixel data")
    later_frames = kinds[kinds.index(b"IDAT") :].count(b"fcTL")
    if b"acTL" in kinds and later_frames:
        raise too_many_frames("PNG", later_frames + 1)


def _deep_colour(chunks: list[Chunk], shape: tuple[int, int, int]) -> Array:
    data = join(chunk for chunk in chunks if chunk[0] in _SAMPLE_CHUNKS)
    if not data[_INTERLACE_AT]:
        import imagecodecs

        return np.asarray(imagecodecs.png_decode(data))
    # imagecodecs logs a warning for each interlaced file. pypng inflates whatever is there, however small the image.
    most = shape[0] * (2 * shape[1] * shape[2] + _PASSES)
    stream = b"".join(contents for kind, contents in chunks if kind == b"IDAT")
    if len(zlib.decompressobj().decompress(stream, most + 1)) > most:
        raise ValueError("it has more pixel data than its size needs")
    _, _, rows, _ = pypng.Reader(bytes=data).read()
    return np.array([np.asarray(row, np.uint16) for row in rows]).reshape(shape)


def can_hold(pixels: Array) -> bool:
    """Whether PNG has a form for this HW or HWC array."""
    shaped = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (2, 3, 4))
    return shaped and pixels.size > 0 and pixels.dtype in (np.uint8, np.uint16)


def encode(pixels: Array) -> bytes:
    """The peer that `compare` measures: an array that `can_hold` accepts, at the library's default settings."""
    check_size(*pixels.shape[:2])
    if pixels.ndim == 3 and pixels.dtype == np.uint16:
        import imagecodecs

        return bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def decode(data: bytes) -> Array:
    """The samples of a PNG from `encode`, by the library alone, so that its speed can be measured."""
    if data[_BIT_DEPTH_AT] == 16 and data[_COLOUR_TYPE_AT]:
        import imagecodecs

        return np.asarray(imagecodecs.png_decode(data))
    return np.asarray(Image.open(io.BytesIO(data), formats=["PNG"]))

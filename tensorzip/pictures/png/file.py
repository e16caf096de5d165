"""A whole PNG file around a raster's stream."""

import struct
from collections.abc import Sequence

from tensorzip.common import memory
from tensorzip.pictures.png import stream
from tensorzip.pictures.reading import png_chunks

_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by channels
_INDEXED = 3
_LARGEST_NUMBER = 2**31 - 1
_LONGEST_CHUNK = 1 << 30
_DRAWING_RATIO = 8
_LARGEST_FIRST_GUESS = 16 << 20


def encode(raster: stream.Raster, ancillary: Sequence[png_chunks.Chunk], quality: int, threads: int | None) -> bytes:
    """`ancillary` has the chunks that go between the header and the pixels, a palette among them."""
    data = _encode(raster, ancillary, quality, threads)
    # In drawings, masks and text, whole pixels repeat, and filtering may hide that.
    is_drawing = raster.depth == 1 or len(data) < raster.pixels.nbytes // _DRAWING_RATIO
    if quality == 2 and raster.is_filtered and is_drawing:
        return min(data, _encode(raster._replace(is_filtered=False), ancillary, quality, threads), key=len)
    return data


def _encode(raster: stream.Raster, ancillary: Sequence[png_chunks.Chunk], quality: int, threads: int | None) -> bytes:
    height, width, channels = raster.pixels.shape
    if max(height, width) > _LARGEST_NUMBER:
        raise ValueError(f"a PNG is at most {_LARGEST_NUMBER:,} pixels on a side, not {max(height, width):,}")
    colour_type = _INDEXED if raster.is_indexed else _COLOUR_TYPES[channels]
    file = memory.BytesBuilder(min(height * raster.row_bytes + 1024, _LARGEST_FIRST_GUESS))

    def add_chunk(kind: bytes, pieces: Sequence[bytes | memoryview]) -> None:
        file.write(png_chunks.framed(kind, pieces))

    def add_pixels(pieces: list[bytes | memoryview]) -> None:
        front, middle, back = pieces
        while len(middle) > _LONGEST_CHUNK:  # A strip has at least one row, however long.
            add_chunk(b"IDAT", [front, middle[:_LONGEST_CHUNK]])
            front, middle = b"", middle[_LONGEST_CHUNK:]
        add_chunk(b"IDAT", [front, middle, back])

    file.write([png_chunks.SIGNATURE])
    add_chunk(b"IHDR", [struct.pack(">IIBB3x", width, height, raster.depth, colour_type)])
    for kind, data in ancillary:
        add_chunk(kind, [data])
    stream.write(raster, quality, threads, add_pixels)
    add_chunk(b"IEND", [])
    return file.finish()

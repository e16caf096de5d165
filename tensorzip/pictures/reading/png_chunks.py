"""The chunks that a PNG file is made of: a length, a kind, the contents and a checksum."""

import io
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from zlib_ng import zlib_ng

Chunk = tuple[bytes, bytes]  # Its kind and its contents.

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_SMALL_BYTES = 64


def framed(kind: bytes, pieces: Sequence[bytes | memoryview]) -> list[bytes | memoryview]:
    """The bytes of one chunk. Its contents stay in pieces, so that they are not copied."""
    crc = zlib_ng.crc32(kind)
    for piece in pieces:
        crc = zlib_ng.crc32(piece, crc)
    return [sum(map(len, pieces)).to_bytes(4, "big") + kind, *pieces, crc.to_bytes(4, "big")]


def join(chunks: Iterable[Chunk]) -> bytes:
    """A whole file."""
    return b"".join([SIGNATURE, *(piece for kind, contents in chunks for piece in framed(kind, [contents]))])


def small_leading(file: IO[bytes]) -> Iterator[Chunk]:
    """The chunks of a few bytes that come before the pixels, unchecked."""
    file.seek(0)
    if file.read(len(SIGNATURE)) != SIGNATURE:
        return
    while len(head := file.read(8)) == 8 and head[4:] != b"IDAT":
        if (length := int.from_bytes(head[:4], "big")) <= _SMALL_BYTES:
            yield head[4:], file.read(length + 4)[:length]
        else:
            file.seek(length + 4, io.SEEK_CUR)


def split(data: bytes) -> list[Chunk]:
    """Every chunk of a file up to IEND, with its checksum checked."""
    import png  # `to_png` has no need of it.

    return list(png.Reader(bytes=data).chunks())

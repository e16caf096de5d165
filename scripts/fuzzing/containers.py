"""Other people's checksummed containers, taken apart and put together with the checksums true."""

import gzip
import io
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from formats_support import zip_of

from fuzzing.cases import Seed

_TAR_CHECKSUM = slice(148, 156)
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def zip_seeds(data: bytes) -> Iterator[Seed]:
    """One whose members change, and one whose directory and headers do."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names, method = archive.namelist(), archive.infolist()[0].compress_type
        members = list(map(archive.read, names))

    def join(parts: list[Any]) -> bytes:
        return zip_of((_undated(name, method), part) for name, part in zip(names, parts, strict=True))

    yield Seed(members, join)
    yield Seed.whole(join(members))


def _undated(name: str, method: int) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.compress_type = method
    return member


def tar_seed(data: bytes, gzipped: bool) -> Seed:
    """The parts are a header, the contents, a header and so on."""
    parts, position = [], 0
    while any(header := data[position : position + tarfile.BLOCKSIZE]):
        size, position = int(header[124:135], 8), position + tarfile.BLOCKSIZE
        parts += [header.rstrip(b"\0"), data[position : position + size]]
        position += size + -size % tarfile.BLOCKSIZE
    return Seed(parts, (lambda parts: gzip.compress(_join_tar(parts), 1, mtime=0)) if gzipped else _join_tar)


def _join_tar(parts: list[Any]) -> bytes:
    blocks = bytearray()
    for fields, contents in zip(parts[::2], parts[1::2], strict=True):
        header = bytearray(fields[: tarfile.BLOCKSIZE].ljust(tarfile.BLOCKSIZE, b"\0"))
        header[_TAR_CHECKSUM] = b" " * 8
        header[_TAR_CHECKSUM] = b"%06o\0 " % sum(header)
        blocks += header + contents + bytes(-len(contents) % tarfile.BLOCKSIZE)
    return bytes(blocks) + bytes(2 * tarfile.BLOCKSIZE)


def png_seed(data: bytes) -> Seed:
    """A part is a chunk's type and contents, with the pixels inflated."""
    parts, position = [], len(PNG_SIGNATURE)
    while position < len(data):
        size, kind = struct.unpack_from(">I4s", data, position)
        contents, position = data[position + 8 : position + 8 + size], position + size + 12
        if kind == b"IDAT" and parts[-1].startswith(kind):
            parts[-1] += contents
        else:
            parts.append(kind + contents)
    return Seed([b"IDAT" + zlib.decompress(part[4:]) if part[:4] == b"IDAT" else part for part in parts], _join_png)


def _join_png(parts: list[Any]) -> bytes:
    chunks = [b"IDAT" + zlib.compress(part[4:], 1) if part.startswith(b"IDAT") else part.ljust(4) for part in parts]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return PNG_SIGNATURE + b"".join(framed)

"""The blocks that an index is stored in: a frame of JSON, and a trailer that says where that frame starts."""

import functools
import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from tensorzip.common import limits, wire
from tensorzip.common.first_use import off_the_main_thread
from tensorzip.errors import CorruptDataError
from tensorzip.io.ranges import RandomReader
from tensorzip.tensor import frame

MAGIC = b"\x89TZE"
TRAILER = struct.Struct("<Q4s")
MAX_INDEX_BYTES = 256 << 20
_SIZE = "bytes of names and metadata in the archive's index"


@functools.cache
def _compression() -> ModuleType:
    """Telling what a file is needs this module, and should not wait for the codecs to be imported."""
    return off_the_main_thread(import_module, "tensorzip.tensor.compression")


def pack(fields: dict[str, Any], offset: int, other_bytes: int = 0) -> tuple[bytes, int]:
    """The block, and the size of its JSON. `other_bytes` is that of the index's other blocks."""
    text = json.dumps(fields, separators=(",", ":")).encode()
    limits.check(other_bytes + len(text), MAX_INDEX_BYTES, _SIZE)
    packed: bytes = _compression().compress(text, codec="zlib", backend="cpu")
    spare_is_spent = min(other_bytes, limits.allowance(0))  # The blocks of an index share one.
    if len(text) + spare_is_spent > limits.allowance(len(packed)):  # A reader would take it for a decompression bomb.
        packed = _compression().compress(text, codec="stored", backend="cpu")
    return packed + TRAILER.pack(offset, MAGIC), len(text)


class BlockReader:
    """Reads the blocks of one index, and holds their JSON together to its limits."""

    def __init__(self, file: RandomReader) -> None:
        self.file, self.text_bytes, self._stored_bytes = file, 0, 0

    def start_of(self, end: int, magic: bytes = MAGIC) -> int | None:
        """What the trailer that ends here says, if there is one."""
        start, found = TRAILER.unpack(self.file.read(stop := end - TRAILER.size, TRAILER.size))
        return start if found == magic and max(1, stop - 2 * MAX_INDEX_BYTES) <= start < stop else None

    def read_last(self, end: int, magic: bytes = MAGIC) -> tuple[dict[str, Any], int]:
        """The block that ends here, and its start."""
        if (start := self.start_of(end, magic)) is None:
            raise CorruptDataError("the archive is cut short, or its end is damaged or followed by other bytes")
        return self.read(start, end), start

    def read(self, start: int, end: int) -> dict[str, Any]:
        with blaming_the_index():
            if not 0 < (size := end - TRAILER.size - start) <= 2 * MAX_INDEX_BYTES:
                raise ValueError("a block of it is misplaced")
            packed = self.file.read(start, size)
            self._stored_bytes += size
            self.text_bytes += frame.read_header(packed).nbytes
            limits.check(self.text_bytes, min(MAX_INDEX_BYTES, limits.allowance(self._stored_bytes)), _SIZE)
            text = _compression().decompress(packed, backend="cpu").tobytes()
            if not isinstance(fields := limits.parse_json(text, "the archive's index"), dict):
                raise ValueError("a field is missing or of the wrong type")
            return fields


@contextmanager
def blaming_the_index() -> Iterator[None]:
    try:
        yield
    except (CorruptDataError, ValueError) as error:
        raise CorruptDataError(f"the archive's index is damaged: {error}") from error


def size_of_part(file: RandomReader, offset: int) -> int:
    """Of a varint size, that many bytes and a checksum."""
    start = wire.Reader(file.read(offset, max(1, min(10, file.size - offset))), "the file")
    return start.varint() + start.offset + 4


def size_of_header(file: RandomReader, offset: int) -> int:
    frame.check_signature(file.read(offset, min(file.size - offset, 8)))
    return frame.check_header_size(frame.SIGNATURE_BYTES + size_of_part(file, offset + frame.SIGNATURE_BYTES))


def sizes_at(file: RandomReader, offset: int) -> list[int]:
    """Of the header and of each chunk of the frame that starts here."""
    sizes = [size_of_header(file, offset)]
    for _ in range(frame.read_header(file.read(offset, sizes[0])).chunk_count):
        offset += sizes[-1]
        sizes.append(size_of_part(file, offset))
    return sizes

"""Files that hold no descriptor, since a folder may have more of them than a process can keep open."""

import io
import os
from pathlib import Path
from typing import Any, BinaryIO, cast

from tensorzip.errors import TensorzipError
from tensorzip.io.ranges import RandomReader


class PathReader(RandomReader):
    """A file that is opened for each read, and must stay as `status` found it."""

    def __init__(self, path: Path, status: os.stat_result) -> None:
        self._path, self._status, self.size = path.absolute(), status, status.st_size

    def _read_some(self, offset: int, view: memoryview) -> int:
        with self._path.open("rb", buffering=0) as file:
            file.seek(offset)
            count = file.readinto(view)
        self.check_unchanged()
        return count

    def check_unchanged(self) -> None:
        if _version(self._path.stat()) != _version(self._status):
            raise TensorzipError(f"{str(self._path)!r} changed while it was being read")


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class View(io.RawIOBase):
    def __init__(self, reader: RandomReader) -> None:
        self.random_reader, self._position = reader, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.random_reader.size)[whence]
        if position < 0:
            raise OSError("a seek before the start of the file")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = max(self.random_reader.size - self._position, 0)
        size = left if size is None or size < 0 else min(size, left)
        data = self.random_reader.read(self._position, size) if size else b""
        self._position += size
        return data

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)


def as_file(reader: RandomReader) -> BinaryIO:
    """For the parsers of formats. A `RandomReader` of the result goes straight to `reader`."""
    return cast(BinaryIO, View(reader))

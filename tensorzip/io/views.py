"""Files that hold no descriptor, since a folder may have more of them than a process can keep open."""

import os
from pathlib import Path
from typing import BinaryIO, cast

from tensorzip.errors import TensorzipError
from tensorzip.io.ranges import RandomReader, View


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


def as_file(reader: RandomReader) -> BinaryIO:
    """For the parsers of formats. A `RandomReader` of the result goes straight to `reader`."""
    return cast(BinaryIO, View(reader))

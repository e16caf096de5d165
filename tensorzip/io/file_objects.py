"""Binary file objects: what the caller's may or may not do, and the base class of ours."""

import io
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, BinaryIO


def is_plain_file(file: Any) -> bool:
    """Other kinds of file have descriptors and names too, such as a gzip file's, but with other bytes behind them."""
    return type(file.raw if type(file) in (io.BufferedReader, io.BufferedRandom) else file) is io.FileIO


def write_all(file: BinaryIO, data: Any) -> None:
    """An unbuffered file may take only part of what it is given."""
    view = memoryview(data)
    while len(view):
        written = file.write(view)
        if written is None and isinstance(file, io.RawIOBase):
            raise BlockingIOError("the file is non-blocking, and is not ready for writing")
        view = view[len(view) if written is None else written :]


class OffsetFile(io.BufferedIOBase):
    """A read-only file that several threads can read at once by offset, which leaves its position alone."""

    size: int
    _position = 0

    @abstractmethod
    def read_at(self, offset: int, view: memoryview) -> int:
        """Fill the start of `view`, and return how much of it."""

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """These (start, stop) are about to be read."""

    def expect_all(self) -> None:
        """The whole file is about to be read."""

    def read(self, size: int | None = -1, /) -> bytes:
        left = max(self.size - self._position, 0)
        view = rest = memoryview(bytearray(left if size is None or size < 0 else min(size, left)))
        while rest:
            count = self.read_at(self._position, rest)
            self._position, rest = self._position + count, rest[count:]
        return bytes(view)

    read1 = read

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if (position := offset + (0, self._position, self.size)[whence]) < 0:
            raise OSError("cannot seek before the start of the file")
        self._position = position
        return position

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

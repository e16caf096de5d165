"""The numbers, strings and arrays of a Torch7 file, in its two encodings."""

import io
import struct
from typing import BinaryIO, NamedTuple, TypeVar

import numpy as np

from tensorzip.common import memory
from tensorzip.common.dtypes import Array, DType
from tensorzip.errors import CorruptDataError

_SMALL = 1 << 20
_LONGEST_NUMBER = 32  # as text, with its separator
_Number = TypeVar("_Number", int, float)


class Storage(NamedTuple):
    """Where some elements lie in the file. They are read only once max_bytes is known to allow it."""

    dtype: DType
    length: int
    start: int
    stop: int


def check_scratch(nbytes: int, max_bytes: int | None) -> None:
    """max_bytes is about the tensors, so what is read on the way to them may exceed it a little."""
    if nbytes > _SMALL + (max_bytes or 0):
        memory.check_claim(nbytes, max_bytes)


class Binary:
    def __init__(self, file: BinaryIO, max_bytes: int | None, long_bytes: int = 8) -> None:
        self.file, self.max_bytes, self.long_bytes = file, max_bytes, long_bytes
        self.size = file.seek(0, io.SEEK_END)
        file.seek(0)

    def integer(self) -> int:
        return int.from_bytes(self._take(4), "little", signed=True)

    def long(self) -> int:
        return int.from_bytes(self._take(self.long_bytes), "little", signed=True)

    def longs(self, count: int) -> tuple[int, ...]:
        return tuple(self.long() for _ in range(count))

    def number(self) -> float:
        return float(struct.unpack("<d", self._take(8))[0])

    def string(self) -> str:
        where = self.skip(np.dtype("u1"), self.integer())
        check_scratch(where.length, self.max_bytes)
        after = self.file.tell()
        self.file.seek(where.start)
        text = self._take(where.length).decode(errors="backslashreplace")
        self.file.seek(after)
        return text

    def skip(self, dtype: DType, length: int) -> Storage:
        start, nbytes = self.file.tell(), length * dtype.itemsize
        if length < 0:
            raise CorruptDataError(f"its length is {length:,}")
        if nbytes > self.size - start:
            raise CorruptDataError(f"it needs {nbytes:,} bytes, but the file is cut short after {self.size - start:,}")
        return Storage(dtype, length, start, self.file.seek(start + nbytes))

    def elements(self, storage: Storage) -> Array:
        result = np.empty(storage.length, storage.dtype)
        rest = result.view(np.uint8)
        self.file.seek(storage.start)
        while rest.size:
            piece = self._take(min(rest.size, _SMALL))
            rest[: len(piece)], rest = np.frombuffer(piece, np.uint8), rest[len(piece) :]
        return result

    def _take(self, nbytes: int) -> bytes:
        if len(data := self.file.read(nbytes)) < nbytes:
            raise CorruptDataError("the file is cut short")
        return data


class Ascii(Binary):
    """A scalar or an array is a line of decimals, but bytes stay raw. An empty array has no line."""

    def integer(self) -> int:
        return self._line(int, 1)[0]

    long = integer

    def longs(self, count: int) -> tuple[int, ...]:
        return self._line(int, count) if count else ()

    def number(self) -> float:
        return self._line(float, 1)[0]

    def skip(self, dtype: DType, length: int) -> Storage:
        if dtype.itemsize == 1 or length <= 0:
            storage = super().skip(dtype, length)
            if length and self._take(1) != b"\n":
                raise CorruptDataError(f"it does not end after its stated {length:,} bytes")
            return storage
        start, found, piece = self.file.tell(), 1, b""
        while not piece.endswith(b"\n"):
            if not (piece := self.file.readline(_SMALL)):
                raise CorruptDataError("the file is cut short")
            found += piece.count(b" ")
        if found != length or self.file.tell() - start > length * _LONGEST_NUMBER:
            raise CorruptDataError(f"its line does not hold the stated {length:,} numbers")
        return Storage(dtype, length, start, self.file.tell())

    def elements(self, storage: Storage) -> Array:
        if storage.dtype.itemsize == 1 or not storage.length:
            return super().elements(storage)
        self.file.seek(storage.start)
        try:
            result: Array = np.fromstring(self._take(storage.stop - storage.start), storage.dtype, sep=" ")
            return result.reshape(storage.length)
        except ValueError:
            raise CorruptDataError(f"its line does not hold the stated {storage.length:,} numbers") from None

    def _line(self, kind: type[_Number], count: int) -> tuple[_Number, ...]:
        line = self.file.readline(count * _LONGEST_NUMBER)
        if not line.endswith(b"\n") and self.file.tell() == self.size:
            raise CorruptDataError("the file is cut short")
        try:
            values = tuple(map(kind, line.split()))
        except ValueError:
            values = ()
        if len(values) != count or not line.endswith(b"\n"):
            raise CorruptDataError(f"{line[:40]!r} is not a line of {count} {kind.__name__}")
        return values

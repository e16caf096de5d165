"""Reading parts of a file from several threads."""

import io
import math
import os
import threading
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

from tensorzip.common import dtypes, memory
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.grid import Region, Shape
from tensorzip.common.lazy import LazyTensor
from tensorzip.errors import CorruptDataError
from tensorzip.io.file_objects import OffsetFile, is_plain_file

_LARGEST_READ = 1 << 30  # macOS refuses 2 GiB in one call.


class RandomReader:
    """A seekable file, read by offset. It is never mapped, so a file that shrinks gives an error and not a crash."""

    _source: OffsetFile | None = None  # The file, if it is one of ours.

    def __init__(self, file: BinaryIO) -> None:
        self._file: Any = file
        self._lock = threading.RLock()
        self._reads = 0
        self.size = file.seek(0, io.SEEK_END)
        self._reads_directly = is_plain_file(file) and hasattr(os, "preadv")
        self._source = self._file if isinstance(self._file, OffsetFile) else None

    def is_over(self, file: Any) -> bool:
        return self._file is file

    def behind_any_view(self) -> "RandomReader":
        return self._source.reader if isinstance(self._source, View) else self

    def measure_again(self) -> None:
        """For a file that is being written."""
        with self._lock:
            self.size = self._file.seek(0, io.SEEK_END)

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """These (start, stop) are about to be read, so neighbours can share a request. A local file ignores them."""
        if self._source:
            self._source.expect(ranges)

    def expect_all(self) -> None:
        if self._source:
            self._source.expect_all()

    def read(self, offset: int, size: int) -> bytes:
        self._check(offset, size)
        self.read_into(offset, buffer := bytearray(size))
        return bytes(buffer)

    def read_into(self, offset: int, buffer: Any) -> None:
        view = memoryview(buffer)
        self._check(offset, view.nbytes)
        view = view.cast("B") if view.nbytes else view[:0]
        while view.nbytes:
            count = self._read_some(offset, view[:_LARGEST_READ])
            if not count:
                raise CorruptDataError(f"the file has shrunk: it now ends after {offset:,} bytes")
            offset, view = offset + count, view[count:]

    def _check(self, offset: int, size: int) -> None:
        if offset < 0 or offset + size > self.size:
            raise CorruptDataError(f"the file is cut short or damaged: it ends after {self.size:,} bytes")

    def _read_some(self, offset: int, view: memoryview) -> int:
        if self._source:
            return self._source.read_at(offset, view)
        if self._reads_directly:  # No shared position, so threads and forked workers do not disturb each other.
            return os.preadv(self._file.fileno(), [view], offset)
        with self._lock:
            while True:
                self._reads += 1
                turn = self._reads
                self._file.seek(offset)
                data = self._file.read(len(view))
                if turn == self._reads:  # Otherwise a signal handler has moved the position.
                    break
        view[: len(data)] = data
        return len(data)


class View(OffsetFile):
    """A reader as a file object."""

    def __init__(self, reader: RandomReader) -> None:
        self.reader, self.size = reader, reader.size

    def read_at(self, offset: int, view: memoryview) -> int:
        self.reader.read_into(offset, view)
        return len(view)


class FileTensor(LazyTensor):
    """A tensor that lies uncompressed in a file, in C order, and is read a region at a time."""

    def __init__(self, reader: RandomReader, offset: int, dtype: DType, shape: Shape) -> None:
        self._reader, self._offset, self.dtype, self.shape = reader, offset, dtype, shape

    def origin(self) -> tuple[RandomReader, int]:
        """The reader that has its bytes, behind any view, and their offset."""
        return self._reader.behind_any_view(), self._offset

    def __getitem__(self, region: Region) -> Array:
        cuts = () if region is ... else region
        spans = [range(size)[cuts[axis]] if axis < len(cuts) else range(size) for axis, size in enumerate(self.shape)]
        shape = tuple(map(len, spans))
        # A whole tensor is likely to be kept; a region is dropped as soon as it is coded.
        out = np.ndarray(shape, self.dtype) if region is ... else memory.array(shape, self.dtype)
        if out.nbytes:
            # The region is a contiguous run for each index of the axes before the last one that is cut.
            last_cut = max((axis for axis, size in enumerate(self.shape) if shape[axis] < size), default=0)
            strides = [math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(shape))]
            start = self._offset + sum(span.start * stride for span, stride in zip(spans, strides, strict=True))
            runs = dtypes.as_bytes(out).reshape(math.prod(shape[:last_cut]), -1)
            for run, index in zip(runs, np.ndindex(shape[:last_cut]), strict=True):
                self._reader.read_into(start + sum(i * stride for i, stride in zip(index, strides, strict=False)), run)
        return out

"""An object behind a URL as a seekable file, which turns the reads that it expects into a few large requests."""

import bisect
import io
import os
import tempfile
import threading
from collections.abc import Iterable
from typing import BinaryIO

from tensorzip.io.ranges import RandomReader
from tensorzip.io.stores import StoredObject
from tensorzip.io.streams import Url

_SMALLEST_REQUEST = 4 << 10  # Headers are parsed a few bytes at a time.
_LARGEST_REQUEST = 32 << 20
_MOST_IN_MEMORY = 2 * _LARGEST_REQUEST  # Threads may still be reading one response when the next is needed.


class RemoteFile(io.BufferedIOBase):
    """What is fetched for a part stays in memory for a while. What is fetched for the whole goes to a temporary file,
    since every format's headers lie all over it, and are read before the data between them.
    """

    _spool: BinaryIO | None = None

    def __init__(self, url: Url) -> None:
        self.name, self._object = url, StoredObject(url)
        self._process, self._lock, self._position = os.getpid(), threading.RLock(), 0
        self._expected: list[tuple[int, int]] = []
        self._held: list[tuple[int, int]] = []  # Ascending, and without overlaps.
        self._in_memory: dict[tuple[int, int], bytes] = {}  # Oldest first. The other held ranges are in the spool.
        self._bytes_in_memory = 0
        self._spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._fetch(0, _SMALLEST_REQUEST, self._spool)
        self._size, self.version = self._object.size, self._object.version
        self._spool.truncate(self._size)
        self._spooled, self._is_read_whole = RandomReader(self._spool), url.is_read_whole

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """These (start, stop) are about to be read."""
        merged: list[tuple[int, int]] = []
        for start, stop in sorted(ranges):
            merged.append((merged.pop()[0] if merged and merged[-1][1] == start else start, stop))
        self._expected = merged

    def expect_all(self) -> None:
        self._is_read_whole = True

    def read_at(self, offset: int, view: memoryview) -> int:
        """Fill the start of `view`, and return how much of it."""
        if self._process != os.getpid():  # A thread of the parent may have held the lock.
            self._process, self._lock = os.getpid(), threading.RLock()
        with self._lock:
            if self.closed:
                raise ValueError("I/O operation on closed file")
            while not (held := _around(self._held, offset)):
                self._fetch(*self._request_for(offset, len(view)), self._spool if self._is_read_whole else None)
            data, count = self._in_memory.get(held), min(len(view), held[1] - offset)
            if (expected := self._expected) and offset + count == expected[-1][1]:
                self._expected = []
        if data is None:
            self._spooled.read_into(offset, view[:count])
        else:
            view[:count] = memoryview(data)[offset - held[0] :][:count]
        return count

    def _request_for(self, offset: int, size: int) -> tuple[int, int]:
        expected = (0, self._size) if self._is_read_whole else _around(self._expected, offset)
        start, stop = expected or (offset, offset + max(size, _SMALLEST_REQUEST))
        start = offset - (offset - start) % _LARGEST_REQUEST
        after = bisect.bisect(self._held, (offset,))
        gap_start = self._held[after - 1][1] if after else 0
        gap_stop = self._held[after][0] if after < len(self._held) else self._size
        return max(start, gap_start), min(stop, start + _LARGEST_REQUEST, gap_stop)

    def _fetch(self, start: int, stop: int, spool: BinaryIO | None) -> None:
        target = spool or io.BytesIO()
        target.seek(start if spool else 0)
        try:
            is_range = self._object.fetch(start, stop, target)
        except BaseException:
            if spool:  # A response that was not the range may have overwritten what it held.
                self._held = sorted(self._in_memory)
            raise
        if not is_range:
            self._held, self._in_memory, self._bytes_in_memory = [], {}, 0
        held = (start, min(stop, self._object.size)) if is_range else (0, self._object.size)
        if isinstance(target, io.BytesIO):
            while self._in_memory and self._bytes_in_memory + target.tell() > _MOST_IN_MEMORY:
                self._held.remove(oldest := next(iter(self._in_memory)))
                self._bytes_in_memory -= len(self._in_memory.pop(oldest))
            self._in_memory[held] = target.getvalue()
            self._bytes_in_memory += target.tell()
        bisect.insort(self._held, held)

    def read(self, size: int | None = -1, /) -> bytes:
        left = max(self._size - self._position, 0)
        view = rest = memoryview(bytearray(left if size is None or size < 0 else min(size, left)))
        while rest:
            count = self.read_at(self._position, rest)
            self._position, rest = self._position + count, rest[count:]
        return bytes(view)

    read1 = read

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("cannot seek before the start of the file")
        self._position = position
        return position

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._in_memory = {}
        if self._spool:
            self._spool.close()
        super().close()


def _around(ranges: list[tuple[int, int]], offset: int) -> tuple[int, int] | None:
    after = bisect.bisect(ranges, (offset + 1,))
    return ranges[after - 1] if after and offset < ranges[after - 1][1] else None

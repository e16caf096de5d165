"""An object behind a URL as a seekable file, which turns the reads that it expects into a few large requests."""

import bisect
import io
import os
import tempfile
import threading
from collections.abc import Iterable
from typing import BinaryIO

from tensorzip.io.address import Address
from tensorzip.io.file_objects import OffsetFile
from tensorzip.io.ranges import RandomReader
from tensorzip.io.stores import StoredObject

_SMALLEST_REQUEST = 4 << 10  # Headers are parsed a few bytes at a time.
_LARGEST_REQUEST = 32 << 20
_MOST_IN_MEMORY = 2 * _LARGEST_REQUEST  # Threads may still be reading one response when the next is needed.


class RemoteFile(OffsetFile):
    """What is fetched for a part stays in memory for a while. What is fetched for the whole goes to a temporary file,
    since every format's headers lie all over it, and are read before the data between them.
    """

    _spool: BinaryIO | None = None

    def __init__(self, url: Address) -> None:
        self.name, self._object = url, StoredObject(url)
        self._process, self._lock = os.getpid(), threading.RLock()
        self._expected: list[tuple[int, int]] = []
        self._held: list[tuple[int, int]] = []  # Ascending, and without overlaps.
        self._in_memory: dict[tuple[int, int], bytes] = {}  # Oldest first. The other held ranges are in the spool.
        self._bytes_in_memory = 0
        self._spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._fetch(0, _SMALLEST_REQUEST, self._spool)
        self.size, self.version = self._object.size, self._object.version
        self._spool.truncate(self.size)
        self._spooled, self._is_read_whole = RandomReader(self._spool), url.is_read_whole

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        merged: list[tuple[int, int]] = []
        for start, stop in sorted(ranges):
            merged.append((merged.pop()[0] if merged and merged[-1][1] == start else start, stop))
        self._expected = merged

    def expect_all(self) -> None:
        self._is_read_whole = True

    def read_at(self, offset: int, view: memoryview) -> int:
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
        expected = (0, self.size) if self._is_read_whole else _around(self._expected, offset)
        start, stop = expected or (offset, offset + max(size, _SMALLEST_REQUEST))
        start = offset - (offset - start) % _LARGEST_REQUEST
        after = bisect.bisect(self._held, (offset,))
        gap_start = self._held[after - 1][1] if after else 0
        gap_stop = self._held[after][0] if after < len(self._held) else self.size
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

    def close(self) -> None:
        self._in_memory = {}
        if self._spool:
            self._spool.close()
        super().close()


def _around(ranges: list[tuple[int, int]], offset: int) -> tuple[int, int] | None:
    after = bisect.bisect(ranges, (offset + 1,))
    return ranges[after - 1] if after and offset < ranges[after - 1][1] else None

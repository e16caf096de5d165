"""An object behind a URL as a seekable file, which turns the reads that it expects into a few large requests."""

import bisect
import errno
import os
import tempfile
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from tensorzip.errors import TensorzipError
from tensorzip.io import watching
from tensorzip.io.file_objects import OffsetFile, write_all
from tensorzip.io.remote import stores, transfers
from tensorzip.io.urls import Url

if TYPE_CHECKING:
    from tensorzip.io.remote.web import WebObject

_SMALLEST_REQUEST = 4 << 10  # Headers are parsed a few bytes at a time.
_LARGEST_REQUEST = 32 << 20
_MOST_KEPT = 256 << 20  # Of an object that is read in parts.


class RemoteFile(OffsetFile):
    """Whatever arrives goes to its place in a temporary file, so a short or broken response is simply continued."""

    def __init__(self, url: Url, fetched: Iterable[transfers.Piece] = ()) -> None:
        self.name, self._is_read_whole = url, url.is_read_whole
        self._size: int | None = None
        self._mark: str | None = None
        self._expected: list[tuple[int, int]] = []
        self._stack = ExitStack()
        self._connect()
        for piece in fetched:
            self._keep(piece)
        while self._size is None:
            self._fetch(0, _SMALLEST_REQUEST)
        self.size, self.version = self._size, f"({self._size}, {self._mark})"

    def _connect(self) -> None:
        """Also in a forked child, which must share neither connections, nor the spool, nor a lock that was held."""
        self._process, self._lock = os.getpid(), threading.RLock()
        self._held: list[tuple[int, int]] = []  # Ascending, and apart.
        self._kept, self._stack = 0, ExitStack()
        self._spool = self._stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        self._progress = self._stack.enter_context(watching.transfer(self.name.name))
        self._object: WebObject | stores.StoredObject
        if self.name.is_http and self.name.options.keys() <= {"headers"}:  # Any other option is fsspec's to read.
            from tensorzip.io.remote import web

            self._object = web.WebObject(self.name)
        else:
            self._object = stores.StoredObject(self.name)
        self._stack.callback(self._object.close)

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        self._expected = _merged(ranges)

    def expect_all(self) -> None:
        self._is_read_whole = True

    def read_at(self, offset: int, view: memoryview) -> int:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        if self._process != os.getpid():
            self._connect()
        with self._lock:
            if not _around(self._held, offset) and not self._is_read_whole and self._kept > _MOST_KEPT:
                self._held, self._kept = [], self._spool.truncate(0)
            while not (held := _around(self._held, offset)):
                self._fetch(*self._request_for(offset, len(view)))
            self._spool.seek(offset)
            count = self._spool.readinto(view[: held[1] - offset])
            if self._expected and offset + count == self._expected[-1][1]:
                self._expected = []
            return count

    def _request_for(self, offset: int, size: int) -> tuple[int, int]:
        expected = (0, self.size) if self._is_read_whole else _around(self._expected, offset)
        start, stop = expected or (offset, offset + max(size, _SMALLEST_REQUEST))
        start = offset - (offset - start) % _LARGEST_REQUEST
        after = bisect.bisect(self._held, (offset,))
        gap_start = self._held[after - 1][1] if after else 0
        gap_stop = self._held[after][0] if after < len(self._held) else self.size
        return max(start, gap_start), min(stop, start + _LARGEST_REQUEST, gap_stop)

    def _fetch(self, start: int, stop: int) -> None:
        """At least the first byte. A response that breaks off after that is no failure, since the rest is asked for."""

        def attempt() -> None:
            try:
                for piece in self._object.read(start, stop, self._size):
                    self._keep(piece)
            except Exception as error:
                if isinstance(error, TensorzipError) or self._size is None or not _around(self._held, start):
                    raise
            if self._size != 0 and not _around(self._held, start):
                raise ConnectionError("the server did not send the bytes that were asked for")

        transfers.retrying(self.name, attempt)

    def _keep(self, piece: transfers.Piece) -> None:
        for known, now in (self._size, piece.size), (self._mark, piece.mark):
            if known is not None and now is not None and known != now:
                raise TensorzipError(f"{str(self.name)!r} changed while it was being read")
        self._size, self._mark = piece.size if self._size is None else self._size, self._mark or piece.mark
        if self._size is not None and piece.offset + len(piece.data) > self._size:
            raise transfers.RefusalError(errno.EIO, "the server sent more than the object holds")
        if piece.data:
            self._spool.seek(piece.offset)
            try:
                write_all(self._spool, piece.data)
            except OSError as error:
                raise transfers.RefusalError(error.errno, f"{error.strerror} in {tempfile.gettempdir()}") from None
            self._held = _merged([*self._held, (piece.offset, piece.offset + len(piece.data))])
            self._kept += len(piece.data)
            if self._progress and self._is_read_whole:
                self._progress(self._kept, self._size or self._kept)

    def close(self) -> None:
        self._stack.close()
        super().close()


def _merged(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, stop in sorted(ranges):
        if merged and merged[-1][1] >= start:
            merged[-1] = merged[-1][0], max(merged[-1][1], stop)
        else:
            merged.append((start, stop))
    return merged


def _around(ranges: list[tuple[int, int]], offset: int) -> tuple[int, int] | None:
    after = bisect.bisect(ranges, (offset + 1,))
    return ranges[after - 1] if after and offset < ranges[after - 1][1] else None

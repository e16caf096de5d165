"""Writing an archive from start to end, with no seeking and only a few chunks in memory."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from tensorzip import frame
from tensorzip import threads as pool
from tensorzip.archive import delta, index
from tensorzip.archive.duplicates import Duplicates
from tensorzip.archive.index import Blob, Entry, Index
from tensorzip.chunks import Encoder
from tensorzip.dtypes import Source
from tensorzip.grid import Region
from tensorzip.io.streams import write_all
from tensorzip.wire import Bytes


class Item(NamedTuple):
    name: str | None  # None for bytes that are only part of a packed file.
    source: Source
    attributes: dict[str, Any] | None = None
    is_transposed: bool = False


class _Part(NamedTuple):
    """A frame's header or one of its chunks."""

    blob: Blob
    pieces: tuple[Bytes, ...]
    raw_bytes: int = 0
    digest: str | None = None


class Writer:
    def __init__(
        self,
        file: BinaryIO,
        quality: int,
        base: delta.Base | None,
        backend: str,
        threads: int | None,
        *,
        packs_file: bool = False,
        progress: Callable[[int], object] | None = None,
    ) -> None:
        self.index = Index(file=[] if packs_file else None)
        self._file, self._base, self._threads, self._progress = file, base, threads, progress
        self._plan = partial(Encoder, quality=quality, backend=backend, in_order=packs_file)
        self._duplicates = Duplicates(threads)
        self._position = 0
        self._write(index.LEAD)

    def add(self, item: Item) -> None:
        """Store a tensor, which may change or go once this returns."""
        tasks = list(self._tasks(item, will_stay=False))
        pool.run(_call, tasks, len(tasks) - 1, self._threads, self._append)

    def add_all(self, items: Iterable[Item]) -> None:
        """Store tensors that stay as they are until `finish`. Threads work on several at once, so small ones share."""
        tasks = (task for item in items for task in self._tasks(item, will_stay=True))
        pool.run(_call, tasks, sys.maxsize, self._threads, self._append)

    def finish(self) -> None:
        for blob in self.index.blobs:
            if not any(blob.digests):
                blob.base = None
            elif self._base:
                self.index.base = self._base.label
        self._write(index.pack(self.index, self._position))

    def _tasks(self, item: Item, will_stay: bool) -> Iterator[Callable[[], _Part]]:
        encoder = self._plan(item.source.dtype, tuple(item.source.shape), attributes=item.attributes)
        header, blobs = encoder.header, self.index.blobs
        number = self._duplicates.find_or_add(header, item.source, len(blobs), will_stay)
        if item.name is not None:
            self.index.tensors[item.name] = Entry(number, item.is_transposed)
        if self.index.file is not None:
            self.index.file.append(number)
        if number < len(blobs):
            if self._progress:
                self._progress(header.nbytes)
            return

        base = self._base.find(item.name, header) if self._base and not item.is_transposed else None
        blobs.append(blob := Blob(base=None if base is None else item.name))

        def encode(number: int, region: Region) -> _Part:
            values = item.source[region]
            chunk, digest = (
                (encoder.encode(values), None) if base is None else delta.encode(encoder, values, base[region])
            )
            return _Part(blob, frame.pack_chunk(header, number, chunk), values.nbytes, digest)

        yield partial(_Part, blob, (header.packed,))
        yield from (partial(encode, *task) for task in header.regions())

    def _append(self, part: _Part) -> None:
        if part.blob.sizes and part.blob.base is not None:
            part.blob.digests.append(part.digest)
        part.blob.sizes.append(sum(map(len, part.pieces)))
        for piece in part.pieces:
            self._write(piece)
        if self._progress:
            self._progress(part.raw_bytes)

    def _write(self, data: Bytes) -> None:
        write_all(self._file, data)
        self._position += len(data)


def _call(task: Callable[[], _Part]) -> _Part:
    return task()

"""Writing an archive from start to end, with only a few chunks in memory. The file need not be seekable."""

import functools
import io
import itertools
import math
import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tensorzip.archive.deltas.bases import Base
from tensorzip.archive.format import duplicates, index
from tensorzip.archive.format.duplicates import Duplicates
from tensorzip.archive.format.index import Entry, FrameRecord, Index
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.reader import StoredFrame
from tensorzip.backend import threads as pool
from tensorzip.codecs import checksum
from tensorzip.codecs.protocol import Chunk
from tensorzip.common import dtypes, grid, memory
from tensorzip.common.grid import Region
from tensorzip.common.lazy import Source
from tensorzip.common.wire import Bytes
from tensorzip.errors import TensorzipError, warn
from tensorzip.io import file_objects, streams
from tensorzip.tensor import frame
from tensorzip.tensor.chunked import FrameTensor
from tensorzip.tensor.encoding import Encoder, Purpose
from tensorzip.tensor.frame import Header

_WORTH_A_WRITE = 32 << 10
_LITTLE = 0.2  # Of the data. The weights are a third of a training state with Adam.


class Item(NamedTuple):
    name: str | None  # None for bytes that are only part of a packed file.
    source: Source
    attributes: dict[str, Any] | None = None
    is_transposed: bool = False
    is_spared: bool = False  # It stays exact, whatever the bound.


class _Planned(NamedTuple):
    item: Item
    encoder: Encoder
    key: duplicates.Key


class _Part(NamedTuple):
    """A frame's header or one of its chunks."""

    record: FrameRecord
    header: Header
    pieces: tuple[Bytes, ...]


class _Attempt(NamedTuple):
    """A tensor that `add` has begun, and the state of the archive before it."""

    name: str | None
    encoder: Encoder
    frames: int
    offset: int


class Writer:
    def __init__(
        self,
        file: BinaryIO,
        options: Options,
        base: Base | None,
        *,
        packs_file: bool = False,
        signature: bytes = index.SIGNATURE,
        progress: Callable[[int], object] | None = None,
    ) -> None:
        self.options, self.base = options, base
        self.index = Index(file=[] if packs_file else None, base_path=base.relative_path if base else None)
        self._base_label = base.label if base else None
        self._bytes_by_frame: dict[int, tuple[int, bool]] = {}  # With a base: raw bytes, and whether they were similar.
        self._file, self._progress = file, progress
        self._purpose = Purpose.STREAMING if packs_file else Purpose.SIZE
        self._duplicates = Duplicates()
        self._origin = _offset_in(file)
        self._offset = 0  # Where the bytes that we have begun to write end.
        self._attempt: _Attempt | None = None
        self._write([signature])
        streams.flush(file)

    def add(self, item: Item) -> None:
        """Store a tensor, which may change or go once this returns. After an error, the archive is as it was."""
        self._roll_back_failed_attempt()
        planned = self._plan(item)
        self._attempt = _Attempt(item.name, planned.encoder, len(self.index.frames), self._offset)
        self._add(planned)
        self._attempt = None

    def add_together(self, items: Sequence[Item]) -> None:
        """Store tensors that are all at hand. Threads work on several at once, so small ones share.

        Only those that begin alike are hashed, and the later ones of those wait until the first has been stored.
        """
        plans = [self._plan(item) for item in items]
        counts, firsts = Counter(each.key for each in plans), {each.key: each for each in reversed(plans)}

        def tasks_of(planned: _Planned) -> Iterator[Callable[[], _Part]]:
            digests = [b""] * planned.encoder.header.chunk_count if counts[planned.key] > 1 else None
            self._enter(planned.item, number := len(self.index.frames))
            if digests is not None:
                self._duplicates.add(planned.key, digests.copy, number)
            return self._new_frame(planned, digests)

        self._run(task for each in plans if each is firsts[each.key] for task in tasks_of(each))
        for planned in plans:
            if planned is not firsts[planned.key]:
                self._add(planned)
        self.index.tensors |= {item.name: self.index.tensors.pop(item.name) for item in items if item.name is not None}

    def add_from_files(self, items: Iterable[Item]) -> None:
        """Store tensors that can be read again with the same result, and so are hashed only if need be."""

        def tasks_of(planned: _Planned) -> Iterable[Callable[[], _Part]]:
            if self._enter_if_repeated(planned):
                return ()
            self._enter(planned.item, number := len(self.index.frames))
            self._duplicates.add(planned.key, self._reading_digests(planned), number)
            return self._new_frame(planned, None)

        self._run(task for item in items for task in tasks_of(self._plan(item)))

    def drop_base(self) -> None:
        """Tensors that come later are stored whole."""
        self.base = None

    def finish(self) -> None:
        self._roll_back_failed_attempt()
        self._warn_if_little_matched()
        if complaint := self.options.unused(self.index.tensors):  # Not an error, which would lose what was written.
            warn(complaint)
        for record in self.index.frames:
            if any(record.digests):
                self.index.base = self._base_label
            else:
                record.base = None
        if self.index.base is None:
            self.index.base_path = None
        self._write_index()

    def _write_index(self) -> None:
        self._write([index.pack(self.index, self._offset)])

    def _warn_if_little_matched(self) -> None:
        frames, total, matched = self.index.frames, 0, 0
        for number, (nbytes, is_similar) in self._bytes_by_frame.items():
            if number < len(frames):
                total, matched = total + nbytes, matched + nbytes * (is_similar or any(frames[number].digests))
        if self.base and matched < _LITTLE * total:
            share = f"only {matched / total:.0%} of the data" if matched else "nothing"
            warn(f"{share} matched the base {self.base.label!r}; the rest is stored whole")

    def _plan(self, item: Item) -> _Planned:
        source, options = item.source, self.options.for_tensor(item.name, item.source, item.is_spared)
        try:
            encoder = Encoder(source, options._replace(purpose=self._purpose), item.attributes)
        except ValueError as error:
            if type(error) is not ValueError:
                raise
            raise ValueError(f"tensor {item.name!r}: {error}") from None
        return _Planned(item, encoder, duplicates.key_of(encoder, source))

    def _add(self, planned: _Planned) -> None:
        if not self._enter_if_repeated(planned):
            number, digests = len(self.index.frames), [b""] * planned.encoder.header.chunk_count
            self._run(self._new_frame(planned, digests), len(digests))
            streams.flush(self._file)  # A forked child must not inherit bytes that it would write again.
            self._enter(planned.item, number)
            self._duplicates.add(planned.key, digests.copy, number)

    def _run(self, tasks: Iterable[Callable[[], _Part]], count: int = sys.maxsize) -> None:
        pool.run(operator.call, tasks, count, self.options.threads, self._append)

    def _reading_digests(self, planned: _Planned) -> duplicates.Digests:
        return partial(duplicates.read_digests, planned.encoder, planned.item.source, self.options.threads)

    def _enter_if_repeated(self, planned: _Planned) -> bool:
        if (number := self._duplicates.find(planned.key, self._reading_digests(planned))) is None:
            return False
        self._enter(planned.item, number)
        if self._progress:
            self._progress(planned.encoder.header.nbytes)
        return True

    def _new_frame(self, planned: _Planned, digests: list[bytes] | None) -> Iterator[Callable[[], _Part]]:
        """The tasks that make the next frame. They fill `digests` from the very copies that they encode."""
        (item, encoder, _), header, frames = planned, planned.encoder.header, self.index.frames
        match = None
        if self.base and item.name is not None and not item.is_transposed:
            match = self.base.matcher.find(item.name, item.source)
        if self.base:
            self._bytes_by_frame[len(frames)] = header.nbytes, bool(match and match.is_similar)
        record = FrameRecord([], match.name, [None] * header.chunk_count) if match else FrameRecord()
        frames.append(record)
        stored = None if encoder.bound else _stored_alike(item.source, header)

        def encode(number: int, region: Region) -> Chunk:
            values = item.source[region]
            if digests is not None:
                digests[number] = duplicates.digest(values := memory.snapshot(values))
            if stored and stored.was_rounded(number):  # Stored exactly, it would grow and no longer say it is lossy.
                return stored.read_chunk(number)._replace(values_crc=checksum.of_values(dtypes.little_endian(values)))
            box = match and grid.clip(grid.box(header.shape, header.chunk_shape, number), match.source.shape)
            if match is None or box is None or not all(grid.shape_of(box, match.source.shape)):
                return encoder.encode(values)
            chunk = encoder.encode(values, match.source[box or ...])
            record.digests[number] = chunk.base_digest
            return chunk

        return _tasks(record, header, encode)

    def _enter(self, item: Item, number: int) -> None:
        if item.name is not None:
            self.index.tensors[item.name] = Entry(number, item.is_transposed)
        if self.index.file is not None:
            self.index.file.append(number)

    def _append(self, part: _Part) -> None:
        sizes, header = part.record.sizes, part.header
        sizes.append(self._write(part.pieces))
        if self._progress and len(sizes) > 1:
            self._progress(math.prod(header.shape_of_chunk(len(sizes) - 2)) * header.stored_dtype.itemsize)

    def _write(self, pieces: Sequence[Bytes]) -> int:
        self._offset += (size := sum(map(len, pieces)))
        for piece in [b"".join(pieces)] if size < _WORTH_A_WRITE else pieces:
            file_objects.write_all(self._file, piece)
        return size

    def _roll_back_failed_attempt(self) -> None:
        """Not at once but before the next write, by when a full disk may have room again."""
        attempt, frames = self._attempt, self.index.frames
        if attempt and attempt.name not in self.index.tensors:
            if self._offset == attempt.offset or self._truncate(attempt.offset):
                del frames[attempt.frames :]
                self._offset = attempt.offset
            elif self._offset == attempt.offset + sum(frames[-1].sizes):
                self._pad(frames[-1], attempt.encoder)
            else:
                raise TensorzipError(
                    f"writing {attempt.name!r} failed part way, and this stream cannot be rewound to mend the archive"
                )
        self._attempt = None

    def _truncate(self, offset: int) -> bool:
        """Only a file that ends with what we wrote. Some, such as a gzip file, can tell but not seek."""
        if self._origin is None:
            return False
        self._file.flush()
        with suppress(OSError, ValueError):
            here = self._file.tell()
            if offset <= self._file.seek(0, io.SEEK_END) - self._origin <= self._offset:
                self._file.truncate(self._origin + offset)
                self._file.seek(self._origin + offset)
                return True
            self._file.seek(here)
        return False

    def _pad(self, record: FrameRecord, encoder: Encoder) -> None:
        """Finish with zeros a frame that cannot be taken back. No name will refer to it."""
        header, written = encoder.header, max(len(record.sizes) - 1, 0)
        record.digests[written:] = [None] * len(record.digests[written:])
        zeros = functools.cache(lambda shape: encoder.encode(np.zeros(shape, header.dtype)))
        tasks = _tasks(record, header, lambda number, region: zeros(header.shape_of_chunk(number)))
        for task in itertools.islice(tasks, len(record.sizes), None):
            self._append(task())


def _stored_alike(source: Source, header: Header) -> StoredFrame | None:
    """The frame in another archive that a tensor is read from, if its chunks would fit under this header."""
    if not isinstance(source, FrameTensor) or not isinstance(stored := source.frame, StoredFrame):
        return None
    return stored if (stored.header.chunk_shape, stored.header.sub_filter_axis) == (header.chunk_shape, None) else None


def _offset_in(file: BinaryIO) -> int | None:
    return file.tell() if streams.can_seek(file) else None


def _tasks(record: FrameRecord, header: Header, encode: frame.EncodeRegion) -> Iterator[Callable[[], _Part]]:
    def make_part(write: Callable[[], tuple[Bytes, ...]]) -> _Part:
        return _Part(record, header, write())

    return (partial(make_part, write) for write in frame.part_writers(header, encode))

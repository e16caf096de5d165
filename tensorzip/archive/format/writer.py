"""Writing an archive from start to end, with only a few chunks in memory. The file need not be seekable."""

import functools
import io
import itertools
import math
import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np

from tensorzip.archive.deltas.bases import Base
from tensorzip.archive.format import blocks, duplicates, index, labels
from tensorzip.archive.format.duplicates import Duplicates
from tensorzip.archive.format.head import Head
from tensorzip.archive.format.index import Entry, FrameRecord, Index
from tensorzip.archive.format.members import Member
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.reader import StoredFrame
from tensorzip.backend import threads as pool
from tensorzip.codecs import checksum
from tensorzip.codecs.protocol import Chunk
from tensorzip.common import dtypes, grid, lazy, memory
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Region
from tensorzip.common.lazy import Source
from tensorzip.common.wire import Bytes
from tensorzip.errors import TensorzipError, warn
from tensorzip.io import file_objects, streams
from tensorzip.io.ranges import RandomReader
from tensorzip.tensor import encoding, frame
from tensorzip.tensor.chunked import FrameTensor
from tensorzip.tensor.encoding import Encoder, Purpose
from tensorzip.tensor.frame import Header

_WORTH_A_WRITE = 32 << 10
_NAME_THE_BASE_EVERY = 1 << 20  # Bytes. Often enough to outlast damage, and seldom enough to cost nothing.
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


# Any thread may call a task. What it returns does the writing, and is called in order.
_Task: TypeAlias = Callable[[], Callable[[], None]]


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
        is_new: bool = True,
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
        self._last_written = FrameRecord()  # The frame that the next label follows.
        self._early_labels: list[dict[str, Any]] = []  # They wait for the first frame.
        self._base_is_named_at = -_NAME_THE_BASE_EVERY
        if is_new:
            self._write([bytes(Head())])
            streams.flush(file)

    def has(self, name: str) -> bool:
        return name in self.index.tensors

    def names(self) -> Iterator[str]:
        return iter(list(self.index.tensors))

    def count(self) -> int:
        return len(self.index.tensors)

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

        def tasks_of(planned: _Planned) -> Iterator[_Task]:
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

    def add_from_files(self, items: Iterable[Item | Member]) -> None:
        """Store tensors that can be read again with the same result, and so are hashed only if need be.

        In a folder, each member comes after the items that are its bytes.
        """

        def tasks_of(item: Item | Member) -> Iterable[_Task]:
            if isinstance(item, Member):
                member = item._replace(frames=None if item.frames is None else self.index.file)
                self.index.file = []
                return [lambda: partial(self.add_member, member)]
            if (number := self._find_repeated(planned := self._plan(item))) is not None:
                self._enter(item, number)
                return [lambda: partial(self._label_repeat, item.name, item.is_transposed, number)]
            self._enter(item, number := len(self.index.frames))
            self._duplicates.add(planned.key, self._reading_digests(planned), number)
            return self._new_frame(planned, None)

        self._run(task for item in items for task in tasks_of(item))
        if self.index.folder is not None:
            self.index.file = None

    def add_member(self, member: Member) -> None:
        """A file or a subfolder of a packed folder, whose frames have been written."""
        self.index.folder = self.index.folder or []
        self.index.folder.append(member)
        self._label_packed("member", member._replace(frames=member.frames and self._offsets(member.frames)))

    def copy(self, source: RandomReader, old: FrameRecord, names: Mapping[str, bool]) -> int:
        """A frame as it is stored in another archive, under names that each say whether it is transposed."""
        number, starts = len(self.index.frames), itertools.accumulate(old.sizes, initial=old.offset)
        self.index.frames.append(record := FrameRecord([], old.base, old.digests))
        for start, size in zip(starts, old.sizes, strict=False):
            self._write_part(record, len(old.sizes), _facts_of_first(names), [source.read(start, size)])
        self._enter_copy(number, names)
        return number

    def copy_without_base(self, old: StoredFrame, names: Mapping[str, bool]) -> None:
        """Like `copy`, but the chunks that are deltas are encoded afresh. Those are never the rounded ones."""
        header, source, number = old.header, FrameTensor(old, 1, None), len(self.index.frames)
        options = encoding.Options(sub_filter_axis=header.sub_filter_axis, chunks=header.chunk_shape)
        encoder = functools.cache(lambda: Encoder(source, options))

        def encode(chunk: int, region: Region) -> Chunk:
            return old.read_chunk(chunk) if old.digest_of(chunk) is None else encoder().encode(source[region])

        self.index.frames.append(record := FrameRecord())
        self._run(self._tasks(record, header, encode, _facts_of_first(names)), header.chunk_count)
        self._enter_copy(number, names)

    def _enter_copy(self, number: int, names: Mapping[str, bool]) -> None:
        """The frame's own label has the first name."""
        for name, is_transposed in itertools.islice(names.items(), 1, None):
            self._label_repeat(name, is_transposed, number)
        self.index.tensors |= {name: Entry(number, is_transposed) for name, is_transposed in names.items()}

    def name_base(self, label: str, path: str | None) -> None:
        """For the deltas that are copied."""
        self._base_label, self.index.base_path = label, path

    def drop_base(self) -> None:
        """Tensors that come later are stored whole."""
        self.base = None

    def finish(self) -> None:
        self._roll_back_failed_attempt()
        self._warn_if_little_matched()
        if complaint := self.options.unused(self.has):  # Not an error, which would lose what was written.
            warn(complaint)
        for record in self.index.frames:
            if any(record.digests):
                self.index.base = self._base_label
            else:
                record.base = None
        if self.index.base is None:
            self.index.base_path = None
        elif self.base:
            self.base.check_not_replaced()
        self._write_index()

    def _write_index(self) -> None:
        if self.index.file is not None:
            self._label_packed("file", self._offsets(self.index.file))
        self._write([blocks.pack(index.lists(self.index) | index.properties(self.index), self._offset)[0]])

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
        if (number := self._find_repeated(planned)) is not None:
            self._label_repeat(planned.item.name, planned.item.is_transposed, number)
            streams.flush(self._file)
            self._enter(planned.item, number)
        else:
            number, digests = len(self.index.frames), [b""] * planned.encoder.header.chunk_count
            self._run(self._new_frame(planned, digests), len(digests))
            streams.flush(self._file)  # A forked child must not inherit bytes that it would write again.
            self._enter(planned.item, number)
            self._duplicates.add(planned.key, digests.copy, number)

    def _run(self, tasks: Iterable[_Task], count: int = sys.maxsize) -> None:
        pool.run(lambda task: task(), tasks, count, self.options.threads, operator.call)

    def _reading_digests(self, planned: _Planned) -> duplicates.Digests:
        return partial(duplicates.read_digests, planned.encoder, planned.item.source, self.options.threads)

    def _find_repeated(self, planned: _Planned) -> int | None:
        number = self._duplicates.find(planned.key, self._reading_digests(planned))
        if number is not None and self._progress:
            self._progress(planned.encoder.header.nbytes)
        return number

    def _new_frame(self, planned: _Planned, digests: list[bytes] | None) -> Iterator[_Task]:
        """The tasks that make the next frame. They fill `digests` from the very copies that they encode."""
        (item, encoder, _), header, frames = planned, planned.encoder.header, self.index.frames
        match = None
        if self.base and item.name is not None and not item.is_transposed:
            match = self.base.matcher.find(item.name, item.source)
            from tensorzip.tensor import chunk_cache

            match = match and match._replace(source=chunk_cache.for_boxes(match.source, header.chunk_shape))
        if self.base:
            self._bytes_by_frame[len(frames)] = header.nbytes, bool(match and match.is_similar)
        record = FrameRecord([], match.name, [None] * header.chunk_count) if match else FrameRecord()
        frames.append(record)
        stored = None if encoder.bound else _stored_alike(item.source, header)
        ready: dict[int, Array] = {}

        def encode(number: int, region: Region) -> Chunk:
            values = ready.pop(number) if number in ready else item.source[region]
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

        tasks = self._tasks(record, header, encode, _facts(item.name, item.is_transposed))
        return _reading_ahead(tasks, header, item.source, ready) if lazy.is_foreign(item.source) else tasks

    def _enter(self, item: Item, number: int) -> None:
        if item.name is not None:
            self.index.tensors[item.name] = Entry(number, item.is_transposed)
        if self.index.file is not None:
            self.index.file.append(number)

    def _tasks(
        self, record: FrameRecord, header: Header, encode: frame.EncodeRegion, facts: dict[str, Any]
    ) -> Iterator[_Task]:
        def write(pieces: Sequence[Bytes]) -> None:
            self._write_part(record, header.chunk_count + 1, facts, pieces)
            if self._progress and len(record.sizes) > 1:
                self._progress(math.prod(header.shape_of_chunk(len(record.sizes) - 2)) * header.stored_dtype.itemsize)

        def make(part: Callable[[], tuple[Bytes, ...]]) -> Callable[[], None]:
            return partial(write, part())

        return (partial(make, part) for part in frame.part_writers(header, encode))

    def _write_part(self, record: FrameRecord, parts: int, facts: dict[str, Any], pieces: Sequence[Bytes]) -> None:
        """A frame's header or one of its chunks. The last takes the frame's label with it."""
        size, label = sum(map(len, pieces)), b""
        if not record.sizes:
            record.offset = self._offset
        if len(record.sizes) == parts - 1:
            label = labels.pack(self._offset + size, facts | self._delta_facts(record))
        self._write([*pieces, label])
        record.sizes.append(size)
        if label:
            record.label_bytes, self._last_written = len(label), record
            while self._early_labels:
                self._label(self._early_labels.pop())

    def _delta_facts(self, record: FrameRecord) -> dict[str, Any]:
        if not any(record.digests):
            return {}
        facts: dict[str, Any] = {"delta": [record.base, record.digests]}
        if self._offset - self._base_is_named_at >= _NAME_THE_BASE_EVERY:
            facts["base"], self._base_is_named_at = [self._base_label, self.index.base_path], self._offset
        return facts

    def _label_repeat(self, name: str | None, is_transposed: bool, number: int) -> None:
        if name is not None:
            self._label(_facts(name, is_transposed) | {"frame": self.index.frames[number].offset})

    def _label_packed(self, kind: str, description: Any) -> None:
        self._label({kind: description} | ({} if self.index.names_all else {"names_all": False}))

    def _label(self, facts: dict[str, Any]) -> None:
        if self._last_written.sizes:
            self._last_written.label_bytes += self._write([labels.pack(self._offset, facts)])
        else:
            self._early_labels.append(facts)

    def _offsets(self, numbers: list[int]) -> list[int]:
        return [self.index.frames[number].offset for number in numbers]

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
                self._offset, self._last_written = attempt.offset, frames[-1] if frames else FrameRecord()
                if frames:
                    frames[-1].label_bytes -= max(frames[-1].end - attempt.offset, 0)
            elif self._offset == frames[-1].end:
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
        tasks = self._tasks(record, header, lambda number, region: zeros(header.shape_of_chunk(number)), {})
        for task in itertools.islice(tasks, len(record.sizes), None):
            task()()


def _reading_ahead(tasks: Iterator[_Task], header: Header, source: Source, ready: dict[int, Array]) -> Iterator[_Task]:
    """The same tasks, with each chunk's values put in `ready` by the thread that deals them out."""
    yield next(tasks)  # The header's.
    for task, (number, region) in zip(tasks, header.regions(), strict=True):
        ready[number] = source[region]
        yield task


def _stored_alike(source: Source, header: Header) -> StoredFrame | None:
    """The frame in another archive that a tensor is read from, if its chunks would fit under this header."""
    if not isinstance(source, FrameTensor) or not isinstance(stored := source.frame, StoredFrame):
        return None
    return stored if (stored.header.chunk_shape, stored.header.sub_filter_axis) == (header.chunk_shape, None) else None


def _offset_in(file: BinaryIO) -> int | None:
    return file.tell() if streams.can_seek(file) else None


def _facts(name: str | None, is_transposed: bool) -> dict[str, Any]:
    return {} if name is None else {"name": name, "transposed": True} if is_transposed else {"name": name}


def _facts_of_first(names: Mapping[str, bool]) -> dict[str, Any]:
    return _facts(*next(iter(names.items()), (None, False)))

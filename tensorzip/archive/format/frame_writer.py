"""Putting frames and their labels in an archive's file, in order. The file need not be seekable."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, BinaryIO, TypeAlias

from tensorzip.archive.format import batches, labels
from tensorzip.archive.format.index import FrameRecord
from tensorzip.archive.format.planning import NewFrame
from tensorzip.common.wire import Bytes
from tensorzip.io import file_objects, streams
from tensorzip.tensor import frame
from tensorzip.tensor.frame import Header

_WORTH_A_WRITE = 32 << 10
_NAME_THE_BASE_EVERY = 1 << 20  # Bytes. Often enough to outlast damage, and seldom enough to cost nothing.

# Any thread may call a task. What it returns does the writing, and is called in order.
Task: TypeAlias = Callable[[], Callable[[], None]]


class FrameWriter:
    """It notes in each frame's record what has been written of it."""

    def __init__(self, file: BinaryIO, progress: Callable[[int], object] | None) -> None:
        self.file, self.progress = file, progress
        self.origin = file.tell() if streams.can_seek(file) else None  # Where in the file the archive starts.
        self.offset = 0  # Where the bytes that we have begun to write end.
        self.last_written = FrameRecord()  # The frame that the next label follows.
        self.base_label: str | None = None
        self.base_path: str | None = None
        self._early_labels: list[dict[str, Any]] = []  # They wait for the first frame.
        self._base_is_named_at = -_NAME_THE_BASE_EVERY

    def write(self, pieces: Sequence[Bytes]) -> int:
        self.offset += (size := sum(map(len, pieces)))
        for piece in [b"".join(pieces)] if size < _WORTH_A_WRITE else pieces:
            file_objects.write_all(self.file, piece)
        return size

    def label(self, facts: dict[str, Any]) -> None:
        """One more, after the last frame."""
        if self.last_written.sizes:
            self.last_written.label_bytes += self.write([labels.pack(self.offset, facts)])
        else:
            self._early_labels.append(facts)

    def as_tasks(self, work: Iterable[NewFrame | Task], quality: int) -> Iterator[Task]:
        """Frames become tasks, of which small frames that follow one another share one."""
        batch: list[NewFrame] = []
        nbytes = 0
        for each in work:
            if isinstance(each, NewFrame) and each.can_join_a_batch:
                batch.append(each)
                nbytes += each.header.nbytes
                if nbytes < batches.BYTES and len(batch) < batches.MOST_FRAMES:
                    continue
                others: Iterable[Task] = ()
            else:
                others = self._tasks_of(each) if isinstance(each, NewFrame) else [each]
            if batch:
                yield partial(self._encode_batch, batch, quality)
                batch, nbytes = [], 0
            yield from others
        if batch:
            yield partial(self._encode_batch, batch, quality)

    def _tasks_of(self, new: NewFrame) -> Iterator[Task]:
        tasks = self.tasks(new.record, new.header, new.encode, labels.naming(new.item.name, new.item.is_transposed))
        yield next(tasks)  # The header's.
        for task, (number, region) in zip(tasks, new.header.regions(), strict=True):
            new.prepare(number, region)
            yield task

    def tasks(
        self, record: FrameRecord, header: Header, encode: frame.EncodeRegion, facts: dict[str, Any]
    ) -> Iterator[Task]:
        """One for a frame's header, and one for each chunk."""

        def write(pieces: Sequence[Bytes]) -> None:
            self.write_part(record, header.chunk_count + 1, facts, pieces)
            if self.progress and len(record.sizes) > 1:
                self.progress(math.prod(header.shape_of_chunk(len(record.sizes) - 2)) * header.stored_dtype.itemsize)

        def make(part: Callable[[], tuple[Bytes, ...]]) -> Callable[[], None]:
            return partial(write, part())

        return (partial(make, part) for part in frame.part_writers(header, encode))

    def write_part(self, record: FrameRecord, parts: int, facts: dict[str, Any], pieces: Sequence[Bytes]) -> None:
        """A frame's header or one of its chunks. The last takes the frame's labels with it."""
        size, label = sum(map(len, pieces)), b""
        if not record.sizes:
            record.offset = self.offset
        if len(record.sizes) == parts - 1:
            label = self._labels_at(self.offset + size, facts | self._delta_facts(record))
        self.write([*pieces, label])
        record.sizes.append(size)
        if label:
            record.label_bytes, self.last_written = len(label), record

    def _encode_batch(self, batch: list[NewFrame], quality: int) -> Callable[[], None]:
        """The task for frames that have one chunk each and are not deltas."""
        encoded = zip(batch, NewFrame.encode_batch(batch, quality), strict=True)
        return partial(self._write_batch, batch, [frame.pack_chunk(each.header, 0, chunk) for each, chunk in encoded])

    def _write_batch(self, batch: list[NewFrame], chunks: list[tuple[Bytes, Bytes, Bytes]]) -> None:
        pieces: list[Bytes] = []
        sizes, offset = [], self.offset
        for each, (prefix, encoded, crc) in zip(batch, chunks, strict=True):
            header, size = each.header.packed, len(prefix) + len(encoded) + len(crc)
            end = offset + len(header) + size
            label = self._labels_at(end, labels.naming(each.item.name, each.item.is_transposed))
            pieces += header, prefix, encoded, crc, label
            sizes.append([len(header), size])
            each.record.offset, each.record.label_bytes, offset = offset, len(label), end + len(label)
        self.write([b"".join(pieces)])
        for each, written in zip(batch, sizes, strict=True):  # Only now, as a rollback goes by them.
            each.record.sizes = written
        self.last_written = batch[-1].record
        if self.progress:
            self.progress(sum(each.header.nbytes for each in batch))

    def _labels_at(self, offset: int, facts: dict[str, Any]) -> bytes:
        """A frame's own label, and any that have been waiting for a frame."""
        packed = labels.pack(offset, facts)
        while self._early_labels:
            packed += labels.pack(offset + len(packed), self._early_labels.pop())
        return packed

    def _delta_facts(self, record: FrameRecord) -> dict[str, Any]:
        if not any(record.digests):
            return {}
        facts: dict[str, Any] = {"delta": [record.base, record.digests]}
        if self.offset - self._base_is_named_at >= _NAME_THE_BASE_EVERY:
            facts["base"], self._base_is_named_at = [self.base_label, self.base_path], self.offset
        return facts

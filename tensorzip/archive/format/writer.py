"""Writing an archive from start to end, with only a few chunks in memory. Equal tensors are stored once."""

import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, BinaryIO

from tensorzip.archive.deltas.bases import Base
from tensorzip.archive.format import blocks, duplicates, index, labels, rollback
from tensorzip.archive.format.duplicates import Duplicates
from tensorzip.archive.format.frame_writer import FrameWriter, Task
from tensorzip.archive.format.head import Head
from tensorzip.archive.format.index import Entry, FrameRecord, Index
from tensorzip.archive.format.members import Member
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.planning import Item, NewFrame, Plan, Planner
from tensorzip.archive.format.reader import StoredFrame
from tensorzip.backend import threads as pool
from tensorzip.codecs.protocol import Chunk
from tensorzip.common.grid import Region
from tensorzip.errors import warn
from tensorzip.io import streams
from tensorzip.io.ranges import RandomReader
from tensorzip.tensor import encoding
from tensorzip.tensor.chunked import FrameTensor
from tensorzip.tensor.encoding import Encoder, Purpose

_LITTLE = 0.2  # Of the data. The weights are a third of a training state with Adam.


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
        self.index = Index(file=[] if packs_file else None)
        self._out = FrameWriter(file, progress)
        self._planner = Planner(options, Purpose.STREAMING if packs_file else Purpose.SAVING)
        self._duplicates = Duplicates()
        self._attempt: rollback.Attempt | None = None
        self._bytes_by_frame: dict[int, tuple[int, bool]] = {}  # With a base: raw bytes, and whether they were similar.
        if base:
            self.name_base(base.label, base.relative_path)
        if is_new:
            self._out.write([bytes(Head())])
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
        plan = self._planner.plan(item)
        self._attempt = rollback.Attempt(item.name, plan.encoder, len(self.index.frames), self._out.offset)
        self._store_alone(plan)
        self._attempt = None

    def add_together(self, items: Sequence[Item]) -> None:
        """Store tensors that are all at hand. Threads work on several at once, so small ones share.

        Only those that begin alike are hashed, and the later ones of those wait until the first has been stored.
        """
        firsts: dict[duplicates.Key, Plan] = {}
        later = [plan for plan in map(self._planner.plan, items) if firsts.setdefault(plan.key, plan) is not plan]
        shared = {plan.key for plan in later}

        def begin(plan: Plan) -> NewFrame:
            digests = [b""] * plan.encoder.header.chunk_count if plan.key in shared else None
            self._enter(plan.item, number := len(self.index.frames))
            if digests is not None:
                self._duplicates.add(plan.key, digests.copy, number)
            return self._new_frame(plan, digests)

        self._store(map(begin, firsts.values()))
        for plan in later:
            self._store_alone(plan)
        if later:  # The names keep their order.
            entries = self.index.tensors
            entries |= {item.name: entries.pop(item.name) for item in items if item.name is not None}

    def add_from_files(self, items: Iterable[Item | Member]) -> None:
        """Store tensors that can be read again with the same result, and so are hashed only if need be.

        In a folder, each member comes after the items that are its bytes.
        """

        def begin(item: Item | Member) -> NewFrame | Task:
            if isinstance(item, Member):
                member = item._replace(frames=None if item.frames is None else self.index.file)
                self.index.file = []
                return lambda: partial(self.add_member, member)
            if (repeated := self._find_repeated(plan := self._planner.plan(item))) is not None:
                self._enter(item, repeated)
                return lambda: partial(self._label_repeat, item.name, item.is_transposed, repeated)
            self._enter(item, number := len(self.index.frames))
            self._duplicates.add(plan.key, self._reading_digests(plan), number)
            return self._new_frame(plan, None)

        self._store(map(begin, items))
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
            self._out.write_part(record, len(old.sizes), _facts_of_first(names), [source.read(start, size)])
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
        self._store(self._out.tasks(record, header, encode, _facts_of_first(names)), header.chunk_count)
        self._enter_copy(number, names)

    def _enter_copy(self, number: int, names: Mapping[str, bool]) -> None:
        """The frame's own label has the first name."""
        for name, is_transposed in itertools.islice(names.items(), 1, None):
            self._label_repeat(name, is_transposed, number)
        self.index.tensors |= {name: Entry(number, is_transposed) for name, is_transposed in names.items()}

    def name_base(self, label: str | None, path: str | None) -> None:
        """In labels and in the index, if any frame turns out to be a delta."""
        self._out.base_label, self._out.base_path, self.index.base_path = label, path, path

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
                self.index.base = self._out.base_label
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
        self._out.write([blocks.pack(index.lists(self.index) | index.properties(self.index), self._out.offset)[0]])

    def _warn_if_little_matched(self) -> None:
        frames, total, matched = self.index.frames, 0, 0
        for number, (nbytes, is_similar) in self._bytes_by_frame.items():
            if number < len(frames):
                total, matched = total + nbytes, matched + nbytes * (is_similar or any(frames[number].digests))
        if self.base and self.options.warns_of_base and matched < _LITTLE * total:
            share = f"only {matched / total:.0%} of the data" if matched else "nothing"
            warn(f"{share} matched the base {self.base.label!r}; the rest is stored whole")

    def _store_alone(self, plan: Plan) -> None:
        """The name is entered only once all is written."""
        if (number := self._find_repeated(plan)) is not None:
            self._label_repeat(plan.item.name, plan.item.is_transposed, number)
            streams.flush(self._out.file)
            self._enter(plan.item, number)
        else:
            number, digests = len(self.index.frames), [b""] * plan.encoder.header.chunk_count
            self._store([self._new_frame(plan, digests)], len(digests))
            streams.flush(self._out.file)  # A forked child must not inherit bytes that it would write again.
            self._enter(plan.item, number)
            self._duplicates.add(plan.key, digests.copy, number)

    def _store(self, work: Iterable[NewFrame | Task], count: int = sys.maxsize) -> None:
        tasks = self._out.as_tasks(work, self.options.quality)
        pool.run(lambda task: task(), tasks, count, self.options.threads, operator.call)

    def _reading_digests(self, plan: Plan) -> duplicates.Digests:
        return partial(duplicates.read_digests, plan.encoder, plan.item.source, self.options.threads)

    def _find_repeated(self, plan: Plan) -> int | None:
        number = self._duplicates.find(plan.key, self._reading_digests(plan))
        if number is not None and self._out.progress:
            self._out.progress(plan.encoder.header.nbytes)
        return number

    def _new_frame(self, plan: Plan, digests: list[bytes] | None) -> NewFrame:
        item, match = plan.item, None
        if self.base:
            if item.name is not None and not item.is_transposed:
                match = self.base.matcher.find(item.name, item.source)
            self._bytes_by_frame[len(self.index.frames)] = plan.encoder.header.nbytes, bool(match and match.is_similar)
        new = NewFrame(plan, match, digests)
        self.index.frames.append(new.record)
        return new

    def _enter(self, item: Item, number: int) -> None:
        if item.name is not None:
            self.index.tensors[item.name] = Entry(number, item.is_transposed)
        if self.index.file is not None:
            self.index.file.append(number)

    def _label_repeat(self, name: str | None, is_transposed: bool, number: int) -> None:
        if name is not None:
            self._out.label(labels.naming(name, is_transposed) | {"frame": self.index.frames[number].offset})

    def _label_packed(self, kind: str, description: Any) -> None:
        self._out.label({kind: description} | ({} if self.index.names_all else {"names_all": False}))

    def _offsets(self, numbers: list[int]) -> list[int]:
        return [self.index.frames[number].offset for number in numbers]

    def _roll_back_failed_attempt(self) -> None:
        """Not at once but before the next write, by when a full disk may have room again."""
        if self._attempt:
            rollback.roll_back(self._attempt, self._out, self.index)
        self._attempt = None


def _facts_of_first(names: Mapping[str, bool]) -> dict[str, Any]:
    return labels.naming(*next(iter(names.items()), (None, False)))

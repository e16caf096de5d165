"""The file that an archive was packed from: writing it out, or reading it by offset without doing so."""

import bisect
import itertools
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np

from tensorzip.archive.format.members import Member
from tensorzip.archive.format.reader import Reader
from tensorzip.common import dtypes, grid, memory
from tensorzip.common.dtypes import Array
from tensorzip.errors import TensorzipError
from tensorzip.io.file_objects import write_all
from tensorzip.io.ranges import RandomReader
from tensorzip.tensor import decoding
from tensorzip.tensor.decoding import Task
from tensorzip.tensor.frame import Frame


class Run(NamedTuple):
    """Bytes that lie together in a packed file: a chunk, or a whole frame if its chunks are not in that order."""

    frame: Frame
    chunk: int | None
    nbytes: int


def open_parts(reader: Reader, member: Member | None = None) -> list[Frame]:
    """The frames of the packed file, or of one file in the packed folder."""
    numbers = reader.index.file if member is None else member.frames
    if numbers is None:
        if reader.index.folder is not None:
            raise TensorzipError("this holds a folder, not one file")
        raise TensorzipError("this holds tensors, not a file; `tensorzip convert` writes them in another format")
    reader.require_base()
    names = {} if member else {entry.frame: f"tensor {name!r}" for name, entry in reader.index.tensors.items()}
    whole = repr(member.path) if member else "the file"
    opened = {n: reader.frame(n, names.get(n, f"part {n} of {whole}")) for n in dict.fromkeys(numbers)}
    for part in opened.values():
        if not grid.is_in_order(part.header.shape, part.header.chunk_shape):  # It is put together in memory.
            memory.check_claim(part.header.nbytes, reader.options.max_bytes)
    return [opened[number] for number in numbers]


def check_total(reader: Reader) -> None:
    """Hold all that a packed file or folder restores to `max_bytes`. Without that, memory is no limit to a disk."""
    if reader.options.max_bytes is not None:
        uses = Counter(reader.index.packed_frames())
        total = sum(reader.frame(number).header.nbytes * count for number, count in uses.items())
        memory.check_claim(total, reader.options.max_bytes)


def runs(part: Frame) -> Iterator[Run]:
    header = part.header
    if grid.is_in_order(header.shape, header.chunk_shape):
        for number in range(header.chunk_count):
            yield Run(part, number, math.prod(header.shape_of_chunk(number)) * header.stored_dtype.itemsize)
    elif header.nbytes:
        yield Run(part, None, header.nbytes)


def restore(
    parts: list[Frame], target: BinaryIO, threads: int | None, progress: Callable[[int], object] | None
) -> None:
    def write(values: Array | None) -> None:
        if values is not None:
            write_all(target, dtypes.as_bytes(values))
            if progress:
                progress(values.nbytes)

    decoding.run((task for part in parts for task in _tasks(part)), sys.maxsize, threads, write)


def _tasks(part: Frame) -> Iterator[Task]:
    for run in runs(part):
        yield from _tasks_for_whole(part) if run.chunk is None else [Task(part, run.chunk)]


def _tasks_for_whole(part: Frame) -> Iterator[Task]:
    """It is put together first. Results come in order, so the last task's can be all of it."""
    whole = np.ndarray(part.header.shape, part.header.stored_dtype)
    *others, last = decoding.tasks_filling(part, whole)
    yield from (task._replace(then=lambda _: None) for task in others)
    yield last._replace(then=lambda _: whole)


class PackedReader(RandomReader):
    """The bytes of some frames, end to end. A read decodes only the chunks that it touches."""

    def __init__(self, parts: list[Frame], threads: int | None) -> None:
        self._threads = threads
        self._runs = [run for part in parts for run in runs(part)]
        self._starts = list(itertools.accumulate((run.nbytes for run in self._runs), initial=0))
        self._last: tuple[int, Array] | None = None  # A parser makes many small reads in one chunk.
        self.size = self._starts[-1]

    @classmethod
    def of(cls, reader: Reader, member: Member | None = None) -> Self:
        """The packed file, or one file in the packed folder."""
        return cls(open_parts(reader, member), reader.options.threads)

    def frame_at(self, offset: int) -> Frame | None:
        """The frame whose bytes begin there."""
        number = bisect.bisect_left(self._starts, offset)
        is_first = number < len(self._runs) and self._starts[number] == offset and not self._runs[number].chunk
        return self._runs[number].frame if is_first else None

    def read_into(self, offset: int, buffer: Any) -> None:
        view = memoryview(buffer)
        self._check(offset, view.nbytes)
        if view.nbytes:
            tasks = list(self._tasks(offset, np.frombuffer(view.cast("B"), np.uint8)))
            decoding.run(tasks, len(tasks), self._threads)

    def _tasks(self, offset: int, out: Array) -> Iterator[Task]:
        first = bisect.bisect_right(self._starts, offset) - 1
        for number in range(first, bisect.bisect_left(self._starts, offset + len(out))):
            run, start = self._runs[number], self._starts[number]
            skipped, wanted = max(offset - start, 0), out[max(start - offset, 0) : start + run.nbytes - offset]
            if len(wanted) == run.nbytes and run.chunk is not None:
                header = run.frame.header
                yield Task(
                    run.frame, run.chunk, np.ndarray(header.shape_of_chunk(run.chunk), header.stored_dtype, wanted)
                )
                continue
            if (last := self._last) is None or last[0] != number:
                values = (
                    decoding.to_array(run.frame, self._threads)
                    if run.chunk is None
                    else decoding.perform(Task(run.frame, run.chunk))
                )
                self._last = last = number, dtypes.as_bytes(values)
            wanted[:] = last[1][skipped : skipped + len(wanted)]

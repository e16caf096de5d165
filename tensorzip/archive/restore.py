"""Writing out the file that an archive was packed from."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from tensorzip.archive.reader import Reader
from tensorzip.archive.tree import Member
from tensorzip.common import dtypes, grid, memory
from tensorzip.common.dtypes import Array
from tensorzip.errors import TensorzipError
from tensorzip.io.file_objects import write_all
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

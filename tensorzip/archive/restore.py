"""Writing out the file that an archive was packed from."""

import sys
from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np

from tensorzip.archive.reader import Reader
from tensorzip.common import dtypes, grid, memory
from tensorzip.common.dtypes import Array
from tensorzip.errors import TensorzipError
from tensorzip.io.streams import write_all
from tensorzip.tensor import decoding
from tensorzip.tensor.decoding import Task
from tensorzip.tensor.frame import Frame


def open_parts(reader: Reader) -> list[Frame]:
    if reader.index.file is None:
        raise TensorzipError("this holds tensors, not a file; `tensorzip convert` writes them in another format")
    reader.require_base()
    names = {entry.frame: f"tensor {name!r}" for name, entry in reader.index.tensors.items()}
    opened = {n: reader.frame(n, names.get(n, f"part {n} of the file")) for n in dict.fromkeys(reader.index.file)}
    return [opened[number] for number in reader.index.file]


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
    header = part.header
    if grid.is_in_order(header.shape, header.chunk_shape):
        yield from (Task(part, number) for number in range(header.chunk_count))
    elif header.nbytes:  # It is put together first. Results come in order, so the last task's can be all of it.
        memory.check_claim(header.nbytes, None)
        whole = np.ndarray(header.shape, header.stored_dtype)
        *others, last = decoding.tasks_filling(part, whole)
        yield from (task._replace(then=lambda _: None) for task in others)
        yield last._replace(then=lambda _: whole)

"""Writing out the file that an archive was packed from."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

from tensorzip import dtypes, grid
from tensorzip import threads as pool
from tensorzip.archive.reader import Reader, StoredTensor
from tensorzip.dtypes import Array
from tensorzip.errors import TensorzipError
from tensorzip.io.streams import write_all


def open_parts(reader: Reader) -> list[StoredTensor]:
    if reader.index.file is None:
        raise TensorzipError("this holds tensors, not a file; `tensorzip convert` writes them in another format")
    reader.require_base()
    names = {entry.blob: f"tensor {name!r}" for name, entry in reader.index.tensors.items()}
    opened = {n: reader.blob(n, names.get(n, f"part {n} of the file")) for n in dict.fromkeys(reader.index.file)}
    return [opened[number] for number in reader.index.file]


def restore(
    parts: list[StoredTensor], target: BinaryIO, threads: int | None, progress: Callable[[int], object] | None
) -> None:
    def write(values: Array) -> None:
        write_all(target, dtypes.as_bytes(values))
        if progress:
            progress(values.nbytes)

    pool.run(lambda task: task(), (task for part in parts for task in _tasks(part)), sys.maxsize, threads, write)


def _tasks(part: StoredTensor) -> Iterator[Callable[[], Array]]:
    if grid.is_in_order(part.shape, part.header.chunk_shape):
        yield from (partial(part.decode_chunk, number) for number in range(part.header.chunk_count))
    elif part.header.nbytes:
        yield part._as_numpy().decompress

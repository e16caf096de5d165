"""Keeping a whole file byte for byte, with the tensors in it compressed as tensors."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO

from tensorzip.archive import restore
from tensorzip.archive.writer import Item, Writer
from tensorzip.backend import threads as pool
from tensorzip.common import arguments, dtypes
from tensorzip.files import inputs
from tensorzip.formats import detect
from tensorzip.formats.model import Located
from tensorzip.io import streams
from tensorzip.io.ranges import FileTensor, RandomReader

Progress = Callable[[int, int], object]


def pack(
    source: BinaryIO,
    target: BinaryIO,
    *,
    quality: int = 1,
    base: Any = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> None:
    quality, threads = arguments.integer("quality", quality, 0, 2), pool.check(threads)
    with ExitStack() as stack:
        file = stack.enter_context(streams.for_reading(source, from_start=False))
        located, reader = detect.locate(file), RandomReader(file)
        counter = _counter(progress, reader.size)
        writer = Writer(
            target, quality, inputs.open_base(base, stack, threads), "auto", threads, packs_file=True, progress=counter
        )
        writer.index.metadata, writer.index.names_all = located.metadata, located.is_complete
        writer.add_all(_items(reader, located))
        writer.finish()


def _items(reader: RandomReader, located: Located) -> Iterator[Item]:
    def gap(start: int, stop: int) -> list[Item]:
        return [Item(None, FileTensor(reader, start, dtypes.UNSIGNED[1], (stop - start,)))] if stop > start else []

    position = 0
    for span in located.spans:
        yield from gap(position, span.start)
        yield Item(span.name, FileTensor(reader, span.start, span.dtype, span.shape), None, span.transposed)
        position = span.stop
    yield from gap(position, reader.size)


def unpack(
    source: BinaryIO,
    target: BinaryIO,
    *,
    base: Any = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> None:
    with ExitStack() as stack:
        parts = restore.open_parts(inputs.open_ours(source, stack, base, threads))
        restore.restore(
            parts, target, pool.check(threads), _counter(progress, sum(part.header.nbytes for part in parts))
        )


def _counter(progress: Progress | None, total: int) -> Callable[[int], None] | None:
    if progress is None:
        return None
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress(done, total)

    return advance

"""From a frame's chunks to values. Whatever decodes, be it a load, a slice or a check, goes through `run`."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from tensorzip.backend import threads as pool
from tensorzip.codecs import checksum, registry
from tensorzip.codecs.deltas.bases import BaseBox
from tensorzip.codecs.prediction import sub_filter
from tensorzip.codecs.protocol import Chunk
from tensorzip.common import dtypes, grid, memory
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Box
from tensorzip.common.lazy import Source
from tensorzip.errors import CorruptDataError, TensorzipError, about
from tensorzip.tensor.frame import Frame


class Task(NamedTuple):
    """One chunk to decode."""

    frame: Frame
    number: int
    out: Array | None = None  # By default, scratch memory.
    then: Callable[[Array], Any] | None = None  # Takes the values while they are in cache, and gives the result.
    is_shared: bool = False  # Whether `out` is the caller's, which another thread may be changing.


def run(tasks: Iterable[Task], count: int, threads: int | None, consume: Callable[[Any], object] | None = None) -> None:
    """Decode about `count` chunks in parallel. `consume` gets each task's result, in order."""
    pool.run(perform, tasks, count, threads, consume)


def tasks_filling(frame: Frame, out: Array, is_shared: bool = False) -> Iterator[Task]:
    return (Task(frame, number, out[region], None, is_shared) for number, region in frame.header.regions())


def to_array(frame: Frame, threads: int | None, out: Array | None = None) -> Array:
    """In the caller's `out`, or in a new array."""
    header = frame.header
    array = np.ndarray(header.shape, header.dtype) if out is None else out
    if header.chunk_count == 1:  # A small tensor would spend a tenth of its time on the tasks.
        decode_chunk(frame, 0, array, None, out is not None)
    else:
        frame.expect(range(header.chunk_count))
        run(tasks_filling(frame, array, out is not None), header.chunk_count, threads)
    return array


def check(frame: Frame, threads: int | None) -> None:
    """Decode every chunk and keep none. Of a delta that lacks its base, only the checksum can be checked."""

    def check_chunk(number: int) -> None:
        if frame.digest_of(number) is not None and frame.base is None:
            frame.read_chunk(number)
        else:
            perform(Task(frame, number))

    pool.run(check_chunk, range(frame.header.chunk_count), frame.header.chunk_count, threads)


def perform(task: Task) -> Any:
    frame, number, out, then, is_shared = task
    if out is None:
        out = memory.array(frame.header.shape_of_chunk(number), frame.header.stored_dtype)
    decode_chunk(frame, number, out, None, is_shared)
    return then(out) if then else out


def read_chunk(frame: Frame, number: int) -> Chunk:
    """An error names the tensor."""
    try:
        return frame.read_chunk(number)
    except TensorzipError as error:
        if not frame.subject:
            raise
        raise about(frame.subject, error) from error


def decode_chunk(
    frame: Frame,
    number: int,
    out: Array,
    base: Array | None = None,
    is_shared: bool = False,
    chunk: Chunk | None = None,
) -> None:
    """Fill `out`, which has the chunk's shape. `chunk`, and a delta's box of the `base`, are read unless given."""
    header, digest = frame.header, frame.digest_of(number)
    if digest is not None and base is None and frame.base is not None:
        base = read_box(frame.base, grid.box(header.shape, header.chunk_shape, number), frame.max_bytes)
    flags, swapped = out.flags, dtypes.is_big_endian(out.dtype)
    try:
        chunk = chunk or frame.read_chunk(number)
        codec = (
            registry.for_chunk(chunk) if digest is None else registry.for_chunk(chunk, BaseBox(base, frame.base_label))
        )
        is_direct = flags.c_contiguous and flags.aligned and (not is_shared or codec.may_write_shared_memory)
        target = out if is_direct else memory.array(out.shape, out.dtype)
        values = target.view(out.dtype.newbyteorder()) if swapped else target
        codec.decode(chunk, values)
        if codec.is_lossy:
            frame.note_loss(number, codec, chunk)
        if chunk.values_crc is not None and checksum.of_values(values) != chunk.values_crc:
            raise CorruptDataError(
                f"chunk {number} is intact, but decodes to other values than were stored: floating-point arithmetic "
                "differs between this process and the one that wrote it"
            )
    except TensorzipError as error:
        if not frame.subject:
            raise
        raise about(frame.subject, error) from error
    if header.sub_filter_axis is not None:
        sub_filter.add_up(values, values, header.sub_filter_axis)
    if swapped:
        dtypes.as_words(values).byteswap(inplace=True)
    if target is not out:
        dtypes.opaque(out)[...] = dtypes.opaque(target)


def read_box(source: Frame | Source, box: Box, max_bytes: int | None) -> Array:
    """As much of a box as a base has. A chain of deltas is decoded from its far end, holding two boxes at a time."""
    links: list[tuple[Frame, Box, list[int]]] = []
    values = None
    while isinstance(source, Frame) and all(
        grid.shape_of(box := grid.clip(box, source.header.shape), source.header.shape)
    ):
        numbers, covered = grid.cover(source.header.shape, source.header.chunk_shape, box)
        # Chunks that cross those of the link before can make a small box cover a whole tensor.
        nbytes = math.prod(grid.shape_of(covered, source.header.shape)) * source.header.stored_dtype.itemsize
        memory.check_claim(nbytes, max_bytes)
        links.append((source, box, numbers))
        if source.base is None or all(source.digest_of(number) is None for number in numbers):
            break
        source, box = source.base, covered
    else:
        values = _read_plain(source, box)

    for frame, box, numbers in reversed(links):
        header, base = frame.header, values
        boxes = [grid.box(header.shape, header.chunk_shape, number) for number in numbers]
        covered = tuple(slice(first.start, last.stop) for first, last in zip(boxes[0], boxes[-1], strict=True))
        values = memory.array(grid.shape_of(covered, header.shape), header.stored_dtype)
        for number, part in zip(numbers, (grid.within(each, covered) for each in boxes), strict=True):
            decode_chunk(frame, number, values[part], None if base is None else base[part])
        values = values[grid.within(box, covered)]
    return cast("Array", values)


def _read_plain(source: Frame | Source, box: Box) -> Array:
    """From what is not a frame, or from a frame that ends before the box begins."""
    shape, dtype = (
        (source.header.shape, source.header.stored_dtype) if isinstance(source, Frame) else (source.shape, source.dtype)
    )
    box = grid.clip(box, shape)
    return np.empty(grid.shape_of(box, shape), dtype) if isinstance(source, Frame) else source[box or ...]

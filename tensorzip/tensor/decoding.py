"""From a frame's chunks to values. Whatever decodes, be it a load, a slice or a check, goes through `run`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tensorzip.backend import threads as pool
from tensorzip.codecs import CompressionResult, filters, registry
from tensorzip.common import dtypes, memory
from tensorzip.common.dtypes import Array
from tensorzip.errors import TensorzipError, about
from tensorzip.tensor.frame import Frame


class Task(NamedTuple):
    """One chunk to decode."""

    frame: Frame
    number: int
    out: Array | None = None  # By default, scratch memory.
    then: Callable[[Array], Any] | None = None  # Takes the values while they are in cache, and gives the result.


def run(tasks: Iterable[Task], count: int, threads: int | None, consume: Callable[[Any], object] | None = None) -> None:
    """Decode about `count` chunks in parallel. `consume` gets each task's result, in order."""
    pool.run(perform, tasks, count, threads, consume)


def tasks_filling(frame: Frame, out: Array) -> Iterator[Task]:
    return (Task(frame, number, out[region]) for number, region in frame.header.regions())


def to_array(frame: Frame, threads: int | None, out: Array | None = None) -> Array:
    header = frame.header
    array = np.ndarray(header.shape, header.dtype) if out is None else out
    if header.chunk_count == 1:  # A small tensor would spend a tenth of its time on the tasks.
        decode_chunk(frame, 0, array)
    else:
        frame.expect(range(header.chunk_count))
        run(tasks_filling(frame, array), header.chunk_count, threads)
    return array


def check(frame: Frame, threads: int | None) -> None:
    """Decode every chunk and keep none."""
    count = frame.header.chunk_count
    run((Task(frame, number) for number in range(count)), count, threads)


def perform(task: Task) -> Any:
    frame, number, out, then = task
    if out is None:
        out = memory.array(frame.header.shape_of_chunk(number), frame.header.stored_dtype)
    decode_chunk(frame, number, out)
    return then(out) if then else out


def decode_chunk(frame: Frame, number: int, out: Array) -> None:
    """Fill `out`, which has the chunk's shape."""
    flags, swapped = out.flags, dtypes.is_big_endian(out.dtype)
    target = out if flags.c_contiguous and flags.aligned else memory.array(out.shape, out.dtype)
    values = target.view(out.dtype.newbyteorder()) if swapped else target
    try:
        base, chunk = frame.read_base(number), frame.read_chunk(number)
        codec = registry.for_stored_id(chunk.codec, bool(chunk.ancillary_data))
        codec.decompress(CompressionResult(chunk.encoded_data, chunk.ancillary_data), values)
    except TensorzipError as error:
        if not frame.subject:
            raise
        raise about(frame.subject, error) from error
    if frame.header.sub_filter_axis is not None:
        filters.add_up(values, values, frame.header.sub_filter_axis)
    if base is not None:
        words = dtypes.as_words(values)
        words += dtypes.as_words(dtypes.little_endian(base))
    if swapped:
        dtypes.as_words(values).byteswap(inplace=True)
    if target is not out:
        dtypes.opaque(out)[...] = dtypes.opaque(target)

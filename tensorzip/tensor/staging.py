"""Filling arrays on a GPU from their frames, in batches of chunks that may span many tensors.

A batch is read from the file, straight into pinned memory, while the last one decodes. The host decodes the chunks
that have no kernel, and those that the kernels refuse: so it is always the host that says what is wrong.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorzip.backend import threads as pool
from tensorzip.backend.gpu import Gpu, Resident, stage
from tensorzip.codecs import checksum
from tensorzip.codecs.protocol import Chunk
from tensorzip.codecs.weights.on_gpu import WIDTHS, Batch, Staged
from tensorzip.common import dtypes, grid
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import read_varint
from tensorzip.tensor import decoding
from tensorzip.tensor.frame import Frame, Header, MemoryFrame, open_chunk

_MOST_DECODED = 256 << 20  # In a batch, which bounds the work space.


class _Part(NamedTuple):
    """A chunk, with its bytes in the frame and in the result."""

    frame: Frame
    number: int
    start: int
    size: int
    target: Resident
    offset: int
    nbytes: int
    width: int  # Of its words; 0 if the host has more to do than to run the codec.


class _Read(Frame):
    """A frame of which one chunk is at hand, so that a remote file is not asked for it again."""

    def __init__(self, frame: Frame, stored: memoryview) -> None:
        self.header, self.subject, self._stored = frame.header, frame.subject, stored

    @property
    def compressed_nbytes(self) -> int:
        return len(self._stored)

    def read_chunk(self, number: int) -> Chunk:
        return open_chunk(self.header, number, self._stored)


def fill(gpu: Gpu, pairs: Sequence[tuple[Frame, Resident]], threads: int | None) -> None:
    """Each array is contiguous, and has its frame's shape and dtype."""
    parts: list[_Part] = []
    for frame, target in pairs:
        frame.expect(range(frame.header.chunk_count))
        if grid.is_in_order(frame.header.shape, frame.header.chunk_shape):
            parts += _parts(frame, target)
        else:
            target.assign(decoding.to_array(frame, threads))
    batches, left = _batches(parts)
    _by_way_of_the_host(gpu, left, threads)
    if not batches:
        return

    with stage.borrow(gpu) as on:
        last: tuple[Batch, dict[Staged, _Part], Array] | None = None
        for number, batch in enumerate(batches):
            if isinstance(frame := batch[0].frame, MemoryFrame):  # The driver stages what is in memory already.
                stored = np.frombuffer(frame.data, np.uint8, sum(part.size for part in batch), batch[0].start)
            else:
                stored = _read(batch, on.rooms[number % 2], threads)
            staged, others = _sort_out(batch, stored.data)
            if last:
                _settle(gpu, *last, threads)
            last = (Batch(gpu, on, stored, list(staged), batch[0].target), staged, stored) if staged else None
            _by_way_of_the_host(gpu, others, threads)
        if last:
            _settle(gpu, *last, threads)


def _parts(frame: Frame, target: Resident) -> Iterator[_Part]:
    header, bounds = frame.header, frame.bounds
    width = dtypes.word_size(header.dtype)
    if header.sub_filter_axis is not None or dtypes.is_big_endian(header.dtype) or target.address % width:
        width = 0
    for number, (offset, nbytes) in enumerate(_extents(header)):
        start, size = bounds[number], bounds[number + 1] - bounds[number]
        is_plain = frame.digest_of(number) is None and size <= stage.BYTES and nbytes <= _MOST_DECODED
        yield _Part(frame, number, start, size, target, offset, nbytes, width * is_plain)


def _extents(header: Header) -> list[tuple[int, int]]:
    """The offset and the bytes of each chunk, given that they are in order."""
    if not header.nbytes:
        return []
    axis = next((axis for axis, step in enumerate(header.chunk_shape) if step > 1), len(header.shape))
    line, step = (math.prod(shape[axis:]) * header.dtype.itemsize for shape in (header.shape, header.chunk_shape))
    return [(top + at, min(step, line - at)) for top in range(0, header.nbytes, line) for at in range(0, line, step)]


def _batches(parts: list[_Part]) -> tuple[list[list[_Part]], list[_Part]]:
    """And the parts that are in none. Those of a frame in memory lie end to end in their batch."""
    batches: list[list[_Part]] = []
    left, size, nbytes, previous = [], 0, 0, None
    for part in parts:
        if not part.width:
            left.append(part)
            previous = None
            continue
        size, nbytes = size + part.size, nbytes + part.nbytes
        is_apart = part.frame is not previous and (
            isinstance(part.frame, MemoryFrame) or isinstance(previous, MemoryFrame)
        )
        if not batches or is_apart or size > stage.BYTES or nbytes > _MOST_DECODED or len(batches[-1]) == stage.ROWS:
            batches.append([])
            size, nbytes = part.size, part.nbytes
        batches[-1].append(part)
        previous = part.frame
    return batches, left


def _read(batch: list[_Part], room: Array, threads: int | None) -> Array:
    starts = list(itertools.accumulate((part.size for part in batch), initial=0))

    def read(index: int) -> None:
        batch[index].frame.read_into(batch[index].start, room[starts[index] : starts[index + 1]])

    pool.run(read, range(len(batch)), len(batch), threads)
    return room[: starts[-1]]


def _sort_out(batch: list[_Part], stored: memoryview) -> tuple[dict[Staged, _Part], list[_Part]]:
    """The chunks that say that they are of a codec with kernels, and the rest."""
    staged, others, start, target, address = {}, [], 0, None, 0
    for part in batch:
        frame, number, _, size, _, offset, nbytes, width = part
        if part.target is not target:
            target, address = part.target, part.target.address
        end = start + size - checksum.SIZE
        try:
            claimed, at = read_varint(stored, start)
            is_plain = at + claimed == end and claimed > 2 and stored[at + 1] == 0  # With no ancillary data.
        except IndexError:
            is_plain = False
        if is_plain and width in WIDTHS.get(stored[at], ()):
            seed = (frame.header.checksum + number) & 0xFFFF_FFFF
            staged[Staged(stored[at], width, start, at + 2, end, seed, nbytes // width, address + offset)] = part
        else:
            others.append(part._replace(frame=_Read(frame, stored[start : start + size])))
        start += size
    return staged, others


def _settle(gpu: Gpu, batch: Batch, staged: dict[Staged, _Part], stored: Array, threads: int | None) -> None:
    refused = [(staged[chunk], stored[chunk.start : chunk.end + checksum.SIZE]) for chunk in batch.refused()]
    _by_way_of_the_host(gpu, [part._replace(frame=_Read(part.frame, own.data)) for part, own in refused], threads)


def _by_way_of_the_host(gpu: Gpu, parts: list[_Part], threads: int | None) -> None:
    if not parts:
        return
    waiting = iter(parts)

    def upload(values: Array) -> None:
        part = next(waiting)
        gpu.copy(dtypes.as_bytes(values), part.target.span(part.target.address + part.offset, part.nbytes, np.uint8))

    decoding.run((decoding.Task(part.frame, part.number) for part in parts), len(parts), threads, upload)

"""Reading a base in boxes that cut across its chunks, without decoding a chunk again for each box."""

import math
import threading
from dataclasses import dataclass, field

from tensorzip.common import dtypes, grid, memory
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Region, Shape
from tensorzip.common.lazy import LazyTensor, Source
from tensorzip.errors import LimitError
from tensorzip.tensor import decoding
from tensorzip.tensor.chunked import FrameTensor
from tensorzip.tensor.frame import Frame

_MOST_REPEATS = 2  # Chunks that are a little out of step are decoded twice, so that a chain's memory stays flat.


@dataclass
class _Entry:
    unread: int  # Elements that no box has taken yet.
    values: Array | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class ChunkCache(LazyTensor):
    """Keeps a chunk until all of it has been read, and at most the chunks that two rows of boxes touch."""

    def __init__(self, frame: Frame, box_shape: Shape) -> None:
        header = frame.header
        self._frame, self.shape, self.dtype = frame, header.shape, header.dtype
        rows = 2 * -(-box_shape[0] // header.chunk_shape[0]) + 1
        self._capacity = min(header.chunk_count, rows * grid.strides(header.shape, header.chunk_shape)[0])
        memory.check_claim(self._capacity * math.prod(header.chunk_shape) * self.dtype.itemsize, frame.max_bytes)
        self._entries: dict[int, _Entry] = {}
        self._lock = threading.Lock()

    def __getitem__(self, region: Region) -> Array:
        """`region` is a box within the tensor."""
        header, box = self._frame.header, () if region is ... else region
        out = memory.array(grid.shape_of(box, self.shape), self.dtype)
        for number in grid.cover(self.shape, header.chunk_shape, box)[0] if out.size else ():
            chunk = grid.box(self.shape, header.chunk_shape, number)
            shared = grid.intersection(box, chunk)
            part = dtypes.opaque(out)[grid.within(shared, box)]
            part[...] = dtypes.opaque(self._take(number, part.size))[grid.within(shared, chunk)]
        return out

    def _take(self, number: int, elements: int) -> Array:
        with self._lock:
            if (entry := self._entries.get(number)) is None:
                entry = self._entries[number] = _Entry(math.prod(self._frame.header.shape_of_chunk(number)))
            entry.unread -= elements
            if entry.unread <= 0:
                del self._entries[number]
            elif len(self._entries) > self._capacity:
                del self._entries[next(iter(self._entries))]
        with entry.lock:
            if entry.values is None:
                entry.values = decoding.perform(decoding.Task(self._frame, number))
            return entry.values


def for_boxes(base: Source, box_shape: Shape) -> Source:
    """The base, behind a cache if several boxes of this shape would need each of its chunks."""
    if not isinstance(base, FrameTensor) or not all((*base.shape, *box_shape)):
        return base
    repeats = math.prod(
        max(1, size / step) for size, step in zip(base.frame.header.chunk_shape, box_shape, strict=True)
    )
    try:
        return ChunkCache(base.frame, box_shape) if repeats > _MOST_REPEATS else base
    except LimitError:  # A box at a time may still fit.
        return base

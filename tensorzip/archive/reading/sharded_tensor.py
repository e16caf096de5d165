"""A tensor whose parts lie in several archives, and are put together as it is read."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorzip.common import dtypes, float_modes, grid, memory
from tensorzip.common.dtypes import DType
from tensorzip.common.grid import Box, Shape
from tensorzip.common.lazy import LazyTensor, Source
from tensorzip.tensor import chunk_cache
from tensorzip.tensor.chunked import FrameTensor


class Shard(NamedTuple):
    box: Box
    open: Callable[[], FrameTensor]


class ShardedTensor(LazyTensor):
    """It takes any NumPy index. A shard is opened only when an index reaches it."""

    def __init__(self, dtype: DType, shape: Shape, shards: Sequence[Shard], max_bytes: int | None) -> None:
        self.dtype, self.shape, self._shards, self._max_bytes = dtype, shape, shards, max_bytes
        self._opened: dict[int, Source] = {}

    def chunk_shape(self) -> Shape:
        """That of its first shard."""
        return self._shards[0].open().frame.header.chunk_shape if self._shards else grid.fit(self.shape, 1)

    def compressed_nbytes(self) -> int:
        return sum(shard.open().frame.compressed_nbytes for shard in self._shards)

    @float_modes.standard
    def __getitem__(self, index: Any) -> Any:
        box, within = _bounding_box(index, self.shape)
        shape = grid.shape_of(box, self.shape)
        memory.check_claim(math.prod(shape) * self.dtype.itemsize, self._max_bytes)
        out = np.zeros(shape, self.dtype)
        for number, shard in enumerate(self._shards):
            shared = grid.intersection(box, shard.box)
            if all(cut.start < cut.stop for cut in shared):
                values = self._source(number, shared)[grid.within(shared, shard.box)]
                dtypes.opaque(out)[grid.within(shared, box)] = dtypes.opaque(values)
        return out[within]

    def _source(self, number: int, box: Box) -> Source:
        """Boxes of whole rows cut across the chunks of a shard of columns, which are then worth keeping."""
        if (source := self._opened.get(number)) is None:
            source = chunk_cache.for_boxes(self._shards[number].open(), grid.shape_of(box, self.shape))
        return self._opened.setdefault(number, source)


def _bounding_box(index: Any, shape: Shape) -> tuple[Box, Any]:
    """A box that holds all that the index takes, and the index within that box."""
    items = index if isinstance(index, tuple) else (index,)
    if not all(item is ... or type(item) in (int, slice) or isinstance(item, np.integer) for item in items):
        return tuple(slice(0, size) for size in shape), index
    np.broadcast_to(np.empty((), []), shape)[index]  # NumPy checks it, at no cost in memory.
    at = items.index(...) if ... in items else len(items)
    rest = [slice(None)] * (len(shape) - len(items) + (at < len(items)))
    box, within = [], list[Any]()
    for item, size in zip((*items[:at], *rest, *items[at + 1 :]), shape, strict=True):
        taken = range(size)[item]
        ends = [taken] if isinstance(taken, int) else [*taken[:1], *taken[-1:]]
        box.append(slice(min(ends), max(ends) + 1) if ends else slice(0, 0))
        within.append(0 if isinstance(taken, int) else slice(None, None, taken.step))
    return tuple(box), (*within, *items[at : at + 1])

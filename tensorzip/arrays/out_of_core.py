"""Reading an array of h5py, Zarr, Dask or xarray a region at a time, and each of its own chunks about once."""

import itertools
import math
import threading
import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from tensorzip.arrays import kinds, promotion
from tensorzip.common import dtypes, grid
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Box, Region, Shape
from tensorzip.common.lazy import LazyTensor, Source
from tensorzip.io import streams
from tensorzip.io.ranges import FileTensor, RandomReader

_BLOCK_BYTES = 8 << 20  # Small chunks are read together, since each call into their library is slow.
_MEMORY_BYTES = 32 << 20

_Place: TypeAlias = tuple[int, ...]  # A block's number along each axis.


class OutOfCoreArray(LazyTensor):
    """It is read in blocks of whole chunks. Those that a pass in C order will need again wait in memory or on disk."""

    is_foreign = True

    def __init__(self, array: Any, name: str) -> None:
        self._array, self._name = getattr(array, "variable", array), name  # Without xarray's coordinates.
        self.shape = tuple(map(int, array.shape))
        self._edges = _block_edges(self._array, self.shape)
        self._in_memory: dict[_Place, Array] = {}  # The one that was used last comes last.
        self._on_disk: dict[_Place, int] = {}  # Their offsets.
        self._free_offsets: list[int] = []
        self._file: BinaryIO | None = None
        self._lock = threading.RLock()  # The threads that decode a delta share its base.
        first = (0,) * len(self.shape)
        self._in_memory[first] = self._read(first)
        self.dtype = self._in_memory[first].dtype  # What Dask declares is only a guess.
        dtypes.to_text(self.dtype)  # Refuses one that cannot be stored.
        self._largest_bytes = _largest(self._edges) * self.dtype.itemsize

    def __getitem__(self, region: Region) -> Array:
        cuts = itertools.zip_longest(self.shape, () if region is ... else region, fillvalue=slice(None))
        wanted: list[range] = [range(size)[cut] for size, cut in cuts]  # type: ignore[arg-type]
        out = np.zeros(tuple(map(len, wanted)), self.dtype)
        start, steps = tuple(each.start for each in wanted), tuple(slice(None, None, each.step) for each in wanted)
        for overlaps in itertools.product(*map(_overlaps, wanted, self._edges)):
            place, in_block, in_out = zip(*overlaps, strict=True)
            with self._lock:
                out[in_out] = self._block(place, start)[in_block][steps]
        return out

    def _box(self, place: _Place) -> Box:
        return tuple(slice(edges[at], edges[at + 1]) for edges, at in zip(self._edges, place, strict=True))

    def _read(self, place: _Place) -> Array:
        values = promotion.to_array(np.asanyarray(self._array[box := self._box(place)]), np.asarray)
        if values.shape != (shape := grid.shape_of(box, self.shape)):
            raise ValueError(f"{self._name} gave values of shape {values.shape} for a region of shape {shape}")
        return kinds.to_numpy(values, self._name)[0]

    def _block(self, place: _Place, start: Shape) -> Source:
        if self._file and place in self._on_disk:
            shape = grid.shape_of(self._box(place), self.shape)
            return FileTensor(RandomReader(self._file), self._on_disk[place], self.dtype, shape)
        if (values := self._in_memory.pop(place, None)) is None:
            self._make_room(start)
            if not np.can_cast((values := self._read(place)).dtype, self.dtype):
                raise TypeError(f"{self._name} has chunks of both {self.dtype} and {values.dtype}; pass its .astype()")
        self._in_memory[place] = values = values.astype(self.dtype, copy=False)
        return values

    def _make_room(self, start: Shape) -> None:
        def is_passed(place: _Place) -> bool:
            return tuple(cut.stop - 1 for cut in self._box(place)) < start

        while self._in_memory and (len(self._in_memory) + 1) * self._largest_bytes > _MEMORY_BYTES:
            values = self._in_memory.pop(place := next(iter(self._in_memory)))
            if not is_passed(place):
                if not self._free_offsets:
                    self._free_offsets = [self._on_disk.pop(each) for each in list(self._on_disk) if is_passed(each)]
                self._spill(place, values)

    def _spill(self, place: _Place, values: Array) -> None:
        if self._file is None:
            weakref.finalize(self, (stack := ExitStack()).close)
            self._file = stack.enter_context(streams.temporary())
        offset = self._free_offsets.pop() if self._free_offsets else len(self._on_disk) * self._largest_bytes
        self._file.seek(offset)
        self._file.write(dtypes.as_bytes(dtypes.contiguous(values)).data)
        self._file.flush()
        self._on_disk[place] = offset


def _block_edges(array: Any, shape: Shape) -> list[list[int]]:
    """Where each block starts along each axis, and where the last ends."""
    elements = max(1, _BLOCK_BYTES // (array.dtype.itemsize or 1))
    chunks = array.chunks
    if chunks is None and hasattr(array, "encoding"):  # xarray's, still in its file
        preferred = array.encoding.get("preferred_chunks", {})
        chunks = [preferred.get(name, 1) for name in array.dims] if preferred else None
    starts = list(map(_starts, chunks or (1,) * len(shape), shape))
    longest = [
        each.step if isinstance(each, range) else _largest([[*each, size]])
        for each, size in zip(starts, shape, strict=True)
    ]
    together = grid.fit(tuple(map(len, starts)), max(1, elements // math.prod(map(min, longest, shape))))
    return [[*each[::count], size] for each, count, size in zip(starts, together, shape, strict=True)]


def _starts(lengths: int | Sequence[int], size: int) -> Sequence[int]:
    """Dask lists the length of every chunk along an axis, and the others give one for all."""
    if isinstance(lengths, Sequence):
        return sorted(start for start in {0, *itertools.accumulate(lengths)} if start < size)
    return range(0, size, lengths)


def _largest(edges: list[list[int]]) -> int:
    """The elements in the largest box between these edges."""
    return math.prod(int(np.diff(each).max()) for each in edges)


def _overlaps(wanted: range, edges: list[int]) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis, each block that has some of the indices: its number, their span in it, and their positions."""
    done = 0
    while done < len(wanted):
        at = bisect_right(edges, wanted[done]) - 1
        stop = bisect_left(wanted, edges[at + 1])
        yield at, slice(wanted[done] - edges[at], wanted[stop - 1] - edges[at] + 1), slice(done, stop)
        done = stop

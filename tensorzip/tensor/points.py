"""Index arrays, sorted by the chunks that they name."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorzip.common import grid
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Shape

BLOCK = 1 << 14  # Points that are worked on at once, each with a few 64-bit temporaries for each axis.


class Points:
    """Index arrays that vary together, by the tensor's axis. Their shapes have equally many dimensions."""

    def __init__(self, arrays: dict[int, Array], shape: Shape, chunk_shape: Shape) -> None:
        self.shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
        self._arrays = {axis: np.broadcast_to(array, self.shape) for axis, array in arrays.items()}
        self._sizes, self._steps, self._strides = shape, chunk_shape, grid.strides(shape, chunk_shape)

    def at(self, numbers: Array) -> tuple[dict[int, Array], dict[int, Array]]:
        """Where these points are in the index arrays, by dimension, and in the tensor, by axis."""
        places = np.unravel_index(numbers, self.shape)
        positions = {
            axis: array[places].astype(np.intp, copy=False) % self._sizes[axis] for axis, array in self._arrays.items()
        }
        return {dimension: place for dimension, place in enumerate(places) if self.shape[dimension] > 1}, positions

    def by_chunk(self) -> list["Hit"]:
        """A counting sort, since NumPy's would take 16 bytes for each point."""
        count = math.prod(self.shape)
        if count <= BLOCK:
            order, chunks, starts, lengths = next(self._sorted_blocks())
        else:
            totals = np.zeros(math.prod(grid.counts(self._sizes, self._steps)), np.intp)
            for _, chunks, _, lengths in self._sorted_blocks():
                totals[chunks] += lengths
            order, ends = np.empty(count, np.min_scalar_type(count)), totals.cumsum() - totals
            for numbers, chunks, starts, lengths in self._sorted_blocks():
                order[np.repeat(ends[chunks] - starts, lengths) + np.arange(len(numbers))] = numbers
                ends[chunks] += lengths
            chunks = np.flatnonzero(totals)
            starts, lengths = (ends - totals)[chunks], totals[chunks]
        runs = zip(chunks.tolist(), starts.tolist(), lengths.tolist(), strict=True)
        return [Hit(chunk, self, order[start : start + length]) for chunk, start, length in runs]

    def _sorted_blocks(self) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Some points' numbers in the order of their chunks; those chunks; and each one's start and length there."""
        count = math.prod(self.shape)
        for first in range(0, count, BLOCK):
            numbers = np.arange(first, min(first + BLOCK, count))
            keys = np.zeros(len(numbers), np.intp)
            for axis, positions in self.at(numbers)[1].items():
                keys += positions // self._steps[axis] * self._strides[axis]
            order = keys.astype(np.min_scalar_type(keys.max())).argsort(kind="stable")
            keys = keys[order]
            starts = np.flatnonzero(np.diff(keys, prepend=-1))
            yield numbers[order], keys[starts], starts, np.diff(starts, append=len(keys))


class Hit(NamedTuple):
    """The points that lie in one chunk."""

    offset: int  # What these axes add to the chunk's number.
    points: Points
    numbers: Array


def independent(arrays: dict[int, Array], shape: Shape, chunk_shape: Shape) -> list[Points]:
    """Arrays that vary along different dimensions, as those of `np.ix_` do, need not be broadcast together."""
    groups: list[tuple[set[int], dict[int, Array]]] = []
    for axis, array in arrays.items():
        dimensions, members = {at for at, size in enumerate(array.shape) if size > 1}, {axis: array}
        apart = []
        for group in groups:
            if group[0] & dimensions:
                dimensions, members = dimensions | group[0], members | group[1]
            else:
                apart.append(group)
        groups = [*apart, (dimensions, members)]
    return [Points(members, shape, chunk_shape) for _, members in groups]


def copy(hits: tuple[Hit, ...], source: Array, steps: dict[int, int], target: Array, most: int) -> None:
    """Copy about `most` points at a time. `source` starts with the axes of `steps`; `target` with the arrays' own."""
    lengths = grid.fit(tuple(len(hit.numbers) for hit in hits), most)
    for starts in itertools.product(*(range(0, len(hit.numbers), n) for hit, n in zip(hits, lengths, strict=True))):
        places: dict[int, Array] = {}
        positions: dict[int, Array] = {}
        for depth, (hit, start, length) in enumerate(zip(hits, starts, lengths, strict=True)):
            across = (-1,) + (1,) * (len(hits) - depth - 1)
            for merged, found in zip(
                (places, positions), hit.points.at(hit.numbers[start : start + length]), strict=True
            ):
                merged |= {key: array.reshape(across) for key, array in found.items()}
        where = tuple(places.get(dimension, 0) for dimension in range(len(hits[0].points.shape)))
        values = source[tuple(positions[axis] % step for axis, step in steps.items())]
        target[(*where, ...)] = values if places else values[(0,) * len(hits) + (...,)]

"""NumPy's indexing on a chunked tensor, decoding only the chunks that the index touches.

First the positions that are wanted on each axis are gathered into a small array; then what is left of the index
(its order, repeats and new axes) is applied to that array by NumPy itself.
"""

import itertools
import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorzip.common import dtypes, grid, memory
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Shape
from tensorzip.tensor import decoding
from tensorzip.tensor.decoding import Task
from tensorzip.tensor.frame import Frame


class _Overlap(NamedTuple):
    """What one chunk gives along one axis."""

    number: int
    length: int
    in_chunk: slice | Array
    in_gathered: slice


def select(frame: Frame, index: Any, threads: int | None, max_bytes: int | None) -> Any:
    """`tensor[index]`."""
    header = frame.header
    if type(index) is int and header.chunk_shape == (1, *header.shape[1:]) and 0 <= index < header.chunk_count:
        item = np.empty(header.chunk_shape, header.dtype)  # One image of a batch: worth a short cut.
        decoding.decode_chunk(frame, index, item)
        return item[0]
    if index is ... or _names_fields(index) or not header.nbytes or not header.shape:
        memory.check_claim(header.nbytes, max_bytes)
        return decoding.to_array(frame, threads)[index]

    # Elements of no size: NumPy checks the index and finds the result's shape at no cost in memory.
    selection = np.broadcast_to(np.empty((), []), header.shape)[index]
    if not selection.size:
        return np.empty(selection.shape, header.dtype)

    wanted, points, remainder = _split_index(index, header.shape)
    memory.check_claim(math.prod(map(len, wanted)) * header.dtype.itemsize, max_bytes)
    gathered = np.empty([len(positions) for positions in wanted], header.dtype)
    counts = grid.counts(header.shape, header.chunk_shape)

    def number_of(overlaps: tuple[_Overlap, ...]) -> int:
        number = 0
        for overlap, count in zip(overlaps, counts, strict=True):
            number = number * count + overlap.number
        return number

    def task_for(overlaps: tuple[_Overlap, ...]) -> Task:
        number = number_of(overlaps)
        target = gathered[tuple(overlap.in_gathered for overlap in overlaps)]
        if target.shape == tuple(overlap.length for overlap in overlaps):
            return Task(frame, number, target)
        return Task(frame, number, then=partial(_gather, overlaps, target))

    tasks = list(itertools.product(*map(_overlaps, wanted, header.shape, header.chunk_shape)))
    if len(points) > 1:  # Several index arrays name points, not the box around them.
        hit = np.zeros([counts[axis] for axis in points], bool)
        hit[tuple(at // header.chunk_shape[axis] for axis, at in points.items())] = True
        tasks = [task for task in tasks if hit[tuple(task[axis].number for axis in points)]]
    frame.expect(map(number_of, tasks))
    decoding.run(map(task_for, tasks), len(tasks), threads)
    return gathered[remainder]


def _gather(overlaps: tuple[_Overlap, ...], target: Array, chunk: Array) -> None:
    values = dtypes.opaque(chunk)
    for axis, overlap in enumerate(overlaps):
        values = values[(slice(None),) * axis + (overlap.in_chunk,)]
    dtypes.opaque(target)[...] = values


def _names_fields(index: Any) -> bool:
    return isinstance(index, str) or (isinstance(index, list) and bool(index) and isinstance(index[0], str))


def _split_index(index: Any, shape: Shape) -> tuple[list[range | Array], dict[int, Array], tuple[Any, ...]]:
    """The ascending positions wanted on each axis, the index arrays by axis, and the index into what is gathered."""
    entries = [part for entry in (index if isinstance(index, tuple) else (index,)) for part in _normalise(entry)]
    unnamed = len(shape) - sum(isinstance(entry, slice | int | np.ndarray) for entry in entries)
    wanted: list[range | Array] = []
    points: dict[int, Array] = {}
    remainder = []
    for entry in entries:
        axis = len(wanted)
        if entry is ...:
            wanted += map(range, shape[axis : axis + unnamed])
        elif isinstance(entry, slice):
            positions = range(shape[axis])[entry]
            entry = slice(None, None, 1 if positions.step > 0 else -1)
            wanted.append(positions[entry])
        elif isinstance(entry, int):
            wanted.append(range(entry % shape[axis], entry % shape[axis] + 1))
            entry = 0
        elif isinstance(entry, np.ndarray):
            points[axis] = entry % shape[axis]
            distinct, entry = np.unique(points[axis], return_inverse=True)
            wanted.append(distinct)
            entry = entry.reshape(points[axis].shape)
        remainder.append(entry)
    return [*wanted, *map(range, shape[len(wanted) :])], points, tuple(remainder)


def _normalise(entry: Any) -> tuple[Any, ...]:
    """One entry of an index as ints, arrays of positions, slices, and things that use up no axis."""
    if entry is None or entry is ... or isinstance(entry, slice) or type(entry) is int:
        return (entry,)
    array = np.asarray(entry)
    if array.dtype == bool:
        return array.nonzero() if array.ndim else (np.bool_(array),)
    return (array.astype(np.intp) if array.ndim else int(entry),)


def _overlaps(positions: range | Array, size: int, step: int) -> list[_Overlap]:
    """The chunks along one axis that hold any of the ascending positions."""
    found = []
    first = 0
    while first < len(positions):
        number = int(positions[first]) // step
        start = number * step
        in_chunk: slice | Array
        if isinstance(positions, range):
            last = min(len(positions), first + math.ceil((start + step - positions[first]) / positions.step))
            in_chunk = slice(positions[first] - start, positions[last - 1] - start + 1, positions.step)
        else:
            last = int(positions.searchsorted(start + step))
            in_chunk = positions[first:last] - start
        found.append(_Overlap(number, min(step, size - start), in_chunk, slice(first, last)))
        first = last
    return found

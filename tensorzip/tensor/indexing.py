"""NumPy's indexing on a chunked tensor, decoding only the chunks that the index touches."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorzip.common import dtypes, grid, memory
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Shape
from tensorzip.tensor import decoding, points
from tensorzip.tensor.decoding import Task
from tensorzip.tensor.frame import Frame
from tensorzip.tensor.points import Hit

_FEW_ROWS_BYTES = 16 << 10
_COPY_BYTES = 1 << 18  # An index may name the rows of one chunk any number of times.


class _Overlap(NamedTuple):
    """What one chunk gives along one axis."""

    offset: int  # What it adds to the chunk's number.
    length: int
    in_chunk: slice
    in_result: slice


def select(frame: Frame, index: Any, threads: int | None, max_bytes: int | None) -> Any:
    """`tensor[index]`."""
    header = frame.header
    if type(index) is int and header.chunk_count > 1 and header.chunk_shape[1:] == header.shape[1:]:
        rows = header.chunk_shape[0]  # One image of a batch, alone or among a few small ones: worth a short cut.
        if 0 <= index < header.shape[0] and (rows == 1 or header.nbytes <= header.chunk_count * _FEW_ROWS_BYTES):
            item = np.empty(header.shape_of_chunk(index // rows), header.dtype)
            decoding.decode_chunk(frame, index // rows, item)
            return item[index % rows]
    if index is ... or _names_fields(index) or not header.nbytes or not header.shape:
        memory.check_claim(header.nbytes, max_bytes)
        return decoding.to_array(frame, threads)[index]

    # NumPy would take a torch tensor of one element for an integer.
    index = tuple(map(_as_numpy, index)) if isinstance(index, tuple) else _as_numpy(index)
    # Elements of no size: NumPy checks the index and finds the result's shape at no cost in memory.
    selection = np.broadcast_to(np.empty((), []), header.shape)[index]
    if not selection.size:
        return np.empty(selection.shape, header.dtype)

    memory.check_claim(selection.size * header.dtype.itemsize, max_bytes)
    result = np.empty(selection.shape, header.dtype)
    ranges, arrays, target = _split_index(index, header.shape, result)
    steps, strides = header.chunk_shape, grid.strides(header.shape, header.chunk_shape)
    along = [_overlaps(positions, header.shape[axis], steps[axis], strides[axis]) for axis, positions in ranges.items()]
    hits = [each.by_chunk() for each in points.independent(arrays, header.shape, steps)]
    array_steps = {axis: steps[axis] for axis in arrays}

    def copy(found: tuple[Hit, ...], overlaps: tuple[_Overlap, ...], part: Array, chunk: Array) -> None:
        box: tuple[Any, ...] = (..., *(each.in_chunk for each in overlaps))
        values = dtypes.opaque(chunk).transpose(*arrays, *ranges)[box]
        if found:
            point_bytes = math.prod(values.shape[len(arrays) :]) * values.itemsize
            most = min(points.BLOCK, _COPY_BYTES // point_bytes + 1)
            points.copy(found, values, array_steps, dtypes.opaque(part), most)
        else:
            dtypes.opaque(part)[...] = values

    def task_for(parts: tuple[Any, ...]) -> Task:
        found, overlaps = parts[: len(hits)], parts[len(hits) :]
        part = target[(..., *(each.in_result for each in overlaps))]
        if not found and part.shape == tuple(each.length for each in overlaps):
            return Task(frame, _number_of(parts), part)
        return Task(frame, _number_of(parts), then=partial(copy, found, overlaps, part))

    choices: list[Sequence[Hit | _Overlap]] = [*hits, *along]
    tasks = sorted(itertools.product(*choices), key=_number_of)
    frame.expect(map(_number_of, tasks))
    decoding.run(map(task_for, tasks), len(tasks), threads)
    return result if isinstance(selection, np.ndarray) else result[()]


def _as_numpy(entry: Any) -> Any:
    return np.asarray(entry) if hasattr(entry, "__array__") else entry


def _number_of(parts: tuple[Hit | _Overlap, ...]) -> int:
    return sum(part.offset for part in parts)


def _names_fields(index: Any) -> bool:
    return isinstance(index, str) or (isinstance(index, list) and bool(index) and isinstance(index[0], str))


def _split_index(index: Any, shape: Shape, result: Array) -> tuple[dict[int, range], dict[int, Array], Array]:
    """By axis, the ascending positions and the index arrays; and a view of the result to match them.

    The view has the dimensions of the index arrays first, and then one for each range.
    """
    entries = [part for entry in (index if isinstance(index, tuple) else (index,)) for part in _normalise(entry)]
    unnamed = len(shape) - sum(isinstance(entry, slice | int | np.ndarray) for entry in entries)
    if not any(entry is ... for entry in entries):
        entries.append(...)
    ranges: dict[int, range] = {}
    arrays: dict[int, Array] = {}
    view: list[Any] = []
    advanced: list[int] = []
    place = 0
    for number, entry in enumerate(entries):
        axis = len(ranges) + len(arrays)
        if isinstance(entry, int | np.ndarray | np.bool_):
            place = place if advanced else sum(each is not None for each in view)
            advanced.append(number)
        if entry is None:
            view.append(0)
        elif entry is ...:
            ranges |= {each: range(shape[each]) for each in range(axis, axis + unnamed)}
            view += [slice(None)] * unnamed
        elif isinstance(entry, slice):
            positions = range(shape[axis])[entry]
            view.append(slice(None, None, 1 if positions.step > 0 else -1))
            ranges[axis] = positions[view[-1]]
        elif isinstance(entry, int):
            ranges[axis] = range(entry % shape[axis], entry % shape[axis] + 1)
            view.append(None)
        elif isinstance(entry, np.ndarray):
            arrays[axis] = entry
    ndim = result.ndim - sum(each is not None for each in view)
    # NumPy puts the arrays' dimensions where those stand in the index, unless something stands between them.
    if ndim and advanced[-1] - advanced[0] < len(advanced):
        result = np.moveaxis(result, range(place, place + ndim), range(ndim))
    arrays = {axis: array[(None,) * (ndim - array.ndim)] for axis, array in arrays.items()}
    return ranges, arrays, result[(*[slice(None) if arrays else 0] * ndim, *view, ...)]


def _normalise(entry: Any) -> tuple[Any, ...]:
    """One entry of an index as ints, arrays of positions, slices, and things that use up no axis."""
    if entry is None or entry is ... or isinstance(entry, slice) or type(entry) is int:
        return (entry,)
    array = np.asarray(entry)
    if array.dtype == bool:
        return array.nonzero() if array.ndim else (np.bool_(array),)
    return (array if array.ndim else int(entry),)


def _overlaps(positions: range, size: int, step: int, stride: int) -> list[_Overlap]:
    """The chunks along one axis that hold any of the ascending positions."""
    found = []
    first = 0
    while first < len(positions):
        number = positions[first] // step
        start = number * step
        last = min(len(positions), first - (positions[first] - start - step) // positions.step)
        in_chunk = slice(positions[first] - start, positions[last - 1] - start + 1, positions.step)
        found.append(_Overlap(number * stride, min(step, size - start), in_chunk, slice(first, last)))
        first = last
    return found

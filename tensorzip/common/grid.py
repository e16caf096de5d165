"""How a tensor is cut into chunks: a regular grid of boxes, numbered in C order."""

import itertools
import math
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np

from tensorzip.common import arguments, limits

Shape: TypeAlias = tuple[int, ...]
Box: TypeAlias = tuple[slice, ...]  # With a start and a stop on every axis.
Region: TypeAlias = Box | EllipsisType

MAX_DIMENSIONS = 64  # As in NumPy.
MAX_CHUNK_BYTES = 1 << 30  # Of a shape that the caller chooses.


def check_dimensions(count: int) -> int:
    return limits.check(count, MAX_DIMENSIONS, "dimensions in a tensor")


def fit(shape: Shape, elements: int, at_least: dict[int, int] | None = None) -> Shape:
    """A chunk shape of up to about `elements`, with the last axes whole so that chunks are contiguous.

    `at_least` maps an axis to the length that a chunk should have along it, where the tensor is that long.
    """
    chunk = [1] * len(shape)
    for axis, length in (at_least or {}).items():
        chunk[axis] = max(1, min(length, shape[axis]))
    for axis in reversed(range(len(shape))):
        room = max(chunk[axis], elements * chunk[axis] // math.prod(chunk))
        pieces = -(-shape[axis] // room)
        chunk[axis] = -(-shape[axis] // pieces) if pieces else 1  # Equal pieces leave no small chunk at the end.
    return tuple(chunk)


def check_chunks(chunks: Any) -> Shape:
    """A `chunks=` argument, in which -1 still stands for a whole axis."""
    chunks = chunks.tolist() if isinstance(chunks, np.ndarray) else chunks
    if isinstance(chunks, str | bytes) or not isinstance(chunks, Sequence):
        raise TypeError(f"chunks must be a tuple with a length for each axis, not {type(chunks).__name__}")
    lengths = tuple(arguments.integer("each length in chunks", length, -1) for length in chunks)
    if 0 in lengths:
        raise ValueError(f"each length in chunks must be positive, or -1 for a whole axis, but chunks is {lengths}")
    return lengths


def chosen(chunks: Any, shape: Shape, itemsize: int) -> Shape:
    """The chunk shape that a `chunks=` argument gives a tensor."""
    if len(lengths := check_chunks(chunks)) != len(shape):
        raise ValueError(f"chunks {lengths} must have a length for each axis of the shape {shape}")
    chunk = tuple(max(1, size if step < 0 else min(step, size)) for size, step in zip(shape, lengths, strict=True))
    if all(shape) and (nbytes := math.prod(chunk) * itemsize) > MAX_CHUNK_BYTES:
        raise ValueError(f"chunks {lengths} would hold {nbytes:,} bytes each, over the limit of {MAX_CHUNK_BYTES:,}")
    return chunk


def strides(shape: Shape, chunk_shape: Shape) -> Shape:
    """What one step along each axis adds to a chunk's number."""
    along = counts(shape, chunk_shape)
    return tuple(math.prod(along[axis + 1 :]) for axis in range(len(shape)))


def counts(shape: Shape, chunk_shape: Shape) -> Shape:
    """The number of chunks along each axis."""
    return tuple(-(-size // step) for size, step in zip(shape, chunk_shape, strict=True))


def regions(shape: Shape, chunk_shape: Shape) -> Iterator[Region]:
    """The index of each chunk in the tensor."""
    if shape == chunk_shape:
        return iter((...,))
    cuts = ([slice(i, i + step) for i in range(0, size, step)] for size, step in zip(shape, chunk_shape, strict=True))
    return itertools.product(*cuts)


def box(shape: Shape, chunk_shape: Shape, number: int) -> Box:
    """One of `regions`, cut to the tensor."""
    cuts = []
    for size, step in zip(reversed(shape), reversed(chunk_shape), strict=True):
        number, place = divmod(number, -(-size // step))
        cuts.append(slice(place * step, min((place + 1) * step, size)))
    return tuple(reversed(cuts))


def clip(box: Box, shape: Shape) -> Box:
    return tuple(slice(min(cut.start, size), min(cut.stop, size)) for cut, size in zip(box, shape, strict=True))


def intersection(first: Box, second: Box) -> Box:
    return tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))


def within(box: Box, outer: Box) -> Region:
    """The index of a box in an array that holds the outer one."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)) or ...


def cover(shape: Shape, chunk_shape: Shape, box: Box) -> tuple[list[int], Box]:
    """The numbers of the chunks that a box touches, and the box that they make."""
    numbers, cuts = [0], []
    for cut, size, step in zip(box, shape, chunk_shape, strict=True):
        places = range(cut.start // step, -(-cut.stop // step))
        numbers = [number * -(-size // step) + place for number in numbers for place in places]
        cuts.append(slice(places.start * step, min(places.stop * step, size)))
    return numbers, tuple(cuts)


def shape_of(region: Region, shape: Shape) -> Shape:
    return shape if region is ... else tuple(len(range(size)[cut]) for cut, size in zip(region, shape, strict=True))


def is_in_order(shape: Shape, chunk_shape: Shape) -> bool:
    """Whether the chunks, end to end, are the tensor's bytes in C order."""
    first_long = next((axis for axis, step in enumerate(chunk_shape) if step > 1), len(shape))
    return chunk_shape[first_long + 1 :] == shape[first_long + 1 :]

"""The median edge detector (MED) of LOCO-I and JPEG-LS (Weinberger, Seroussi and Sapiro, 2000).

The prediction is west + north - northwest, kept between west and north. Outside a plane all is zero.

Residuals wrap, and are zigzagged.
"""

import numpy as np

from tensorzip.codecs.tree import Encode, Fill, Node, Step, read_numbers, require
from tensorzip.codecs.words import unzigzag_lanes, zigzag_lanes
from tensorzip.common import memory, wire
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes
from tensorzip.kernels.decorators import WORDS, inline, kernel
from tensorzip.kernels.language import (
    Constant,
    Pointer,
    Vector,
    cast,
    copy,
    fill,
    halves,
    itemsize,
    join,
    lanes_in_16_bytes,
    load,
    maximum,
    minimum,
    reinterpret,
    shift_in,
    splat,
    stack,
    store,
    transpose_squares,
)

_LANES = 32
_MIN_HEIGHT = 4


def work_size(width: int, itemsize: int) -> int:
    """The elements of `work` that `inverse` needs."""
    rows = 32 // itemsize
    return (rows + 1) * (width + 6 * rows)


def encode(planes: Array, encode_child: Encode) -> Node:
    """Residuals of the median predictor over the last two axes."""
    height, width = planes.shape[-2:]
    residuals = memory.array(planes.shape, planes.dtype)
    forward(planes, height, width, residuals)
    return Node(MEDIAN, wire.varints(height, width), encode_child(residuals))


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    height, width = read_numbers(parameters, 2)
    require(height >= _MIN_HEIGHT and width and out.size % (height * width) == 0)
    fill(out)
    inverse(out, height, width, memory.array((work_size(width, out.itemsize),), out.dtype))


MEDIAN = Step(28, "median", decode, children=1)


@inline
def _predict(west: Vector, north: Vector, northwest: Vector) -> Vector:
    """Their sum less the median of the three. North comes in last, since the decoder has to wait for it."""
    low, high = minimum(west, northwest), maximum(west, northwest)
    return west + north - minimum(maximum(north, low), high)


@kernel(planes=WORDS, out=WORDS)
def forward(planes: Pointer, height: int, width: int, out: Pointer) -> None:
    bits = 8 * itemsize(planes)
    for start in range(0, len(planes), height * width):
        plane, residuals = planes[start : start + height * width], out + start
        # One flat run over all but the first row; the first column is mended afterwards.
        if len(plane) > width + _LANES:
            for i in range(width + 1, len(plane), _LANES):
                _forward_lanes(plane, min(i, len(plane) - _LANES), width, residuals, _LANES)
        else:
            for i in range(width + 1, len(plane)):
                _forward_lanes(plane, i, width, residuals, 1)
        store(residuals, zigzag_lanes(load(plane, 1), bits))
        for i in range(1, width):
            store(residuals + i, zigzag_lanes(load(plane + i, 1) - plane[i - 1], bits))
        for i in range(width, len(plane), width):
            store(residuals + i, zigzag_lanes(load(plane + i, 1) - plane[i - width], bits))


@inline
def _forward_lanes(plane: Pointer, i: int, width: int, residuals: Pointer, lanes: Constant) -> None:
    above = plane + (i - width)
    predicted = _predict(load(plane + (i - 1), lanes), load(above, lanes), load(above + -1, lanes))
    store(residuals + i, zigzag_lanes(load(plane + i, lanes) - predicted, 8 * itemsize(plane)))


@kernel(planes=WORDS, work=WORDS)
def inverse(planes: Pointer, height: int, width: int, work: Pointer) -> None:
    """Undo `forward` in place.

    A pixel needs the one to its west, so a vector cannot lie along a row. It lies along a diagonal instead: a lane
    for each row of a strip, each row one pixel behind the row above.
    """
    side = lanes_in_16_bytes(planes)
    lanes = 2 * side
    line = 2 * lanes
    pitch = (((width + 2 * line - 1) // line) | 1) * line  # An odd number of cache lines, so that rows share no set.
    above, strip = work[:pitch], work + pitch
    tile, zeros = cast(stack(512, np.uint8), planes), splat(0, planes, side)
    for start in range(0, len(planes), height * width):
        fill(above, 0)
        for top in range(0, height, lanes):
            rows, first = min(lanes, height - top), planes + (start + top * width)
            for row in range(rows):
                store(strip + row * pitch, join(zeros, zeros))
                copy(first + row * width, strip + (row * pitch + row), width)

            west = northwest = join(zeros, zeros)
            for left in range(0, width + rows - 1, side):
                upper, lower = strip + left, strip + (left + side * pitch)
                for row in range(side):
                    store(tile + row * lanes, join(load(upper + row * pitch, side), load(lower + row * pitch, side)))
                transpose_squares(tile)
                for step in range(side):
                    north = shift_in(west, above[left + step])
                    west, northwest = _predict(west, north, northwest) + unzigzag_lanes(_row(tile, step)), north
                    store(tile + step * lanes, west)
                transpose_squares(tile)
                for row in range(side):
                    store(upper + row * pitch, halves(_row(tile, row))[0])
                    store(lower + row * pitch, halves(_row(tile, row))[1])

            for row in range(rows):
                copy(strip + (row * pitch + row), first + row * width, width)
            copy(first + (rows - 1) * width, above, width)


@inline
def _row(tile: Pointer, number: int) -> Vector:
    return reinterpret(load(cast(tile, np.uint8) + 32 * number, 32), tile)

"""The median edge detector (MED) of LOCO-I and JPEG-LS (Weinberger, Seroussi and Sapiro, 2000).

The prediction is west + north - northwest, kept between west and north. Outside a plane all is zero.

Residuals wrap, and are zigzagged.
"""

import numpy as np

from tensorzip.kernels.cpu.signs import unzigzag_lanes, zigzag_lanes
from tensorzip.kernels.language import (
    Constant,
    Pointer,
    Vector,
    cast,
    copy,
    fill,
    inline,
    itemsize,
    kernel,
    lanes_in_16_bytes,
    load,
    maximum,
    minimum,
    shift_in,
    splat,
    stack,
    store,
    transpose_square,
)

_LANES = 32


@inline
def _predict(west: Vector, north: Vector, northwest: Vector) -> Vector:
    low, high = minimum(west, north), maximum(west, north)
    return low + high - minimum(maximum(northwest, low), high)


@kernel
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


def work_size(width: int, itemsize: int) -> int:
    """The elements of `work` that `inverse` needs."""
    lanes = 16 // itemsize
    return (lanes + 1) * (width + 2 * lanes)


@kernel
def inverse(planes: Pointer, height: int, width: int, work: Pointer) -> None:
    """Undo `forward` in place.

    A pixel needs the one to its west, so a vector cannot lie along a row. It lies along a diagonal instead: a lane
    for each row of a strip, each row one pixel behind the row above.
    """
    lanes = lanes_in_16_bytes(planes)
    pitch = width + 2 * lanes
    above, strip = work[:pitch], work + pitch
    square = cast(stack(256, np.uint8), planes)
    for start in range(0, len(planes), height * width):
        fill(above, 0)
        for top in range(0, height, lanes):
            rows, first = min(lanes, height - top), planes + (start + top * width)
            for row in range(rows):
                store(strip + row * pitch, splat(0, planes, lanes))
                copy(first + row * width, strip + (row * pitch + row), width)

            west = northwest = splat(0, planes, lanes)
            for left in range(0, width + rows - 1, lanes):
                transpose_square(strip + left, pitch, square, lanes)
                for step in range(lanes):
                    residual, north = load(square + step * lanes, lanes), shift_in(west, above[left + step])
                    west = _predict(west, north, northwest) + unzigzag_lanes(residual)
                    northwest = north
                    store(square + step * lanes, west)
                transpose_square(square, lanes, strip + left, pitch)

            for row in range(rows):
                copy(strip + (row * pitch + row), first + row * width, width)
            copy(first + (rows - 1) * width, above, width)

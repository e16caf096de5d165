"""Fractal decoding (Jacquin, 1992): iterating a plane's maps, at any zoom. See `syntax`."""

import numpy as np

from tensorzip.codecs.fractal import syntax
from tensorzip.codecs.fractal.syntax import LEAF, LEVEL, MAP, MEAN, WHITE, X, Y
from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import (
    Constant,
    Pointer,
    convert,
    load,
    maximum,
    minimum,
    reduce_add,
    splat,
    store,
    trailing_zeros,
    transpose_square,
)


@kernel(leaves="i32", plane="i16")
def paint_means(leaves: Pointer, zoom: int, width: int, plane: Pointer) -> None:
    for start in range(0, len(leaves), LEAF):
        leaf = leaves + start
        side, corner, mean = (zoom * 2) << leaf[LEVEL], plane + zoom * (leaf[Y] * width + leaf[X]), leaf[MEAN]
        for row in range(side):
            for column in range(0, side, 2):
                store(corner + (row * width + column), splat(mean, plane, 2))


@routine
def transpose(plane: Pointer, rows: int, columns: int, out: Pointer) -> None:
    for y in range(0, rows // 8 * 8, 8):
        for x in range(0, columns // 8 * 8, 8):
            transpose_square(plane + (y * columns + x), columns, out + (x * rows + y), rows)
    for y in range(rows):
        for x in range(columns // 8 * 8 if y < rows // 8 * 8 else 0, columns):
            out[x * rows + y] = plane[y * columns + x]


@kernel(plane="i16", books="i16")
def make_codebooks(plane: Pointer, height: int, width: int, books: Pointer) -> None:
    """The plane halved; that mirrored; transposed; and transposed then mirrored. So every turn reads along rows."""
    rows, columns, area = height // 2, width // 2, len(books) // 4
    for y in range(rows):
        upper, lower, out = plane + 2 * y * width, plane + (2 * y + 1) * width, books + y * columns
        for x in range(columns):
            out[x] = (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1] + 2) >> 2
    transpose(books, rows, columns, books + 2 * area)
    for book, length in ((books, columns), (books + 2 * area, rows)):
        for start in range(0, area, length):
            source, target = book + (start + length - 1), book + (area + start)
            for x in range(length):
                target[x] = source[-x]


@kernel(leaves="i32", books="i16", plane="i16")
def apply_maps(leaves: Pointer, zoom: int, height: int, width: int, books: Pointer, plane: Pointer) -> None:
    """One pass over the leaves that have a map."""
    for start in range(0, len(leaves), LEAF):
        leaf = leaves + start
        if leaf[MAP] == syntax.FLAT:
            continue
        level, side, pitch = leaf[LEVEL], (zoom * 2) << leaf[LEVEL], width // 2
        _, turn, scale, across, down = syntax.unpack(leaf[MAP])
        x = zoom * syntax.grid_step(level) * syntax.domain_place(leaf[X], level, across)
        y = zoom * syntax.grid_step(level) * syntax.domain_place(leaf[Y], level, down)
        if turn & 4:
            x, y, pitch = y, x, height // 2
        domain = books + (
            len(books) // 4 * (((turn >> 1) & 2) | (turn & 1)) + y * pitch + (pitch - x - side if turn & 1 else x)
        )
        if turn & 2:
            domain, pitch = domain + (side - 1) * pitch, -pitch
        target, factor = plane + zoom * (leaf[Y] * width + leaf[X]), syntax.scale_of(level, scale)
        if side == 4:
            _apply(domain, pitch, 4, factor, leaf[MEAN], target, width, 4)
        else:
            _apply(domain, pitch, side, factor, leaf[MEAN], target, width, 8)


@inline
def _apply(
    domain: Pointer, pitch: int, side: int, factor: int, mean: int, target: Pointer, width: int, lanes: Constant
) -> None:
    sums = splat(0, np.int32, lanes)
    for row in range(side):
        for column in range(0, side, lanes):
            sums += convert(load(domain + (row * pitch + column), lanes), np.int32)
    offset = (mean << 8) + 128 - ((factor * reduce_add(sums)) >> (2 * trailing_zeros(side)))
    for row in range(side):
        for column in range(0, side, lanes):
            mapped = (convert(load(domain + (row * pitch + column), lanes), np.int32) * factor + offset) >> 8
            store(target + (row * width + column), minimum(maximum(mapped, 0), WHITE))

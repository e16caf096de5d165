"""Decoding the fractal codec. It is lossy, so only `tensorzip.fractal.encode` writes it."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorzip import backend as backends
from tensorzip.backend.gpu import Gpu
from tensorzip.codecs.fractal import deblock, syntax
from tensorzip.codecs.fractal.render import apply_maps, make_codebooks, paint_means
from tensorzip.codecs.protocol import Chunk, Codec
from tensorzip.common import wire
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Shape
from tensorzip.errors import CorruptDataError, LimitError
from tensorzip.kernels.decorators import interpreted

NUMBER = 6
CHANNELS_FIRST, HAS_FILTER = 1, 2
PASSES = 5  # Each pass settles one more octave of detail. With the means known, more passes change next to nothing.
MAX_MEAN_STEP = 1 << 16
MAX_PIXELS = 1 << 28  # A few bytes can claim any size, and decoding takes about 15 bytes a pixel.
_NOTHING = np.zeros(0, np.int32)


class Plane(NamedTuple):
    """A plane's quadtree: its leaves, and for each 2 x 2 cell the leaf that it lies in."""

    leaves: Array
    cells: Array

    @classmethod
    def empty(cls, shape: Shape) -> "Plane":
        cells = np.empty((shape[0] // 2, shape[1] // 2), np.uint16)
        return cls(np.empty((cells.size, syntax.LEAF), np.int32), cells)

    def iterate(self, zoom: int = 1, start: Array | None = None, passes: int = PASSES) -> Array:
        """The picture that the maps settle on, from any start. Their means are the start that gets there soonest."""
        height, width = (2 * zoom * side for side in self.cells.shape)
        plane, books = np.empty((height, width), np.int16), np.empty(height * width, np.int16)
        paint_means(self.leaves, zoom, width, plane)
        for number in range(passes + zoom // 2):
            make_codebooks(start if number == 0 and start is not None else plane, height, width, books)
            apply_maps(self.leaves, zoom, height, width, books, plane)
        return plane

    def iterate_on_gpu(self, gpu: Gpu, zoom: int, passes: int = PASSES) -> Array:
        from tensorzip.codecs.fractal.cuda import render as cuda_render

        plane = gpu.empty(tuple(2 * zoom * side for side in self.cells.shape), np.int16)
        cuda_render.iterate(gpu, gpu.upload(self.leaves), zoom, passes + zoom // 2, plane)
        return gpu.download(plane)

    def render(self, weights: Array | None, zoom: int, backend: str) -> Array:
        work = 4 * self.cells.size * zoom * zoom * PASSES
        on_gpu, on_cpu = partial(self.iterate_on_gpu, zoom=zoom), partial(self.iterate, zoom)
        plane = backends.run(JOB, backend, None, work, on_gpu, on_cpu)
        rows, columns = self.cells.shape
        if weights is not None and zoom > 1:
            # The weights were fitted at the plain size. Spread what they do there, then smooth the steps that are left.
            small = self.iterate()
            change = small.copy()
            deblock.smooth(self.cells, rows, columns, 1, weights, change, np.empty_like(change))
            plane = (plane + (change - small).repeat(zoom, 0).repeat(zoom, 1)).clip(0, syntax.WHITE)
        if weights is not None:
            deblock.smooth(self.cells, rows, columns, zoom, weights, plane, np.empty_like(plane))
        return plane


def _agrees(gpu: Gpu) -> bool:
    """On a plane of 4 x 4 leaves that all map its one domain, each in its own way."""
    pack, plane = interpreted(syntax.pack), Plane.empty((8, 8))
    leaves = [
        (x, y, 1, 1300 * number, pack(1, 2 * number + y // 4, 7 - number, 33 - x // 2, 33 - y // 2))
        for number, (x, y) in enumerate([(0, 0), (4, 0), (0, 4), (4, 4)])
    ]
    plane = plane._replace(leaves=np.array(leaves, np.int32))
    return np.array_equal(plane.iterate_on_gpu(gpu, 1, passes=2), plane.iterate(passes=2))


JOB = backends.Job("fractal decoding", _agrees)


def check_size(height: int, width: int) -> None:
    if math.prod(plane_shapes(height, width, 1)[0]) > MAX_PIXELS:
        raise LimitError(f"a fractal picture of {width:,}x{height:,} is over the limit of {MAX_PIXELS:,} pixels")


def plane_shapes(height: int, width: int, channels: int) -> list[Shape]:
    """Brightness, and two planes of colour at half the size; each is padded to a multiple of 4."""
    sides = [(height, width), *[((height + 1) // 2, (width + 1) // 2)] * (channels - 1)]
    return [(rows + -rows % 4, columns + -columns % 4) for rows, columns in sides]


def read_plane(reader: wire.Reader, shape: Shape) -> Plane:
    mean_step, *sizes = reader.varint(), reader.varint(), reader.varint()
    coded, plain = (np.frombuffer(reader.take(size), np.uint8) for size in sizes)
    (height, width), plane = shape, Plane.empty(shape)
    count = -1
    if mean_step <= MAX_MEAN_STEP:
        count, _, _ = syntax.code(
            coded, plain, height, width, mean_step, _NOTHING, _NOTHING, _NOTHING, plane.cells, plane.leaves
        )
    if count < 0:
        raise CorruptDataError("a fractal plane is malformed")
    return plane._replace(leaves=plane.leaves[:count])


def decode(data: wire.Bytes, shape: Shape, zoom: int, backend: str) -> Array:
    """The uint8 picture of this shape, with its height and width multiplied by `zoom`."""
    reader = wire.Reader(data, "the fractal chunk")
    flags, weights = reader.varint(), None
    is_planar = flags & CHANNELS_FIRST
    height, width, channels = (*(shape[1:] + shape[:1] if is_planar else shape), 1, 1, 1)[:3]
    if len(shape) not in (3, 3 if is_planar else 2) or channels not in (1, 3) or flags > CHANNELS_FIRST | HAS_FILTER:
        raise CorruptDataError(f"a fractal chunk cannot have the shape {shape} with flags {flags}")
    check_size(zoom * height, zoom * width)
    if flags & HAS_FILTER:
        weights = np.frombuffer(reader.take(deblock.FILTERS * deblock.FEATURES), np.int8)
    planes = [read_plane(reader, padded) for padded in plane_shapes(height, width, channels)]
    reader.expect_end()

    height, width = zoom * height, zoom * width
    rendered = [plane.render(weights, zoom, backend) for plane in planes]
    values = [rendered[0][:height, :width]]
    if channels == 3:
        orange, green = (_doubled(plane)[:height, :width] - (128 << syntax.FRACTION_BITS) for plane in rendered[1:])
        values = [
            value.clip(0, syntax.WHITE)
            for value in (values[0] - green + orange, values[0] + green, values[0] - green - orange)
        ]
    pixels: Array = np.stack(
        [((value + 8) >> syntax.FRACTION_BITS).astype(np.uint8) for value in values], 0 if is_planar else -1
    )
    return pixels if len(shape) == 3 else pixels[..., 0]


def _doubled(plane: Array) -> Array:
    """Twice the size, by linear interpolation."""
    for _ in range(2):
        padded = np.pad(plane, ((1, 1), (0, 0)), "edge")
        both = (np.stack([3 * plane + padded[:-2], 3 * plane + padded[2:]], 1) + 2) >> 2
        plane = both.reshape(-1, plane.shape[1]).T
    return plane


class _Fractal(Codec):
    name = "fractal"
    is_lossy = True

    def decode(self, chunk: Chunk, out: Array) -> None:
        if out.dtype != np.uint8:
            raise CorruptDataError(f"a fractal chunk cannot have the dtype {out.dtype}")
        out[...] = decode(chunk.encoded_data, out.shape, 1, "cpu")


FRACTAL = _Fractal()

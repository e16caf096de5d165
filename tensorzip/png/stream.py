"""Pixels as PNG's zlib stream. Strips of rows are filtered and deflated apart, and end on a byte boundary."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from zlib_ng import zlib_ng

from tensorzip.backend import threads as pool
from tensorzip.common import memory
from tensorzip.common.dtypes import Array
from tensorzip.kernels import cpu

_STRIP_BYTES = 600 << 10  # A filtered strip stays in the second-level cache.
_WINDOW = 32768
_ZLIB_HEADER = b"\x78\x9c"
_ADLER_BASE = 65521
_FILTER_EFFORT = (200, 4500, 1 << 60)  # by quality


class Raster(NamedTuple):
    """A picture's samples, where they lie."""

    pixels: Array  # HWC, with any strides
    depth: int  # Under 8, samples are packed as they are written.
    is_indexed: bool = False
    is_filtered: bool = True

    @property
    def row_bytes(self) -> int:
        return (int(self.pixels[0].size) * self.depth + 7) // 8

    def rows(self, top: int, bottom: int) -> Array:
        """As PNG orders their bits, in one piece."""
        strip = self.pixels[top:bottom]
        if self.depth < 8:
            return _packed(strip[..., 0], self.depth)
        if strip.strides[1:] != (strip.shape[2] * strip.itemsize, strip.itemsize):
            planes = np.ascontiguousarray(strip.transpose(2, 0, 1))  # NumPy is slow to copy a pixel at a time.
            strip = memory.array(strip.shape, strip.dtype)
            cpu.channels.combine(planes, len(planes), strip)
        return np.ascontiguousarray(strip, strip.dtype.newbyteorder(">")).reshape(len(strip), -1).view(np.uint8)


class _Strip(NamedTuple):
    deflated: memoryview
    adler: int
    size: int  # before it was deflated
    is_first: bool
    is_last: bool


def write(raster: Raster, quality: int, threads: int | None, take: Callable[[list[bytes | memoryview]], None]) -> None:
    """Call `take` for each strip in turn, with its pieces of the stream."""
    height = len(raster.pixels)
    count = min(height, -(-height * (raster.row_bytes + 1) // _STRIP_BYTES))
    adler = 1

    def work(number: int) -> _Strip:
        return _deflate(raster, height * number // count, height * (number + 1) // count, quality)

    def consume(strip: _Strip) -> None:
        nonlocal adler
        adler = _combine_adler32(adler, strip.adler, strip.size)
        take([_ZLIB_HEADER * strip.is_first, strip.deflated, adler.to_bytes(4, "big") * strip.is_last])

    pool.run(work, range(count), count, threads, consume)


def _deflate(raster: Raster, top: int, bottom: int, quality: int) -> _Strip:
    is_last, line = bottom == len(raster.pixels), raster.row_bytes + 1
    # The rows that the decoder has just seen are filtered again, so that matches can reach into them.
    seen_rows = min(top, -(-_WINDOW // line)) if quality == 2 else 0
    data, start = _filtered(raster, top - seen_rows, bottom, quality), seen_rows * line
    fresh = data.data[start : -cpu.deflate.MARGIN]
    out = memory.buffer(cpu.deflate.room_for(len(fresh)))
    size = cpu.deflate.compress(data, start, quality > 0, is_last, memory.buffer(cpu.deflate.WORK_BYTES), out)
    deflated = out.data[:size]
    if quality == 2:  # Ours is the smaller where matches do not pay, as in many photographs.
        deflated = min(deflated, _by_zlib(data.data[:start][-_WINDOW:], fresh, raster, is_last), key=len)
    return _Strip(deflated, zlib_ng.adler32(fresh), len(fresh), top == 0, is_last)


def _filtered(raster: Raster, top: int, bottom: int, quality: int) -> Array:
    """Each row behind its filter's number, and then the margin that `deflate` needs."""
    width = raster.row_bytes
    data = memory.buffer((bottom - top) * (width + 1) + cpu.deflate.MARGIN)
    if not raster.is_filtered:
        lines = data[: -cpu.deflate.MARGIN].reshape(bottom - top, -1)
        lines[:, 0], lines[:, 1:] = 0, raster.rows(top, bottom)
    else:
        above, step = min(top, 1), max(raster.pixels.shape[2] * raster.depth // 8, 1)
        scratch = memory.buffer(2 * width + 4 * cpu.png_filters.MARGIN)
        rows = raster.rows(top - above, bottom)
        cpu.png_filters.apply(rows, width, step, above, _FILTER_EFFORT[quality], scratch, data)
    return data


def _by_zlib(seen: memoryview, fresh: memoryview, raster: Raster, is_last: bool) -> memoryview:
    level = 9 if raster.is_indexed else 6  # Only level 9 finds matches of three bytes.
    deflater = zlib_ng.compressobj(level, wbits=-zlib_ng.MAX_WBITS, memLevel=9, zdict=seen)
    return memoryview(deflater.compress(fresh) + deflater.flush(zlib_ng.Z_FINISH if is_last else zlib_ng.Z_SYNC_FLUSH))


def _packed(samples: Array, depth: int) -> Array:
    if depth == 1:
        return np.ascontiguousarray(np.packbits(samples, axis=1))
    in_a_byte = 8 // depth
    packed = np.zeros((len(samples), -(-samples.shape[1] // in_a_byte)), np.uint8)
    for place in range(in_a_byte):
        column = samples[:, place::in_a_byte]
        packed[:, : column.shape[1]] |= column << (8 - depth * (place + 1))
    return packed


def _combine_adler32(first: int, second: int, second_size: int) -> int:
    """The checksum of two pieces end to end, from their own."""
    first_sum = (first & 0xFFFF) - 1
    low, high = first_sum + (second & 0xFFFF), (first >> 16) + (second >> 16) + second_size * first_sum
    return ((high % _ADLER_BASE) << 16) | (low % _ADLER_BASE)

"""Pixels as PNG's zlib stream. Strips of rows are filtered and deflated apart, and end on a byte boundary."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from zlib_ng import zlib_ng

from tensorzip.backend import threads as pool
from tensorzip.codecs.images import channels
from tensorzip.common import memory
from tensorzip.common.dtypes import Array
from tensorzip.pictures.png import deflate, filters

_STRIP_BYTES = 600 << 10  # A filtered strip stays in the second-level cache.
_WINDOW = 32768
_ZLIB_HEADER = b"\x78\x9c"
_ADLER_BASE = 65521
_FILTER_EFFORT = (200, 5500, 1 << 60)  # by quality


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
        """As PNG orders their bits. They are the caller's own memory if that is so already."""
        strip = self.pixels[top:bottom]
        if self.depth < 8:
            return _packed(strip[..., 0], self.depth)
        if strip.strides[1:] != (strip.shape[2] * strip.itemsize, strip.itemsize):
            planes = np.ascontiguousarray(strip.transpose(2, 0, 1))  # NumPy is slow to copy a pixel at a time.
            strip = memory.array(strip.shape, strip.dtype)
            channels.combine(planes, len(planes), strip)
        return np.ascontiguousarray(strip, strip.dtype.newbyteorder(">")).view(np.uint8).reshape(len(strip), -1)


class _Rows(NamedTuple):
    """A strip, behind any rows above it that its coding refers to."""

    data: Array
    top: int
    above: int


class _Strip(NamedTuple):
    deflated: memoryview
    adler: int
    size: int  # before it was deflated
    is_first: bool
    is_last: bool


def write(raster: Raster, quality: int, threads: int | None, take: Callable[[list[bytes | memoryview]], None]) -> None:
    """Call `take` for each strip in turn, with its pieces of the stream."""
    count = min(len(raster.pixels), -(-len(raster.pixels) * (raster.row_bytes + 1) // _STRIP_BYTES))
    adler = 1

    def consume(strip: _Strip) -> None:
        nonlocal adler
        adler = _combine_adler32(adler, strip.adler, strip.size)
        take([_ZLIB_HEADER * strip.is_first, strip.deflated, adler.to_bytes(4, "big") * strip.is_last])

    pool.run(lambda rows: _deflate(raster, rows, quality), _strips(raster, count, quality), count, threads, consume)


def _strips(raster: Raster, count: int, quality: int) -> Iterator[_Rows]:
    """The picture may be changing. So a strip refers to no other, or else both take the rows they share from a copy."""
    height, last = len(raster.pixels), np.empty((0, raster.row_bytes), np.uint8)
    for top, bottom in itertools.pairwise(height * number // count for number in range(count + 1)):
        rows, above = raster.rows(top, bottom), 0
        if quality == 2:
            above = min(top, 1 + _rows_in_window(raster, quality))
            last = rows = np.concatenate([last[len(last) - above :], rows])
        yield _Rows(rows, top, above)


def _rows_in_window(raster: Raster, quality: int) -> int:
    """The rows that the decoder has just seen are filtered again, so that matches can reach into them."""
    return -(-_WINDOW // (raster.row_bytes + 1)) if quality == 2 else 0


def _deflate(raster: Raster, rows: _Rows, quality: int) -> _Strip:
    is_last = rows.top + len(rows.data) - rows.above == len(raster.pixels)
    seen_rows = min(rows.above, _rows_in_window(raster, quality))
    data, start = _filtered(raster, rows, rows.above - seen_rows, quality), seen_rows * (raster.row_bytes + 1)
    fresh = data.data[start : -deflate.MARGIN]
    out = memory.buffer(deflate.room_for(len(fresh)))
    size = deflate.compress(data, start, quality > 0, is_last, memory.buffer(deflate.WORK_BYTES), out)
    deflated = out.data[:size]
    if quality == 2:  # Ours is the smaller where matches do not pay, as in many photographs.
        deflated = min(deflated, _by_zlib(data.data[:start][-_WINDOW:], fresh, raster, is_last), key=len)
    return _Strip(deflated, zlib_ng.adler32(fresh), len(fresh), rows.top == 0, is_last)


def _filtered(raster: Raster, strip: _Rows, above: int, quality: int) -> Array:
    """Each row but the `above` first ones behind its filter's number, and then the margin that `deflate` needs."""
    rows, count, width = strip.data, len(strip.data) - above, raster.row_bytes
    data = memory.buffer(count * (width + 1) + deflate.MARGIN)
    if not raster.is_filtered:
        lines = data[: -deflate.MARGIN].reshape(count, -1)
        lines[:, 0], lines[:, 1:] = 0, rows[above:]
    else:
        step = max(raster.pixels.shape[2] * raster.depth // 8, 1)
        scratch, is_cut = memory.buffer(2 * width + 4 * filters.MARGIN), strip.top > 0 and not strip.above
        filters.apply(rows, width, step, above, is_cut, _FILTER_EFFORT[quality], scratch, data)
    return data


def _by_zlib(seen: memoryview, fresh: memoryview, raster: Raster, is_last: bool) -> memoryview:
    level = 9 if raster.is_indexed else 6  # Only level 9 finds matches of three bytes.
    deflater = zlib_ng.compressobj(level, wbits=-zlib_ng.MAX_WBITS, memLevel=9, zdict=seen)
    return memoryview(deflater.compress(fresh) + deflater.flush(zlib_ng.Z_FINISH if is_last else zlib_ng.Z_SYNC_FLUSH))


def _packed(samples: Array, depth: int) -> Array:
    if depth == 1:
        return np.packbits(samples, axis=1)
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

"""Fractal block coding (Jacquin, 1992) on the CPU, in the format of prtyspt/fractal-compression-opencl.

Each 4x4 block is a scaled and offset block of the image at half size.
"""

from collections.abc import Callable

import numpy as np

from tensorzip import arrays
from tensorzip.backend import threads as pool
from tensorzip.backend.gpu import Resident
from tensorzip.codecs.fractal.block_maps.maps import MAX_SCALE, MID_GREY, Maps, domain_step
from tensorzip.common.dtypes import Array
from tensorzip.kernels.decorators import kernel
from tensorzip.kernels.language import (
    Pointer,
    convert,
    load,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    splat,
    stack,
    store,
    where,
)

_PIXELS_A_TASK = 1 << 19
_COMPARISONS_A_TASK = 1 << 21
LANES = 32  # Domains tried at once: enough independent sums to hide the latency of an addition.


def average(image: Array | Resident, threads: int | None) -> Array | Resident:
    return _halve(np.ascontiguousarray(arrays.on_host(image)), threads)


def encode(image: Array | Resident, threads: int | None) -> Maps:
    image = np.ascontiguousarray(arrays.on_host(image))
    step = domain_step(image.size)
    ranges, domains = _blocks(image), _blocks(_halve(image, threads))[::step]
    centred = domains - domains.mean(axis=1, keepdims=True)
    energies = np.square(centred).sum(axis=1)
    found = _search(ranges, centred, np.sqrt(energies), threads)

    # A flat domain has no energy, and so gets the scale 0 and the block's mean as its offset.
    scales = (ranges * centred[found]).sum(axis=1) / np.where(energies, energies, 1)[found]
    scales = scales.clip(-MAX_SCALE, MAX_SCALE)
    offsets = np.rint((ranges - np.trunc(domains[found] * scales[:, None])).mean(axis=1)).astype(np.int32)
    indices = np.stack(np.divmod(step * found, image.shape[1] // 8), axis=1)
    rows = len(image) // 4
    return Maps(scales.reshape(rows, -1), offsets.reshape(rows, -1), indices.reshape(rows, -1))


def decode(maps: Maps, start: Array | Resident | None, iterations: int, threads: int | None) -> Array | Resident:
    (scales, offsets, indices), (height, width) = maps.checked_on_host(), maps.image_shape
    image = np.full((height, width), MID_GREY, np.uint8) if start is None else arrays.on_host(start).copy()

    def update_part(rows: slice) -> None:
        band = image[4 * rows.start : 4 * rows.stop]
        update(codebook, width, scales[rows], offsets[rows], indices[rows], band)

    for _ in range(iterations):
        codebook = _halve(image, threads)
        _in_parts(update_part, height // 4, _PIXELS_A_TASK // (4 * width), threads)
    return image


def _halve(image: Array, threads: int | None) -> Array:
    height, width = image.shape
    half = np.empty((height // 2, width // 2), np.uint8)

    def halve_part(rows: slice) -> None:
        halve(image[2 * rows.start : 2 * rows.stop], width, half[rows])

    _in_parts(halve_part, len(half), _PIXELS_A_TASK // width, threads)
    return half


def _blocks(image: Array) -> Array:
    """A row of 16 floats for each 4x4 block."""
    return image.reshape(len(image) // 4, 4, -1, 4).swapaxes(1, 2).reshape(-1, 16).astype(np.float32, order="C")


def _search(ranges: Array, centred: Array, lengths: Array, threads: int | None) -> Array:
    """The number of each range's best domain. Flat ones pad the last group, and never win as they come last."""
    lanes = LANES
    table = np.column_stack([centred / np.where(lengths, lengths, 1)[:, None], MAX_SCALE * lengths])
    groups = np.pad(table, ((0, -len(table) % lanes), (0, 0))).reshape(-1, lanes, 17).swapaxes(1, 2).copy()
    ranges, found = ranges - ranges.mean(axis=1, keepdims=True), np.empty(len(ranges), np.int32)

    def search_part(part: slice) -> None:
        search(ranges[part], groups, found[part])

    _in_parts(search_part, len(ranges), _COMPARISONS_A_TASK // len(table), threads)
    return found


def _in_parts(work: Callable[[slice], None], count: int, step: int, threads: int | None) -> None:
    starts = range(0, count, max(step, 1))
    pool.run(work, (slice(start, start + starts.step) for start in starts), len(starts), threads)


@kernel(image="u8", half="u8")
def halve(image: Pointer, width: int, half: Pointer) -> None:
    """The mean of each 2x2 cell, rounded down."""
    for y in range(len(image) // (2 * width)):
        upper, lower, out = image + 2 * y * width, image + (2 * y + 1) * width, half + y * (width // 2)
        for x in range(width // 2):
            out[x] = (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]) >> 2


@kernel(codebook="u8", scales="f32", offsets="i32", indices="i32", image="u8")
def update(codebook: Pointer, width: int, scales: Pointer, offsets: Pointer, indices: Pointer, image: Pointer) -> None:
    """One pass over whole rows of blocks. The caller has checked the indices, and that nothing overflows int32."""
    columns, pitch = width // 4, width // 2
    for i in range(len(scales) // columns):
        for j in range(columns):
            block = i * columns + j
            source = codebook + 4 * (indices[2 * block] * pitch + indices[2 * block + 1])
            target, scale, offset = image + 4 * (i * width + j), scales[block], offsets[block]
            for y in range(4):
                product = convert(load(source + y * pitch, 4), np.float32) * scale
                store(target + y * width, minimum(maximum(convert(product, np.int32) + offset, 0), 255))


@kernel(ranges="f32", domains="f32", found="i32")
def search(ranges: Pointer, domains: Pointer, found: Pointer) -> None:
    """For each range of 16 floats, the domain that removes most of its squared error; on a tie, the earliest.

    `domains` is groups of 17 x LANES floats: 16 pixels with zero mean and unit length, then the greatest length that
    a scaled copy may have.
    """
    lanes = stack(LANES, np.int32)
    for lane in range(LANES):
        lanes[lane] = lane
    for block in range(len(found)):
        pixels = ranges + 16 * block
        best, winners = splat(-1, np.float32, LANES), splat(0, np.int32, LANES)
        for group in range(len(domains) // (17 * LANES)):
            rows = domains + group * 17 * LANES
            dot = load(rows, LANES) * pixels[0]
            for k in range(1, 16):
                dot += load(rows + k * LANES, LANES) * pixels[k]
            dot = maximum(dot, 0 - dot)
            length = minimum(dot, load(rows + 16 * LANES, LANES))
            gain = length * (dot + dot - length)
            winners, best = where(gain > best, splat(group, np.int32, LANES), winners), maximum(gain, best)
        numbers = winners * LANES + load(lanes, LANES)
        found[block] = reduce_min(where(best == reduce_max(best), numbers, 2**31 - 1))

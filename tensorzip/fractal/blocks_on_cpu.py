"""The three-array codec's work on the CPU."""

from collections.abc import Callable

import numpy as np

from tensorzip import arrays
from tensorzip.backend import threads as pool
from tensorzip.backend.gpu import Resident
from tensorzip.common.dtypes import Array
from tensorzip.fractal.block_maps import MAX_SCALE, MID_GREY, Maps, domain_step
from tensorzip.kernels import cpu

_PIXELS_A_TASK = 1 << 19
_COMPARISONS_A_TASK = 1 << 21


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

    def update(rows: slice) -> None:
        band = image[4 * rows.start : 4 * rows.stop]
        cpu.three_arrays.update(codebook, width, scales[rows], offsets[rows], indices[rows], band)

    for _ in range(iterations):
        codebook = _halve(image, threads)
        _in_parts(update, height // 4, _PIXELS_A_TASK // (4 * width), threads)
    return image


def _halve(image: Array, threads: int | None) -> Array:
    height, width = image.shape
    half = np.empty((height // 2, width // 2), np.uint8)

    def halve(rows: slice) -> None:
        cpu.three_arrays.halve(image[2 * rows.start : 2 * rows.stop], width, half[rows])

    _in_parts(halve, len(half), _PIXELS_A_TASK // width, threads)
    return half


def _blocks(image: Array) -> Array:
    """A row of 16 floats for each 4x4 block."""
    return image.reshape(len(image) // 4, 4, -1, 4).swapaxes(1, 2).reshape(-1, 16).astype(np.float32, order="C")


def _search(ranges: Array, centred: Array, lengths: Array, threads: int | None) -> Array:
    """The number of each range's best domain. Flat ones pad the last group, and never win as they come last."""
    lanes = cpu.three_arrays.LANES
    table = np.column_stack([centred / np.where(lengths, lengths, 1)[:, None], MAX_SCALE * lengths])
    groups = np.pad(table, ((0, -len(table) % lanes), (0, 0))).reshape(-1, lanes, 17).swapaxes(1, 2).copy()
    ranges, found = ranges - ranges.mean(axis=1, keepdims=True), np.empty(len(ranges), np.int32)

    def search(part: slice) -> None:
        cpu.three_arrays.search(ranges[part], groups, found[part])

    _in_parts(search, len(ranges), _COMPARISONS_A_TASK // len(table), threads)
    return found


def _in_parts(work: Callable[[slice], None], count: int, step: int, threads: int | None) -> None:
    starts = range(0, count, max(step, 1))
    pool.run(work, (slice(start, start + starts.step) for start in starts), len(starts), threads)

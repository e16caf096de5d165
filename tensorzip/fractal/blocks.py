"""The three-array fractal codec, which keeps a scale, an offset and a domain for each 4x4 block of a grey image.

The arrays are those of prtyspt/fractal-compression-opencl. They are as large as the image, so this is for exchanging
data with that program; `encode` is what compresses.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorzip import arguments, arrays
from tensorzip import backend as backends
from tensorzip import threads as pool
from tensorzip.dtypes import Array
from tensorzip.kernels import cpu

# Steeper maps fit the image a little better, but amplify what ten passes leave of the start image.
_MAX_SCALE = 4.0
_PIXELS_A_TASK = 1 << 19
_COMPARISONS_A_TASK = 1 << 21
_BLOCKS_NAMED = 3


def block_average(image: Any, *, backend: str = "auto", threads: int | None = None) -> Array:
    """The codebook of a uint8 grey image with even sides: the mean of each 2x2 cell, rounded down.

    >>> block_average(np.array([[1, 2], [2, 2]], np.uint8))
    array([[1]], dtype=uint8)
    """
    return _halve(_grey("image", image, multiple=2), _check_resources(backend, threads))


def encode_blocks(image: Any, *, backend: str = "auto", threads: int | None = None) -> tuple[Array, Array, Array]:
    """The `(scales, offsets, indices)` of a uint8 grey image whose sides are multiples of 8. This is lossy.

    Every block is tried against every domain, so the time grows with the square of the number of pixels.
    """
    image, threads = _grey("image", image, multiple=8), _check_resources(backend, threads)
    ranges, domains = _blocks(image), _blocks(_halve(image, threads))
    centred = domains - domains.mean(axis=1, keepdims=True)
    energies = np.square(centred).sum(axis=1)
    found = _search(ranges, centred, np.sqrt(energies), threads)

    # A flat domain has no energy, and so gets the scale 0 and the block's mean as its offset.
    scales = (ranges * centred[found]).sum(axis=1) / np.where(energies, energies, 1)[found]
    scales = scales.clip(-_MAX_SCALE, _MAX_SCALE)
    offsets = np.rint((ranges - np.trunc(domains[found] * scales[:, None])).mean(axis=1)).astype(np.int32)
    indices = np.stack(np.divmod(found, image.shape[1] // 8), axis=1)
    rows = len(image) // 4
    return scales.reshape(rows, -1), offsets.reshape(rows, -1), indices.reshape(rows, -1)


def decode_blocks(
    scales: Any,
    offsets: Any,
    indices: Any,
    *,
    start: Any = None,
    iterations: int = 10,
    backend: str = "auto",
    threads: int | None = None,
) -> Array:
    """The uint8 image of shape (H, W) that the three arrays describe.

    Each pass sets a block to `clip(trunc(float32(domain) * scale) + offset, 0, 255)`, where the domain is a 4x4 block
    of the last pass's `block_average`.

    Args:
        scales: Floats of shape (H/4, W/4).
        offsets: Integers of the same shape.
        indices: Integers of shape (H/4, W/2): each block's domain row and domain column, side by side.
        start: The uint8 image to start from, which is left unchanged. By default it is mid-grey.
        iterations: The number of passes.
    """
    scales, offsets, indices = _check_maps(scales, offsets, indices)
    iterations, threads = arguments.integer("iterations", iterations, 0), _check_resources(backend, threads)
    height, width = shape = 4 * scales.shape[0], 4 * scales.shape[1]
    image = np.full(shape, 128, np.uint8) if start is None else _grey("start", start, multiple=1).copy()
    if image.shape != shape:
        raise ValueError(f"start has shape {image.shape}, but scales of shape {scales.shape} need {shape}")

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
    table = np.column_stack([centred / np.where(lengths, lengths, 1)[:, None], _MAX_SCALE * lengths])
    groups = np.pad(table, ((0, -len(table) % lanes), (0, 0))).reshape(-1, lanes, 17).swapaxes(1, 2).copy()
    ranges, found = ranges - ranges.mean(axis=1, keepdims=True), np.empty(len(ranges), np.int32)

    def search(part: slice) -> None:
        cpu.three_arrays.search(ranges[part], groups, found[part])

    _in_parts(search, len(ranges), _COMPARISONS_A_TASK // len(table), threads)
    return found


def _in_parts(work: Callable[[slice], None], count: int, step: int, threads: int | None) -> None:
    starts = range(0, count, max(step, 1))
    pool.run(work, (slice(start, start + starts.step) for start in starts), len(starts), threads)


def _check_resources(backend: str, threads: int | None) -> int | None:
    backends.choose(backend)
    return pool.check(threads)


def _grey(name: str, image: Any, multiple: int) -> Array:
    array, kind = arrays.to_numpy(image, name)
    if kind.framework == "pillow" and image.mode != "L":
        raise ValueError(f"{name} must be grey, but has mode {image.mode}; pass its .convert('L')")
    if array.dtype != np.uint8:
        raise TypeError(f"{name} must be uint8, not {array.dtype}")
    if array.ndim != 2:
        raise ValueError(f"{name} must be grey, of shape (height, width), but has shape {array.shape}")
    if not array.size:
        raise ValueError(f"{name} is empty: it has shape {array.shape}")
    if any(side % multiple for side in array.shape):
        raise ValueError(f"{name} has shape {array.shape}, but its sides must be multiples of {multiple}")
    return np.ascontiguousarray(array)


def _check_maps(scales: Any, offsets: Any, indices: Any) -> tuple[Array, Array, Array]:
    """Copies of the three arrays that the kernel can trust."""
    scales = _table("scales", scales, "f")
    offsets, indices = _table("offsets", offsets, "iu"), _table("indices", indices, "iu")
    rows, columns = scales.shape
    if not scales.size or rows % 2 or columns % 2:
        raise ValueError(f"scales has shape {scales.shape}, but its sides must be even and not 0: 2 for each 8 pixels")
    for name, array, shape in (("offsets", offsets, (rows, columns)), ("indices", indices, (rows, 2 * columns))):
        if array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}, but scales of shape {scales.shape} need {shape}")

    why = "an encoder that divides by the zero variance of a flat domain writes these, so encode the image again"
    _refuse(np.isnan(scales), "scales is NaN", why)
    reach = 255 * np.abs(scales, dtype=np.float64) + np.abs(offsets, dtype=np.float64)
    why = "255 * scale + offset must fit in 32 bits"
    _refuse(reach > 2**31 - 1024, "scales or offsets is too large", why)  # with room for float32's rounding
    p, q, counts = indices[:, ::2], indices[:, 1::2], (rows // 2, columns // 2)
    outside = (p < 0) | (p >= counts[0]) | (q < 0) | (q >= counts[1])
    why = f"domain rows run from 0 to {counts[0] - 1} and columns from 0 to {counts[1] - 1}"
    _refuse(outside, "indices is out of range", why)
    return scales.astype(np.float32, "C"), offsets.astype(np.int32, "C"), indices.astype(np.int32, "C")


def _table(name: str, value: Any, kinds: str) -> Array:
    array, _ = arrays.to_numpy(value, name)
    if array.dtype.kind not in kinds:
        raise TypeError(f"{name} must hold {'floats' if kinds == 'f' else 'integers'}, not {array.dtype}")
    if array.ndim != 2:
        raise ValueError(f"{name} must have 2 axes, but has shape {array.shape}")
    return array


def _refuse(is_bad: Array, what: str, why: str) -> None:
    if count := np.count_nonzero(is_bad):
        named = ", ".join(f"({i}, {j})" for i, j in np.argwhere(is_bad)[:_BLOCKS_NAMED])
        more = " and more" if count > _BLOCKS_NAMED else ""
        raise ValueError(f"{what} in {count:,} of {is_bad.size:,} blocks, at {named}{more}: {why}")

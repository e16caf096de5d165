"""The three-array fractal codec, which keeps a scale, an offset and a domain for each 4x4 block of a grey image.

The arrays are those of prtyspt/fractal-compression-opencl. They are as large as the image, so this is for exchanging
data with that program; `encode` is what compresses.
"""

from functools import partial
from typing import Any

import numpy as np

from tensorzip import arrays
from tensorzip import backend as backends
from tensorzip.backend import threads as pool
from tensorzip.backend.gpu import Gpu, Resident
from tensorzip.codecs.fractal.block_maps import on_cpu as blocks_on_cpu
from tensorzip.codecs.fractal.block_maps import on_gpu as blocks_on_gpu
from tensorzip.codecs.fractal.block_maps.maps import Maps, domain_step
from tensorzip.common import arguments, float_modes
from tensorzip.common.dtypes import Array


@float_modes.standard
def block_average(image: Any, *, backend: str = "auto", threads: int | None = None) -> Any:
    """The codebook of a uint8 grey image with even sides: the mean of each 2x2 cell, rounded down.

    >>> block_average(np.array([[1, 2], [2, 2]], np.uint8))
    array([[1]], dtype=uint8)
    """
    (image, kind), threads = _grey("image", image, multiple=2), pool.check(threads)
    on_gpu, on_cpu = partial(blocks_on_gpu.average, image), partial(blocks_on_cpu.average, image, threads)
    return kind.restore(backends.run(AVERAGING_JOB, backend, kind.place, image.size, on_gpu, on_cpu))


@float_modes.standard
def encode_blocks(image: Any, *, backend: str = "auto", threads: int | None = None) -> tuple[Any, Any, Any]:
    """The `(scales, offsets, indices)` of a uint8 grey image whose sides are multiples of 8. This is lossy.

    Every block is tried against every domain, or in an image over 512x512 against 4,096 that are spread evenly.
    """
    (image, kind), threads = _grey("image", image, multiple=8), pool.check(threads)
    comparisons = (image.size // 16) * (image.size // 64 // domain_step(image.size))
    on_gpu, on_cpu = partial(blocks_on_gpu.encode, image), partial(blocks_on_cpu.encode, image, threads)
    scales, offsets, indices = backends.run(SEARCH_JOB, backend, kind.place, comparisons, on_gpu, on_cpu)
    return kind.restore(scales), kind.restore(offsets), kind.restore(indices)


@float_modes.standard
def decode_blocks(
    scales: Any,
    offsets: Any,
    indices: Any,
    *,
    start: Any = None,
    iterations: int = 10,
    backend: str = "auto",
    threads: int | None = None,
) -> Any:
    """The uint8 image of shape (H, W) that the three arrays describe. It is on a GPU if any argument is.

    Each pass sets a block to `clip(trunc(float32(domain) * scale) + offset, 0, 255)`, where the domain is a 4x4 block
    of the last pass's `block_average`.

    Args:
        scales: Floats of shape (H/4, W/4).
        offsets: Integers of the same shape.
        indices: Integers of shape (H/4, W/2): each block's domain row and domain column, side by side.
        start: The uint8 image to start from, which is left unchanged. By default it is mid-grey.
        iterations: The number of passes.
    """
    tables, kinds = zip(*map(arrays.where_it_is, (scales, offsets, indices), Maps._fields), strict=True)
    maps, start_kind = Maps(*tables), arrays.NUMPY
    maps.check_types_and_shapes()
    iterations, threads, shape = arguments.integer("iterations", iterations, 0), pool.check(threads), maps.image_shape
    if start is not None:
        start, start_kind = _grey("start", start, multiple=1)
        if start.shape != shape:
            raise ValueError(f"start has shape {start.shape}, but scales of shape {maps.scales.shape} need {shape}")

    kind = next((kind for kind in kinds if kind.place is not None), start_kind)
    given, work = (maps, start, iterations), shape[0] * shape[1] * iterations
    on_gpu, on_cpu = partial(blocks_on_gpu.decode, *given), partial(blocks_on_cpu.decode, *given, threads)
    return kind.restore(backends.run(DECODING_JOB, backend, kind.place, work, on_gpu, on_cpu))


def _grey(name: str, image: Any, multiple: int) -> tuple[Array | Resident, arrays.Kind]:
    """The pixels, and the kind of array that results should be."""
    array, kind = arrays.where_it_is(image, name)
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
    return array, kind.on_gpu_or_numpy()


def _noise(height: int, width: int) -> Array:
    return np.random.default_rng(0).integers(256, size=(height, width), dtype=np.uint8)


def _are_close(found: Array | Resident, expected: Array | Resident, within: float = 0) -> bool:
    return np.allclose(arrays.on_host(found), arrays.on_host(expected), rtol=0, atol=within)


def _averaging_agrees(gpu: Gpu) -> bool:
    images = _noise(10, 16), _noise(10, 6)  # By words, and by bytes.
    return all(_are_close(blocks_on_gpu.average(image, gpu), blocks_on_cpu.average(image, 1)) for image in images)


def _search_agrees(gpu: Gpu) -> bool:
    found, expected = blocks_on_gpu.encode(_noise(8, 24), gpu), blocks_on_cpu.encode(_noise(8, 24), 1)
    return all(map(_are_close, found, expected, (1e-4, 1, 0)))  # A scale's last bit can tip its offset.


def _decoding_agrees(gpu: Gpu) -> bool:
    maps = blocks_on_cpu.encode(_noise(8, 24), 1)
    return _are_close(blocks_on_gpu.decode(maps, None, 3, gpu), blocks_on_cpu.decode(maps, None, 3, 1))


AVERAGING_JOB = backends.Job("block averaging", _averaging_agrees)
SEARCH_JOB = backends.Job("block search", _search_agrees)
DECODING_JOB = backends.Job("block decoding", _decoding_agrees)

"""The three-array codec's work on a GPU."""

import numpy as np

from tensorzip.backend.gpu import DeviceArray, Gpu, Resident
from tensorzip.codecs.fractal.block_maps.maps import DTYPES, MAX_SCALE, MID_GREY, Maps, domain_step
from tensorzip.common.dtypes import Array


def average(image: Array | Resident, gpu: Gpu) -> Array | Resident:
    from tensorzip.codecs.fractal.cuda import block_maps

    height, width = image.shape
    half = gpu.result((height // 2, width // 2), np.uint8)
    block_maps.halve(gpu, gpu.read(image, np.uint8), width, half.flat(np.uint8))
    return half


def encode(image: Array | Resident, gpu: Gpu) -> Maps:
    from tensorzip.codecs.fractal.cuda import block_maps

    height, width = image.shape
    pixels, codebook = gpu.read(image, np.uint8), gpu.empty(image.size // 4, np.uint8)
    shapes = [(height // 4, columns) for columns in (width // 4, width // 4, width // 2)]
    tables = [gpu.result(shape, dtype) for shape, dtype in zip(shapes, DTYPES, strict=True)]
    block_maps.halve(gpu, pixels, width, codebook)
    flat = [table.flat(table.dtype) for table in tables]
    block_maps.search(gpu, pixels, codebook, width, domain_step(image.size), MAX_SCALE, flat)
    return Maps(*tables)


def decode(maps: Maps, start: Array | Resident | None, iterations: int, gpu: Gpu) -> Array | Resident:
    from tensorzip.codecs.fractal.cuda import block_maps

    tables, image = _checked(maps, gpu), gpu.result(maps.image_shape, np.uint8)
    pixels, codebook, width = image.flat(np.uint8), gpu.empty(image.size // 4, np.uint8), image.shape[1]
    if start is None:
        block_maps.fill(gpu, pixels, MID_GREY)
    else:
        gpu.copy(gpu.read(start, np.uint8), pixels)
    for _ in range(iterations):
        block_maps.halve(gpu, pixels, width, codebook)
        block_maps.update(gpu, codebook, width, tables, pixels)
    return image


def _checked(maps: Maps, gpu: Gpu) -> list[DeviceArray]:
    """Copies that the kernel can trust. The host judges only what the GPU doubts or cannot read."""
    from tensorzip.codecs.fractal.cuda import block_maps

    if maps.scales.dtype in (np.float32, np.float64) and all(table.dtype.isnative for table in maps):
        copies = [gpu.empty(table.size, dtype) for table, dtype in zip(maps, DTYPES, strict=True)]
        if block_maps.screen(gpu, [gpu.read(table, table.dtype) for table in maps], maps.scales.shape[1], copies):
            return copies
    return [gpu.upload(table.ravel()) for table in maps.checked_on_host()]

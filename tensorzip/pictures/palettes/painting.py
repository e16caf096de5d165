"""Indices and their palettes as pixels again, made where the indices are."""

from functools import partial
from typing import Any

import numpy as np

from tensorzip import arrays
from tensorzip import backend as backends
from tensorzip.backend.gpu import Gpu, Resident
from tensorzip.common.dtypes import Array
from tensorzip.pictures.inputs import Origin
from tensorzip.pictures.palettes import colors


def paint(indices: Any, palette: Any, origin: Origin, backend: str) -> Any:
    """One image or a batch, in the layout that it came in."""
    array, kind = arrays.where_it_is(indices)
    arguments = array, colors.shown(arrays.to_numpy(palette)[0], origin.channels), origin.layout
    if kind.place is None:
        return _on_cpu(*arguments)
    on_gpu, on_cpu = partial(_on_gpu, *arguments), partial(_on_cpu, *arguments)
    return kind.restore(backends.run(JOB, backend, kind.place, array.size, on_gpu, on_cpu))


def _shape(indices: Array | Resident, palette: Array, layout: str) -> tuple[int, ...]:
    channels = palette.shape[-1]
    if layout == "CHW":
        return *indices.shape[:-2], channels, *indices.shape[-2:]
    return indices.shape if layout == "HW" and channels == 1 else (*indices.shape, channels)


def _on_cpu(indices: Array | Resident, palette: Array, layout: str) -> Array | Resident:
    def of_image(image: Array, colours: Array) -> Array:
        return colours.T.take(image, axis=1) if layout == "CHW" else colours.take(image, axis=0)

    indices = arrays.on_host(indices)
    if indices.ndim == 2:
        pixels = of_image(indices, palette)
    else:
        pixels = np.stack(list(map(of_image, indices, np.broadcast_to(palette, (len(indices), *palette.shape[-2:])))))
    return pixels.reshape(_shape(indices, palette, layout))


def _on_gpu(indices: Array | Resident, palette: Array, layout: str, gpu: Gpu) -> Array | Resident:
    from tensorzip.pictures.palettes.cuda import pixels as cuda_pixels

    out, size = gpu.result(_shape(indices, palette, layout), np.uint8), indices.shape[-2] * indices.shape[-1]
    colours = gpu.upload(palette.reshape(-1, *palette.shape[-2:]))
    cuda_pixels.paint(gpu, gpu.read(indices, np.uint8), colours, size, layout == "CHW", out.flat(np.uint8))
    return out


def _agrees(gpu: Gpu) -> bool:
    tiny = np.arange(30, dtype=np.uint8).reshape(2, 3, 5) % 7, np.arange(42, dtype=np.uint8).reshape(2, 7, 3), "CHW"
    return np.array_equal(arrays.on_host(_on_gpu(*tiny, gpu)), arrays.on_host(_on_cpu(*tiny)))


JOB = backends.Job("remapping", _agrees)

"""The images of an `image=` argument as 8-bit samples on a GPU."""

import functools

import numpy as np

from tensorzip import arrays
from tensorzip.backend.gpu import DeviceArray, Gpu, Resident
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array, DType
from tensorzip.pictures.inputs import Pictures, Stack
from tensorzip.pictures.palettes.cuda import pixels
from tensorzip.pictures.reading.viewing import samples


def load(gpu: Gpu, pictures: Pictures, stacks: list[Stack]) -> pixels.Images:
    """One array of uint8 is used where it lies. Anything else is converted, or gathered, into a new one."""
    rows = [(stack.height, stack.width, stack.origin.channels, stack.is_planar) for stack in stacks]
    shapes = np.repeat(np.array(rows, np.int64), [stack.images for stack in stacks], axis=0)
    if len(stacks) == 1 and stacks[0].array.dtype == np.uint8:
        return pixels.describe(gpu, gpu.read(stacks[0].array, np.uint8), shapes)

    gathered, start = gpu.empty(sum(stack.array.size for stack in stacks), np.uint8), 0
    faults, table_for = gpu.upload(np.zeros(1, np.int32)), functools.cache(lambda dtype: gpu.upload(_table(dtype)))
    for array, *_ in stacks:
        out: DeviceArray = gathered[start : start + array.size]
        if not samples.is_readable(array.dtype) or (array.dtype.itemsize > 2 and array.dtype != np.float32):
            array = _on_host(pictures, array)
        if array.dtype == np.float32:
            pixels.from_floats(gpu, gpu.read(array, np.float32), out, faults)
        elif array.dtype == np.uint8 and not isinstance(array, Resident):
            gpu.copy(array.ravel(), out)
        else:
            words = gpu.read(array, dtypes.UNSIGNED[array.dtype.itemsize])
            pixels.look_up(gpu, words, table_for(array.dtype), out, faults)
        start += array.size
    if gpu.download(faults).any():
        pictures.check()
    return pixels.describe(gpu, gathered, shapes)


def _on_host(pictures: Pictures, array: Array | Resident) -> Array:
    try:
        return samples.to_bytes(arrays.on_host(array), "image")
    except (TypeError, ValueError):
        pictures.check()  # Its message says which image is at fault.
        raise


@functools.cache
def _table(dtype: DType) -> Array:
    """The sample for each bit pattern of a narrow dtype, or -1."""
    values = np.arange(256**dtype.itemsize).astype(dtypes.UNSIGNED[dtype.itemsize]).view(dtype)
    table, is_valid = np.full(len(values), -1, np.int16), np.ones(len(values), bool)
    if samples.is_float(dtype):
        is_valid = (values.astype(np.float32) >= 0) & (values.astype(np.float32) <= 1)
    table[is_valid] = samples.to_bytes(values[is_valid], "image")
    return table

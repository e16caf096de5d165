"""Pixel packing and palette look-up, in a batch layout of our own.

Images on a GPU: one array of 8-bit samples, and a table that says where each image lies in it.

A colour is RGBA packed in 32 bits with red lowest, as on the CPU.
"""

from typing import NamedTuple

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.common.dtypes import Array
from tensorzip.kernels.cuda.support import device_function, grid_for, kernel
from tensorzip.pictures.palettes.mapping.pixels import OPAQUE

# The table's columns. FIRST counts the pixels of all the images before, and START their samples.
FIRST, PIXELS, WIDTH, START, CHANNELS, IS_PLANAR = range(6)
VISIBLE = 1 << 24  # The least colour that is not clear.
Location = tuple[int, int, int, int]


class Images(NamedTuple):
    samples: DeviceArray
    table: DeviceArray
    sizes: Array  # The pixels of each, in host memory.

    def between(self, first: int, stop: int) -> "Images":
        return Images(self.samples, self.table[first:stop], self.sizes[first:stop])


def describe(gpu: Gpu, samples: DeviceArray, shapes: Array) -> Images:
    """Images that follow each other in `samples`. A row of `shapes` is height, width, channels, and 1 for CHW."""
    heights, widths, channels, is_planar = shapes.T
    sizes = heights * widths
    firsts, starts = np.cumsum(sizes) - sizes, np.cumsum(sizes * channels) - sizes * channels
    return Images(samples, gpu.upload(np.stack([firsts, sizes, widths, starts, channels, is_planar], axis=1)), sizes)


def from_floats(gpu: Gpu, values: DeviceArray, out: DeviceArray, faults: DeviceArray) -> None:
    """float32 from 0 to 1 as samples. Any other value sets `faults[0]`."""
    gpu.launch(_from_floats, *grid_for(len(out)), values, out, faults)


def look_up(gpu: Gpu, words: DeviceArray, table: DeviceArray, out: DeviceArray, faults: DeviceArray) -> None:
    """Narrow values as samples, by a table of every bit pattern. A negative entry sets `faults[0]`."""
    gpu.launch(_look_up, *grid_for(len(out)), words, table, out, faults)


def paint(gpu: Gpu, indices: DeviceArray, palettes: DeviceArray, size: int, is_planar: bool, out: DeviceArray) -> None:
    """The samples of images of `size` pixels. `palettes` is (1 or images, colours, channels)."""
    blocks, threads = grid_for(size)
    gpu.launch(_paint, (len(indices) // size, blocks), threads, indices, palettes, size, is_planar, out)


@device_function
def locate(table: DeviceArray, image: int) -> Location:
    """What `read` needs: where an image starts, how far apart its pixels and its channels are, and its channels."""
    channels, is_planar = table[image, CHANNELS], table[image, IS_PLANAR]
    return table[image, START], 1 if is_planar else channels, table[image, PIXELS] if is_planar else 1, channels


@device_function
def read(samples: DeviceArray, place: Location, i: int) -> int:
    start, pixel_step, step, channels = place
    at = start + i * pixel_step
    if channels >= 3:
        colour = np.int64(samples[at]) | (np.int64(samples[at + step]) << 8) | (np.int64(samples[at + 2 * step]) << 16)
    else:
        colour = np.int64(samples[at]) * 0x01_0101
    return int(colour | (OPAQUE if channels & 1 else np.int64(samples[at + (channels - 1) * step]) << 24))


@device_function
def channel(colour: int, axis: int) -> np.float32:
    """Squared distances between colours are whole numbers below 2**24, so float32 is exact for them, and fastest."""
    return np.float32(np.int32((colour >> (8 * axis)) & 0xFF))


@device_function
def _rounded(value: np.float32) -> int:
    """As `round` for a value that is not negative, but that goes by way of float64, which most GPUs are slow at."""
    whole = int(value)
    middle = np.float32(whole) + np.float32(0.5)
    return whole + (1 if value > middle else whole & 1 if value == middle else 0)


@kernel
def _from_floats(values: DeviceArray, out: DeviceArray, faults: DeviceArray) -> None:
    for i in range(cuda.grid(1), len(out), cuda.gridsize(1)):
        if np.float32(0) <= values[i] <= np.float32(1):
            out[i] = _rounded(values[i] * np.float32(255))
        else:
            faults[0] = 1


@kernel
def _look_up(words: DeviceArray, table: DeviceArray, out: DeviceArray, faults: DeviceArray) -> None:
    for i in range(cuda.grid(1), len(out), cuda.gridsize(1)):
        if table[words[i]] >= 0:
            out[i] = table[words[i]]
        else:
            faults[0] = 1


@kernel
def _paint(indices: DeviceArray, palettes: DeviceArray, size: int, is_planar: bool, out: DeviceArray) -> None:
    image, colours, channels = cuda.blockIdx.x, palettes.shape[1], palettes.shape[2]
    palette, start = palettes[image if len(palettes) > 1 else 0], image * size * channels
    for i in range(cuda.blockIdx.y * cuda.blockDim.x + cuda.threadIdx.x, size, cuda.gridDim.y * cuda.blockDim.x):
        entry = min(np.int64(indices[image * size + i]), colours - 1)  # The caller may have changed the indices.
        for axis in range(channels):
            out[start + (axis * size + i if is_planar else i * channels + axis)] = palette[entry, axis]

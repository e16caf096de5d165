"""Palette mapping, plain or with ordered dithering (Bayer, 1973), as on the CPU. One launch maps all the images."""

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.kernels.cuda.support import device_function, grid_for, kernel
from tensorzip.pictures.palettes.cuda import nearest
from tensorzip.pictures.palettes.cuda.nearest import ENTRIES, NEVER, cell_of, distance_to, unpack
from tensorzip.pictures.palettes.cuda.pixels import FIRST, PIXELS, VISIBLE, WIDTH, Images, locate, read
from tensorzip.pictures.palettes.mapping.pixels import OPAQUE
from tensorzip.pictures.palettes.mapping.remap import BAYER, BOLDEST_ENTRY, MAX_REACH


def remap(gpu: Gpu, images: Images, palettes: DeviceArray, is_dithered: bool, indices: DeviceArray) -> None:
    """`palettes` is a row of colours for each image, or one for all. `indices` is flat."""
    cells, bits = nearest.prepare(gpu, palettes, len(indices) // len(palettes))
    blocks, threads = grid_for(-(-len(indices) // len(images.sizes)))
    arguments = images.samples, images.table, palettes, cells, bits, is_dithered, indices
    gpu.launch(_remap, (len(images.sizes), blocks), threads, *arguments)


@device_function
def _find(entries: DeviceArray, cells: DeviceArray, bits: int, colour: int) -> int:
    """The number of the entry nearest to a colour; the first, if several are. All clear colours are alike."""
    cell, target, best, least = cell_of(colour, bits), colour if colour >= VISIBLE else 0, 0, NEVER
    for word in range(cells.shape[1]):
        candidates = np.int64(cells[cell, word])
        while candidates:
            entry = 32 * word + int(cuda.ffs(np.uint32(candidates))) - 1
            distance = distance_to(entries, entry, target)
            if distance < least:
                best, least = entry, distance
            candidates &= candidates - 1
    return best


@device_function
def _entry_at(entries: DeviceArray, entry: int) -> tuple[int, int, int]:
    return int(entries[0, entry]), int(entries[1, entry]), int(entries[2, entry])


@device_function
def _clipped(value: int) -> int:
    return min(max(value, 0), 255)


@device_function
def _dithered(entries: DeviceArray, cells: DeviceArray, bits: int, colour: int, first: int, threshold: int) -> int:
    """The nearest entry, `first`, or the next one beyond the colour."""
    red, green, blue = colour & 0xFF, (colour >> 8) & 0xFF, (colour >> 16) & 0xFF
    r, g, b = _entry_at(entries, first)
    dr, dg, db, second, reach = red - r, green - g, blue - b, first, 1
    while second == first and reach < MAX_REACH and (dr | dg | db) != 0:
        beyond = _clipped(red + reach * dr) | (_clipped(green + reach * dg) << 8) | (_clipped(blue + reach * db) << 16)
        second, reach = _find(entries, cells, bits, (colour & OPAQUE) | beyond), 2 * reach + 1
    sr, sg, sb = _entry_at(entries, second)
    along = dr * (sr - r) + dg * (sg - g) + db * (sb - b)
    length = (sr - r) * (sr - r) + (sg - g) * (sg - g) + (sb - b) * (sb - b)
    return second if 128 * along > (2 * threshold + 1) * length else first


@kernel
def _remap(
    samples: DeviceArray,
    table: DeviceArray,
    palettes: DeviceArray,
    all_cells: DeviceArray,
    bits: int,
    is_dithered: bool,
    indices: DeviceArray,
) -> None:
    entries = cuda.shared.array(ENTRIES, np.float32)
    image, thread, threads = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x
    number = image if len(palettes) > 1 else 0
    unpack(palettes[number], entries, thread, threads)
    cuda.syncthreads()
    cells, place, first, width = all_cells[number], locate(table, image), table[image, FIRST], table[image, WIDTH]
    for i in range(cuda.blockIdx.y * threads + thread, table[image, PIXELS], cuda.gridDim.y * threads):
        colour = read(samples, place, i)
        entry = _find(entries, cells, bits, colour)
        if is_dithered:
            entry = _dithered(entries, cells, bits, colour, entry, BAYER[(i // width) & 7, (i % width) & 7])
        if entries[3, entry] > np.float32(BOLDEST_ENTRY[colour >> 24]):  # It would be a halo.
            clear = _find(entries, cells, bits, 0)
            entry = clear if entries[3, clear] == np.float32(0) else entry
        indices[first + i] = entry

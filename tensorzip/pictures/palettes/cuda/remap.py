"""Palette mapping, plain or with ordered dithering (Bayer, 1973), as on the CPU. One launch maps all the images."""

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.kernels.cuda.support import device_function, grid_for, kernel
from tensorzip.kernels.decorators import interpreted
from tensorzip.pictures.palettes.cuda import nearest
from tensorzip.pictures.palettes.cuda.nearest import ENTRIES, NEVER, cell_of, distance_to, unpack
from tensorzip.pictures.palettes.cuda.pixels import FIRST, PIXELS, VISIBLE, WIDTH, Images, locate, read
from tensorzip.pictures.palettes.mapping.remap import (
    BAYER,
    BOLDEST_ENTRY,
    MAX_REACH,
    MIXED,
    beyond,
    insert_by_brightness,
    needs_many,
    takes_second,
    with_error,
)

_beyond, _takes_second = device_function(interpreted(beyond)), device_function(interpreted(takes_second))
_needs_many, _with_error = device_function(interpreted(needs_many)), device_function(interpreted(with_error))
_insert_by_brightness = device_function(interpreted(insert_by_brightness))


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
def _add_gap(entries: DeviceArray, count: int, entry: int, sums: DeviceArray) -> None:
    """Towards the palette's spacing: the distance to the nearest other entry, and one for the count."""
    least, is_first = 255, True
    for other in range(count):
        apart = 0
        for axis in range(4):
            apart = max(apart, abs(int(entries[axis, entry]) - int(entries[axis, other])))
        least, is_first = min(least, apart if apart else 255), is_first and (apart > 0 or other >= entry)
    if is_first:
        cuda.atomic.add(sums, 0, least)
        cuda.atomic.add(sums, 1, 1)


@device_function
def _one_of_many(
    palette: DeviceArray, entries: DeviceArray, cells: DeviceArray, bits: int, colour: int, threshold: int
) -> int:
    mixture, wanted = cuda.local.array(MIXED, np.int32), colour
    for count in range(MIXED):
        entry = _find(entries, cells, bits, wanted)
        _insert_by_brightness(mixture, count, entry, np.int64(palette[entry]))
        wanted = _with_error(colour, wanted, np.int64(palette[entry]))
    return int(mixture[threshold * MIXED // 64]) & 0xFF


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
    gaps = cuda.shared.array(2, np.int32)
    image, thread, threads = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x
    number = image if len(palettes) > 1 else 0
    palette = palettes[number]
    unpack(palette, entries, thread, threads)
    if thread == 0:
        gaps[0] = gaps[1] = 0
    cuda.syncthreads()
    for entry in range(thread, len(palette) if is_dithered else 0, threads):
        _add_gap(entries, len(palette), entry, gaps)
    cuda.syncthreads()
    spacing = int(gaps[0]) // max(int(gaps[1]), 1)
    cells, place, first, width = all_cells[number], locate(table, image), table[image, FIRST], table[image, WIDTH]
    for i in range(cuda.blockIdx.y * threads + thread, table[image, PIXELS], cuda.gridDim.y * threads):
        colour = read(samples, place, i)
        entry = _find(entries, cells, bits, colour)
        threshold = BAYER[(i // width) & 7, (i % width) & 7]
        if is_dithered and _needs_many(colour, len(palette), spacing):
            entry = _one_of_many(palette, entries, cells, bits, colour, threshold)
        elif is_dithered:
            near, second, reach = np.int64(palette[entry]), entry, 1
            while second == entry and reach < MAX_REACH and colour != near:
                second, reach = _find(entries, cells, bits, _beyond(colour, near, reach)), 2 * reach + 1
            entry = second if _takes_second(colour, near, np.int64(palette[second]), spacing, threshold) else entry
        if entries[3, entry] > np.float32(BOLDEST_ENTRY[colour >> 24]):  # It would be a halo.
            clear = _find(entries, cells, bits, 0)
            entry = clear if entries[3, clear] == np.float32(0) else entry
        indices[first + i] = entry

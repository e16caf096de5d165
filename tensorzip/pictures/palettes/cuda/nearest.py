"""An inverse colour map with candidates for each cell, after the locally sorted search of Heckbert (1982).

Which palette entries may be nearest to a colour, by the same rules as on the CPU.

Opaque colours lie in a grid of cells. Two more cells hold the partly clear colours and the clear one. Each cell has a
bit for each entry that could be nearest to a colour in it, and only those are compared.
"""

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.kernels.cuda.support import device_function, grid_for, kernel
from tensorzip.pictures.palettes.cuda.pixels import VISIBLE, channel
from tensorzip.pictures.palettes.mapping.nearest import BARRED, MAX_COLOURS
from tensorzip.pictures.palettes.mapping.pixels import OPAQUE

ENTRIES = (4, MAX_COLOURS)  # The shape of a palette in shared memory.
_PARTLY_CLEAR, _CLEAR, _GRID = range(3)
_PIXELS_A_CELL = 64  # With fewer, listing the candidates would cost more than it saves.
_MAX_BITS = 5
NEVER = np.float32(4 * BARRED)


def prepare(gpu: Gpu, palettes: DeviceArray, pixels: int) -> tuple[DeviceArray, int]:
    """For palettes that will each meet about so many pixels, their cells and the grid's bits for each channel."""
    bits = min((max(pixels // _PIXELS_A_CELL, 1).bit_length() - 1) // 3, _MAX_BITS)
    cells = gpu.empty((len(palettes), _GRID + 8**bits, -(-palettes.shape[1] // 32)), np.uint32)
    blocks, threads = grid_for(cells.shape[1], run=1)
    gpu.launch(_list_candidates, (len(palettes), blocks), threads, palettes, bits, cells)
    return cells, bits


@device_function
def unpack(palette: DeviceArray, entries: DeviceArray, thread: int, threads: int) -> None:
    for entry in range(thread, len(palette), threads):
        for axis in range(4):
            entries[axis, entry] = channel(np.int64(palette[entry]), axis)


@device_function
def distance_to(entries: DeviceArray, entry: int, colour: int) -> np.float32:
    total = np.float32(0)
    for axis in range(4):
        step = entries[axis, entry] - channel(colour, axis)
        total += step * step
    return total


@device_function
def cell_of(colour: int, bits: int) -> int:
    if colour < OPAQUE:
        return _PARTLY_CLEAR if colour >= VISIBLE else _CLEAR
    shift, last = 8 - bits, (1 << bits) - 1
    return _GRID + (
        (((((colour >> (16 + shift)) & last) << bits) | ((colour >> (8 + shift)) & last)) << bits)
        | ((colour >> shift) & last)
    )


@device_function
def _corners(cell: int, bits: int) -> tuple[int, int]:
    if cell < _GRID:
        return (VISIBLE, OPAQUE - 1) if cell == _PARTLY_CLEAR else (0, 0)
    number, shift, last = cell - _GRID, 8 - bits, (1 << bits) - 1
    low = OPAQUE | (((number & last) | (((number >> bits) & last) << 8) | ((number >> (2 * bits)) << 16)) << shift)
    return low, low | (((1 << shift) - 1) * 0x01_0101)


@device_function
def _penalty(entries: DeviceArray, entry: int, low: int, high: int) -> np.float32:
    """Nothing for an entry of the cell's own kind."""
    return np.float32(0) if channel(low, 3) <= entries[3, entry] <= channel(high, 3) else np.float32(BARRED)


@kernel
def _list_candidates(palettes: DeviceArray, bits: int, cells: DeviceArray) -> None:
    """An entry is a candidate unless the entry nearest to the cell's middle beats it all over the cell."""
    entries = cuda.shared.array(ENTRIES, np.float32)
    number, cell, colours = cuda.blockIdx.x, cuda.blockIdx.y * cuda.blockDim.x + cuda.threadIdx.x, palettes.shape[1]
    unpack(palettes[number], entries, cuda.threadIdx.x, cuda.blockDim.x)
    cuda.syncthreads()
    if cell >= cells.shape[1]:
        return
    low, high = _corners(cell, bits)
    middle, favourite, least = low + (((high - low) >> 1) & 0x7F7F_7F7F), 0, NEVER
    for entry in range(colours):
        distance = distance_to(entries, entry, middle) + _penalty(entries, entry, low, high)
        if distance < least:
            favourite, least = entry, distance
    for word in range(cells.shape[2]):
        candidates = 0
        for entry in range(32 * word, min(32 * word + 32, colours)):
            behind = _penalty(entries, entry, low, high) - _penalty(entries, favourite, low, high)
            for axis in range(4):  # At the corner that suits the entry best.
                own, other = entries[axis, entry], entries[axis, favourite]
                corner = channel(high, axis) if own > other else channel(low, axis)
                behind += (own - other) * (own + other - corner - corner)
            if behind < np.float32(0) or (behind == np.float32(0) and entry <= favourite):
                candidates |= 1 << (entry & 31)
        cells[number, cell, word] = candidates

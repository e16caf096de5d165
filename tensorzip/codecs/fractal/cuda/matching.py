"""Fractal block matching (Jacquin, 1992) by nearest-neighbour search (Saupe, 1995).

For each range of a level, the best map in each window: nearest neighbours on block features, then an exact fit.

The features are the CPU's, but in float32. They lie as (value, row, column), so a warp reads neighbouring domains.
"""

import math

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.codecs.fractal.cuda.syntax import domain_place, grid_step, pack, scale_of, turned, unpack
from tensorzip.codecs.fractal.matching import MAX_FEATURE_SIDE, MAX_SCALE
from tensorzip.codecs.fractal.syntax import FLAT, SCALE_BITS, WINDOW_BITS, WINDOWS
from tensorzip.kernels.cuda.support import device_function, kernel, whole_warps

_BLOCK = 128
_LEAST_DOMAINS_A_THREAD = 16
_TURNS = 8
_MAX_VALUES = MAX_FEATURE_SIDE**2
# A key is the share of the energy that is left, in fixed point, above a map. The least is the same in any order.
_WHOLE, _MAP_BITS, _NO_MATCH = 1 << 24, 32, 1 << 62


def search_level(
    gpu: Gpu, plane: DeviceArray, half: DeviceArray, level: int, least_energies: DeviceArray
) -> tuple[DeviceArray, DeviceArray]:
    """For every range: a map and its error for each window, after the flat block's. There must be a domain.

    A window is searched only if the range has more than that window's least energy.
    """
    side = 2 << level
    ranges, energies = _describe(gpu, plane, level, side)
    domains, domain_energies = _describe(gpu, half, level, side // 4)
    maps, errors = (gpu.empty((*energies.shape, WINDOWS + 1), dtype) for dtype in (np.int32, np.float32))
    threads = whole_warps(min(_BLOCK, -(-domain_energies.size // _LEAST_DOMAINS_A_THREAD)))
    described = ranges, energies, domains, domain_energies
    gpu.launch(_match, energies.size, threads, plane, half, level, least_energies, *described, maps, errors)
    return maps, errors


def _describe(gpu: Gpu, pixels: DeviceArray, level: int, step: int) -> tuple[DeviceArray, DeviceArray]:
    """The features, of unit length, and the energies of blocks that are `step` apart."""
    side = 2 << level
    rows, columns = ((length - side) // step + 1 for length in pixels.shape)
    features = gpu.empty((min(side, MAX_FEATURE_SIDE) ** 2, rows, columns), np.float32)
    energies, count = gpu.empty((rows, columns), np.float32), rows * columns
    gpu.launch(_describe_blocks, -(-count // _BLOCK), min(count, _BLOCK), pixels, level, step, features, energies)
    return features, energies


@kernel
def _describe_blocks(pixels: DeviceArray, level: int, step: int, features: DeviceArray, energies: DeviceArray) -> None:
    row, column = divmod(cuda.grid(1), energies.shape[1])
    if row >= energies.shape[0]:
        return
    side, small = 2 << level, min(2 << level, MAX_FEATURE_SIDE)
    cell, total, squares = side // small, 0, 0
    for i in range(small * small):
        top, left, part = row * step + i // small * cell, column * step + i % small * cell, 0
        for y in range(top, top + cell):
            for x in range(left, left + cell):
                value = np.int64(pixels[y, x])
                part, squares = part + value, squares + value * value
        features[i, row, column], total = part, total + part
    energy = np.float32(squares * side * side - total * total) / np.float32(side * side)
    mean, length = np.float32(total) / np.float32(small * small), np.float32(math.sqrt(energy))
    gain = np.float32(1) / (np.float32(cell) * max(length, np.float32(1)))
    for i in range(small * small):
        features[i, row, column] = (features[i, row, column] - mean) * gain
    energies[row, column] = energy


@device_function
def _best_turn(own: DeviceArray, domains: DeviceArray, row: int, column: int, sums: DeviceArray) -> tuple[int, float]:
    """The turn in which a range is most like a domain, or like its negative, and the cosine between them."""
    for turn in range(_TURNS):
        sums[turn] = 0
    for i in range(domains.shape[0]):
        value = domains[i, row, column]
        for turn in range(_TURNS):
            sums[turn] += value * own[i, turn]
    best, cosine = 0, abs(sums[0])
    for turn in range(1, _TURNS):
        if abs(sums[turn]) >= cosine:
            best, cosine = turn, abs(sums[turn])
    return best, cosine


@device_function
def _is_in_window(across: int, down: int, window: int) -> bool:
    size = 1 << WINDOW_BITS[window]
    corner = 32 - size // 2
    return corner <= min(across, down) and max(across, down) < corner + size


@device_function
def _fit(plane: DeviceArray, half: DeviceArray, x: int, y: int, level: int, packed: int) -> tuple[int, np.float32]:
    """The map with the best quantized scale, and the energy that it removes."""
    window, turn, _, across, down = unpack(packed)
    side, area, step = 2 << level, 4 << (2 * level), grid_step(level)
    left, top = step * domain_place(x, level, across), step * domain_place(y, level, down)
    ranges = domains = squares = products = 0
    for row in range(side):
        for column in range(side):
            below, beside = turned(row, column, turn, side)
            r, d = np.int64(plane[y + row, x + column]), np.int64(half[top + below, left + beside])
            ranges, domains, squares, products = ranges + r, domains + d, squares + d * d, products + r * d
    spread = np.float32(area * squares - domains * domains) / np.float32(area)
    together = np.float32(area * products - ranges * domains) / np.float32(area)
    steps = 1 << SCALE_BITS[level]
    size = abs(together) / max(spread, np.float32(1)) * np.float32(steps * 256) / np.float32(252)
    scale = ((min(max(int(size + np.float32(0.5)), 1), steps) - 1) << 1) | (1 if together < np.float32(0) else 0)
    factor = np.float32(scale_of(level, scale)) / np.float32(256)
    return pack(window, turn, scale, across, down), factor * (together + together - factor * spread)


@kernel
def _match(
    plane: DeviceArray,
    half: DeviceArray,
    level: int,
    least_energies: DeviceArray,
    ranges: DeviceArray,
    energies: DeviceArray,
    domains: DeviceArray,
    domain_energies: DeviceArray,
    maps: DeviceArray,
    errors: DeviceArray,
) -> None:
    """A block for each range. Its threads share out the domains that each window adds to the one inside it."""
    own = cuda.shared.array((_MAX_VALUES, _TURNS), np.float32)
    keys = cuda.shared.array(WINDOWS, np.int64)
    sums = cuda.local.array(_TURNS, np.float32)
    thread, threads = np.int64(cuda.threadIdx.x), np.int64(cuda.blockDim.x)
    row, column = divmod(np.int64(cuda.blockIdx.x), energies.shape[1])
    x, y, small, energy = (
        column << (level + 1),
        row << (level + 1),
        min(2 << level, MAX_FEATURE_SIDE),
        energies[row, column],
    )

    for number in range(thread, small * small * _TURNS, threads):
        i, turn = divmod(number, _TURNS)
        below, beside = turned(i // small, i % small, turn, small)
        own[below * small + beside, turn] = ranges[i, row, column]
    for window in range(thread, WINDOWS, threads):
        keys[window] = _NO_MATCH
    cuda.syncthreads()

    left, top = domain_place(x, level, 0), domain_place(y, level, 0)
    for window in range(len(least_energies)):
        if energy <= least_energies[window]:
            break
        bits, least = WINDOW_BITS[window], _NO_MATCH
        corner = 32 - ((1 << bits) >> 1)
        for place in range(thread, 1 << (2 * bits), threads):
            across, down = corner + (place & ((1 << bits) - 1)), corner + (place >> bits)
            if not (0 <= top + down < domains.shape[1] and 0 <= left + across < domains.shape[2]):
                continue
            domain_energy = domain_energies[top + down, left + across]
            if not domain_energy or (window > 0 and _is_in_window(across, down, window - 1)):
                continue
            turn, cosine = _best_turn(own, domains, top + down, left + across, sums)
            # A scale under 1 cannot stretch a faint domain.
            taken = min(cosine, np.float32(MAX_SCALE) * np.float32(math.sqrt(domain_energy / energy)))
            share = np.int32(np.float32(_WHOLE) * taken * (cosine + cosine - taken))
            left_over = max(_WHOLE - int(share), 0)
            least = min(least, (left_over << _MAP_BITS) | pack(window, turn, 0, across, down))
        if least < _NO_MATCH:
            cuda.atomic.min(keys, window, least)
    cuda.syncthreads()

    for window in range(thread, WINDOWS, threads):
        to_beat, packed, error = _NO_MATCH, FLAT, np.float32(np.inf)
        for inner in range(window):
            to_beat = min(to_beat, keys[inner])
        if keys[window] >> _MAP_BITS < to_beat >> _MAP_BITS:
            packed, removed = _fit(plane, half, x, y, level, keys[window] & ((1 << _MAP_BITS) - 1))
            error = energy - removed
        maps[row, column, window + 1], errors[row, column, window + 1] = packed, error
    if thread == 0:
        maps[row, column, 0], errors[row, column, 0] = FLAT, energy

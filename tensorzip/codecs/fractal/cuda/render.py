"""Fractal decoding (Jacquin, 1992) at any zoom. It is all integers, so the plane is the CPU's, bit for bit."""

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.codecs.fractal.cuda.syntax import domain_place, grid_step, scale_of, turned, unpack
from tensorzip.codecs.fractal.syntax import FLAT, LEVEL, MAP, MEAN, WHITE, X, Y
from tensorzip.kernels.cuda.support import kernel

_BLOCK = 256
_TEAM = 8  # Threads for each leaf, on neighbouring pixels. Most leaves are too small to occupy more.
_TEAMS = _BLOCK // _TEAM


def iterate(gpu: Gpu, leaves: DeviceArray, zoom: int, passes: int, plane: DeviceArray) -> None:
    """Paint the leaves' means, and then apply their maps `passes` times."""
    half, doublings = gpu.empty((plane.shape[0] // 2, plane.shape[1] // 2), np.int16), zoom.bit_length() - 1
    for_leaves = -(-len(leaves) // _TEAMS), (_TEAM, min(len(leaves), _TEAMS))
    gpu.launch(_paint_means, *for_leaves, leaves, doublings, plane)
    for _ in range(passes):
        gpu.launch(_halve, -(-half.size // _BLOCK), min(half.size, _BLOCK), plane, half)
        gpu.launch(_apply_maps, *for_leaves, leaves, doublings, half, plane)


@kernel
def _paint_means(leaves: DeviceArray, doublings: int, plane: DeviceArray) -> None:
    leaf = np.int64(cuda.blockIdx.x) * _TEAMS + cuda.threadIdx.y
    if leaf >= len(leaves):
        return
    x, y = np.int64(leaves[leaf, X]) << doublings, np.int64(leaves[leaf, Y]) << doublings
    bits, mean = np.int64(leaves[leaf, LEVEL]) + 1 + doublings, leaves[leaf, MEAN]
    for i in range(cuda.threadIdx.x, 1 << (2 * bits), _TEAM):
        plane[y + (i >> bits), x + (i & ((1 << bits) - 1))] = mean


@kernel
def _halve(plane: DeviceArray, half: DeviceArray) -> None:
    y, x = divmod(cuda.grid(1), half.shape[1])
    if y < half.shape[0]:
        upper = np.int64(plane[2 * y, 2 * x]) + plane[2 * y, 2 * x + 1]
        half[y, x] = (upper + plane[2 * y + 1, 2 * x] + plane[2 * y + 1, 2 * x + 1] + 2) >> 2


@kernel
def _apply_maps(leaves: DeviceArray, doublings: int, half: DeviceArray, plane: DeviceArray) -> None:
    """A team adds up its leaf's domain, and then maps it. Reading the leaves has checked that it is in the plane."""
    sums = cuda.shared.array((_TEAMS, _TEAM), np.int32)
    member, team = cuda.threadIdx.x, cuda.threadIdx.y
    number = np.int64(cuda.blockIdx.x) * _TEAMS + team
    leaf = leaves[min(number, len(leaves) - 1)]
    x, y, level = np.int64(leaf[X]), np.int64(leaf[Y]), np.int64(leaf[LEVEL])
    _, turn, scale, across, down = unpack(np.int64(leaf[MAP]))
    bits, step = level + 1 + doublings, grid_step(level) << doublings
    side, left, top = 1 << bits, step * domain_place(x, level, across), step * domain_place(y, level, down)
    area = side * side if number < len(leaves) and leaf[MAP] != FLAT else 0  # An idle team still meets the barrier.

    total = 0
    for i in range(member, area, _TEAM):
        total += np.int64(half[top + (i >> bits), left + (i & (side - 1))])
    sums[team, member] = total
    cuda.syncthreads()
    total = 0
    for other in range(_TEAM):
        total += np.int64(sums[team, other])

    factor = scale_of(level, scale)
    offset = (np.int64(leaf[MEAN]) << 8) + 128 - ((factor * total) >> (2 * bits))
    for i in range(member, area, _TEAM):
        row, column = i >> bits, i & (side - 1)
        below, beside = turned(row, column, turn, side)
        mapped = (np.int64(half[top + below, left + beside]) * factor + offset) >> 8
        plane[(y << doublings) + row, (x << doublings) + column] = min(max(mapped, 0), WHITE)

"""k-means by Lloyd's algorithm (Lloyd, 1982), on weighted points, for many palettes at once.

Sums are of integers, so order does not matter.
"""

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.kernels.cuda.support import device_function, grid_for, kernel
from tensorzip.pictures.palettes.cuda.centres import (
    ERROR,
    FIXED,
    HALF,
    IS_DONE,
    LOSS,
    MAX_CENTRES,
    MOST,
    WEIGHT,
    WORST,
    Centres,
    colour_at,
    coordinate,
    put,
)
from tensorzip.pictures.palettes.cuda.points import SIZE, Points
from tensorzip.pictures.palettes.training.lloyd import MAX_REVIVALS, OVERSHOOT

_TOGETHER = 4  # The points that a thread compares with each centre that it loads.
_ENOUGH_BLOCKS = 2048
_LOW_BITS = 12  # Shared memory adds only 32-bit words quickly, so a loss is summed in two parts.
_LOSS_ABOVE = LOSS + 1
_PLANES, _SUMS = (5, MAX_CENTRES), (_LOSS_ABOVE + 1, MAX_CENTRES)
_FURTHEST = np.float32(1 << 20)  # More than any squared distance between colours.
_UNUSED = np.float32(-1)


def grow(gpu: Gpu, points: Points, centres: Centres, count: int) -> None:
    """From one centre besides the fixed ones to `count`, by half as many again each round."""
    counts = [count]
    while counts[0] > 2:
        counts.insert(0, -(-2 * counts[0] // 3))
    for before, after in zip([1, *counts], counts, strict=False):
        tally(gpu, points, centres, before)
        _move_centres(gpu, points, centres, after, 1)


def refine(gpu: Gpu, points: Points, centres: Centres, count: int, rounds: int) -> None:
    """The last round leaves the centres on whole colours."""
    for rounds_left in reversed(range(rounds)):
        tally(gpu, points, centres, count)
        _move_centres(gpu, points, centres, count, OVERSHOOT if rounds_left else 1, is_rounded=not rounds_left)


def use_every_centre(gpu: Gpu, points: Points, centres: Centres, count: int) -> None:
    """Move only the centres that are nearest to no point, until every trial is done."""
    for _ in range(MAX_REVIVALS):
        tally(gpu, points, centres, count)
        _move_centres(gpu, points, centres, count, 0)
        if gpu.download(centres.progress)[:, IS_DONE].all():
            break


def tally(gpu: Gpu, points: Points, centres: Centres, count: int) -> None:
    """Add each point to the tallies of the nearest of the first `count` centres."""
    trials = len(centres.progress)
    blocks, threads = grid_for(points.colours.shape[1], -(-_ENOUGH_BLOCKS // trials), 2 * _TOGETHER)
    gpu.launch(_tally, (trials, blocks), threads, *points, *centres, count)


def _move_centres(
    gpu: Gpu, points: Points, centres: Centres, count: int, reach: float, is_rounded: bool = False
) -> None:
    gpu.launch(_move, *centres.grid(points, count), *centres, count, np.float32(reach), is_rounded)


@device_function
def _in_use(progress: DeviceArray, count: int) -> int:
    """While a trial grows, its fixed centres may outnumber `count`."""
    return min(max(count, progress[FIXED] + 1), progress[MOST])


@kernel
def _tally(
    colours: DeviceArray,
    weights: DeviceArray,
    facts: DeviceArray,
    coordinates: DeviceArray,
    tallies: DeviceArray,
    progress: DeviceArray,
    most: int,
) -> None:
    planes = cuda.shared.array(_PLANES, np.float32)  # -2 times each coordinate, and then the squared length.
    sums = cuda.shared.array(_SUMS, np.int32)
    worst = cuda.shared.array(MAX_CENTRES, np.int64)
    held = cuda.local.array((_TOGETHER, 4), np.float32)
    least = cuda.local.array(_TOGETHER, np.float32)
    winners = cuda.local.array(_TOGETHER, np.int32)
    trial, thread, threads = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x
    number, centres = trial // (len(progress) // len(facts)), coordinates[trial]
    size, count, tile = facts[number, SIZE], _in_use(progress[trial], most), _TOGETHER * threads
    if progress[trial, IS_DONE] or cuda.blockIdx.y * tile >= size:
        return
    for centre in range(thread, count, threads):
        planes[4, centre], worst[centre] = 0, 0
        for axis in range(4):
            planes[axis, centre] = np.float32(-2) * centres[axis, centre]
            planes[4, centre] += centres[axis, centre] * centres[axis, centre]
        for row in range(_LOSS_ABOVE + 1):
            sums[row, centre] = 0
    cuda.syncthreads()

    for first in range(cuda.blockIdx.y * tile + thread, size, cuda.gridDim.y * tile):
        for i in range(_TOGETHER):
            least[i], winners[i] = np.inf, 0
            colour = np.int64(colours[number, min(first + i * threads, size - 1)])
            for axis in range(4):
                held[i, axis] = coordinate(colour, axis)
        for centre in range(count):
            red, green, blue, alpha = planes[0, centre], planes[1, centre], planes[2, centre], planes[3, centre]
            length = planes[4, centre]
            for i in range(_TOGETHER):
                score = length + red * held[i, 0] + green * held[i, 1] + blue * held[i, 2] + alpha * held[i, 3]
                if score < least[i]:
                    least[i], winners[i] = score, centre
        for i in range(_TOGETHER):
            point, centre, distance = first + i * threads, winners[i], np.float32(0)
            if point < size:
                weight = np.int64(weights[number, point])
                for axis in range(4):
                    step = held[i, axis] - centres[axis, centre]
                    distance += step * step
                    cuda.atomic.add(sums, (axis, centre), weight * np.int64(held[i, axis]))
                loss = int(np.float32(weight) * min(distance, _FURTHEST) + HALF)
                cuda.atomic.add(sums, (WEIGHT, centre), weight)
                cuda.atomic.add(sums, (LOSS, centre), loss & ((1 << _LOW_BITS) - 1))
                cuda.atomic.add(sums, (_LOSS_ABOVE, centre), loss >> _LOW_BITS)
                claim = (min(loss, 0x7FFF_FFFF) << 32) | np.int64(colours[number, point])
                if claim > worst[centre]:
                    cuda.atomic.max(worst, centre, claim)
    cuda.syncthreads()

    for centre in range(thread, count, threads):
        if sums[WEIGHT, centre]:
            for row in range(LOSS):
                cuda.atomic.add(tallies, (trial, row, centre), np.int64(sums[row, centre]))
            loss = (np.int64(sums[_LOSS_ABOVE, centre]) << _LOW_BITS) + np.int64(sums[LOSS, centre])
            cuda.atomic.add(tallies, (trial, LOSS, centre), loss)
            cuda.atomic.max(tallies, (trial, WORST, centre), worst[centre])


@device_function
def _towards_mean(centres: DeviceArray, tallies: DeviceArray, centre: int, reach: np.float32) -> np.float32:
    """Return how much less the cluster loses around its mean."""
    weight, gain = np.float32(tallies[WEIGHT, centre]), np.float32(0)
    for axis in range(4):
        step = np.float32(tallies[axis, centre]) / weight - centres[axis, centre]
        centres[axis, centre] += reach * step
        gain += weight * step * step
    return gain


@kernel
def _move(
    coordinates: DeviceArray,
    all_tallies: DeviceArray,
    progress: DeviceArray,
    most: int,
    reach: np.float32,
    is_rounded: bool,
) -> None:
    """Centres go `reach` of the way to their means, and unused ones to the worst points of those that lose most.

    This clears the tallies. With no reach, only the worst points' own losses count, as on the CPU, and a trial in
    which nothing moves is done.
    """
    losses = cuda.shared.array(MAX_CENTRES, np.float32)
    worst = cuda.shared.array(MAX_CENTRES, np.uint32)
    ranking = cuda.shared.array(MAX_CENTRES, np.int32)
    trial, thread, threads = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x
    centres, tallies = coordinates[trial], all_tallies[trial]
    fixed, count, error = progress[trial, FIXED], _in_use(progress[trial], most), 0
    if progress[trial, IS_DONE]:
        return
    for centre in range(thread, count, threads):
        loss, error = np.float32(tallies[LOSS, centre]), error + tallies[LOSS, centre]
        if centre >= fixed and tallies[WEIGHT, centre] == 0:
            loss = _UNUSED
            put(centres, centre, 0)
        elif centre >= fixed and reach > np.float32(0):
            loss = max(loss - _towards_mean(centres, tallies, centre, reach), np.float32(0))
            if is_rounded:
                put(centres, centre, colour_at(centres, centre))
        elif reach == np.float32(0):
            loss = np.float32(tallies[WORST, centre] >> 32)
        losses[centre], worst[centre] = loss, tallies[WORST, centre] & 0xFFFF_FFFF
        for row in range(WORST + 1):
            tallies[row, centre] = 0
    cuda.syncthreads()

    has_unused = has_loss = False
    for centre in range(count):
        has_unused, has_loss = has_unused or losses[centre] == _UNUSED, has_loss or losses[centre] > np.float32(0)
    if not (has_unused and has_loss):
        if reach == np.float32(0):
            progress[trial, IS_DONE] = 1
            cuda.atomic.add(progress, (trial, ERROR), error)
        return
    for centre in range(thread, count, threads):
        rank = 0
        for other in range(count):
            rank += 1 if losses[other] > losses[centre] or (losses[other] == losses[centre] and other < centre) else 0
        ranking[rank] = centre
    cuda.syncthreads()

    for rank in range(thread, count, threads):  # The unused rank last, so the two ends of the ranking pair off.
        giver, taker = ranking[rank], ranking[count - 1 - rank]
        if losses[giver] > np.float32(0) and losses[taker] == _UNUSED:
            put(centres, taker, np.int64(worst[giver]))

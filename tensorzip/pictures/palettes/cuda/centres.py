"""Initialisation and restarts for k-means (Lloyd, 1982). The layout is our own.

Palettes in training: how they start, and how they become colours again.

A palette may have several trials, which run side by side. Each has a row for each of four coordinates, with the fixed
colours in front. Opaque is zero on the last axis, and the other alphas lie far below, so that no cluster mixes the two.
"""

from typing import NamedTuple

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.kernels.cuda.support import device_function, kernel, whole_warps, zeros
from tensorzip.pictures.palettes.cuda.pixels import VISIBLE, channel
from tensorzip.pictures.palettes.cuda.points import BOLDEST, FIRST_CLEAR, HAS_FAINT, NO_CLEAR, SIZE, Points
from tensorzip.pictures.palettes.mapping.nearest import MAX_COLOURS
from tensorzip.pictures.palettes.mapping.pixels import OPAQUE
from tensorzip.pictures.palettes.training import lloyd, points

MAX_CENTRES = 2 * MAX_COLOURS
FAR, HALF = np.float32(lloyd.FAR), np.float32(0.5)
# The columns of `progress`: how many centres are fixed, the most that there may be, and the error once it is done.
FIXED, MOST, IS_DONE, ERROR = range(4)
# The rows of `tallies`, after the weighted sum of each coordinate. WORST is a point's loss above its colour.
WEIGHT, LOSS, WORST = range(4, 7)

_SEE_THROUGH = np.float32(255 + points.KIND_GAP)
_CENTRES_A_THREAD = 2


class Centres(NamedTuple):
    """Each array has a row for each trial."""

    coordinates: DeviceArray
    tallies: DeviceArray
    progress: DeviceArray

    def grid(self, found: Points, count: int) -> tuple[int, int]:
        """A block for each trial, to work on so many centres, or on no more than there can be points."""
        return len(self.progress), whole_warps(-(-min(count, found.colours.shape[1]) // _CENTRES_A_THREAD))


def start(gpu: Gpu, found: Points, palettes: DeviceArray, pinned: int, trials: int, most: int) -> Centres:
    """`palettes` begin with the pinned colours. One that has room for all its points is done at once."""
    count = len(palettes) * trials
    coordinates, progress = gpu.empty((count, 4, most), np.float32), gpu.empty((count, 4), np.int64)
    centres = Centres(coordinates, zeros(gpu, (count, WORST + 1, most), np.int64), progress)
    grid = centres.grid(found, palettes.shape[1])
    gpu.launch(_start, *grid, found.colours, found.facts, palettes, pinned, coordinates, progress)
    return centres


def finish(gpu: Gpu, found: Points, centres: Centres, palettes: DeviceArray, lengths: DeviceArray) -> None:
    """After the fixed colours come the best trial's, sorted. A short palette repeats its last entry."""
    _, threads = centres.grid(found, palettes.shape[1])
    gpu.launch(_finish, len(palettes), threads, found.facts, centres.coordinates, centres.progress, palettes, lengths)


@device_function
def coordinate(colour: int, axis: int) -> np.float32:
    if axis < 3:
        return channel(colour, axis)
    return np.float32(0) if colour >= OPAQUE else channel(colour, 3) - _SEE_THROUGH


@device_function
def put(centres: DeviceArray, number: int, colour: int) -> None:
    """No point is clear, so a clear colour marks a centre as unused."""
    for axis in range(4):
        centres[axis, number] = coordinate(colour, axis) if colour >= VISIBLE else FAR


@device_function
def colour_at(centres: DeviceArray, number: int) -> int:
    """Rounded; zero for a centre that is unused."""
    alpha = int(centres[3, number] + _SEE_THROUGH + HALF)
    colour = OPAQUE if alpha > 255 + points.KIND_GAP // 2 else min(max(alpha, 1), 254) << 24
    for axis in range(3):
        colour |= min(max(int(centres[axis, number] + HALF), 0), 255) << (8 * axis)
    return colour if centres[0, number] < FAR else 0


@device_function
def _is_among(colours: DeviceArray, count: int, colour: int) -> bool:
    found = False
    for i in range(count):
        found = found or colours[i] == colour
    return found


@device_function
def _make_one_opaque(colours: DeviceArray, fixed: int, count: int) -> None:
    """Unless one is already, so that opaque pixels stay opaque."""
    chosen, boldest = fixed, 0
    for entry in range(count):
        boldest = max(boldest, colours[entry])
        chosen = entry if entry > fixed and colours[entry] > colours[chosen] else chosen
    if boldest < OPAQUE:
        colours[chosen] |= OPAQUE


@kernel
def _start(
    colours: DeviceArray,
    facts: DeviceArray,
    palettes: DeviceArray,
    pinned: int,
    coordinates: DeviceArray,
    progress: DeviceArray,
) -> None:
    missing = cuda.shared.array(1, np.int32)
    trial, thread, threads, trials = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x, len(progress) // len(facts)
    number, centres = trial // trials, coordinates[trial]
    palette, size, room = palettes[number], facts[number, SIZE], palettes.shape[1]
    has_clear, loses_faint = facts[number, FIRST_CLEAR] != NO_CLEAR, facts[number, HAS_FAINT] > 0 and size > room
    needs_clear = (has_clear and pinned < room) or (loses_faint and pinned + 1 < room)
    for entry in range(pinned):
        needs_clear = needs_clear and palette[entry] >= VISIBLE
    fixed = pinned + 1 if needs_clear else pinned
    if thread == 0:
        missing[0] = 0
        if needs_clear:
            palette[pinned] = facts[number, FIRST_CLEAR] & (VISIBLE - 1)
    for centre in range(thread, centres.shape[1], threads):
        put(centres, centre, np.int64(palette[centre]) if centre < pinned else 0)
    cuda.syncthreads()

    for point in range(thread, size if size <= room else 0, threads):
        if not _is_among(palette, pinned, colours[number, point]):
            centre = fixed + cuda.atomic.add(missing, 0, 1)
            if centre < room:
                put(centres, centre, np.int64(colours[number, point]))
    cuda.syncthreads()

    is_done = fixed == room or (size <= room and fixed + missing[0] <= room)
    for centre in range(fixed + thread, fixed if is_done else room, threads):
        put(centres, centre, facts[number, BOLDEST] if centre == fixed else 0)
    if thread == 0:  # Trials differ in how far they split, from all the centres down to half of them.
        most = centres.shape[1] - centres.shape[1] * (trial % trials) // (2 * trials)
        progress[trial, FIXED], progress[trial, MOST] = fixed, min(max(most, room), fixed + size)
        progress[trial, IS_DONE], progress[trial, ERROR] = is_done, 0


@kernel
def _finish(
    facts: DeviceArray, coordinates: DeviceArray, progress: DeviceArray, palettes: DeviceArray, lengths: DeviceArray
) -> None:
    colours = cuda.shared.array(MAX_COLOURS, np.int64)
    distinct = cuda.shared.array(MAX_COLOURS, np.int64)
    number, thread, threads, trials = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x, len(progress) // len(facts)
    palette, room, best = palettes[number], palettes.shape[1], number * trials
    for trial in range(number * trials, (number + 1) * trials):
        best = trial if progress[trial, ERROR] < progress[best, ERROR] else best
    fixed = progress[best, FIXED]
    for entry in range(thread, room, threads):
        colours[entry] = np.int64(palette[entry]) if entry < fixed else colour_at(coordinates[best], entry)
    cuda.syncthreads()

    if thread == 0 and facts[number, BOLDEST] >= OPAQUE and fixed < room:
        _make_one_opaque(colours, fixed, room)
    cuda.syncthreads()

    for entry in range(fixed + thread, room, threads):
        distinct[entry] = 0 if _is_among(colours, entry, colours[entry]) else colours[entry]
    cuda.syncthreads()

    length, last = fixed, 0
    for entry in range(fixed, room):
        length, last = length + (1 if distinct[entry] else 0), max(last, distinct[entry])
    for entry in range(fixed + thread, room, threads):
        place = fixed
        for other in range(fixed, room):
            place += 1 if 0 < distinct[other] < distinct[entry] else 0
        if distinct[entry]:
            palette[place] = distinct[entry]
        if entry >= length:
            palette[entry] = last if last else colours[fixed - 1]
    if thread == 0:
        lengths[number] = length

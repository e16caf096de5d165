"""Colour histograms by hashing with open addressing (Knuth, 1973).

The colours that each palette is to be found for, as weighted points: all of them if they are few, or a sample.

They are counted in hash tables, so the order of a list varies from run to run. Nothing that is made from it does.
"""

from typing import NamedTuple

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.common.dtypes import Array
from tensorzip.kernels.cuda.support import device_function, grid_for, kernel, zeros
from tensorzip.pictures.palettes.cuda.pixels import CHANNELS, FIRST, PIXELS, VISIBLE, Images, locate, read
from tensorzip.pictures.palettes.mapping.remap import FAINT

# The columns of `facts`. FIRST_CLEAR is a pixel's number above its RGB, and BOLDEST is a colour with the most alpha.
SIZE, FIRST_CLEAR, BOLDEST, HAS_FAINT, _DISTINCT = range(5)
NO_CLEAR = 1 << 62
MAX_SAMPLES = 1 << 18  # So that the weighted sum of a coordinate fits in an int32.
_FULL_WEIGHT = 10  # Of an opaque sample. One that is all but clear weighs half as much.
_MOST_BLOCKS = 32
_GOLDEN = 0x61C8_8647  # 2**32 over the golden ratio's square.


class Points(NamedTuple):
    """Each array has a row for each palette. No point is clear."""

    colours: DeviceArray
    weights: DeviceArray
    facts: DeviceArray


def gather(gpu: Gpu, images: Images, sizes: Array, steps: Array, few: int) -> Points:
    """The images are shared out evenly among palettes of `sizes` pixels.

    Those with more than `few` colours are sampled, one pixel from each run of their `steps`.
    """
    count, largest, runs = len(sizes), int(sizes.max()), gpu.upload(steps)
    samples = int((-(-sizes // steps)).max()) + 1
    shape = count, max(samples, min(few, largest))
    facts = gpu.upload(np.tile(np.array([0, NO_CLEAR, 0, 0, 0], np.int64), (count, 1)))
    points = Points(gpu.empty(shape, np.uint32), gpu.empty(shape, np.int32), facts)
    blocks, threads = grid_for(int(images.sizes.max()), _MOST_BLOCKS)
    gpu.launch(_gather_statistics, (count, blocks), threads, images.samples, images.table, facts)

    # Every thread may add one colour more before it learns that there are too many.
    passes = [(False, min(few + blocks * threads, largest)), (True, samples)]
    for is_sample, most in passes[: 1 + (largest > few)]:
        slots = zeros(gpu, (count, 2 * (most + most // 2 + 1)), np.uint32)
        gpu.launch(_count, (count, blocks), threads, images.samples, images.table, runs, is_sample, few, slots, facts)
        listing_blocks, listing_threads = grid_for(most)
        gpu.launch(_list, (count, listing_blocks), listing_threads, slots, runs, is_sample, few, *points)
    return points


@device_function
def _scattered(value: int, limit: int) -> int:
    """A hash below `limit`."""
    mixed = ((value & 0xFFFF_FFFF) * _GOLDEN) & 0xFFFF_FFFF
    return ((((mixed ^ (mixed >> 15)) * _GOLDEN) & 0xFFFF_FFFF) * limit) >> 32


@device_function
def _add(slots: DeviceArray, colour: int, count: int) -> bool:
    """Return whether the colour is new. A slot is a colour and its count, and an empty one is zero."""
    at, found = 2 * _scattered(colour, len(slots) // 2), -1
    while found != 0 and found != colour:
        at = at + 2 if at + 2 < len(slots) else 0
        found = np.int64(cuda.atomic.cas(slots, at, np.uint32(0), np.uint32(colour)))
    cuda.atomic.add(slots, at + 1, np.uint32(count))
    return found == 0


@kernel
def _gather_statistics(samples: DeviceArray, table: DeviceArray, facts: DeviceArray) -> None:
    number, each = cuda.blockIdx.x, len(table) // len(facts)
    thread, threads = cuda.blockIdx.y * cuda.blockDim.x + cuda.threadIdx.x, cuda.gridDim.y * cuda.blockDim.x
    first_clear, boldest = NO_CLEAR, 0
    for image in range(number * each, (number + 1) * each):
        place = locate(table, image)
        for i in range(thread, 1 if table[image, CHANNELS] & 1 else table[image, PIXELS], threads):
            colour = read(samples, place, i)
            boldest = max(boldest, colour)
            if colour >> 24 <= FAINT and not facts[number, HAS_FAINT]:
                facts[number, HAS_FAINT] = 1
            if colour < VISIBLE:
                first_clear = min(first_clear, ((table[image, FIRST] + i) << 24) | colour)
    if first_clear < facts[number, FIRST_CLEAR]:
        cuda.atomic.min(facts, (number, FIRST_CLEAR), first_clear)
    if boldest > facts[number, BOLDEST]:
        cuda.atomic.max(facts, (number, BOLDEST), boldest)


@kernel
def _count(
    samples: DeviceArray,
    table: DeviceArray,
    steps: DeviceArray,
    is_sample: bool,
    few: int,
    all_slots: DeviceArray,
    facts: DeviceArray,
) -> None:
    """The first pass counts every pixel, and gives up after `few` colours. The second samples where it gave up."""
    number, each = cuda.blockIdx.x, len(table) // len(facts)
    thread, threads = cuda.blockIdx.y * cuda.blockDim.x + cuda.threadIdx.x, cuda.gridDim.y * cuda.blockDim.x
    if is_sample != (facts[number, _DISTINCT] > few):
        return
    slots, step = all_slots[number], steps[number] if is_sample else 1
    held, count = facts[number, BOLDEST], 1 if is_sample and thread == 0 else 0  # No sample misses the boldest alpha.
    for image in range(number * each, (number + 1) * each):
        place, size = locate(table, image), table[image, PIXELS]
        before = table[image, FIRST] - table[number * each, FIRST]
        for run in range(before // step + thread, (before + size + step - 1) // step, threads):
            i = run * step + _scattered(run, step) - before
            colour = read(samples, place, i) if 0 <= i < size else 0
            if colour < VISIBLE:
                continue
            if colour != held:  # A flat image would otherwise queue every thread at one slot.
                is_new = count > 0 and _add(slots, held, count)
                if is_new and not is_sample and cuda.atomic.add(facts, (number, _DISTINCT), 1) >= few:
                    return
                held, count = colour, 0
            count += 1
    if count > 0 and _add(slots, held, count) and not is_sample:
        cuda.atomic.add(facts, (number, _DISTINCT), 1)


@kernel
def _list(
    slots: DeviceArray,
    steps: DeviceArray,
    is_sample: bool,
    few: int,
    colours: DeviceArray,
    weights: DeviceArray,
    facts: DeviceArray,
) -> None:
    number = cuda.blockIdx.x
    thread, threads = cuda.blockIdx.y * cuda.blockDim.x + cuda.threadIdx.x, cuda.gridDim.y * cuda.blockDim.x
    if is_sample != (facts[number, _DISTINCT] > few):
        return
    for at in range(2 * thread, slots.shape[1], 2 * threads):
        colour = int(slots[number, at])
        if colour:
            weight = np.int64(slots[number, at + 1]) * max(
                ((colour >> 24) * _FULL_WEIGHT + 127) // 255, _FULL_WEIGHT // 2
            )
            point = cuda.atomic.add(facts, (number, SIZE), 1)
            colours[number, point] = colour
            weights[number, point] = weight if is_sample else max(weight // steps[number], 1)

"""NeuQuant (Dekker, 1994), with a block for each image and a thread for each neuron.

The network equals the CPU's, bit for bit.
"""

import numpy as np
from numba import cuda

from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.kernels.cuda.support import device_function, kernel
from tensorzip.pictures.palettes.cuda.centres import IS_DONE, Centres, put
from tensorzip.pictures.palettes.cuda.pixels import PIXELS, Images, locate, read
from tensorzip.pictures.palettes.cuda.points import BOLDEST, Points
from tensorzip.pictures.palettes.mapping.nearest import MAX_COLOURS
from tensorzip.pictures.palettes.mapping.pixels import OPAQUE
from tensorzip.pictures.palettes.training.neuquant import (
    CYCLES,
    DECAY_BITS,
    FRACTION_BITS,
    FREQUENCY_BITS,
    FULL_RATE_BITS,
    LEAST_SAMPLES,
    NEARLY_OPAQUE,
    PRIMES,
    PULL_BITS,
    RADIUS_BITS,
)

_NEAREST, _FAVOURED = range(2)
_TURNS = 3  # While one contest is held, the last may still be read and the next is reset. So one barrier is enough.
_NOBODY = 0x7FFF_FFFF


def train(gpu: Gpu, images: Images, points: Points, centres: Centres, count: int, sample_factor: int) -> None:
    """Set the last `count` centres of each image's only trial. No pixel may be clear."""
    arguments = images.samples, images.table, points.facts, sample_factor, centres.coordinates, centres.progress
    gpu.launch(_train, len(images.sizes), count, *arguments)


@device_function
def _stride(pixels: int) -> int:
    stride = 1
    for prime in PRIMES:
        stride = prime if stride == 1 and pixels % prime else stride
    return stride


@device_function
def _pull(rate: int, radius: int, offset: int) -> int:
    """It falls off as a parabola around the winner."""
    return rate * (((radius * radius - offset * offset) << 8) // (radius * radius)) if offset < radius else 0


@device_function
def _rounded(neuron: DeviceArray, has_opaque: bool) -> int:
    colour = 0
    for axis in range(4):
        value = (np.int64(neuron[axis]) + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS
        colour |= min(max(value, 1 if axis == 3 else 0), 255) << (8 * axis)
    return colour | OPAQUE if has_opaque and colour >> 24 >= NEARLY_OPAQUE else colour


@kernel
def _train(
    samples: DeviceArray,
    table: DeviceArray,
    facts: DeviceArray,
    sample_factor: int,
    coordinates: DeviceArray,
    progress: DeviceArray,
) -> None:
    """The winners are the least of all the threads' keys, each a distance above a neuron's number."""
    colours = cuda.shared.array(MAX_COLOURS, np.uint32)
    pulls = cuda.shared.array(MAX_COLOURS, np.int32)
    contests = cuda.shared.array((_TURNS, 2), np.int32)
    neuron = cuda.local.array(4, np.int32)
    steps = cuda.local.array(4, np.int32)
    image, own, count = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x
    if progress[image, IS_DONE]:
        return
    for axis in range(4):
        neuron[axis] = (own << (8 + FRACTION_BITS)) // count if axis < 3 else 255 << FRACTION_BITS
    if own == 0:
        contests[0, _NEAREST] = contests[0, _FAVOURED] = _NOBODY
    place, pixels = locate(table, image), table[image, PIXELS]
    stride, total = _stride(pixels), max(pixels // sample_factor, min(pixels, LEAST_SAMPLES))
    rate, radius, cycle = 1 << FULL_RATE_BITS, (count // 8) << RADIUS_BITS, max(1, total // CYCLES)
    even = (1 << FREQUENCY_BITS) // count
    frequency, turn = even, 0

    for start in range(0, total, cycle):
        stop = min(start + cycle, total)
        for first in range(start, stop, count):  # The samples are fetched a block at a time.
            cuda.syncthreads()
            colours[own] = read(samples, place, (first + own) * stride % pixels)
            pulls[own] = _pull(rate, max(radius >> RADIUS_BITS, 1), own)
            cuda.syncthreads()
            for sample in range(min(count, stop - first)):
                distance, following = 0, turn + 1 if turn + 1 < _TURNS else 0
                for axis in range(4):
                    steps[axis] = (((np.int64(colours[sample]) >> (8 * axis)) & 0xFF) << FRACTION_BITS) - neuron[axis]
                    distance += abs(np.int64(steps[axis]))
                key = (distance << 8) + own
                cuda.atomic.min(contests, (turn, _NEAREST), key)
                cuda.atomic.min(contests, (turn, _FAVOURED), key + (((frequency - even) >> 2) << 8))
                if own == 0:
                    contests[following, _NEAREST] = contests[following, _FAVOURED] = _NOBODY
                cuda.syncthreads()
                frequency -= frequency >> DECAY_BITS
                if contests[turn, _NEAREST] & 0xFF == own:
                    frequency += 1 << (FREQUENCY_BITS - DECAY_BITS)
                pull, turn = np.int64(pulls[abs((contests[turn, _FAVOURED] & 0xFF) - own)]), following
                for axis in range(4):
                    neuron[axis] += (steps[axis] * pull + (1 << (PULL_BITS - 1))) >> PULL_BITS
        rate -= rate // (30 + (sample_factor - 1) // 3)
        radius -= radius // 30
    put(coordinates[image], coordinates.shape[2] - count + own, _rounded(neuron, facts[image, BOLDEST] >= OPAQUE))

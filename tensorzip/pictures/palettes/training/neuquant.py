"""A palette by NeuQuant, a one-dimensional self-organising map of colours, in integers.

Anthony Dekker, "Kohonen neural networks for optimal colour quantization", Network 5 (1994). Each sample pulls its
nearest neuron towards it, and less strongly that neuron's neighbours in the line. A bias in favour of neurons that
seldom win spreads them out, and both the pull and the neighbourhood shrink over a hundred cycles.
"""

import numpy as np

from tensorzip.common.dtypes import Array
from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import Pointer, Vector, fill, load, maximum, minimum, reduce_min, splat, stack, store
from tensorzip.pictures.palettes.mapping.nearest import MAX_COLOURS
from tensorzip.pictures.palettes.training.histogram import OPAQUE, Histogram, packed

FRACTION_BITS = 4  # Of the neurons' colours.
CYCLES = 100
PRIMES = (499, 491, 487, 503)  # A stride that does not divide the length visits every pixel, in a scattered order.
LEAST_SAMPLES = 3 * PRIMES[3]
NEARLY_OPAQUE = 240  # From this alpha up, a neuron may stand for opaque pixels.
FULL_RATE_BITS, RADIUS_BITS, PULL_BITS = 10, 6, 18
FREQUENCY_BITS, DECAY_BITS = 16, 10
_LANES = 8
_MARGIN = MAX_COLOURS // 8 + _LANES  # So that a neighbourhood may hang over either end.
_PITCH = MAX_COLOURS + 2 * _MARGIN
_NETWORK, _PULLS = 4 * _PITCH, 2 * _MARGIN


def learn(histogram: Histogram, count: int, sample_factor: int) -> Array:
    neurons, bits = np.empty((4, count), np.int32), FRACTION_BITS
    train(histogram.samples, count, 4 if histogram.samples.min() < OPAQUE else 3, sample_factor, neurons)
    channels = np.clip((neurons + (1 << (bits - 1))) >> bits, [[0], [0], [0], [1]], 255)
    if histogram.has_opaque:  # Neighbours drag every neuron a little, but opaque pixels take only opaque entries.
        channels[3, channels[3] >= NEARLY_OPAQUE] = 255
    return packed(channels.T)


@kernel(colours="u32", out="i32")
def train(colours: Pointer, count: int, axes: int, sample_factor: int, out: Pointer) -> None:
    """Learn `count` neurons from packed colours, on their first 3 or 4 `axes`. `out` is a row for each axis."""
    network, frequencies = stack(_NETWORK, np.int32), stack(MAX_COLOURS, np.int32)
    handicaps, pulls = stack(MAX_COLOURS, np.int32), stack(_PULLS, np.int32)
    fill(network, 0)
    neurons, even = network + _MARGIN, (1 << FREQUENCY_BITS) // count
    for neuron in range(MAX_COLOURS):
        frequencies[neuron] = even
        handicaps[neuron] = neuron if neuron < count else 1 << 29  # It rides below the distance, to name the winner.
        for axis in range(4):
            neurons[axis * _PITCH + neuron] = (
                (neuron << (8 + FRACTION_BITS)) // count if axis < 3 else 255 << FRACTION_BITS
            )

    stride = 1
    for prime in PRIMES:
        stride = prime if stride == 1 and len(colours) % prime else stride
    samples, position = max(len(colours) // sample_factor, min(len(colours), LEAST_SAMPLES)), 0
    rate, radius = 1 << FULL_RATE_BITS, (count // 8) << RADIUS_BITS
    cycle = max(1, samples // CYCLES)
    for start in range(0, samples, cycle):
        reach = _set_pulls(rate, radius >> RADIUS_BITS, pulls)
        for _ in range(min(cycle, samples - start)):
            colour = colours[position]
            position = (position + stride) % len(colours) if position + stride >= len(colours) else position + stride
            target = _scaled(colour), _scaled(colour >> 8), _scaled(colour >> 16), _scaled(colour >> 24)
            winner = _contest(neurons, count, axes, target, frequencies, handicaps, even)
            for offset in range(-reach, reach + 1, _LANES):
                pull = load(pulls + (_MARGIN + offset), _LANES)
                for axis in range(axes):
                    near = neurons + (axis * _PITCH + winner + offset)
                    moved = ((target[axis] - load(near, _LANES)) * pull + (1 << (PULL_BITS - 1))) >> PULL_BITS
                    store(near, load(near, _LANES) + moved)
        rate -= rate // (30 + (sample_factor - 1) // 3)
        radius -= radius // 30
    for axis in range(4):
        for neuron in range(count):
            out[axis * count + neuron] = neurons[axis * _PITCH + neuron]


@inline
def _scaled(channel: int) -> int:
    return (channel & 0xFF) << FRACTION_BITS


@inline
def _set_pulls(rate: int, radius: int, pulls: Pointer) -> int:
    """How hard each place around the winner is pulled, falling off as a parabola. Return how far that reaches."""
    fill(pulls, 0)
    radius = max(radius, 1)
    for offset in range(1 - radius, radius):
        pulls[_MARGIN + offset] = rate * (((radius * radius - offset * offset) << 8) // (radius * radius))
    return radius - 1


@inline
def _distance(neurons: Pointer, axis: int, target: tuple[int, int, int, int]) -> Vector:
    step = load(neurons + axis * _PITCH, _LANES) - target[axis]
    return maximum(step, 0 - step)


@inline
def _contest(
    neurons: Pointer,
    count: int,
    axes: int,
    target: tuple[int, int, int, int],
    frequencies: Pointer,
    handicaps: Pointer,
    even: int,
) -> int:
    """The winner after the bias. The frequencies count who would have won without it."""
    nearest = favoured = splat(0x7FFF_FFFF, np.int32, _LANES)
    for first in range(0, count, _LANES):
        at, frequency = neurons + first, load(frequencies + first, _LANES)
        distance = _distance(at, 0, target) + _distance(at, 1, target) + _distance(at, 2, target)
        if axes == 4:
            distance += _distance(at, 3, target)
        key = (distance << 8) + load(handicaps + first, _LANES)
        nearest, favoured = minimum(nearest, key), minimum(favoured, key + (((frequency - even) >> 2) << 8))
        store(frequencies + first, frequency - (frequency >> DECAY_BITS))
    frequencies[reduce_min(nearest) & 0xFF] += 1 << (FREQUENCY_BITS - DECAY_BITS)
    return reduce_min(favoured) & 0xFF

"""A palette by NeuQuant."""

import numpy as np

from tensorzip.color.histogram import OPAQUE, Histogram, packed
from tensorzip.common.dtypes import Array
from tensorzip.kernels import cpu


def learn(histogram: Histogram, count: int, sample_factor: int) -> Array:
    neurons, bits = np.empty((4, count), np.int32), cpu.neuquant.FRACTION_BITS
    cpu.neuquant.train(histogram.samples, count, 4 if histogram.samples.min() < OPAQUE else 3, sample_factor, neurons)
    channels = np.clip((neurons + (1 << (bits - 1))) >> bits, [[0], [0], [0], [1]], 255)
    if histogram.has_opaque:  # Neighbours drag every neuron a little, but opaque pixels take only opaque entries.
        channels[3, channels[3] >= cpu.neuquant.NEARLY_OPAQUE] = 255
    return packed(channels.T)

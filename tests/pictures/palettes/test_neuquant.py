"""The NeuQuant kernel against a plain reading of the algorithm, and palettes through the lossless codec."""

import numpy as np
import pytest
from PIL import Image
from support import PACKAGE, assert_same

import tensorzip as tz
from tensorzip.pictures.palettes.training import neuquant

PHOTO = np.asarray(Image.open(PACKAGE / "data" / "chelsea.png"))


def plain_neuquant(pixels, count, sample_factor):
    """Neurons in sixteenths, from a list of (r, g, b) or (r, g, b, a)."""
    network = [[i * 4096 // count] * 3 + [255 * 16] * (len(pixels[0]) - 3) for i in range(count)]
    even = 65536 // count
    frequency = [even] * count
    stride = next((prime for prime in (499, 491, 487, 503) if len(pixels) % prime), 1)
    samples = max(len(pixels) // sample_factor, min(len(pixels), 1509))
    rate, radius = 1024, count // 8 * 64
    for step in range(samples):
        target = [16 * value for value in pixels[step * stride % len(pixels)]]
        distance = [sum(abs(a - b) for a, b in zip(neuron, target, strict=True)) for neuron in network]
        nearest = min(range(count), key=distance.__getitem__)
        winner = min(range(count), key=lambda i: distance[i] + (frequency[i] - even) // 4)
        frequency = [value - value // 1024 for value in frequency]
        frequency[nearest] += 64

        reach = max(radius // 64, 1)
        for i in range(max(0, winner - reach + 1), min(count, winner + reach)):
            pull = rate * ((reach**2 - (i - winner) ** 2) * 256 // reach**2)
            network[i] = [a + ((b - a) * pull + 2**17) // 2**18 for a, b in zip(network[i], target, strict=True)]
        if (step + 1) % max(1, samples // 100) == 0:
            rate -= rate // (30 + (sample_factor - 1) // 3)
            radius -= radius // 30
    return network


@pytest.mark.parametrize(
    ("size", "count", "axes", "sample_factor"),
    [(2000, 256, 3, 1), (499 * 9, 37, 4, 2), (60_000, 16, 3, 30), (70, 2, 4, 9)],
)
def test_the_kernel_equals_the_reference(size, count, axes, sample_factor):
    rgba = np.column_stack([PHOTO.reshape(-1, 3)[::2][:size], np.arange(size) % 255 + 1]).astype("u1")
    neurons = np.empty((4, count), "i4")
    neuquant.train(rgba.view("u4").ravel(), count, axes, sample_factor, neurons)
    assert neurons[:axes].T.tolist() == plain_neuquant(rgba[:, :axes].tolist(), count, sample_factor)


def test_quantize_uses_that_network():
    image = PHOTO[100:140, 200:250]
    expected = (np.array(plain_neuquant(image.reshape(-1, 3).tolist(), 32, 1)) + 8) // 16
    found = tz.quantize(image, 32, method="neuquant", sample_factor=1).palette
    expected = expected[np.unique(tz.remap(image, expected.astype("u1")).indices)]  # Idle neurons are moved.
    assert len(expected) > 24
    assert set(map(tuple, found)) >= set(map(tuple, expected))


@pytest.mark.parametrize("dither", [None, "floyd-steinberg"])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_a_quantized_image_compresses_to_less_than_its_indices(order, dither):
    quantized = tz.quantize(PHOTO.transpose(order), dither=dither)
    data = tz.compress(quantized)
    assert_same(tz.decompress(data), quantized.to_array())
    assert len(data) < 0.85 * quantized.indices.size

"""The entropy coder, through the planes codec, on the distributions and sizes where entropy coders break."""

import numpy as np
import pytest
from support import assert_round_trip, noise, weights

EDGES = (256, 4096, 6 * 4096, 32768, 65536)
SIZES = [*range(1, 67), *(edge + step for edge in EDGES for step in (-1, 0, 1))]


def fibonacci(rng, size):
    """The counts that make the deepest Huffman tree."""
    counts = [1, 1]
    while sum(counts) < size:
        counts.append(counts[-1] + counts[-2])
    return rng.permutation(np.repeat(np.arange(len(counts)), counts)[:size])


DISTRIBUTIONS = {
    "one symbol": lambda rng, size: np.full(size, 0xA5),
    "two symbols": lambda rng, size: rng.choice([3, 252], size),
    "odd one at the end": lambda rng, size: (np.arange(size) == size - 1) * 255,
    "very skewed": lambda rng, size: np.where(rng.random(size) < 0.99, 7, rng.integers(256, size=size)),
    "geometric": lambda rng, size: rng.geometric(0.2, size).clip(0, 255),
    "fibonacci": fibonacci,
    "three bits": lambda rng, size: rng.integers(256, size=size) & 0x49,
    "quiet then loud": lambda rng, size: rng.integers(256, size=size) * (np.arange(size) > size * 0.7),
    "noise": lambda rng, size: rng.integers(256, size=size),
}

pytestmark = pytest.mark.parametrize("quality", [1, 2])


def entropy(symbols):
    """In bits for each symbol."""
    shares = np.unique(symbols, return_counts=True)[1] / len(symbols)
    return -(shares * np.log2(shares)).sum()


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_round_trip(quality, distribution):
    rng = np.random.default_rng(0)
    for size in SIZES:
        symbols = DISTRIBUTIONS[distribution](rng, size)
        for width in (1, 2, 4, 8):
            low = symbols.astype(f"u{width}")
            high = low << 8 * (width - 1)
            for array in (low, (high | noise(size, low.dtype) >> 8).view(f"f{width}" if width > 1 else "i1"), ~high):
                assert_round_trip(array, quality, codec="planes")


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_size_is_near_the_entropy(quality, distribution):
    symbols = DISTRIBUTIONS[distribution](np.random.default_rng(0), 200_000).astype("u1")
    bits = entropy(symbols)
    allowed = 0.04 if quality == 2 or not bits else 0.12
    assert 8 * len(assert_round_trip(symbols, quality, codec="planes")) / len(symbols) < bits + allowed


@pytest.mark.parametrize(("dtype", "exponent", "mantissa"), [("bfloat16", 8, 7), ("f4", 8, 23), ("f8", 11, 52)])
def test_weights_cost_their_exponents_entropy_and_their_other_bits(quality, dtype, exponent, mantissa):
    array = weights(120_000, dtype)
    bits = entropy(array.view(f"u{array.itemsize}") >> mantissa & (1 << exponent) - 1) + 1 + mantissa
    assert 8 * len(assert_round_trip(array, quality, codec="planes")) / len(array) < bits + (0.1 if quality == 1 else 0)


@pytest.mark.parametrize("dtype", ["u2", "i4", "u8", "i8", "f2", "f4", "f8"])
def test_words_of_every_magnitude(quality, dtype):
    words = noise(20_000, f"u{np.dtype(dtype).itemsize}")
    shifts = (noise(len(words), seed=1) % (8 * words.itemsize)).astype(words.dtype)
    for array in (words, words >> shifts, words << shifts, ~(words >> shifts), 1 << shifts, words[shifts]):
        assert_round_trip(array.view(dtype), quality, codec="planes")

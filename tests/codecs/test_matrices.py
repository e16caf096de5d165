import ml_dtypes
import numpy as np
import pytest

from tensorzip.codecs.matrices import matrix as matrices
from tensorzip.codecs.matrices.matrix import Matrix, Team

BF16 = ml_dtypes.bfloat16
SHAPES = [(64, 64), (1, 4097), (5000, 1), (333, 77), (3, 9001), (5, 8192), (130, 96)]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.02, shape).astype(BF16)


def encode(weights):
    return Matrix.encode(weights.view("u2"), *weights.shape)


def decode(matrix, rows, dtype="u2"):
    matrix.decode(rows, out := np.empty((len(rows), matrix.columns), dtype), Team())
    return out


def multiply(matrix, vectors, bias=None, threads=1):
    out = np.empty((len(vectors), matrix.rows), BF16)
    matrix.multiply(
        len(vectors), vectors.ctypes.data, 0 if bias is None else bias.ctypes.data, out.ctypes.data, Team(threads)
    )
    return out


@pytest.mark.parametrize("shape", SHAPES)
def test_any_bits_among_the_weights_come_back(shape):
    rng, weights = np.random.default_rng(1), normal(*shape)
    words = weights.view("u2")
    words.flat[rng.integers(words.size, size=words.size // 50)] = rng.integers(1 << 16, size=words.size // 50)
    rows = rng.permutation(shape[0])
    assert np.array_equal(decode(encode(weights), rows), words[rows])
    assert np.array_equal(decode(encode(weights), rows, "u4"), words[rows].astype("u4") << 16)


def test_every_value_comes_back_beside_rare_smaller_ones():
    words = np.repeat(np.arange(0, 1 << 16, 128, dtype="u2"), 4096).reshape(-1, 4096)
    words[:, 700::1100] -= 5 << 8
    assert np.array_equal(decode(Matrix.encode(words, *words.shape), np.arange(len(words))), words)


@pytest.mark.parametrize("zeros", [0, 0.5, 0.9, 1])
def test_pruned_weights_shrink_too(zeros):
    weights = normal(100, 500)
    weights *= np.random.default_rng(1).random(weights.shape) >= zeros  # Half of these zeros are negative.
    assert encode(weights).data.nbytes < 0.73 * weights.nbytes
    assert np.array_equal(decode(encode(weights), np.arange(100)), weights.view("u2"))


def test_what_would_not_shrink_is_declined():
    noise = np.random.default_rng(0).integers(1 << 16, size=(100, 100), dtype="u2")
    assert encode(noise) is encode(normal(4, 4)) is encode(normal(0, 4)) is None


@pytest.mark.parametrize("shape", SHAPES)
def test_products_are_rounded_once(shape, monkeypatch):
    weights, vectors, bias = normal(*shape), normal(3, shape[1], seed=1), normal(shape[0], seed=2)
    found = multiply(encode(weights), vectors, bias)
    exact = vectors.astype("f8") @ weights.astype("f8").T + bias.astype("f8")
    np.testing.assert_allclose(found.astype("f8"), exact, rtol=2**-8, atol=1e-7)
    monkeypatch.setattr(matrices, "_POOL_SHARE", 1)
    assert np.array_equal(multiply(encode(weights), vectors, bias, threads=7), found)


def test_an_infinity_or_a_nan_stays_in_its_row():
    weights = normal(100, 45)
    weights[1, 0], weights[3, 0] = np.inf, np.nan
    found = multiply(encode(weights), np.ones((1, 45), BF16))[0].astype("f4")
    assert found[1] == np.inf
    assert np.isnan(found[3])
    assert np.isfinite(found).sum() == 98

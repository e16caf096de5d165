"""Binning and pruning."""

import kmeans1d
import numpy as np
import pytest
from support import assert_round_trip, assert_same, noise, weights

import tensorzip as tz

SIZE = 6000
SPREADS = {
    "normal": lambda rng: rng.normal(0, 0.02, SIZE),
    "uniform": lambda rng: rng.random(SIZE),
    "heavy tails": lambda rng: rng.standard_cauchy(SIZE),
    "one-sided": lambda rng: rng.lognormal(0, 2, SIZE),
    "clumps": lambda rng: rng.choice(rng.normal(0, 1, 40), SIZE) + rng.normal(0, 0.003, SIZE),
    "mostly zero": lambda rng: rng.normal(0, 1, SIZE) * (rng.random(SIZE) < 0.1),
    "outliers": lambda rng: np.append(rng.normal(0, 1, SIZE), [-3e3, 1e4]),
}


def error(found, array):
    return np.square(found.astype("f8") - array.astype("f8")).sum()


def optimum(array, bits):
    clusters, centroids = kmeans1d.cluster(array.astype("f8"), 1 << bits)
    return np.array(centroids)[clusters]


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("bits", [1, 2, 4, 5, 8])
def test_binning_is_within_a_hundredth_of_the_optimum(spread, bits):
    array = SPREADS[spread](np.random.default_rng(bits)).astype("f4")
    binned = tz.bin_weights(array, bits)
    assert len(np.unique(binned)) <= 1 << bits
    assert error(binned, array) <= 1.01 * error(optimum(array, bits), array)


@pytest.mark.parametrize(("dtype", "scale"), [("i1", 25), ("u1", 25), ("i2", 3000), ("i8", 1e9)])
@pytest.mark.parametrize("bits", [1, 4, 6])
def test_integers_get_whole_levels(dtype, scale, bits):
    array = np.random.default_rng(0).normal(0, scale, SIZE).astype("i8").astype(dtype)
    binned = tz.bin_weights(array, bits)
    assert binned.dtype == dtype
    assert len(np.unique(binned)) == 1 << bits
    assert error(binned, array) <= 1.01 * error(optimum(array, bits).round(), array)


@pytest.mark.parametrize("dtype", ["f4", ">f4", "f8", "f2", "bfloat16", "float8_e4m3fn"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_each_channel_is_binned_alone(dtype, axis):
    array = weights((5, 6, 70), dtype)
    binned = tz.bin_weights(array, 2, axis)
    for channel in range(array.shape[axis]):
        assert_same(binned.take(channel, axis), tz.bin_weights(array.take(channel, axis), 2))
        assert len(np.unique(binned.take(channel, axis).astype("f8"))) <= 4
    assert_same(array, weights((5, 6, 70), dtype))


def test_binned_weights_fit_a_lut_whatever_the_threads():
    array = weights((300, 700))
    binned = tz.bin_weights(array, 3, 0, threads=1)
    assert_same(tz.bin_weights(array, 3, 0, threads=3), binned)
    assert len(assert_round_trip(binned, codec=tz.codecs.LutCompressor(3, 0))) < array.nbytes / 9
    assert_round_trip(tz.bin_weights(np.array([0, -0.0, 1], "f4"), 1), codec=tz.codecs.LutCompressor(1))


@pytest.mark.parametrize("array", [np.array(2.5), np.ones((0, 3)), np.array([2**62 + 1, 2**62, -5, 2**63 - 1])])
def test_few_values_are_left_alone(array):
    assert_same(tz.bin_weights(array, 2), array)
    assert_same(tz.prune_weights(array, 0), array)


def test_extreme_values():
    for scale in (1e-300, 1e307):
        assert np.allclose(tz.bin_weights(np.array([-9, -7, 7, 9]) * scale, 1) / scale, [-8, -8, 8, 8])
    assert tz.bin_weights(np.array([0, 2, 2**64 - 1], "u8"), 1).tolist() == [1, 1, 2**64 - 2048]


@pytest.mark.parametrize("dtype", ["i1", "u2", ">i4", "f4", "bfloat16"])
@pytest.mark.parametrize("sparsity", [0.0, 0.337, 0.9, 1])
def test_pruning_takes_exactly_the_smallest_and_earliest(dtype, sparsity):
    array = noise((40, 30), "i1").astype(dtype).T
    expected = array.copy()
    expected.ravel()[np.argsort(np.abs(array.astype("f8")), None, stable=True)[: round(sparsity * array.size)]] = 0
    assert_same(tz.prune_weights(array, sparsity), expected)


def test_a_torch_tensor_stays_one():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([1, 2, 3, 10, 12], dtype=torch.bfloat16, requires_grad=True)
    assert torch.equal(tz.bin_weights(tensor, 1), tensor.new_tensor([2, 2, 2, 11, 11]))
    assert torch.equal(tz.prune_weights(tensor, 0.4), tensor.new_tensor([0, 0, 3, 10, 12]))


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (tz.bin_weights, ([1, np.nan], 2), ValueError, "NaN"),
        (tz.bin_weights, ([1, np.inf], 2), ValueError, "infinity"),
        (tz.bin_weights, ([1], 9), ValueError, "bits must be from 1 to 8"),
        (tz.bin_weights, ([1], 2, 1), ValueError, "axis"),
        (tz.bin_weights, ([1j], 2), TypeError, "not complex128"),
        (tz.prune_weights, ([1, np.nan], 0.5), ValueError, "NaN"),
        (tz.prune_weights, ([1], 50), ValueError, "sparsity must be from 0 to 1"),
        (tz.prune_weights, ([1], np.nan), ValueError, "sparsity must be from 0 to 1"),
        (tz.prune_weights, ([1], "0.5"), TypeError, "sparsity must be a number"),
        (tz.prune_weights, ([True], 0.5), TypeError, "not bool"),
    ],
)
def test_bad_input(function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(*arguments)

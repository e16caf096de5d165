"""The coder for bfloat16 and float32 weights, and the test that tells them from other floats."""

import numpy as np
import pytest
import reference_decoder
from support import assert_round_trip, assert_same, weights

import tensorzip as tz


def codec_of(data):
    return tz.info(data)["codec"]


@pytest.mark.parametrize("quality", [0, 1])
@pytest.mark.parametrize("count", [2048, 2303, 8192, 8448, 30_001])
@pytest.mark.parametrize("dtypes", [["bfloat16"], ["f4"], [">f4"], ["f2", "f4"], ["bfloat16", "f4"]])
def test_weights_with_values_far_from_the_rest(dtypes, count, quality):
    array = weights(count, dtypes[0]).astype(dtypes[-1])
    array[[1, count // 2 + 1, -1]] = np.nan, -0.0, np.inf
    data = assert_round_trip(array, quality)
    assert_same(reference_decoder.decode(data), array)
    assert codec_of(data) == "exponents" or count < 8192


@pytest.mark.parametrize(("quality", "most"), [(0, 1.045), (1, 1.002)])
@pytest.mark.parametrize("dtype", ["bfloat16", "f4"])
def test_it_is_about_as_small_as_huffman(dtype, quality, most):
    array = weights((700, 1000), dtype)
    assert len(tz.compress(array, quality)) < most * len(tz.compress(array, codec="planes"))


@pytest.mark.parametrize("exponent", [-9, -12, -15, -40, 40])
def test_a_stretch_that_the_sample_hardly_sees(exponent):
    array = weights(200_000)
    array[5000:5400] *= np.float32(2.0**exponent)
    assert_round_trip(array)


def test_a_low_bit_that_the_sample_missed():
    array = weights(100_000, "f2").astype("f4")
    array.view("u4")[54_321] |= 1
    assert_round_trip(array)


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.tile(weights(20_011), 5),
        lambda: np.sin(np.arange(100_000, dtype="f4") / 99) + weights(100_000) / 1000,
        lambda: weights(100_000).round(3),
        lambda: weights(200)[np.random.default_rng(0).integers(0, 200, 100_000)],
        lambda: weights(100_000) * (np.random.default_rng(1).random(100_000) < 0.5) + np.float32(0),
    ],
)
@pytest.mark.parametrize("quality", [0, 1])
def test_floats_with_structure_are_not_taken_for_weights(make, quality):
    array = make()
    assert len(assert_round_trip(array, quality)) < 0.65 * array.nbytes

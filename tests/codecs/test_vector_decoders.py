"""Each step whose decoder has a vector path and a scalar one, on both sides of the line between them."""

import numpy as np
import pytest

from tensorzip.codecs import general, steps
from tensorzip.codecs.entropy import bins, blocks
from tensorzip.codecs.images import channels
from tensorzip.codecs.prediction import difference, median, slices
from tensorzip.codecs.values import fields, fixed_point, sparse

WORDS = ["u1", "u2", "u4", "u8"]
stored = general.STORED.node


def assert_restores(node, words):
    out = np.empty(words.size, words.dtype)
    steps.decode(steps.serialize(node, words), out)
    np.testing.assert_array_equal(out, words.ravel())


def random_words(shape, dtype):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("dtype", WORDS[1:])
def test_bins_of_every_width(dtype):
    words, bits = random_words(3001, dtype), 8 * np.dtype(dtype).itemsize
    for fewest in range(0, bits, 3):
        shifted = words >> np.random.default_rng(fewest).integers(fewest, bits, len(words)).astype(dtype)
        for each in (shifted, words >> fewest, ~shifted):
            assert_restores(bins.encode(each, stored), each)


@pytest.mark.parametrize("dtype", WORDS)
@pytest.mark.parametrize("share", [0.01, 0.1, 0.3, 0.99])
def test_sparse_words_of_any_density(dtype, share):
    for size in (1024, 1025, 4095):
        words = np.where(np.random.default_rng(1).random(size) < share, random_words(size, dtype), 7)
        assert_restores(sparse.encode(words, 7, stored, stored), words)


@pytest.mark.parametrize("dtype", WORDS)
def test_differences_at_short_strides(dtype):
    words = random_words(203, dtype)
    for stride in range(1, 18):
        assert_restores(difference.encode(words, stride, stored), words)


@pytest.mark.parametrize("dtype", WORDS)
def test_channels_slices_and_medians_at_ragged_sizes(dtype):
    for shape in [(2, 5, 7), (3, 33, 13), (2, 4, 16), (2, 37, 17), (2, 40, 129)]:
        words = random_words(shape, dtype)
        for step in (channels, slices, median):
            assert_restores(step.encode(words, stored), words)


@pytest.mark.parametrize("columns", [8, 31, 32, 33, 72])
def test_blocks_in_fours_and_singly(columns):
    symbols = random_words((203, columns), "u1") >> (np.arange(203, dtype="u1") // 26)[:, None]
    assert_restores(blocks.encode(symbols, 1), symbols)


def test_fields_of_every_size_over_several_blocks():
    dtype = np.dtype([("a", "u1"), ("b", ">u2"), ("c", "u1", 3), ("d", "f4"), ("e", "i8"), ("f", ">u4", 5)])
    data = random_words(1001 * dtype.itemsize, "u1")
    assert_restores(fields.split(data.view(dtype), fields.of_record(dtype), stored), data)


def test_fixed_point_with_a_few_floats_below_the_unit():
    floats = (np.sin(np.arange(8001) / 50) + np.random.default_rng(0).normal(0, 0.01, 8001)).astype("f4")
    floats[::500] = 1e-30
    assert_restores(fixed_point.encode(floats, stored), floats.view("u4"))

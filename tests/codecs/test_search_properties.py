"""What holds for the size of any array, and for the work that it takes."""

import functools
import zlib

import numpy as np
import pytest
import zstandard
from generated.arrays import INTEGERS, KINDS, make
from generated.work import measure
from support import assert_round_trip, take_apart

import tensorzip as tz
from tensorzip.codecs.images import screen

pytestmark = pytest.mark.filterwarnings("error")

CASES = [(0, 300), (1, 300), (0, 4000), (1, 4000), (0, 40_000), (1, 40_000)]  # Seeds and sizes, all within a chunk.
HEADERS = 64  # Bytes.
each_kind = pytest.mark.parametrize("kind", KINDS)


@functools.lru_cache(maxsize=1)
def samples(kind):
    """Each array with its size at quality 1."""
    return [(array := make(kind, *case), len(assert_round_trip(array))) for case in CASES]


def assert_no_larger(size, other, factor):
    assert size <= factor * other + HEADERS


def chunk_sizes(data):
    return [len(chunk.encoded_data) for chunk in take_apart(bytes(data))[1]]


def with_an_axis_of_one(array):
    return [np.expand_dims(array, axis) for axis in range(array.ndim + 1)]


@each_kind
def test_an_axis_of_one_changes_nothing(kind):
    array = make(kind, 2, 20_000)
    bounds = [{"abs_error": 0.01}, {"pointwise_error": 0.01}] if array.dtype.kind == "f" else []
    for options in {"quality": 0}, {"quality": 1}, {"quality": 2}, *bounds:
        expected = chunk_sizes(tz.compress(array, **options))
        for other in with_an_axis_of_one(array):
            assert chunk_sizes(tz.compress(other, **options)) == expected, (other.shape, options)


@pytest.mark.parametrize("kind", ["photograph", "video", "signal"])
def test_nor_does_it_change_the_chunks(kind, tmp_path):
    def sizes(array):
        tz.save(path := tmp_path / "a.tzip", {"a": array})
        return len(tz.compress(array)), len(bytes(tz.CompressedTensor(array))), path.stat().st_size

    expected = sizes(array := make(kind, 0, 2_400_000))
    for other in with_an_axis_of_one(array):
        assert sizes(other) == pytest.approx(expected, abs=HEADERS), other.shape


@each_kind
def test_one_more_row_changes_little(kind):
    for array, size in samples(kind):
        if len(array) > 30:
            fewer = len(tz.compress(array[:-1]))
            assert_no_larger(fewer, size, 1.1)
            assert_no_larger(size, fewer, 1.1)


@pytest.mark.parametrize("rows", [32, 256, 1024, 2341])
def test_a_table_has_no_cliff(rows):
    for seed in range(3):
        table = make("table", seed, 100_000)[:, :7]
        fewer, more = (len(tz.compress(table[:count])) for count in (rows - 1, rows + 1))
        assert_no_larger(fewer, more, 1.05)
        assert_no_larger(more, fewer, 1.12)


@each_kind
def test_zlib_and_zstd_are_no_smaller(kind):
    for array, size in samples(kind):
        data = array.tobytes()
        size -= len(tz.compress(array, codec="stored")) - len(data)  # The header, which names the fields.
        assert_no_larger(size, min(len(zlib.compress(data, 1)), len(zstandard.compress(data, 3))), 1.05)


@each_kind
def test_a_higher_quality_is_no_larger(kind):
    for array, size in samples(kind):
        assert_no_larger(size, len(assert_round_trip(array, 0)), 1.05)
        assert_no_larger(len(assert_round_trip(array, 2)), size, 1.05)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_label_mask_takes_what_the_screen_coder_does(dtype):
    for seed in range(12):
        mask = make("label_mask", seed, 120_000).astype("u1")
        assert_no_larger(len(tz.compress(mask.astype(dtype))), screen.encode(mask, None, mask.size).size, 1.05)


@each_kind
def test_no_array_is_coded_many_times_over(kind):
    for seed in range(2):
        array = make(kind, seed, 500_000)
        assert measure(array, 1).work < 10 * array.nbytes


@pytest.mark.parametrize("dtype", ["i2", "i4", "i8"])
def test_padding_adds_little_work(dtype):
    rng = np.random.default_rng(0)
    tokens = rng.integers(1, 32_000, (2048, 256)).astype(dtype)
    padded = np.where(np.arange(256) > rng.integers(5, 256, (2048, 1)), 0, tokens)
    assert measure(padded, 1).work < 3 * measure(tokens, 1).work


@pytest.mark.parametrize("value", [0, -0.0, np.nan, np.inf, 1e-42, 3e38])
@pytest.mark.parametrize("dtype", ["f2", ">f4", "f8", "c8", "bfloat16", "float8_e5m2"])
def test_awkward_floats_raise_no_warning(dtype, value):
    for shape in (1,), (33,), (300, 3), (70, 2, 65), (1,) * 20 + (2,) * 12:
        values = np.random.default_rng(0).normal(size=shape)
        for share in 0.5, 1:
            values[np.random.default_rng(1).random(shape) < share] = value
            with np.errstate(all="ignore"):
                array = values.astype(dtype)
            for quality in range(3):
                assert_round_trip(array, quality, apply_sub_filter=quality == 0 and share < 1)


@pytest.mark.parametrize("shape", [(3, 0), (0, 3), (9, 0, 9), (0, 9, 9), (1, 0), (1,) * 32])
def test_arrays_of_one_element_or_none(shape):
    for dtype in "u1", "i4", "f4", "c8":
        assert_round_trip(np.zeros(shape, dtype))


@pytest.mark.parametrize("dtype", [np.longdouble, np.clongdouble, "M8[s]", "U5"])
def test_a_large_stack_of_wide_items(dtype):
    stack = np.random.default_rng(0).integers(0, 9999, (6, 150, 150)).astype(dtype)
    assert tz.decompress(tz.compress(stack)).tobytes() == stack.tobytes()

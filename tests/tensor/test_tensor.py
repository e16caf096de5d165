"""`compress` and `decompress` on awkward arrays and buffers."""

import mmap
import sys

import numpy as np
import pytest
from support import CODECS, assert_round_trip, assert_same, noise, weights

import tensorzip as tz

VIEWS = {
    "fortran": np.asfortranarray,
    "strided": lambda a: a[:, ::2],
    "reversed": lambda a: a[::-1, ::-1],
    "broadcast": lambda a: np.broadcast_to(a[0], a.shape),
    "unaligned": lambda a: np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    "big-endian": lambda a: a.astype(">f4").T,
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("shape", [(5, 37), (1100, 513)])
@pytest.mark.parametrize("filtered", [False, True])
def test_any_memory_layout(view, shape, filtered):
    assert_round_trip(VIEWS[view](weights(shape)), 1, filtered, axis=0)


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3, 0, 2**40), (70, 1), (2,) * 10, (1,) * 64])
@pytest.mark.parametrize("codec", CODECS)
def test_any_shape(shape, codec):
    for filtered in (False, True):
        assert_round_trip(noise(shape, "f4"), 1, filtered, codec=codec)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("dtype", ["f4", ">f4"])
def test_input_is_untouched_and_result_is_writable(codec, dtype):
    array = weights(3000, dtype)
    before = array.copy()
    for writable, filtered in [(True, True), (True, False), (False, True), (False, False)]:
        array.flags.writeable = writable
        result = tz.decompress(tz.compress(array, 2, filtered, codec=codec))
        assert array.flags.writeable == writable
        assert result.flags.writeable
        assert_same(array, before)
        assert_same(result, before)


@pytest.mark.parametrize("value", [[[1, 2], [3, 4]], 2.5, np.float16(3), np.str_("é"), bytearray(b"abc")])
def test_what_numpy_can_make_an_array_of(value):
    assert_same(tz.decompress(tz.compress(value)), np.asarray(value))


def test_bytes_are_an_array_of_bytes():
    assert_same(tz.decompress(tz.compress(b"a\0\0")), np.array([97, 0, 0], "u1"))


@pytest.mark.parametrize(
    "wrap", [bytearray, memoryview, lambda d: np.frombuffer(d, "u1"), lambda d: np.frombuffer(d, "u1").repeat(2)[::2]]
)
def test_data_in_any_buffer(wrap):
    array = weights(1000)
    assert_same(tz.decompress(wrap(tz.compress(array))), array)


def test_a_mapped_file_can_be_closed_straight_after_use(tmp_path):
    array, path = noise(1_100_000), tmp_path / "frame"
    path.write_bytes(tz.compress(array, codec="stored"))
    with path.open("rb") as file:
        for _ in range(100):  # A pool thread that still holds the buffer makes closing fail, but only sometimes.
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                result = tz.decompress(mapped, threads=2)
    assert_same(result, array)


@pytest.mark.parametrize("dtype", ["f4", ">f4"])
@pytest.mark.parametrize("order", "CF")
def test_out_is_filled_and_returned(dtype, order):
    array = weights((600, 513), dtype)
    out = np.empty(array.shape, dtype, order)
    assert tz.decompress(tz.compress(array, 1, True), out=out) is out
    assert_same(out, array)


def test_a_result_built_in_place_is_ordinary_bytes():
    data, ordinary = tz.compress(noise(3 << 20), codec="stored"), bytes(100)
    assert type(data) is bytes
    assert hash(data) == hash(bytes(bytearray(data)))
    assert sys.getrefcount(data) == sys.getrefcount(ordinary)


def _sparse_bytes(size):
    """Pages that are never written take no memory."""
    array = np.zeros(size, "u1")
    marks = [at for at in (0, 2**31 - 1, 2**31, 2**32 - 1, 2**32, size - 1) if at < size]
    array[marks] = range(1, len(marks) + 1)
    return array, marks


def test_more_than_two_gibibytes():
    array, marks = _sparse_bytes(2**31 + 8)
    result = tz.decompress(tz.compress(array, 0, codec="zstd"))
    assert result.shape == array.shape
    assert_same(result[marks], array[marks])
    assert np.count_nonzero(result) == len(marks)


def test_more_than_2_to_the_32_elements():
    array, marks = _sparse_bytes(2**32 + 9)
    stored = tz.CompressedTensor(array, 0, codec="zstd")
    assert len(stored) == len(array)
    assert_same(stored[marks], array[marks])
    assert_same(stored[2**32 - 9 :], array[2**32 - 9 :])

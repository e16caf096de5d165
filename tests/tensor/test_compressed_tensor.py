import copy
import pickle

import numpy as np
import pytest
from support import assert_same, noise, take_apart, weights

import tensorzip as tz
from tensorzip.codecs import CompressionResult
from tensorzip.tensor import encoding

ARRAY = np.arange(9 * 11 * 13, dtype="i4").reshape(9, 11, 13)
MASK = ARRAY % 97 == 0
s = np.s_
INDICES = [
    *[(), ..., None, 0, -1, np.int8(4), np.array(3), (1, 2, 3), (1, 2, 3, ...), True, False, (2, True, [1, 5])],
    *[s[2:7], s[::-1], s[7:1:-4, ::5], s[5:2], s[-99:99, 3], s[..., 12], s[None, 1, ..., None, 2:], s[:: 2**70]],
    *[[], [3], [8, 0, 8, -1], range(2, 5), np.array([[1, 2], [7, 1]], "u1"), s[:, [10, 0]], s[[1, 8], :, [0, 12]]],
    *[s[2, :, [3, 1]], s[[[0], [8]], [1, 10]], s[:, [1], ..., [2]], s[[1, 2], None, [3, 4]], s[[], []], s[:0, [1]]],
    *[MASK, MASK[:, :, 0], s[:, MASK[0]], s[..., MASK[0, 0]], s[::-2, MASK[0], None], ARRAY < 0, [True] * 9],
]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(encoding, "CHUNK_BYTES", 160)


class Counting:
    name = "test-counting"

    def __init__(self):
        self.decoded = []

    def compress(self, array):
        return CompressionResult(array.tobytes())

    def decompress(self, result, out):
        self.decoded.append(bytes(result.encoded_data))
        out[...] = np.frombuffer(result.encoded_data, out.dtype).reshape(out.shape)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("index", INDICES, ids=lambda index: " ".join(str(index).split())[:40])
def test_indexing_matches_numpy_and_decodes_only_what_it_needs(index):
    for array, options in [(ARRAY, {}), (ARRAY.astype(">f8"), {"apply_sub_filter": True, "axis": 0})]:
        assert_same(tz.CompressedTensor(array, codec="stored", **options)[index], array[index])

    codec = tz.codecs.register(Counting(), replace=True)
    stored = tz.CompressedTensor(ARRAY, codec=codec)
    every = [bytes(chunk.encoded_data) for chunk in take_apart(bytes(stored))[1]]
    wanted = stored[index]
    assert len(every) > 20
    assert sorted(codec.decoded) == sorted(data for data in every if np.isin(np.frombuffer(data, "i4"), wanted).any())


@pytest.mark.parametrize(
    "index", [9, -10, (0, 0, 0, 0), [9], 1.5, (..., ...), [True], s[::0], s[[0, 1], [0, 1, 2]], "a"]
)
def test_a_wrong_index_raises_what_numpy_does(index):
    with pytest.raises((IndexError, ValueError)) as expected:
        ARRAY[index]
    with pytest.raises(expected.type):
        tz.CompressedTensor(ARRAY)[index]


def test_indexing_fields_scalars_and_empty_tensors():
    records = noise(9, [("a", "u1"), ("b", "f4")])
    for array, index in [(records, "b"), (records, 3), (np.array(2.5), ()), (np.ones((0, 3)), s[:, 1])]:
        assert_same(tz.CompressedTensor(array)[index], array[index])


@pytest.mark.usefixtures("small_chunks")
def test_iterating_decodes_each_chunk_once():
    array, codec = ARRAY.reshape(-1, 13), tz.codecs.register(Counting(), replace=True)
    assert_same(np.array(list(tz.CompressedTensor(array, codec=codec))), array)
    assert sum(map(len, codec.decoded)) == array.nbytes


def test_properties():
    array = weights((700, 513))
    stored = tz.CompressedTensor(array)
    assert (len(stored), stored.shape, stored.dtype) == (700, array.shape, array.dtype)
    assert bytes(stored) == tz.compress(array)
    assert stored.ratio == array.nbytes / stored.compressed_nbytes == array.nbytes / len(bytes(stored))
    assert "(700, 513)" in repr(stored)
    assert_same(np.asarray(stored), array)
    assert_same(stored[340:360, ::7], array[340:360, ::7])
    with pytest.raises(TypeError, match="0-d"):
        len(tz.CompressedTensor(np.array(1)))


def test_pickles_and_copies_stay_compressed():
    array = np.zeros((100, 100))
    stored = tz.CompressedTensor(array)
    assert len(pickle.dumps(stored)) < stored.compressed_nbytes + 200 < array.nbytes / 10
    for twin in (pickle.loads(pickle.dumps(stored)), copy.deepcopy(stored)):
        assert_same(twin.decompress(), array)


def test_later_changes_to_its_source_do_not_reach_it():
    array, data = ARRAY.copy(), bytearray(tz.compress(ARRAY))
    both = tz.CompressedTensor(array, codec="stored"), tz.CompressedTensor.from_bytes(data)
    array[...], data[:] = 0, b""
    for stored in both:
        stored[0][...] = 0
        assert_same(stored.decompress(), ARRAY)

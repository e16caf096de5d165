"""Chunk shapes that the caller chooses, and indexing across them."""

import io
import tracemalloc

import numpy as np
import pytest

import tensorzip as tz

CUBE = np.arange(7 * 9 * 11, dtype="i4").reshape(7, 9, 11)


@pytest.mark.parametrize("quality", [0, 1, 2])
@pytest.mark.parametrize(
    ("chunks", "expected"),
    [((1, -1, -1, -1), (1, 20, 24, 3)), ([9, 7, 5, 2], (4, 7, 5, 2)), (np.array([-1, 1, -1, 1]), (4, 1, 24, 1))],
)
def test_every_call_takes_a_chunk_shape(chunks, expected, quality):
    images = (np.indices((4, 20, 24, 3)).sum(0) * 3).astype("u1")
    tz.save(saved := io.BytesIO(), {"a": images}, chunks=chunks, quality=quality)
    with tz.open(written := io.BytesIO(), "w", chunks={"a": chunks}, quality=quality) as archive:
        archive["a"], archive["other"] = images, np.arange(3)
    for stored in (
        tz.CompressedTensor(images, quality, chunks=chunks),
        tz.CompressedTensor.from_bytes(tz.compress(images, quality, True, chunks=chunks)),
        tz.open(saved)["a"],
        tz.open(written)["a"],
    ):
        assert (stored.chunks, stored.ndim, stored.size, stored.nbytes) == (expected, 4, images.size, images.nbytes)
        assert np.array_equal(stored[...], images)


@pytest.mark.parametrize("chunks", [(1, 1), (0, 1, 1), (-2, 1, 1), (1.5, 1, 1), (True, 1, 1), 4, "abc"])
def test_a_bad_chunk_shape_is_refused(chunks, tmp_path):
    with pytest.raises((TypeError, ValueError), match="chunks"):
        tz.compress(CUBE, chunks=chunks)
    with pytest.raises((TypeError, ValueError), match="chunks"):
        tz.save(tmp_path / "a.tzip", {"a": CUBE}, chunks={"a": chunks})
    assert not list(tmp_path.iterdir())


def test_mistakes_in_a_mapping_are_named():
    with pytest.raises(ValueError, match="no tensor has: 'typo'"):
        tz.save(io.BytesIO(), {"a": CUBE}, chunks={"typo": (1, 1, 1)})
    with pytest.raises(ValueError, match="tensor 'b': chunks"):
        tz.save(io.BytesIO(), {"a": CUBE, "b": CUBE[0]}, chunks=(1, 1, 1))
    with pytest.warns(UserWarning, match="'typo'"), tz.open(io.BytesIO(), "w", chunks={"typo": (1,)}) as archive:
        archive["a"] = CUBE


def test_chunks_at_the_limits():
    large = np.arange(2_200_000, dtype="i8")  # More than a tree of transforms may give.
    assert np.array_equal(tz.decompress(tz.compress(large, chunks=(-1,))), large)
    assert tz.decompress(tz.compress(np.zeros((0, 3)), chunks=(-1, 2))).shape == (0, 3)
    assert tz.decompress(tz.compress(np.array(5), chunks=())) == 5
    with pytest.raises(ValueError, match="over the limit"):
        tz.CompressedTensor(np.broadcast_to(np.uint8(0), (1 << 31,)), chunks=(-1,))


def test_any_index_gives_what_numpy_gives():
    rng, stored = np.random.default_rng(0), tz.CompressedTensor(CUBE, chunks=(2, 4, 5))
    shapes = [(3,), (1,), (4, 1), (4, 3), (1, 1), (2, 1, 1)]
    plain = [None, ..., True, 2, -1, np.array(3), slice(None), slice(None, None, -2), slice(1, 6, 3), CUBE[0] % 5 == 0]
    for _ in range(1500):
        entries = plain + [rng.integers(-7, 7, shape, "i1") for shape in shapes]
        index = tuple(entries[at] for at in rng.integers(len(entries), size=rng.integers(5)))
        try:
            expected = CUBE[index]
        except IndexError:
            with pytest.raises(IndexError):
                stored[index]
        else:
            found = stored[index]
            assert type(found) is type(expected)
            np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("kind", ["points", "rows", "outer"])
def test_index_arrays_need_little_more_memory_than_the_result(kind):
    values = np.arange(1 << 22, dtype="i4").reshape(2048, 2048)
    stored, rng = tz.CompressedTensor(values, chunks=(256, 256), threads=1), np.random.default_rng(0)
    rows, columns = rng.integers(-2048, 2048, (2, 200_000))
    index = {"points": (rows, columns), "rows": rows[:2000], "outer": np.ix_(rows[:1500], columns[:1500])}[kind]
    stored[0]
    tracemalloc.start()
    try:
        found = stored[index]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(found, values[index])
    assert peak < found.nbytes + (4 << 20)

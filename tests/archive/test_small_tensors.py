"""Small tensors are written and read in batches, which must change nothing but the time."""

import io
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import tensorzip as tz
from tensorzip.archive.format import batches
from tensorzip.codecs.protocol import Settings
from tensorzip.codecs.weights import shortcut

SHAPES = [(8, 256), (64,), (63,), (3000,), (), (0, 3), (1, 100, 1, 90), (16, 16, 3, 3), (130, 130)]
DTYPES = ["f4", "f2", ml_dtypes.bfloat16, ">f4", "i2"]


def mixed() -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    tensors = {
        f"é{i}": np.asarray(random.normal(0, 0.02, SHAPES[i % 9]) * (900 if i % 5 == 4 else 1)).astype(DTYPES[i % 5])
        for i in range(90)
    }
    first, ramp = tensors["é0"], np.linspace(-1, 1, 2048, dtype="f4")
    return tensors | {"ramp": ramp, "squares": first**2, "turned": first.T, "tied": first.copy(), "last": -first}


def saved(tensors, **options) -> bytes:
    tz.save(file := io.BytesIO(), tensors, **options)
    return file.getvalue()


def outcome(data: bytes, **options):
    try:
        return {name: each.tobytes() for name, each in tz.load(io.BytesIO(data), **options).items()}
    except tz.TensorzipError as error:
        return type(error), str(error)


def one_at_a_time():
    return mock.patch.object(batches, "SMALL_BYTES", -1)


@pytest.mark.parametrize("quality", [0, 1])
def test_one_kernel_call_takes_the_weights_that_separate_calls_take(quality):
    arrays = [each for each in mixed().values() if each.dtype.byteorder != ">"]
    chunks = shortcut.attempt_many(arrays, quality)
    assert sum(map(bool, chunks)) > 20
    for array, chunk in zip(arrays, chunks, strict=True):
        node, is_best = shortcut.attempt(array.copy(), Settings(quality))
        if chunk:
            assert is_best
            assert (chunk.codec, bytes(chunk.encoded_data)) == (node.step.number, bytes(node.parameters))


@pytest.mark.parametrize("options", [{}, {"quality": 0}, {"abs_error": {"é45": 1e-3}, "chunks": {"last": (4, 256)}}])
def test_batches_store_and_load_the_same_bytes(options):
    tensors = mixed()
    with one_at_a_time():
        expected = outcome(data := saved(tensors, **options))
    assert saved(tensors, threads=1, **options) == saved(tensors, threads=3, **options) == data
    assert outcome(data) == expected
    assert all(expected[name] == each.tobytes() for name, each in tensors.items() if name != "é45")


def test_each_loaded_tensor_has_memory_of_its_own():
    loaded = tz.load(io.BytesIO(saved(mixed())))
    assert not np.shares_memory(loaded["é0"], loaded["tied"])
    assert all(each.flags.owndata and each.flags.writeable for each in loaded.values() if each.size == 3000)


def test_damage_anywhere_in_a_batch_gives_the_usual_error():
    data = saved({name: np.full(3, i, "u1") for i, name in enumerate("abc")})
    for at in range(data.index(b"\x89TZF"), data.rindex(b"\x89TZF")):
        damaged = data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]
        with one_at_a_time():
            expected = outcome(damaged)
        assert expected[0] is tz.CorruptDataError
        assert outcome(damaged) == expected


def test_max_bytes_stops_the_batches():
    data = saved({str(i): np.full(1000, i, "u1") for i in range(100)})
    with mock.patch.object(batches.frame, "open_chunk", wraps=batches.frame.open_chunk) as opened:
        assert "100,000 bytes, over the limit of 5,000" in outcome(data, max_bytes=5000)[1]
    assert opened.call_count <= 1 + 5  # The index, and what fits.

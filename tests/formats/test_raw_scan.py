"""Numbers in files that have no reader."""

import io
import pickle
import zlib

import numpy as np
import pytest
from support import weights

import tensorzip as tz
from tensorzip.archive.packing import pack
from tensorzip.formats.raw import scan
from tensorzip.io.ranges import RandomReader

COUNT = 150_000


def blocks(period, seed):
    """As GGUF has: a scale, and then small numbers."""
    rng, found = np.random.default_rng(seed), np.zeros(COUNT * 2 // period, f"<f2,({period - 2},)i1")
    found["f0"], found["f1"] = rng.uniform(0.002, 0.004, len(found)), rng.normal(0, 40, found["f1"].shape)
    return found


def normal(dtype):
    return lambda seed: np.random.default_rng(seed).normal(0, 0.02, COUNT).astype(dtype)


KINDS = {
    **{dtype: normal(dtype) for dtype in (weights(1, "bfloat16").dtype.name, "<f2", "<f4", ">f4", "<f8")},
    "tokens": lambda seed: np.random.default_rng(seed).integers(0, 50_000, COUNT, "i4"),
    "signal": lambda seed: np.random.default_rng(seed).normal(0, 30, COUNT).cumsum().astype("i2"),
    **{f"blocks of {period}": lambda seed, period=period: blocks(period, seed) for period in (18, 34, 110)},
}


def container(parts):
    return b"".join(b"a header of some length" + b"." * at + part.tobytes() for at, part in enumerate(parts)) + b"end"


def packed_size(data):
    pack.pack(io.BytesIO(data), archive := io.BytesIO())
    pack.unpack(archive, restored := io.BytesIO())
    assert restored.getvalue() == data
    return len(archive.getvalue())


@pytest.mark.parametrize("kind", KINDS)
def test_numbers_at_any_offset_take_what_they_take_as_tensors(kind):
    parts = [KINDS[kind](seed) for seed in range(4)]
    assert packed_size(container(parts)) < 1.02 * sum(len(tz.compress(part)) for part in parts)


def test_a_pickle_of_several_dtypes():
    parts = [KINDS[kind](seed) for seed, kind in enumerate(["<f4", "<f2", "tokens", "<f8", "<f2"])]
    assert packed_size(pickle.dumps(parts)) < 1.03 * sum(len(tz.compress(part)) for part in parts)


def test_other_bytes_are_left_alone():
    text = " ".join(map(str, np.random.default_rng(0).integers(0, 999, 60_000))).encode()
    for data in text, zlib.compress(text), bytes(COUNT), np.random.default_rng(0).bytes(COUNT), b"short":
        assert list(scan.find(RandomReader(io.BytesIO(data)), 0, len(data))) == []


def test_any_mixture_comes_back():
    rng = np.random.default_rng(0)
    pieces = [make(0).tobytes() for make in KINDS.values()] + [bytes(COUNT), b"\xff\x01\x02" * COUNT, rng.bytes(COUNT)]
    for _ in range(15):
        data = b"".join(pieces[at][rng.integers(9) : rng.integers(70_000)] for at in rng.integers(len(pieces), size=4))
        assert packed_size(data) < len(data) + 1000

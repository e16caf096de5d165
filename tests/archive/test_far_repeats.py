"""A whole file is not noticeably larger than from zstd at its default level."""

import numpy as np
import pytest
import zstandard
from support import weights

import tensorzip as tz
from tensorzip.archive.packing import far_repeats


def _lines(rng, kinds, count):
    lines = [b"%d %s\n" % (number, rng.bytes(40).hex().encode()) for number in range(kinds)]
    return b"".join(lines[number] for number in rng.integers(kinds, size=count))


def _edited_copies(rng):
    copies = np.tile(rng.integers(256, size=700_001, dtype="u1"), 4)
    copies[rng.integers(copies.size, size=900)] = 0
    return copies.tobytes()


def _runs_of_numbers(rng):
    floats, counts = rng.normal(size=30_000).astype("f4"), rng.poisson(900, 20_000).astype("i2")
    return b"".join(b"run %d" % at + floats[at:].tobytes() + counts[at:].tobytes() for at in range(6))


FILES = {
    "noise twice": lambda rng: rng.bytes(1_200_000) * 2,
    "edited copies": _edited_copies,
    "lines that recur": lambda rng: _lines(rng, 9000, 30_000),
    "lines that do not": lambda rng: _lines(rng, 30_000, 15_000),
    "floats thrice": lambda rng: b"head" + rng.normal(size=280_000).astype("f4").tobytes() * 3,
    "runs of numbers": _runs_of_numbers,
    "noise among zeros": lambda rng: (rng.bytes(150_000) + bytes(950_000)) * 3,
}


def packed_size(tmp_path, data):
    (path := tmp_path / "file.bin").write_bytes(data)
    packed = tz.compress_file(path)
    assert tz.decompress_file(packed, tmp_path / "back.bin").read_bytes() == data
    return packed.stat().st_size


@pytest.mark.parametrize("kind", FILES)
def test_a_file_is_no_larger_than_from_zstd(kind, tmp_path):
    data = FILES[kind](np.random.default_rng(0))
    assert packed_size(tmp_path, data) < 1.05 * len(zstandard.compress(data, 3)) + 500


def test_numbers_beside_repeats_are_still_tensors(tmp_path, monkeypatch):
    monkeypatch.setattr(far_repeats, "_MOST_BYTES", 2_500_000)
    numbers, noise = weights(1_000_000), np.random.default_rng(0).bytes(1_100_000)
    size = packed_size(tmp_path, b"odd" + numbers.tobytes() + noise * 2)
    assert size < 1.02 * (len(tz.compress(numbers)) + len(noise)) + 200_000

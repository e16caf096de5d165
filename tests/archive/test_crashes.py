"""Each way of writing is stopped at every write and flush. A reader gets the old contents, the new or an error."""

import io
import random
from contextlib import suppress

import numpy as np
import pytest
from add_golden import FOLDER, describe_tensors

import tensorzip as tz
from tensorzip.archive.verifying import verify

RNG = np.random.default_rng(0)
NOISE = RNG.integers(0, 256, 300, "u1")


class Recorder(io.BytesIO):
    """Keeps the contents after each change, with the contents at the last flush before it."""

    def __init__(self, data):
        super().__init__(data)
        self.moments, self._flushed = [(data, data)], data

    def write(self, data):
        count = super().write(data)
        self.moments.append((self._flushed, self.getvalue()))
        return count

    def truncate(self, size=None):
        super().truncate(size)
        self.moments.append((self._flushed, self.getvalue()))

    def flush(self):
        self._flushed = self.getvalue()


def contents(data):
    return describe_tensors(tz.load(io.BytesIO(data)))


def add(file, tensors, **options):
    with tz.open(file, "a", **options) as archive:
        for name, tensor in tensors.items():
            archive[name] = tensor


def grown(count):
    tz.save(file := io.BytesIO(), {"first": NOISE}, metadata={"a": 1})
    for number in range(count):
        add(file, {f"{number}": np.arange(number)})
    return file.getvalue()


def killed(data):
    with tz.open(file := io.BytesIO(data), "a") as archive:
        archive["unfinished"] = NOISE[::-1].copy()
        return file.getvalue()


def after_a_power_cut(flushed, written):
    """What was written since the last flush may have reached the disk in part, and in any order."""
    yield written
    for cut in range(len(flushed), len(written), 1 + (len(written) - len(flushed)) // 3):
        yield written[:cut]
        yield written[:cut].ljust(len(written), b"\0")
        yield written[: len(flushed)].ljust(cut, b"\0") + written[cut:]
    yield written[:18] + flushed[18:]
    yield flushed[:18] + written[18:]


def damaged(data, rng, count):
    for _ in range(count):
        at = rng.randrange(len(data))
        yield data[:at] or b"\x89"
        yield data[:at] + bytes([data[at] ^ (1 << rng.randrange(8))]) + data[at + 1 :]


STARTS = {
    "new": lambda: grown(0),
    "grown": lambda: grown(6),
    "killed": lambda: killed(grown(2)),
    "version 1": (FOLDER / "archive-names.tzip").read_bytes,
    "version 3": (FOLDER / "archive-grown.tzip").read_bytes,
    "version 4": (FOLDER / "archive-growing.tzip").read_bytes,
}


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("start", STARTS)
def test_adding(start, fails):
    file, rng = Recorder(before := STARTS[start]()), random.Random(0)
    inner = np.frombuffer(grown(1), "u1")  # An archive's end inside a tensor is not ours.
    with suppress(TypeError):
        added = {"new": np.concatenate([NOISE, inner, NOISE[::-1]]), "same": NOISE, "tied": NOISE}
        add(file, added | ({"bad": object()} if fails else {}), metadata={"b": 2})
    old, new = contents(before), contents(file.getvalue())
    assert (old == new) == fails
    for flushed, written in file.moments:
        for data in set(after_a_power_cut(flushed, written)):
            assert (found := contents(data)) in (old, new)
            add(again := io.BytesIO(data), {"next": NOISE})
            assert contents(again.getvalue()) == found + describe_tensors({"next": NOISE})
        for data in damaged(written, rng, 6) if written[4] == 5 else ():
            with suppress(tz.TensorzipError):
                assert contents(data) == contents(written)


def write_one_by_one(file):
    with tz.open(file, "w") as archive:
        archive["a"], archive["tied"], archive["inner"] = NOISE, NOISE, np.frombuffer(grown(0), "u1")


@pytest.mark.parametrize(
    "write",
    [
        write_one_by_one,
        lambda file: tz.save(file, {"a": NOISE, "b": NOISE[:0]}),
        lambda file: tz.save_state(file, [NOISE]),
    ],
)
def test_a_first_write_is_an_error_until_it_is_whole(write):
    write(file := Recorder(b""))
    whole = file.getvalue()
    assert contents(whole)
    for at in range(1, len(whole)):
        for data in whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]:
            with pytest.raises(tz.TensorzipError):
                contents(data)


@pytest.mark.parametrize("data", [grown(3), killed(grown(3))], ids=["closed", "killed"])
def test_no_cut_or_flipped_bit_gives_a_shorter_archive(data):
    expected, end = contents(data), len(grown(3))
    for at in range(1, end):
        with pytest.raises(tz.CorruptDataError):
            contents(data[:at])
        with suppress(tz.TensorzipError):  # Pages that were merged into others are not read.
            assert contents(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]) == expected


def test_verify_notices_damage_that_only_a_writer_would_meet():
    data = bytearray(grown(1))
    data[int.from_bytes(data[-12:-4], "little") - 5] ^= 1
    with pytest.raises(tz.CorruptDataError, match="index is damaged"):
        verify(io.BytesIO(data))


@pytest.mark.parametrize("version", [1, 3, 4])
def test_a_damaged_version_does_not_bring_back_the_earlier_index(version):
    data = bytearray((FOLDER / "upgraded.tzip").read_bytes())
    data[4] = version
    with pytest.raises(tz.CorruptDataError, match="start is damaged"):
        tz.open(io.BytesIO(data))

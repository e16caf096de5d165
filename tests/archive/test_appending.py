"""Adding to archives in place, and reading data sets from other processes and libraries."""

import io
import os
import pickle
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
import reference_archive
from add_golden import FOLDER, describe_tensors, read_manifest

import tensorzip as tz
from tensorzip.io import atomic

OLD, NEW = np.arange(3000).reshape(100, 30), np.random.default_rng(0).integers(0, 256, 3000, "u1")


@pytest.fixture
def path(tmp_path):
    tz.save(tmp_path / "set.tzip", {"old": OLD}, metadata={"a": 1})
    return tmp_path / "set.tzip"


def add(file, tensors, **options):
    with tz.open(file, "a", **options) as archive:
        for name, tensor in tensors.items():
            archive[name] = tensor


def assert_holds(file, tensors, **options):
    assert describe_tensors(tz.load(file, **options)) == describe_tensors(tensors)


@pytest.mark.parametrize("name", [name for name in read_manifest() if name.endswith(".tzip")])
def test_every_golden_archive_grows_or_says_why_not(name, tmp_path):
    entry, path = read_manifest()[name], shutil.copy(FOLDER / name, tmp_path)
    if "file" in entry or "folder" in entry:
        with pytest.raises(tz.TensorzipError, match="byte for byte"):
            tz.open(path, "a")
        assert (tmp_path / name).read_bytes() == (FOLDER / name).read_bytes()
    else:
        add(path, {"added": NEW})
        found = tz.load(path, base=FOLDER / entry["base"] if "base" in entry else None)
        assert describe_tensors(found) == entry["tensors"] + describe_tensors({"added": NEW})


def test_only_the_version_is_rewritten_and_metadata_is_merged(path):
    before = path.read_bytes()
    add(path, {"new": NEW}, metadata={"b": 2}, chunks={"new": (1000,)})
    add(path, {"last": OLD})
    assert path.read_bytes()[: len(before)] == before[:4] + b"\x03" + before[5:]
    assert_holds(path, tensors := {"old": OLD, "new": NEW, "last": OLD})
    assert describe_tensors(reference_archive.decode(path.read_bytes()).tensors) == describe_tensors(tensors)
    with tz.open(path) as archive:
        assert (archive.metadata, archive["new"].chunks) == ({"a": 1, "b": 2}, (1000,))


def test_a_taken_name_an_error_or_no_tensors_leave_the_file_as_it_was(path):
    before = path.read_bytes(), path.stat().st_mtime_ns
    with pytest.raises(ValueError, match="already has a tensor named 'old'"):
        add(path, {"new": NEW, "old": NEW})
    add(path, {})
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before


def test_a_missing_file_is_made_as_save_makes_it(path, tmp_path):
    with pytest.raises(TypeError):
        add(tmp_path / "new.tzip", {"bad": object()})
    assert list(tmp_path.iterdir()) == [path]
    add(tmp_path / "new.tzip", {"old": OLD}, metadata={"a": 1})
    assert (tmp_path / "new.tzip").read_bytes() == path.read_bytes()


def test_each_addition_costs_the_same():
    tz.save(file := io.BytesIO(), {}, metadata={"notes": NEW.tobytes().hex()})
    start = len(file.getvalue())
    for number in range(60):
        add(file, {f"{number}": np.array(number)})
    assert len(file.getvalue()) - start < 60 * 160
    assert [int(value) for value in tz.load(file).values()] == list(range(60))


def test_a_power_cut_at_any_step_leaves_the_old_or_the_new(path, monkeypatch):
    inner = np.frombuffer(path.read_bytes(), "u1")  # An archive's end inside a tensor is not ours.
    added, states = {"new": np.concatenate([NEW, inner, NEW[::-1]])}, [path.read_bytes()]
    monkeypatch.setattr(atomic, "sync", lambda _: states.append(path.read_bytes()))
    add(path, added)
    monkeypatch.setattr(atomic, "sync", lambda _: None)
    assert len(states) == 5
    for synced, written in zip(states, states[1:], strict=False):  # noqa: RUF007
        assert synced[:4] + synced[5:] == written[:4] + written[5:] or synced[4] == written[4] == 4
        for cut in [*range(len(synced), len(written), max(1, (len(written) - len(synced)) // 12)), len(written)]:
            gap = bytes(cut - len(synced))
            for data in written[:cut], written[:cut].ljust(len(written), b"\0"), synced + gap + written[cut:]:
                path.write_bytes(data)
                expected = {"old": OLD} | (added if data[5:] == states[-1][5:] else {})
                assert_holds(path, expected)
                add(path, {"next": OLD[0]})
                assert_holds(path, expected | {"next": OLD[0]})


def test_a_grown_archive_that_is_cut_or_damaged_is_refused():
    tz.save(file := io.BytesIO(), {"a": OLD[0]})
    add(file, {"b": OLD[1]})
    data = file.getvalue()
    for at in range(1, len(data)):
        for damaged in data[:at], data[:at] + bytes([data[at] ^ 2]) + data[at + 1 :]:
            with pytest.raises(tz.TensorzipError):
                tz.load(io.BytesIO(damaged))


def test_a_second_writer_is_refused_until_the_first_is_killed(path):
    script = "import sys, tensorzip as tz; a = tz.open(sys.argv[1], 'a'); a['lost'] = b'12'; print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        for mode in "aw":
            with pytest.raises(tz.TensorzipError, match="another writer"):
                tz.open(path, mode)
        assert_holds(path, {"old": OLD})
        first.kill()
    add(path, {"new": NEW})
    assert_holds(path, {"old": OLD, "new": NEW})


def test_readers_are_not_disturbed(path):
    with tz.open(path) as archive:
        pickled = pickle.dumps(archive["old"])
        writer = threading.Thread(target=lambda: [add(path, {f"{number}": NEW}) for number in range(25)])
        writer.start()
        while writer.is_alive():
            assert all(np.array_equal(value, OLD if name == "old" else NEW) for name, value in tz.load(path).items())
        assert list(archive) == ["old"]
        assert np.array_equal(archive["old"], OLD)
    with (stored := pickle.loads(pickled)).archive as again:
        assert (len(again), stored[3, 4]) == (26, OLD[3, 4])


def test_a_file_that_is_replaced_meanwhile_is_reported(path):
    archive = tz.open(path, "a")
    archive["new"] = NEW
    os.remove(path)  # noqa: PTH107
    with pytest.raises(tz.TensorzipError, match="moved or replaced"):
        archive.close()


def test_a_delta_keeps_its_one_base(tmp_path):
    base = {"a": NEW, "b": NEW[::-1].copy()}
    tz.save(tmp_path / "base.tzip", base)
    tz.save(path := tmp_path / "delta.tzip", {"a": NEW}, base=tmp_path / "base.tzip")
    with pytest.raises(tz.TensorzipError, match="base differs"):
        tz.open(path, "a", base={"a": base["b"]})
    add(path, {"b": base["b"]}, base=tmp_path / "base.tzip")
    add(path, {"c": OLD[0]})
    assert path.stat().st_size < NEW.nbytes
    assert_holds(path, base | {"c": OLD[0]})


def test_a_state_gains_keys():
    tz.save_state(file := io.BytesIO(), {"step": 3, "model": {"w": OLD}})
    with pytest.raises(ValueError, match="already has a value named 'step'"):
        add(file, {"step": NEW})
    add(file, {"new": NEW})
    np.testing.assert_equal(tz.load_state(file), {"step": 3, "model": {"w": OLD}, "new": NEW})


def test_what_cannot_grow_is_refused(path, tmp_path):
    np.save(tmp_path / "a.npy", OLD)
    for file in tmp_path / "a.npy", io.BytesIO(tz.compress(OLD)):
        with pytest.raises(tz.TensorzipError, match="tensorzip convert"):
            tz.open(file, "a")
    with path.open("rb") as reading, path.open("a+b") as appending:
        for file in reading, appending, tmp_path, "memory://set.tzip":
            with pytest.raises(ValueError, match="mode 'a' needs"):
                tz.open(file, "a")


def test_a_delta_takes_another_base_only_if_that_serves_all_of_it(tmp_path):
    old, more = np.random.default_rng(0).random((2, 4, 500), "f4")
    tz.save(tmp_path / "first.tzip", {"a": old})
    tz.save(path := tmp_path / "delta.tzip", {"a": old}, base=tmp_path / "first.tzip", chunks=(1, -1))
    with pytest.raises(tz.TensorzipError, match="base differs"):
        tz.open(path, "a", base={"a": np.vstack([old[:3], more[3:]]), "b": more})
    tz.save(tmp_path / "second.tzip", {"a": old, "b": more})
    add(path, {"b": more}, base=tmp_path / "second.tzip")
    assert tz.info(path)["base_path"] == "second.tzip"
    assert_holds(path, {"a": old, "b": more})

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
from tensorzip.archive.format import head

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


def test_only_the_head_is_rewritten_and_metadata_is_merged(path):
    before = path.read_bytes()
    add(path, {"new": NEW}, metadata={"b": 2}, chunks={"new": (1000,)})
    add(path, {"last": OLD})
    assert path.read_bytes()[head.SIZE : len(before)] == before[head.SIZE :]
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


class CountingFile(io.BytesIO):
    reads = bytes_read = 0

    def read(self, size=-1):
        data = super().read(size)
        self.reads, self.bytes_read = self.reads + 1, self.bytes_read + len(data)
        return data


def test_an_addition_reads_and_writes_little_and_opening_takes_few_reads():
    tz.save(file := CountingFile(), {}, metadata={"notes": NEW.tobytes().hex()})
    costs = []
    for number in range(400):
        before = file.bytes_read, len(file.getvalue())
        add(file, {f"{number}": np.array(number)})
        costs.append((file.bytes_read - before[0], len(file.getvalue()) - before[1]))
    early, late = np.median(costs[10:60], axis=0), np.median(costs[-50:], axis=0)
    assert all(late < 1.5 * early)
    assert late[1] < 350
    file.reads = 0
    with tz.open(file) as archive:
        assert file.reads <= 12
        assert [int(archive[name][...]) for name in archive] == list(range(400))
    assert len(reference_archive.decode(file.getvalue()).tensors) == 400


def test_every_earlier_name_is_taken_whichever_page_has_it():
    file, names = io.BytesIO(), [f"day {number}" for number in range(33)]
    for name in names:
        add(file, {name: np.array(1)})
    with tz.open(file, "a") as archive:
        archive["new"] = NEW
        assert all(name in archive for name in names)
        assert ("day 33" in archive, len(archive), list(archive)) == (False, 34, [*names, "new"])
        archive["last"] = OLD
    assert list(tz.load(file)) == [*names, "new", "last"]


def test_a_failed_addition_leaves_an_earlier_version_as_it_was(tmp_path):
    for name in "archive-names.tzip", "archive-grown.tzip", "archive-growing.tzip":
        with pytest.raises(TypeError):
            add(shutil.copy(FOLDER / name, tmp_path), {"new": NEW, "bad": object()})
        assert (tmp_path / name).read_bytes() == (FOLDER / name).read_bytes()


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

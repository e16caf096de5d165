"""Of two writers of one file, one is refused or both are kept."""

import errno
import fcntl
import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, suppress

import numpy as np
import pytest

import tensorzip as tz
from tensorzip.archive.writing import appending, outputs
from tensorzip.cli import main

VALUES = np.arange(5)


def write(path, mode, name):
    with tz.open(path, mode) as archive:
        archive[name] = VALUES


def source_beside(path):
    np.savez(source := path.with_name("source.npz"), second=VALUES)
    return source


def convert(path):
    with redirect_stderr(io.StringIO()) as said:
        if main(["convert", "-f", str(source_beside(path)), str(path)]):
            raise tz.TensorzipError(said.getvalue())


SECOND_WRITERS = {
    "w": lambda path: write(path, "w", "second"),
    "a": lambda path: write(path, "a", "second"),
    "save": lambda path: tz.save(path, {"second": VALUES}),
    "save_state": lambda path: tz.save_state(path, {"second": VALUES}),
    "compress_file": lambda path: tz.compress_file(source_beside(path), path, overwrite=True),
    "convert": convert,
}


@pytest.fixture(params=["missing", "empty", "archive"])
def path(request, tmp_path):
    path = tmp_path / "two.tzip"
    if request.param == "empty":
        path.touch()
    elif request.param == "archive":
        tz.save(path, {"old": VALUES})
    return path


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("is_linked", [False, True])
@pytest.mark.parametrize("second", SECOND_WRITERS)
@pytest.mark.parametrize("mode", "wa")
def test_exactly_one_of_two_is_refused(path, mode, second, is_linked):
    (link := path.with_name("link.tzip")).symlink_to(path.name)
    first = tz.open(path, mode)
    first["first"] = VALUES
    finished = []
    for name, finish in (
        ("second", lambda: SECOND_WRITERS[second](link if is_linked else path)),
        ("first", first.close),
    ):
        try:
            finish()
            finished.append(name)
        except tz.TensorzipError as error:
            assert "another writer" in str(error)
    assert len(finished) == 1
    assert set(tz.load(path)) - {"old"} == set(finished)
    assert not list(path.parent.glob(".*"))


def test_a_file_is_not_replaced_under_an_unfinished_addition(tmp_path):
    tz.save(path := tmp_path / "a.tzip", {"old": VALUES})
    replacing = tz.open(path, "w")
    with tz.open(path, "a") as adding:
        adding["added"] = VALUES
        with pytest.raises(tz.TensorzipError, match="is locked"):
            replacing.close()
    assert list(tz.load(path)) == ["old", "added"]


def test_a_writer_that_finished_nothing_stops_nobody(path):
    with tz.open(path, "w") as archive:
        archive["first"] = VALUES
        with suppress(KeyError), tz.open(path, "a") as other:
            other["dropped"] = VALUES
            raise KeyError
    assert list(tz.load(path)) == ["first"]


def test_a_file_that_is_deleted_meanwhile_is_made_again(path):
    with tz.open(path, "w") as archive:
        archive["first"] = VALUES
        path.unlink(missing_ok=True)
    assert list(tz.load(path)) == ["first"]


def test_racing_additions_that_succeed_are_all_there(path):
    def attempt(name):
        with suppress(tz.TensorzipError):
            write(path, "a", name)
            return name

    with ThreadPoolExecutor(4) as pool:
        kept = set(pool.map(attempt, map(str, range(60)))) - {None}
    assert kept
    assert set(tz.load(path)) - {"old"} == kept


def test_an_archive_made_just_after_it_was_found_missing_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(appending, "begin", lambda path, *_: tz.save(path, {"other": VALUES}))
    with pytest.raises(tz.TensorzipError, match="another writer"):
        write(tmp_path / "a.tzip", "a", "late")
    assert list(tz.load(tmp_path / "a.tzip")) == ["other"]


def test_an_output_made_just_after_it_was_found_missing_is_kept(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", VALUES)
    begin = outputs.atomic_write

    def overtaken(name, **options):
        tz.save(name, {"other": VALUES})
        return begin(name, **options)

    monkeypatch.setattr(outputs, "atomic_write", overtaken)
    with pytest.raises(tz.TensorzipError, match="already exists"):
        tz.compress_file(tmp_path / "a.npy", tmp_path / "a.tzip")
    assert list(tz.load(tmp_path / "a.tzip")) == ["other"]


def test_a_file_object_of_a_replaced_archive_is_not_added_to(tmp_path):
    tz.save(path := tmp_path / "a.tzip", {"old": VALUES})
    with path.open("r+b") as stale:
        tz.save(path, {"new": VALUES})
        with pytest.raises(tz.TensorzipError, match="another writer"):
            tz.open(stale, "a")


def test_a_file_system_without_locks_or_hard_links(path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(os, "link", unsupported)
    with pytest.raises(tz.TensorzipError, match="another writer"), tz.open(path, "w"):
        write(path, "w", "saved")
    write(path, "a", "added")
    assert list(tz.load(path)) == ["saved", "added"]


def test_an_archive_that_is_open_for_reading_can_be_saved_over(tmp_path):
    tz.save(path := tmp_path / "a.tzip", {"old": VALUES})
    with tz.open(path) as archive:
        tz.save(path, {"new": archive["old"]})
        assert np.array_equal(archive["old"], VALUES)
    assert list(tz.load(path)) == ["new"]


def test_a_kill_during_a_first_addition_leaves_no_file(tmp_path):
    script = "import os, sys, tensorzip as tz; a = tz.open(sys.argv[1], 'a'); a['lost'] = b'12'; os._exit(9)"
    path = tmp_path / "a.tzip"
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    assert not path.exists()
    write(path, "a", "next")
    assert list(tz.load(path)) == ["next"]

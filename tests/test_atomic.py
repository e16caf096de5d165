import os
import stat
import subprocess
import sys

import pytest

from tensorzip.io.atomic import atomic_write


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    return path


def test_replaces_only_at_the_end_and_keeps_permissions(old):
    old.chmod(0o640)
    with atomic_write(old) as file:
        file.write(b"new")
        file.flush()
        assert old.read_bytes() == b"old"
    assert old.read_bytes() == b"new"
    assert stat.S_IMODE(old.stat().st_mode) == 0o640
    assert list(old.parent.iterdir()) == [old]


def test_new_file_with_the_longest_name_gets_the_usual_permissions(old):
    path = old.with_name("n" * 255)
    with atomic_write(path) as file:
        file.write(b"new")
    assert path.stat().st_mode == old.stat().st_mode


def test_interruption_leaves_the_old_file_and_no_litter(old):
    with pytest.raises(KeyboardInterrupt), atomic_write(old) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in old.parent.iterdir()] == [b"old"]


def test_full_disk_leaves_the_old_file(old, monkeypatch):
    def full(_descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"), atomic_write(old) as file:
        file.write(b"new")
    assert [path.read_bytes() for path in old.parent.iterdir()] == [b"old"]


def test_sudden_death_leaves_the_old_file(old):
    program = (
        "import os, sys; from tensorzip.io.atomic import atomic_write\n"
        "with atomic_write(sys.argv[1]) as file: file.write(b'half'); file.flush(); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", program, old]).returncode == 9
    assert old.read_bytes() == b"old"


def test_writes_through_a_link(old):
    link = old.with_name("link")
    link.symlink_to(old)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert old.read_bytes() == b"new"


def test_writes_into_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with atomic_write(pipe) as file:
            file.write(b"new")
        assert reader.read() == b"new"


def test_error_names_the_destination(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing/file"), atomic_write(tmp_path / "missing" / "file"):
        pass

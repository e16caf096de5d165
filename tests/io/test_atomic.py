import errno
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from support import run_python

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


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "link"])
def test_a_descriptors_path_is_written_to_where_it_stands(old, name):
    old.with_name("link").symlink_to("/dev/stdout")
    program = f"from tensorzip.io.atomic import atomic_write\nwith atomic_write({name!r}) as file: file.write(b'new')"
    with old.open("ab") as log:
        subprocess.run([sys.executable, "-c", program], stdout=log, cwd=old.parent, check=True)
    assert old.read_bytes() == b"oldnew"


def test_a_bind_mounted_file_is_overwritten_once_the_new_one_is_whole(old, monkeypatch):
    def busy(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    monkeypatch.setattr(Path, "replace", busy)
    inode = old.stat().st_ino
    with atomic_write(old) as file:
        file.write(b"n")
        file.flush()
        assert old.read_bytes() == b"old"
    assert (old.read_bytes(), old.stat().st_ino, list(old.parent.iterdir())) == (b"n", inode, [old])


def test_the_owner_is_the_inputs_or_else_the_old_files(old, monkeypatch):
    given = []
    monkeypatch.setattr(os, "chown", lambda _, *owner: given.append(owner))
    for like in (os.stat_result((0o100644, 0, 0, 1, 123, 456, 0, 0, 0, 0), {"st_atime_ns": 0, "st_mtime_ns": 0}), None):
        with atomic_write(old, like=like):
            pass
    assert given == [(-1, 456), (123, -1), (-1, old.stat().st_gid), (old.stat().st_uid, -1)]


def test_protection_as_an_ordinary_user_meets_it(old):
    code = """
        import ctypes, pathlib, sys
        from tensorzip.io.atomic import atomic_write

        def write(data, **options):
            try:
                with atomic_write(path, **options) as file:
                    file.write(data)
            except PermissionError as error:
                print("refused" if error.filename == str(path) else error)
            print(path.read_text())

        if sys.platform == "linux":  # Root gives up its privileges.
            ctypes.CDLL(None).capset((ctypes.c_int * 2)(0x20080522, 0), (ctypes.c_int * 6)())
        (path := pathlib.Path(sys.argv[1])).chmod(0o444)
        write(b"lost")
        write(b"forced", force=True)
        path.chmod(0o644)
        path.parent.chmod(0o555)
        write(b"inside")
        path.parent.chmod(0o755)
    """
    assert run_python(code, old).split() == ["refused", "old", "forced", "inside"]


def test_macos_is_asked_to_flush_the_drive(old, monkeypatch):
    import fcntl

    asked = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, request: asked.append(request))
    with atomic_write(old):
        pass
    assert asked == [51, 51]

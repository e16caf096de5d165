"""Writing a file so that it is either whole or as it was."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

_unfinished: set[Path] = set()


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, like: os.stat_result | None = None) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once the block has ended well and the bytes are on disk.

    A symbolic link is followed. The file gets the permissions and times of `like`, or else the permissions of the
    file that it replaces.
    """
    target = Path(path)
    if target.exists() and not target.is_file():  # a pipe or a device must be written to, not replaced
        with io.BufferedWriter(NamedFile(target, "w")) as file:
            yield file
        return

    target = target.resolve()
    model = like or (target.stat() if target.exists() else None)
    temporary = target.with_name(f".tensorzip-{os.urandom(8).hex()}.tmp")
    _unfinished.add(temporary)
    try:
        mode = 0o600 if model else 0o666  # a private file's contents must never be open to others
        with io.BufferedWriter(
            NamedFile(temporary, "x", opener=lambda name, flags: os.open(name, flags, mode))
        ) as file:
            yield file
            file.flush()
            if model:
                _copy_permissions(model, temporary)
            if like:
                with suppress(OSError):
                    os.utime(temporary, ns=(like.st_atime_ns, like.st_mtime_ns))
            with _blaming(temporary):
                os.fsync(file.fileno())
        temporary.replace(target)
    except BaseException as error:
        with suppress(OSError):
            temporary.unlink()
        if isinstance(error, OSError) and str(error.filename) == str(temporary):
            error.filename = os.fspath(path)  # the only name that the caller knows
        raise
    finally:
        _unfinished.discard(temporary)
    _sync_folder(target.parent)


def discard_unfinished() -> None:
    """Remove every temporary file, for a process that must end without unwinding."""
    for temporary in list(_unfinished):
        with suppress(OSError):
            temporary.unlink()


class NamedFile(io.FileIO):
    """A file whose failed writes give its name, so that the user knows which disk is full."""

    def write(self, data: Any, /) -> int:
        with _blaming(self.name):
            return super().write(data)


@contextmanager
def _blaming(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise


def _copy_permissions(model: os.stat_result, path: Path) -> None:
    """As far as the file system and the user's rights allow."""
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(path, -1, model.st_gid)
    with suppress(OSError):
        path.chmod(model.st_mode & 0o777)


def _sync_folder(folder: Path) -> None:
    """Make a rename outlast a power cut, on the systems that can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

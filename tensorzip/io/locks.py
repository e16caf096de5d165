"""One writer for a file. The system lets go of the lock when its holder dies, and readers are never held up."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tensorzip.errors import TensorzipError

_FAR_BYTE = (1 << 62) - 1  # Windows keeps readers from a locked range, so it is one that no file reaches.


@contextmanager
def holding(descriptor: int, name: object) -> Iterator[None]:
    """An error if another has the lock, even in this process. On a file system without locks, nobody has."""
    process, descriptor = os.getpid(), os.dup(descriptor)  # The caller's may be closed first.
    try:
        try:
            _set(descriptor, is_locked=True)
        except (BlockingIOError, PermissionError):
            raise TensorzipError(f"{str(name)!r} is locked: another writer is changing it") from None
        except OSError:
            pass
        try:
            yield
        finally:
            if os.getpid() == process:  # Closing is not enough, since a forked child has the file open too.
                with suppress(OSError):
                    _set(descriptor, is_locked=False)
    finally:
        os.close(descriptor)


def is_held(path: os.PathLike[str]) -> bool | None:
    """Whether a draft's writer has its lock. None where that cannot be told."""
    if sys.platform != "win32":
        with suppress(OSError), open(path, "r+b", 0) as file:  # noqa: PTH123 - NFS locks only what is open to write
            try:
                _set(file.fileno(), is_locked=True)
            except (BlockingIOError, PermissionError):
                return True
            _set(file.fileno(), is_locked=False)
            return False
    return None


def overtaken(name: object) -> TensorzipError:
    return TensorzipError(
        f"another writer has written {str(name)!r} since this write began; that is kept, and this one is not saved"
    )


def _set(descriptor: int, is_locked: bool) -> None:
    if sys.platform == "win32":
        import msvcrt

        position = os.lseek(descriptor, 0, os.SEEK_CUR)
        os.lseek(descriptor, _FAR_BYTE, os.SEEK_SET)
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK if is_locked else msvcrt.LK_UNLCK, 1)
        finally:
            os.lseek(descriptor, position, os.SEEK_SET)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if is_locked else fcntl.LOCK_UN)

"""One writer for a file. The system lets go of the lock when its holder dies, and readers are never held up."""

import os
import sys

_FAR_BYTE = (1 << 62) - 1  # Windows keeps readers from a locked range, so it is one that no file reaches.


def acquire(descriptor: int) -> bool:
    """False if another has it, even in this process."""
    try:
        _set(descriptor, is_locked=True)
    except (BlockingIOError, PermissionError):
        return False
    return True


def release(descriptor: int) -> None:
    """Closing is not enough, since a forked child has the file open too."""
    _set(descriptor, is_locked=False)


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

"""Writing a file so that it is either whole or as it was, and so that no other writer's work is lost."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO

from tensorzip.io import locks

DRAFT_PREFIX = ".tensorzip-"
_MAX_LINKS = 40  # As in Linux.
_UNSUPPORTED = (errno.ENOSYS, errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP)  # As mounts of object stores answer.
# There, on a bind mount, or in a folder that we may not change, a file can be written but not replaced.
_CANNOT_REPLACE = (errno.EBUSY, errno.EXDEV, errno.EACCES, errno.EPERM, errno.EROFS, *_UNSUPPORTED)

_owner = ContextVar("owner", default="")
_drafts: set[Path] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drafts.clear)  # they are the parent's to finish or remove


@contextmanager
def drafting_as(owner: str) -> Iterator[None]:
    """This thread's drafts bear a name, and are locked while they live, so those that a kill leaves can be told."""
    token = _owner.set(f"{owner}-")
    try:
        yield
    finally:
        _owner.reset(token)


def draft_stem() -> str:
    return f"{DRAFT_PREFIX}{_owner.get()}{os.urandom(8).hex()}"


@contextmanager
def atomic_write(
    path: str | os.PathLike[str], *, like: os.stat_result | None = None, force: bool = False
) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once the block has ended well and the bytes are on disk.

    A symbolic link is followed. The file gets the owner, permissions and times of `like`, or else the owner and
    permissions of the file that it replaces. Only `force` replaces a write-protected file. It is an error if
    another writer has the file's lock, or has changed or made the file by the end of the block.
    """
    target = Path(path)
    descriptor = descriptor_behind(target)
    if descriptor is not None or (target.exists() and not target.is_file()):  # a stream is written to, not replaced
        with _blaming(path):
            stream = NamedFile(target if descriptor is None else os.dup(descriptor), "w")
        stream.name = os.fspath(path)
        with buffered(stream) as file:
            yield file
        return

    with ExitStack() as stack:
        with _blaming(path):
            place = stack.enter_context(_Place(target.resolve(), os.fspath(path), force))
            draft, raw = _create_draft(place.path, exists=place.old is not None, is_private=bool(like or place.old))
        stack.callback(_discard, draft)
        if _owner.get() and sys.platform != "win32":  # there, an open file cannot be renamed
            stack.enter_context(locks.holding(raw.fileno(), path))
        raw.name = os.fspath(path)  # the only name that the caller knows
        with buffered(raw) as file:
            yield file
            file.flush()
            with _blaming(path):
                if model := like or place.old:
                    _copy_permissions(model, draft)
                if like:
                    with suppress(OSError):
                        os.utime(draft, ns=(like.st_atime_ns, like.st_mtime_ns))
                sync(file.fileno())
        with _blaming(path):
            place.take(draft)
        _discard(draft)
        _sync_folder(place.path.parent)


class _Place(ExitStack):
    """Where a draft is to go, and what was there when the write began.

    The lock is not held in between, so that a signal handler can still save to the same path.
    """

    def __init__(self, path: Path, name: str, force: bool) -> None:
        super().__init__()
        self.path, self._name = path, name
        self.old = _status(path)
        self._descriptor = self.old and _open_to_lock(path, force)  # while it is open, no other file gets its inode
        if self._descriptor is None:
            return
        self.callback(os.close, self._descriptor)
        try:
            with self._locked():
                self.old = os.fstat(self._descriptor)
        except BaseException:
            self.close()
            raise

    def take(self, draft: Path) -> None:
        with self._locked() as lock:
            if (now := _status(self.path)) is None:
                self._create(draft)
                return
            if self.old is None or _version(now) != _version(self.old):
                raise locks.overtaken(self._name)
            if sys.platform == "win32":  # there, an open file cannot be replaced
                lock.close()
                self.close()
            replace(draft, self.path)

    def _locked(self) -> ExitStack:
        stack = ExitStack()
        if self._descriptor is not None:
            stack.enter_context(locks.holding(self._descriptor, self._name))
        return stack

    def _create(self, draft: Path) -> None:
        try:
            os.link(draft, self.path)  # unlike a rename, it fails if the name has just been taken
        except OSError:
            if (now := _status(self.path)) is None:  # a file system without hard links
                replace(draft, self.path)
            elif not os.path.samestat(now, draft.stat()):  # NFS can report a link that it has made as a failure
                raise locks.overtaken(self._name) from None


def _open_to_lock(path: Path, force: bool) -> int | None:
    """For writing where we may, since NFS locks no other file. Without `force`, it refuses what `open` would."""
    for flags in os.O_WRONLY, os.O_RDONLY:
        try:
            return os.open(path, flags)
        except FileNotFoundError:
            break
        except OSError as error:
            if not force and error.errno in (errno.EACCES, errno.EROFS):
                raise
    return None


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def discard_unfinished() -> None:
    """Remove every temporary file, for a process that must end without unwinding."""
    for draft in list(_drafts):
        _discard(draft)


def _discard(draft: Path) -> None:
    if draft in _drafts:
        with suppress(OSError):
            draft.unlink()
        _drafts.discard(draft)


def descriptor_behind(path: Path) -> int | None:
    """1 for /dev/stdout, and so on. Opening such a path anew would lose its position, and fails for a socket."""
    folders = {os.path.realpath(name) for name in ("/dev/fd", "/proc/self/fd", "/proc/thread-self/fd")}
    for _ in range(_MAX_LINKS):
        if path.name.isdecimal() and os.path.realpath(path.parent) in folders:
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


class NamedFile(io.FileIO):
    """A file whose failed writes give its name, so that the user knows which disk is full."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._process = os.getpid()

    def write(self, data: Any, /) -> int:
        if os.getpid() != self._process:  # a forked child's copy of the parent's buffer is being flushed
            return len(data)
        try:
            return super().write(data)
        except OSError as error:
            error.filename = str(self.name)
            raise


@contextmanager
def buffered(raw: NamedFile) -> Iterator[BinaryIO]:
    with io.BufferedWriter(raw) as file:
        try:
            yield file
            file.flush()
        except BaseException as error:
            if not isinstance(error, Exception):
                raw.close()  # drops the buffer: after Ctrl-C, flushing into a full pipe would never end
            raise


def _create_draft(target: Path, exists: bool, is_private: bool) -> tuple[Path, NamedFile]:
    def create(folder: Path) -> tuple[Path, NamedFile]:
        draft = folder / f"{draft_stem()}.tmp"
        mode = 0o600 if is_private else 0o666  # a private file's contents must never be open to others
        _drafts.add(draft)
        try:
            return draft, NamedFile(draft, "x", opener=lambda name, flags: os.open(name, flags, mode))
        except BaseException:
            _discard(draft)
            raise

    try:
        return create(target.parent)
    except OSError as error:
        if not exists or error.errno not in _CANNOT_REPLACE:
            raise
    import tempfile  # slow to import, and seldom needed

    return create(Path(tempfile.gettempdir()))


def replace(draft: Path, target: Path) -> None:
    """By renaming, or else by copying. If a copy fails once the old contents are touched, the draft is kept."""
    try:
        draft.replace(target)
        return
    except OSError as error:
        if error.errno not in _CANNOT_REPLACE:
            raise
    import shutil

    with suppress(OSError):
        draft.chmod(draft.stat().st_mode | 0o400)
    status, is_new = draft.stat(), not os.path.lexists(target)
    if not is_new:
        _reserve(target, status.st_size)
    is_ours = draft in _drafts
    _drafts.discard(draft)
    try:
        # Such mounts take only a file that is emptied and then written in order.
        with (
            draft.open("rb") as source,
            open(target, "wb", opener=lambda name, flags: os.open(name, flags, status.st_mode & 0o777)) as file,
        ):
            shutil.copyfileobj(source, file)
            file.flush()
            sync(file.fileno())
    except OSError as error:
        if is_new:
            target.unlink(missing_ok=True)
        raise OSError(error.errno, f"{error.strerror}; the new contents are whole in {draft}", str(target)) from error
    if is_ours:
        _drafts.add(draft)


def _reserve(target: Path, size: int) -> None:
    """Find out that the disk is full before the old contents are touched."""
    old_size = target.stat().st_size
    if size <= old_size or not hasattr(os, "posix_fallocate"):
        return
    try:
        with target.open("r+b", 0) as file:
            try:
                os.posix_fallocate(file.fileno(), old_size, size - old_size)
            finally:
                file.truncate(old_size)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise


@contextmanager
def _blaming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename = os.fspath(path)
        del error.filename2
        raise


def _copy_permissions(model: os.stat_result, path: Path) -> None:
    """As far as the file system and the user's rights allow: only root may give a file away."""
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(path, -1, model.st_gid)
    with suppress(OSError):
        path.chmod(model.st_mode & 0o777)
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(path, model.st_uid, -1)


def restore_times(descriptor: int, status: os.stat_result) -> None:
    if os.utime in os.supports_fd:
        with suppress(OSError):  # only the owner may
            os.utime(descriptor, ns=(status.st_atime_ns, status.st_mtime_ns))


def sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # there, fsync stops at the drive's cache
        import fcntl

        with suppress(OSError):  # network file systems lack it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def _sync_folder(folder: Path) -> None:
    """Make a rename outlast a power cut, on the systems that can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)

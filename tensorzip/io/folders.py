"""Listing a folder, and writing one so that a failure leaves nothing of it."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tensorzip.errors import TensorzipError


class Listed(NamedTuple):
    name: str  # From the folder, with "/" between names, and decoded as UTF-8 in any locale.
    path: Path
    status: os.stat_result

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.status.st_mode)


def walk(folder: Path, note: Callable[[str], object] = lambda _: None) -> list[Listed]:
    """The folder, and then all that is in it, each folder before its contents. Links to files are followed."""
    found, waiting = [], [Listed("", folder, folder.stat())]
    while waiting:
        found.append(parent := waiting.pop())
        for path in [] if parent.is_file else sorted(parent.path.iterdir(), key=os.fsencode, reverse=True):
            if path.is_symlink() and not path.exists():
                raise TensorzipError(f"{path} is a link to {path.readlink()}, which does not exist")
            name = os.fsencode(path.name).decode("utf-8", "surrogateescape")
            child = Listed(f"{parent.name}/{name}".removeprefix("/"), path, path.stat())
            if child.is_file or (path.is_dir() and not path.is_symlink()):
                waiting.append(child)
            elif path.is_dir():
                note(f"a link to a folder is not followed: {path}")
            else:
                note(f"a pipe, socket or device is left out: {path}")
    return found


def check_place(path: Path, *, for_folder: bool) -> None:
    """A link at a file's place is replaced. One at a folder's place could lead anywhere."""
    if for_folder and path.is_symlink():
        raise TensorzipError(f"{path} is a link where the archive has a folder, and nothing is written through it")
    if os.path.lexists(path) and stat.S_ISDIR(path.lstat().st_mode) != for_folder:
        here, stored = ("file", "folder") if for_folder else ("folder", "file")
        raise TensorzipError(f"{path} is a {here} where the archive has a {stored}, and is never deleted")


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Yield a private folder whose contents move into `folder` once the block has ended well. Other files stay."""
    import shutil  # Slow to import, and seldom needed.

    exists = folder.is_dir()
    draft = (folder if exists else folder.parent) / f".tensorzip-{os.urandom(8).hex()}.tmp"
    try:
        draft.mkdir(0o700)
        yield draft
        if exists:
            _merge(draft, folder)
        else:
            draft.rename(folder)
    except OSError as error:
        if isinstance(error.filename, str | Path) and Path(error.filename).is_relative_to(draft):
            error.filename = str(folder / Path(error.filename).relative_to(draft))  # The name that the caller knows.
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _merge(draft: Path, folder: Path) -> None:
    for path in list(draft.iterdir()):
        target = folder / path.name
        check_place(target, for_folder=path.is_dir())
        if path.is_dir() and target.exists():
            if not os.access(target, os.W_OK):  # Its stored permissions are set afterwards.
                target.chmod(target.stat().st_mode | stat.S_IRWXU)
            _merge(path, target)
        else:
            path.replace(target)


def set_status(path: Path, mode: int, modified_ns: int) -> None:
    """As far as the file system and the user's rights allow."""
    with suppress(OSError, OverflowError):
        os.utime(path, ns=(modified_ns, modified_ns))
    with suppress(OSError):
        path.chmod(mode)

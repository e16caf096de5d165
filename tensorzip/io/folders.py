"""Listing a folder, and writing one so that a failure leaves nothing of it."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tensorzip.errors import TensorzipError
from tensorzip.io import atomic


class Listed(NamedTuple):
    name: str  # From the folder, with "/" between names, and decoded as UTF-8 in any locale.
    path: Path
    status: os.stat_result
    link: str | None = None  # The target of a link that stays inside the folder, from the folder that the link is in.

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.status.st_mode)


def walk(folder: Path, on_left_out: Callable[[Path, str], object] = lambda *_: None) -> list[Listed]:
    """The folder, and then all that is in it, each folder before its contents.

    A link that stays inside is listed as a link, even if it is dead. One to a file outside is listed as that file.
    """
    root, found, waiting = folder.resolve(), [], [Listed("", folder, folder.stat())]
    while waiting:
        found.append(parent := waiting.pop())
        if not stat.S_ISDIR(parent.status.st_mode):
            continue
        for path in sorted(parent.path.iterdir(), key=os.fsencode, reverse=True):
            name, status = f"{parent.name}/{_as_utf8(path.name)}".removeprefix("/"), path.lstat()
            if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
                waiting.append(Listed(name, path, status))
            elif not stat.S_ISLNK(status.st_mode):
                on_left_out(path, "a pipe, socket or device")
            elif (target := _target_inside(path, root)) is not None:
                waiting.append(Listed(name, path, status, _as_utf8(target).replace(os.sep, "/")))
            elif path.is_file():
                waiting.append(Listed(name, path, path.stat()))
            else:
                on_left_out(path, "a link to a folder outside" if path.is_dir() else "a link to no file")
    return found


def _as_utf8(name: str) -> str:
    return os.fsencode(name).decode("utf-8", "surrogateescape")


def _target_inside(link: Path, root: Path) -> str | None:
    """Its own text if that will hold wherever the folder goes, and otherwise the direct way. None if it leads out."""

    def is_inside(path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(root)  # `resolve` raises for a circle of links.

    way = Path(text := os.readlink(link))  # noqa: PTH115 - Path.readlink tidies the text
    is_plain = not way.anchor and os.path.normpath(way) == str(way)  # Any ".." is at the start.
    passed = [way] if way.name == ".." else way.parents  # The last name may be a link that is listed as a file.
    if is_plain and all(is_inside(link.parent / step) for step in passed):
        return text
    return os.path.relpath(os.path.realpath(link), link.parent.resolve()) if is_inside(link) else None


def can_hold_links(empty_folder: Path) -> bool:
    """FAT cannot, and Windows lets only some users make them."""
    try:
        (probe := empty_folder / "link").symlink_to("target")
    except OSError:
        return False
    probe.unlink()
    return True


def check_place(path: Path, *, for_folder: bool) -> None:
    """A link at a file's place is replaced. One at a folder's place could lead anywhere."""
    if for_folder and path.is_symlink():
        raise TensorzipError(f"{path} is a link where the archive has a folder, and nothing is written through it")
    if os.path.lexists(path) and stat.S_ISDIR(path.lstat().st_mode) != for_folder:
        here, stored = ("file", "folder") if for_folder else ("folder", "file or a link")
        raise TensorzipError(f"{path} is a {here} where the archive has a {stored}, and is never deleted")


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Yield a private folder whose contents move into `folder` once the block has ended well. Other files stay."""
    import shutil  # Slow to import, and seldom needed.

    exists, is_needed = folder.is_dir(), False
    draft = (folder if exists else folder.parent) / f"{atomic.draft_stem()}.tmp"
    try:
        draft.mkdir(0o700)
        yield draft
        if not exists:
            with suppress(OSError):  # Mounts of object stores rename no folders.
                draft.rename(folder)
                return
            folder.mkdir(0o700)
        _merge(draft, folder)
    except OSError as error:
        is_needed = str(draft) in (error.strerror or "")  # It has the only whole copy of a file.
        if isinstance(error.filename, str | Path) and Path(error.filename).is_relative_to(draft):
            error.filename = str(folder / Path(error.filename).relative_to(draft))  # The name that the caller knows.
        raise
    finally:
        if not is_needed:
            shutil.rmtree(draft, ignore_errors=True)


def _merge(draft: Path, folder: Path) -> None:
    for path in list(draft.iterdir()):
        target = folder / path.name
        check_place(target, for_folder=(is_folder := stat.S_ISDIR(path.lstat().st_mode)))
        if is_folder:
            target.mkdir(0o700, exist_ok=True)
            if not os.access(target, os.W_OK):  # Its stored permissions are set afterwards.
                target.chmod(target.stat().st_mode | stat.S_IRWXU)
            _merge(path, target)
        elif path.is_symlink() or target.is_symlink():  # A copy would go through the link.
            path.replace(target)
        else:
            status = path.stat()
            atomic.replace(path, target)
            set_status(target, stat.S_IMODE(status.st_mode), status.st_mtime_ns)


def set_status(path: Path, mode: int, modified_ns: int) -> None:
    """As far as the file system and the user's rights allow. What a link leads to is left alone."""
    is_link = path.is_symlink()
    with suppress(OSError, OverflowError, NotImplementedError):
        os.utime(path, ns=(modified_ns, modified_ns), follow_symlinks=not is_link)
    if not is_link:
        with suppress(OSError):
            path.chmod(mode)

"""What the deltas in a local folder need, kept so that a save among many files stays cheap.

A process keeps its listing until the folder changes, or a delta's writer renews the folder's token. And a file that we
replaced has a stamp, before which none of its deltas can have been made. Both are extended attributes; without them,
we search.
"""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tensorzip.archive.deltas import bases
from tensorzip.archive.writing import needs
from tensorzip.errors import TensorzipError
from tensorzip.io.atomic import DRAFT_PREFIX

_STAMP = "user.tensorzip.written"  # A file's own time would not do: a plain copy renews it.
_TOKEN = "user.tensorzip.deltas"
_FOLDERS_KEPT = 16
_MANY_FILES = 256  # A folder with fewer is searched whole for every save.
_LISTING_LIFETIME = 20  # Times as long as listing took, so that a run of saves spends 5% of its time on that.


class _File(NamedTuple):
    version: tuple[int, ...]
    is_archive: bool
    base_path: str | None


class _Listing:
    """What a folder's files need. A file is read again only once it has changed."""

    def __init__(self, folder: Path, since_ns: int) -> None:
        self._folder = folder
        self.since_ns = since_ns  # Among many files, those that last changed before this are not read.
        self._files: dict[str, _File] = {}
        self.deltas_of: dict[Path, set[Path]] = {}
        self._changed_ns, self._expiry, self._token = 0, 0.0, b""

    def is_current(self) -> bool:
        """The folder's time misses what other programs do during a save of ours, so a listing also expires."""
        with suppress(OSError):
            is_unchanged = (self._folder.stat().st_mtime_ns, _get(self._folder, _TOKEN)) == (
                self._changed_ns,
                self._token,
            )
            return is_unchanged and time.monotonic() < self._expiry
        return False

    def note_time(self) -> None:
        """The folder's last change was ours."""
        with suppress(OSError):
            self._changed_ns = self._folder.stat().st_mtime_ns

    def expire(self) -> None:
        self._expiry = 0.0

    def refresh(self) -> None:
        start, statuses, self._token = time.monotonic(), {}, _get(self._folder, _TOKEN)
        with suppress(OSError), os.scandir(self._folder) as entries:
            self.note_time()
            for entry in entries:
                with suppress(OSError):
                    if entry.is_file(follow_symlinks=False) and not entry.name.startswith(DRAFT_PREFIX):
                        statuses[entry.name] = entry.stat()
        lifetime = _LISTING_LIFETIME * (time.monotonic() - start) if self._token else 0.0
        if len(statuses) >= _MANY_FILES:
            if not self._token:  # Writers renew it from now on, so the next listing can be kept.
                _set(self._folder, _TOKEN, os.urandom(8))
            statuses = {name: status for name, status in statuses.items() if status.st_ctime_ns >= self.since_ns}
        self._files = files = {name: self._read(name, status) for name, status in statuses.items()}
        by_base, deltas_of = defaultdict(list), defaultdict(set)
        for name, file in files.items():
            if file.base_path is not None:
                by_base[file.base_path].append(self._folder / name)
        for base_path, deltas in by_base.items():
            for needed in self._needed(base_path, deltas[0]):
                deltas_of[needed].update(deltas)
        self.deltas_of, self._expiry = deltas_of, time.monotonic() + lifetime

    def _read(self, name: str, status: os.stat_result) -> _File:
        version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if (known := self._files.get(name)) and known.version == version:
            return known
        return _File(version, *needs.of_path(self._folder / name))

    def _needed(self, base_path: str, delta: Path) -> list[Path]:
        """The chain is not followed past an archive in this folder, which is made to stand alone itself."""
        with suppress(OSError, TensorzipError):
            if (base := bases.local_base(base_path, delta)) is None:
                return []
            target = real(base)
            is_beside = target.parent == self._folder and (file := self._files.get(target.name)) and file.is_archive
            if is_beside or target.is_dir():
                return [target]
            from tensorzip.archive.reading import input_files

            return [real(each) for each in input_files.files_of(base) if isinstance(each, Path)]
        return []


_listings: dict[Path, _Listing] = {}


def deltas_in(folder: Path, replaced: Iterable[Path]) -> Mapping[Path, set[Path]]:
    """By each file or folder that they need. Those that cannot need any of `replaced` may be missing."""
    since_ns = min(map(_stamp_of, replaced))
    if folder not in _listings and len(_listings) >= _FOLDERS_KEPT:
        _listings.clear()
    listing = _listings.setdefault(folder, _Listing(folder, since_ns))
    if since_ns < listing.since_ns:
        listing.since_ns = 0
        listing.expire()
    if not listing.is_current():
        listing.refresh()
    return listing.deltas_of


def announce(file: Path) -> None:
    """If this is a delta, have every process search its folder again."""
    target = real(file)
    if _get(target.parent, _TOKEN) and needs.of_path(target).base_path is not None:
        _set(target.parent, _TOKEN, os.urandom(8))


@contextmanager
def saving(file: Path, writing: AbstractContextManager[BinaryIO]) -> Iterator[BinaryIO]:
    """Enters `writing`, whose changes to the folder are then no reason to list it again."""
    folder = real(file).parent

    def look_for_changes() -> _Listing | None:
        if (listing := _listings.get(folder)) and not listing.is_current():
            listing.expire()
        return listing

    listing = look_for_changes()
    with writing as draft:
        if listing:
            listing.note_time()
        yield draft
        listing = look_for_changes()
    announce(file)
    if listing:
        listing.note_time()


def stamp(draft: BinaryIO, file: Path) -> None:
    """Note that no delta needs this file yet."""
    status = os.fstat(draft.fileno())
    _set(draft.fileno(), _STAMP, b"%d %b" % (status.st_ctime_ns, _identity(status, real(file))))


def _stamp_of(file: Path) -> int:
    with suppress(OSError, ValueError):
        written_ns, identity = _get(file, _STAMP).split(b" ", 1)
        return int(written_ns) if identity == _identity(file.stat(), file) else 0
    return 0


def _get(path: Path, attribute: str) -> bytes:
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(path, attribute)
    return b""


def _set(file: Path | int, attribute: str, value: bytes) -> None:
    if sys.platform == "linux":
        with suppress(OSError):
            os.setxattr(file, attribute, value)


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises for a link that leads to itself.


def _identity(status: os.stat_result, file: Path) -> bytes:
    """A stamp says nothing of a copy, or of a file that has been moved to a name that older deltas may need."""
    return b"%d %b" % (status.st_ino, os.fsencode(file))

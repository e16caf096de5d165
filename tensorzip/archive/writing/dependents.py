"""Finding the deltas in a folder that need a file.

A delta does not tell its base, so the folder is searched. Two things keep that cheap among many files. A process keeps
its listing until the folder changes, or a delta's writer renews the folder's token. And a file that we replaced has a
stamp, before which none of its deltas can have been made. Both are extended attributes; without them, we search.
"""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tensorzip.archive.deltas import bases
from tensorzip.archive.format.index import SUFFIX
from tensorzip.archive.reading import inputs
from tensorzip.errors import TensorzipError
from tensorzip.io import streams
from tensorzip.io.identity import identify
from tensorzip.io.ranges import RandomReader
from tensorzip.io.urls import Url
from tensorzip.tensor.frame import ARCHIVE_MAGIC

_STAMP = "user.tensorzip.written"  # A file's own time would not do: a plain copy renews it.
_TOKEN = "user.tensorzip.deltas"
_DRAFT = ".tensorzip-"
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
                    if entry.is_file(follow_symlinks=False) and not entry.name.startswith(_DRAFT):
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
        return _File(version, *_read(self._folder / name))

    def _needed(self, base_path: str, delta: Path) -> list[Path]:
        """The chain is not followed past an archive in this folder, which is made to stand alone itself."""
        with suppress(OSError, TensorzipError):
            if (base := bases.local_base(base_path, delta)) is None:
                return []
            real = _real(base)
            is_beside = real.parent == self._folder and (file := self._files.get(real.name)) and file.is_archive
            if is_beside or real.is_dir():
                return [real]
            from tensorzip.archive.reading import input_files

            return [_real(each) for each in input_files.files_of(base) if isinstance(each, Path)]
        return []


_listings: dict[Path, _Listing] = {}
_base_paths: dict[tuple[str, str], str | None] = {}  # By a URL and its version.


def _read(path: Path) -> tuple[bool, str | None]:
    with suppress(OSError), path.open("rb", 0) as file:
        return _describe(file, path.name)
    return False, None


def _is_archive(path: Path) -> bool:
    with suppress(OSError), path.open("rb", 0) as file:
        return file.read(len(ARCHIVE_MAGIC)) == ARCHIVE_MAGIC
    return False


def _describe(file: BinaryIO, name: str) -> tuple[bool, str | None]:
    """Whether a file is an archive, and the path of the base that it needs, even if it is damaged or packed."""
    if file.read(len(ARCHIVE_MAGIC)) != ARCHIVE_MAGIC and not name.endswith(SUFFIX):
        return False, None
    with suppress(TensorzipError):
        return True, inputs.innermost(file).index.base_path
    from tensorzip.archive.salvaging import inventory

    with suppress(TensorzipError):
        return True, inventory.of(RandomReader(file)).properties.base_path
    return True, None


def _find(files: Iterable[Path], folders: Iterable[Path]) -> list[Path]:
    """The deltas in the folders that need one of the files, or a folder that takes tensors from it."""
    replaced = set(map(_real, files))
    needed = replaced.union(*(file.parents for file in replaced if not _is_archive(file)))
    since_ns = min(map(_stamp_of, replaced))
    found: set[Path] = set()
    for folder in set(map(_real, folders)):
        if folder not in _listings and len(_listings) >= _FOLDERS_KEPT:
            _listings.clear()
        listing = _listings.setdefault(folder, _Listing(folder, since_ns))
        if since_ns < listing.since_ns:
            listing.since_ns = 0
            listing.expire()
        if not listing.is_current():
            listing.refresh()
        found.update(*(listing.deltas_of.get(each, ()) for each in needed))
    return sorted(delta for delta in found - replaced if _read(delta)[1] is not None)


def beside(file: Path | Url) -> Sequence[Path | Url]:
    """A link is written through, so the deltas beside its target count too."""
    if isinstance(file, Url):
        with suppress(PermissionError):  # Some may write where they may not list.
            return list(_in_store(file))
        return []
    return _find([file], [file.parent, _real(file).parent]) if file.is_file() else []


def _in_store(url: Url) -> Iterator[Url]:
    """Each look costs requests. So among many objects, those older than this one are passed over."""
    from tensorzip.io.remote import stores

    if url.is_on_the_web or not stores.look(url):
        return
    listed = stores.files_in(url.folder)
    since = stores.time_of(listed.get(url.name, {})) if len(listed) >= _MANY_FILES else None
    for name, facts in listed.items():
        if (
            name == url.name
            or name.startswith(_DRAFT)
            or "::" in name
            or (since and (stores.time_of(facts) or since) < since)
        ):
            continue
        other = url.with_name(name)
        other.is_read_whole, key = False, (other.text, stores.version_of(facts))
        if key not in _base_paths or stores.time_of(facts) is None:
            with suppress(FileNotFoundError, PermissionError), streams.open_path(other) as file:
                _base_paths[key] = _describe(file, name)[1]
        if identify([url]) & identify(bases.places_of(_base_paths.get(key), other)):
            yield url.with_name(name)


def of_files_in(folder: Path, paths: Iterable[Path]) -> list[Path]:
    """Of those that exist. A folder can be a base, so the deltas beside it count too."""
    files = [file for path in paths if (file := folder / path).is_file() and not file.is_symlink()]
    return _find(files, {_real(folder).parent, *(file.parent for file in files)}) if files else []


def announce(file: Path) -> None:
    """If this is a delta, have every process search its folder again."""
    real = _real(file)
    if _get(real.parent, _TOKEN) and _read(real)[1] is not None:
        _set(real.parent, _TOKEN, os.urandom(8))


@contextmanager
def saving(file: Path, writing: AbstractContextManager[BinaryIO]) -> Iterator[BinaryIO]:
    """Enters `writing`, whose changes to the folder are then no reason to list it again."""
    folder = _real(file).parent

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
    _set(draft.fileno(), _STAMP, b"%d %b" % (status.st_ctime_ns, _identity(status, _real(file))))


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


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises for a link that leads to itself.


def _identity(status: os.stat_result, file: Path) -> bytes:
    """A stamp says nothing of a copy, or of a file that has been moved to a name that older deltas may need."""
    return b"%d %b" % (status.st_ino, os.fsencode(file))

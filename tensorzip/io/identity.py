"""Telling whether two names or file objects are one file, and whether a file has changed."""

import os
import stat
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any, TypeAlias, TypeVar

from tensorzip.errors import TensorzipError
from tensorzip.io.urls import Url

FileId: TypeAlias = tuple[int, int, int] | str  # With the size, since a deleted file's inode is soon reused; or a URL.
Entered = TypeVar("Entered")


def regular_file(file: Any) -> os.stat_result | None:
    """The status of a path or of a file object, unless it is missing, a stream or in memory."""
    with suppress(OSError, ValueError, AttributeError):
        status = os.stat(file if isinstance(file, str | os.PathLike) else file.fileno())  # noqa: PTH116
        return status if stat.S_ISREG(status.st_mode) else None
    return None


def identify(files: Iterable[Any]) -> set[FileId]:
    found: set[FileId] = set()
    for file in files:
        if isinstance(url := file if isinstance(file, Url) else getattr(file, "name", None), Url):
            from tensorzip.io.remote import stores

            place = stores.canonical(url)
            found |= {place} if isinstance(place, str) else identify([place])
        elif status := regular_file(file):
            found.add((status.st_dev, status.st_ino, status.st_size))
    return found


class OpenFiles(ExitStack):
    """A stack that knows which files have been opened on it, such as a model's shards and its bases."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: set[FileId] = set()

    def enter_context(self, cm: AbstractContextManager[Entered, Any]) -> Entered:
        entered = super().enter_context(cm)
        self.ids |= identify([entered])
        return entered


class Snapshot:
    """The sizes and times of some paths or file objects, from before they are read."""

    def __init__(self, files: Iterable[Any]) -> None:
        self._versions = {file: _version(file) for file in files}

    def check(self, files: Iterable[Any]) -> None:
        for file in files:
            if (before := self._versions.get(file)) and before != _version(file):
                name = repr(os.fspath(file)) if isinstance(file, os.PathLike) else "the input"
                raise TensorzipError(f"{name} changed while it was being read")


def _version(file: Any) -> tuple[int, ...] | None:
    status = regular_file(file)
    return status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

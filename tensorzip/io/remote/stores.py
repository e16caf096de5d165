"""Reading and listing any of fsspec's file systems."""

import io
import os
import posixpath
import threading
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.cached import CachingFileSystem
from fsspec.registry import known_implementations

from tensorzip.io.remote.transfers import Piece, redact, retrying
from tensorzip.io.urls import Url

_TIME_KEYS = "mtime", "LastModified", "last_modified", "updated", "modificationTime", "created"
_MARK_KEYS = "size", "ETag", "etag", "generation", "blob_id", "mtime", "LastModified", "Last-Modified", "created"
_BLOCK_BYTES = 4 << 20

_turns: dict[int, threading.RLock] = {}  # By process. Only the asynchronous file systems can be shared by threads.


def resolve(url: Url) -> tuple[Any, str]:
    """The file system, and the path in it."""

    def connect() -> tuple[Any, str] | str:
        try:
            if url.is_http:  # fsspec would take the "::" of an IPv6 address for a chain.
                return fsspec.filesystem(url.protocol, **url.options), url.text
            return tuple(fsspec.url_to_fs(url.text, **url.options))
        except ValueError as error:
            return redact(str(error), url)

    if isinstance(found := retrying(url, connect), str):
        raise ValueError(f"cannot open {str(url)!r}: {found}")
    return found


def canonical(url: Url) -> Path | str:
    """One spelling for all the URLs of an object: without caches, protocol aliases or spare slashes."""
    if url.is_http:
        return str(url)
    *outer, last = str(url).split("::")
    protocol, _, path = last.rpartition("://")
    members = [link for link in outer if link.partition("://")[2]]  # As in zip://member::s3://bucket/all.zip.
    if protocol in ("", "file", "local") and not members:
        return Path(path).expanduser()
    store = known_implementations.get(protocol, {}).get("class", protocol)
    return "::".join([*members, f"{store}://{posixpath.normpath(path.lstrip('/'))}"])


def facts_of(filesystem: Any, path: str) -> dict[str, Any] | None:
    """fsspec's `exists` would say no for any failure."""
    filesystem.invalidate_cache(path)
    with suppress(FileNotFoundError):
        return dict(filesystem.info(path))
    return None


def mark_of(facts: dict[str, Any]) -> str:
    """An open archive's pickle holds a digest of this, so its form must stay."""
    if "url" in facts:  # From a web server.
        return repr([facts.get("ETag") or facts.get("Last-Modified")])
    return repr([facts.get(key) for key in _MARK_KEYS])


def version_of(facts: dict[str, Any]) -> str:
    return f"{mark_of(facts)} {time_of(facts)}"


def time_of(facts: dict[str, Any]) -> Any:
    """Of a kind that compares with others from the same store, or None."""
    return next((facts[key] for key in _TIME_KEYS if facts.get(key)), None)


def look(url: Url) -> dict[str, Any] | None:
    """What fsspec's `info` says, or None if there is no such object."""
    filesystem, path = resolve(url)
    return retrying(url, lambda: facts_of(filesystem, path))


def files_in(folder: Url, *, is_recursive: bool = False) -> dict[str, dict[str, Any]]:
    """The facts of each, by its path from the folder. A folder that is missing is empty, as in a bucket."""
    filesystem, path = resolve(folder)

    def listing() -> dict[str, dict[str, Any]]:
        filesystem.invalidate_cache(path)
        walk = filesystem.walk(path, None if is_recursive else 1, detail=True, on_error="raise")
        with suppress(FileNotFoundError):
            found = {posixpath.join(parent, name): each for parent, _, files in walk for name, each in files.items()}
            return {posixpath.relpath(f"/{name}", f"/{path}"): each for name, each in found.items() if name[-1] != "/"}
        return {}

    return retrying(folder, listing)


def remove(url: Url) -> None:
    filesystem, path = resolve(url)
    with suppress(FileNotFoundError):
        retrying(url, lambda: filesystem.rm_file(path))


class StoredObject:
    def __init__(self, url: Url) -> None:
        self._filesystem, self._path = resolve(url)
        self._no_reading_ahead = {} if isinstance(self._filesystem, CachingFileSystem) else {"cache_type": "none"}
        self._file: Any = None

    def read(self, start: int, stop: int, size: int | None) -> Iterator[Piece]:
        """A file system that cannot seek gives the whole object."""
        try:
            if self._file is None:
                mark = self._mark()
                with self._turn():
                    self._file = self._filesystem.open(self._path, "rb", **self._no_reading_ahead)
                yield Piece(0, b"", None, mark)
            if not self._file.seekable() or getattr(self._file, "size", 0) is None:
                yield from self._read_whole()
                return
            with self._turn():
                self._file.seek(0, io.SEEK_END)
                size = self._file.tell()
                self._file.seek(start)
                data = self._file.read(max(min(stop, size) - start, 0))
            yield Piece(start, data, size, self._mark())
        except Exception:
            self.close()
            yield Piece(0, b"", None, self._mark())  # A change is the likeliest cause.
            raise

    def _read_whole(self) -> Iterator[Piece]:
        offset = 0
        while data := self._file.read(_BLOCK_BYTES):
            yield Piece(offset, data, None, None)
            offset += len(data)
        self.close()
        yield Piece(offset, b"", offset, None)

    def _mark(self) -> str | None:
        facts = None
        with suppress(Exception):  # A cache can be read while its store is out of reach.
            facts = facts_of(self._filesystem, self._path)
        if facts and facts["type"] == "directory":
            raise IsADirectoryError
        return mark_of(facts) if facts else None

    def _turn(self) -> Any:
        return nullcontext() if self._filesystem.async_impl else _turns.setdefault(os.getpid(), threading.RLock())

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(Exception):
                file.close()

"""Reading and listing any of fsspec's file systems."""

import io
import os
import posixpath
import threading
import weakref
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.cached import CachingFileSystem
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.registry import known_implementations

from tensorzip.io.remote.transfers import BadUrlError, Piece, redact, retrying
from tensorzip.io.urls import Url, without_logins

_TIME_KEYS = "mtime", "LastModified", "last_modified", "updated", "modificationTime", "created"
_MARK_KEYS = "size", "ETag", "etag", "generation", "blob_id", "mtime", "LastModified", "Last-Modified", "created"
_BLOCK_BYTES = 4 << 20

_turns: dict[int, threading.RLock] = {}  # By process. Only the asynchronous file systems can be shared by threads.

# A forked child shares its parent's connections, and would close them as it collected their owners. So it keeps those.
_connected: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_inherited: list[list[Any]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lambda: _inherited.append(list(_connected.values())), after_in_parent=_inherited.pop)


def resolve(url: Url) -> tuple[Any, str]:
    """The file system, and the path in it. Call it anew for each attempt, since the last one's may be dead."""
    try:
        if url.is_http:  # fsspec would take the "::" of an IPv6 address for a chain.
            filesystem, path = fsspec.filesystem(url.protocol, **url.options), url.text
        else:
            filesystem, path = fsspec.url_to_fs(url.text, **url.options)
    except ValueError as error:
        raise BadUrlError(f"cannot open {str(url)!r}: {redact(str(error), url)}") from None
    _connected[id(filesystem)] = filesystem
    return filesystem, path


def layers(filesystem: Any, path: str) -> Iterator[tuple[Any, str]]:
    """This file system and those that it wraps, each with its own path of the object."""
    yield filesystem, path
    if isinstance(filesystem, DirFileSystem) and filesystem.path:
        path = f"{filesystem.path.rstrip('/')}/{path}"
    if isinstance(filesystem, CachingFileSystem | DirFileSystem):
        yield from layers(filesystem.fs, path)


def forget(filesystem: Any, path: str) -> None:
    """Drop whatever any cache holds of the object."""
    for layer, key in layers(filesystem, path):
        layer.invalidate_cache(key)
        if isinstance(layer, CachingFileSystem):
            with suppress(FileNotFoundError):
                layer.pop_from_cache(key)
            Path(layer.storage[-1], layer.hash_name(key)).unlink(missing_ok=True)  # `simplecache` keeps no record.


def canonical(url: Url) -> Path | str:
    """One spelling for all the URLs of an object: without caches, protocol aliases or spare slashes."""
    if url.is_http:
        return str(url)
    is_web = "http://" in url.text or "https://" in url.text  # Elsewhere, a "?" is part of the name.
    *outer, last = (str(url) if is_web else without_logins(url.text)).split("::")
    protocol, _, path = last.rpartition("://")
    members = [link for link in outer if link.partition("://")[2]]  # As in zip://member::s3://bucket/all.zip.
    if protocol in ("", "file", "local") and not members:
        return Path(path).expanduser()
    store = known_implementations.get(protocol, {}).get("class", protocol)
    return "::".join([*members, f"{store}://{posixpath.normpath(path.lstrip('/'))}"])


def facts_of(filesystem: Any, path: str) -> dict[str, Any] | None:
    """fsspec's `exists` would say no for any failure."""
    with suppress(FileNotFoundError):
        return _info(filesystem, path)
    return None


def _info(filesystem: Any, path: str) -> dict[str, Any]:
    """From the store itself. A cache would list the folder instead, which over HTTP fetches the whole object."""
    *_, (filesystem, path) = layers(filesystem, path)
    filesystem.invalidate_cache(path)
    return dict(filesystem.info(path))


def mark_of(facts: dict[str, Any]) -> str:
    """An open archive's pickle holds a digest of this, so its form must stay."""
    if "url" in facts:  # From a web server.
        return repr([facts.get("ETag") or facts.get("Last-Modified")])
    return repr([facts.get(key) for key in _MARK_KEYS])


def version_of(facts: dict[str, Any]) -> str:
    return f"{mark_of(facts)} {_time_of(facts)}"


def shows_changes(facts: dict[str, Any]) -> bool:
    """Whether its version has more to it than the size. A link's facts are not those of its target."""
    return facts["type"] == "file" and any(facts.get(key) for key in (*_MARK_KEYS, *_TIME_KEYS) if key != "size")


def _time_of(facts: dict[str, Any]) -> Any:
    return next((facts[key] for key in _TIME_KEYS if facts.get(key)), None)


def look(url: Url) -> dict[str, Any] | None:
    """What fsspec's `info` says, or None if there is no such object."""
    return retrying(url, lambda: facts_of(*resolve(url)))


def files_in(folder: Url, *, is_recursive: bool = False) -> dict[str, dict[str, Any]]:
    """The facts of each, by its path from the folder. A folder that is missing is empty, as in a bucket."""

    def listing() -> dict[str, dict[str, Any]]:
        filesystem, path = resolve(folder)
        filesystem.invalidate_cache(path)
        walk = filesystem.walk(path, None if is_recursive else 1, detail=True, on_error="raise")
        with suppress(FileNotFoundError):
            found = {posixpath.join(parent, name): each for parent, _, files in walk for name, each in files.items()}
            return {posixpath.relpath(f"/{name}", f"/{path}"): each for name, each in found.items() if name[-1] != "/"}
        return {}

    return retrying(folder, listing)


def read_parts(folder: Url, listed: dict[str, dict[str, Any]], part: slice) -> dict[str, Piece]:
    """The same part of many objects, at once where the store can. Any that fails or belies its listing is left out."""
    sizes = {name: facts.get("size") for name, facts in listed.items() if facts["type"] == "file"}
    spans = {name: range(size)[part] for name, size in sizes.items() if size is not None}
    wanted = {name: span for name, span in spans.items() if span}  # A store refuses a range of an empty object.
    found = {}
    with suppress(Exception):  # The caller reads what is left out in the usual way, which names the cause.
        *_, (filesystem, path) = layers(*resolve(folder))  # A cache would fetch each object whole.
        paths = [posixpath.join(path, name) for name in wanted]
        starts, stops = [span.start for span in wanted.values()], [span.stop for span in wanted.values()]
        no_reading_ahead = {} if filesystem.async_impl else {"cache_type": "none"}
        with _turn(filesystem):
            found = dict(zip(wanted, filesystem.cat_ranges(paths, starts, stops, **no_reading_ahead), strict=True))
    return {
        name: Piece(span.start, data, sizes[name], None)
        for name, span in spans.items()
        if isinstance(data := found.get(name, b""), bytes) and len(data) == len(span)
    }


def _turn(filesystem: Any) -> Any:
    return nullcontext() if filesystem.async_impl else _turns.setdefault(os.getpid(), threading.RLock())


def remove(url: Url) -> None:
    filesystem, path = retrying(url, lambda: resolve(url))
    with suppress(FileNotFoundError):
        retrying(url, lambda: filesystem.rm_file(path))


class StoredObject:
    def __init__(self, url: Url) -> None:
        self._url = url
        self._file: Any = None
        self._size: int | None = None  # Of the open file.
        self._process, _connected[id(self)] = os.getpid(), self

    def read(self, start: int, stop: int, size: int | None) -> Iterator[Piece]:
        """A file system that cannot seek gives the whole object."""
        if self._file is None:
            self._filesystem, self._path = resolve(self._url)
        try:
            if self._file is None:
                yield Piece(0, b"", None, self._mark())
                self._open()
            if not self._file.seekable() or getattr(self._file, "size", 0) is None:
                yield from self._read_whole()
                return
            try:
                with _turn(self._filesystem):
                    if self._size is None:
                        self._file.seek(0, io.SEEK_END)
                        self._size = self._file.tell()
                    self._file.seek(start)
                    data = self._file.read(max(min(stop, self._size) - start, 1))  # SFTP gives 0 for a lost size.
            except ValueError:  # What fsspec says of a web server that ignores ranges.
                self.close()
                self._file = self._filesystem.open(self._path, "rb", block_size=0)
                yield from self._read_whole()
            else:
                yield Piece(start, data, self._size, self._mark())
        except (Exception, KeyboardInterrupt) as error:
            self.close()
            with suppress(OSError):  # A cache would take a broken download for the whole object.
                forget(self._filesystem, self._path)
            if isinstance(error, Exception):
                yield Piece(0, b"", None, self._mark())  # A change is the likeliest cause.
            raise

    def _open(self) -> None:
        no_reading_ahead = {} if isinstance(self._filesystem, CachingFileSystem) else {"cache_type": "none"}
        with _turn(self._filesystem):
            try:
                self._file = self._filesystem.open(self._path, "rb", **no_reading_ahead)
            except FileNotFoundError:  # A cache says so for any failure. `info` gives the cause, unless it has passed.
                _info(self._filesystem, self._path)
                self._file = self._filesystem.open(self._path, "rb", **no_reading_ahead)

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

    def close(self) -> None:
        if self._file is not None and self._process == os.getpid():
            with suppress(Exception):
                self._file.close()
            self._file = self._size = None

"""Requests to a web server or an object store, through fsspec."""

import errno
import io
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from tensorzip.errors import TensorzipError
from tensorzip.io.address import Address
from tensorzip.io.atomic import NamedFile
from tensorzip.io.file_objects import write_all

try:
    import fsspec
    import fsspec.asyn
    from fsspec.registry import known_implementations
except ImportError as error:
    raise ImportError("a URL needs fsspec: pip install 'tensorzip[urls]'") from error

_VERSION_KEYS = ("size", "ETag", "etag", "generation", "blob_id", "mtime", "LastModified", "Last-Modified", "created")
_SILENT_SECONDS = 60
_ERRNO_OF_STATUS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_ERRNO_OF_KIND: dict[type, int] = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
}


@contextmanager
def _blaming(url: Address) -> Iterator[None]:
    """Each store's client has exceptions of its own. They become OSErrors that name the URL."""
    try:
        yield
    except (TensorzipError, ImportError, MemoryError):
        raise
    except Exception as error:
        if number := _ERRNO_OF_KIND.get(type(error)):
            raise OSError(number, getattr(error, "strerror", None) or os.strerror(number), str(url)) from error
        raise OSError(errno.EIO, f"the transfer failed: {type(error).__name__}: {error}", str(url)) from error


def _resolve(url: Address) -> tuple[Any, str]:
    try:
        if url.is_http:  # fsspec would take the "::" of an IPv6 address for a chain.
            return fsspec.url_to_fs(f"{url.protocol}://", **url.options)[0], url.text
        filesystem, path = fsspec.url_to_fs(url.text, **url.options)
    except ValueError as error:
        raise ValueError(f"cannot open {str(url)!r}: {error}") from error
    return filesystem, path


def canonical(url: Address) -> Path | str:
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


class StoredObject:
    """One version of an object. Its `size` and `version` are known after the first fetch."""

    def __init__(self, url: Address) -> None:
        self.url, self.size, self.version = url, 0, ""
        self._process, self._resolved = os.getpid(), _resolve(url)

    def fetch(self, start: int, stop: int, target: BinaryIO) -> bool:
        """Write a range to `target`. If the server sends the whole object instead, write that and return False."""
        if self._process != os.getpid():  # Connections do not survive a fork.
            self._process, self._resolved = os.getpid(), _resolve(self.url)
        filesystem, path = self._resolved
        with _blaming(self.url):
            position = target.tell()
            if not self.url.is_http:
                self._read(filesystem, path, start, stop, target)
            elif not fsspec.asyn.sync(filesystem.loop, self._get, filesystem, start, stop, target):
                return False
            if (count := target.tell() - position) != (wanted := min(stop, self.size) - start):
                raise ConnectionError(f"{count:,} bytes came where {wanted:,} were asked for")
        return True

    def _read(self, filesystem: Any, path: str, start: int, stop: int, target: BinaryIO) -> None:
        if not self.version:
            self._look(filesystem, path)
        try:
            if self.size:
                write_all(target, filesystem.cat_file(path, start=start, end=min(stop, self.size)))
        finally:  # A change is also the likeliest cause of an error.
            self._look(filesystem, path)

    def _look(self, filesystem: Any, path: str) -> None:
        filesystem.invalidate_cache(path)
        facts = filesystem.info(path)
        if facts["type"] == "directory":
            raise IsADirectoryError
        self._hold_to(facts["size"], [facts.get(key) for key in _VERSION_KEYS])

    async def _get(self, filesystem: Any, start: int, stop: int, target: BinaryIO) -> bool:
        """fsspec's own reads hide the status and the headers, which tell what the bytes are a part of."""
        import aiohttp

        options = dict(filesystem.kwargs)
        options["headers"] = {
            **options.get("headers", {}),
            "Range": f"bytes={start}-{stop - 1}",
            "Accept-Encoding": "identity",
        }
        if "timeout" not in filesystem.client_kwargs:  # aiohttp's default limits the whole download.
            options.setdefault("timeout", aiohttp.ClientTimeout(connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS))
        session = await filesystem.set_session()
        async with session.get(filesystem.encode_url(self.url.text), **options) as response:
            status, headers = response.status, response.headers
            marks = [headers.get("ETag") or headers.get("Last-Modified")]
            if status == 416:  # It is empty, or has shrunk.
                self._hold_to(0, marks)
                return True
            if status not in (200, 206):
                raise OSError(_ERRNO_OF_STATUS.get(status, errno.EIO), f"HTTP {status} {response.reason}")
            if status == 206:
                sent = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", headers.get("Content-Range", ""))
                if not sent or int(sent[1]) != start:
                    raise ConnectionError(f"the server sent the range {headers.get('Content-Range')!r}, not ours")
                self._hold_to(int(sent[2]), marks)
            else:
                target.seek(0)
            position = target.tell()
            async for block in response.content.iter_any():
                write_all(target, block)
                if status == 206 and target.tell() - position > stop - start:
                    raise ConnectionError("the server sent more than was asked for")
            if status == 200:
                self._hold_to(target.tell(), marks)
            return bool(status == 206)

    def _hold_to(self, size: int, marks: list[Any]) -> None:
        version = repr((size, marks))
        if self.version and version != self.version:
            raise TensorzipError(f"{str(self.url)!r} changed while it was being read")
        self.size, self.version = size, version


def exists(url: Address) -> bool:
    filesystem, path = _resolve(url)
    with _blaming(url):
        filesystem.invalidate_cache(path)
        return bool(filesystem.exists(path))


@contextmanager
def uploading(url: Address) -> Iterator[BinaryIO]:
    """Yield a local file, which takes the place of the object once the block has ended well."""
    if url.is_http:
        raise io.UnsupportedOperation(f"cannot write {str(url)!r}: HTTP is only read; use the store's own URL")
    filesystem, path = _resolve(url)
    with TemporaryDirectory(prefix="tensorzip-") as folder:
        with NamedFile(local := str(Path(folder, "upload")), "w") as file:
            yield file
        with _blaming(url):
            if filesystem.async_impl:  # These are the object stores, which show an upload only once it is whole.
                filesystem.put_file(local, path)
            else:
                _put_and_rename(filesystem, local, path)
            filesystem.invalidate_cache(path)


def _put_and_rename(filesystem: Any, local: str, path: str) -> None:
    if filesystem.isdir(path):
        raise IsADirectoryError
    draft = f"{path[: path.rfind('/') + 1]}.tensorzip-{os.urandom(8).hex()}.tmp"
    try:
        filesystem.put_file(local, draft)
        filesystem.mv(draft, path)
    except BaseException:
        with suppress(Exception):
            filesystem.rm_file(draft)
        raise

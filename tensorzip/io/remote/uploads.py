"""Replacing an object, so that a failure leaves the old one wherever the store allows."""

import errno
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import fsspec

from tensorzip.io import locks, watching
from tensorzip.io.atomic import NamedFile, draft_stem
from tensorzip.io.remote import stores
from tensorzip.io.remote.transfers import retrying
from tensorzip.io.urls import Url

# These show an upload only once it is whole. Nothing in fsspec says so, and being asynchronous does not.
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "abfs", "az", "oss", "oci", "tos", "hf", "lakefs"}


@contextmanager
def uploading(url: Url) -> Iterator[BinaryIO]:
    """Yield a local file, which takes the place of the object once the block has ended well."""
    if url.is_on_the_web:
        raise io.UnsupportedOperation(f"cannot write {str(url)!r}: HTTP is only read; use the store's own URL")
    before = _version(url)
    with TemporaryDirectory(prefix="tensorzip-") as folder:
        with NamedFile(local := str(Path(folder, "upload")), "w") as file:
            file.name = url  # A delta finds its base from there.
            try:
                yield file
            except OSError as error:
                if error.filename == str(url) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    error.strerror = f"{error.strerror} in {Path(folder).parent}"
                raise
        if _version(url) not in (before, None):
            raise locks.overtaken(url)
        upload(Path(local), url)


def _version(url: Url) -> str | None:
    with suppress(PermissionError):  # Some may write where they may not read.
        return stores.version_of(facts) if (facts := stores.look(url)) and facts["type"] != "directory" else None
    return None


def upload(local: Path, url: Url) -> None:
    outermost = retrying(url, lambda: stores.resolve(url))
    *_, (filesystem, path) = stores.layers(*outermost)  # The store within decides what is safe.
    protocols = {filesystem.protocol} if isinstance(filesystem.protocol, str) else set(filesystem.protocol)
    try:
        if protocols & _OBJECT_STORES:
            _put(filesystem, local, path, url)
        else:
            _put_by_draft(filesystem, local, path, url)
    finally:
        stores.forget(*outermost)


def _put(filesystem: Any, local: Path, path: str, url: Url) -> None:
    size = local.stat().st_size
    with watching.transfer(url.name) as progress:
        hooks = {"show": lambda total, done, **_: progress and progress(done, size)}
        retrying(url, lambda: filesystem.put_file(str(local), path, callback=fsspec.Callback(hooks=hooks)))


def _put_by_draft(filesystem: Any, local: Path, path: str, url: Url) -> None:
    """Each way is tried only where the safer one before it did nothing. The draft goes once the object is whole."""
    folder, name = path[: path.rfind("/") + 1], draft_stem()
    draft, aside = f"{folder}{name}.tmp", f"{folder}{name}.old"

    def look(path: str) -> dict[str, Any] | None:
        return retrying(url, lambda: stores.facts_of(filesystem, path))

    def move(source: str, target: str) -> bool:
        """Only the result tells, since HDFS refuses in silence."""
        with suppress(Exception):
            if filesystem.mv.__module__ in ("fsspec.spec", "fsspec.asyn"):  # It would take the source for a pattern.
                filesystem.cp_file(source, target)
                filesystem.rm_file(source)
            else:
                filesystem.mv(source, target)
        return not look(source)

    def discard(path: str) -> None:
        with suppress(Exception):
            filesystem.rm_file(path)

    if (old := look(path)) and old["type"] == "directory":
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(url))
    with suppress(Exception):  # If it matters, the upload says so.
        filesystem.makedirs(folder, exist_ok=True)
    try:
        _put(filesystem, local, draft, url)
    except BaseException:
        discard(draft)
        raise
    try:
        if move(draft, path):
            return
        if old and move(path, aside):
            if not move(draft, path):
                move(aside, path)
                raise OSError(errno.EIO, "the store did not move the new object into place")
        else:
            _put(filesystem, local, path, url)
    except OSError as error:
        where = f"{error.strerror}; the new contents are whole beside it, in {name}.tmp"
        raise OSError(error.errno, where, str(url)) from None
    discard(draft)
    discard(aside)

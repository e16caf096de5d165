"""Paths, URLs, file objects and pipes, made alike."""

import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeAlias, cast

from tensorzip.io.address import Address
from tensorzip.io.atomic import atomic_write


class Url(Address):
    """An address with as much of a path's behaviour as opening a file and finding its neighbours takes."""

    def with_name(self, name: str) -> "Url":
        from urllib.parse import quote

        if "::" in name:
            raise ValueError(f"{name!r} cannot be part of a URL, where '::' starts another")
        name = quote(name) if self.protocol.endswith(("http", "https")) else name
        return Url(self._path.removesuffix(self.name) + name + self._rest, self.options, self.is_read_whole)

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        from tensorzip.io.remote import RemoteFile

        return cast(BinaryIO, RemoteFile(self))

    def absolute(self) -> "Url":
        return self


File: TypeAlias = str | os.PathLike[str] | BinaryIO | Url


def is_url(file: Any) -> bool:
    """Only a str can be one. It is still a path if it starts with the name of a folder, such as "s3:"."""
    found = isinstance(file, str) and "://" in file and re.match(r"(\w+::)*[A-Za-z][\w+.-]+:(?=//)", file)
    return bool(found and not Path(found[0]).is_dir())


def path_of(file: Any) -> Path | Url | None:
    if is_url(file):
        return Path(file.removeprefix("file://")) if file.startswith("file://") else Url(file)
    return Path(file) if isinstance(file, str | os.PathLike) else file if isinstance(file, Url) else None


def with_options(file: Any, base: Any, options: Any, *, is_read_whole: bool = True) -> tuple[Any, Any]:
    """A file and its base, each as a `Url` if it is one. A base in another kind of store does not get the options."""
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f"storage_options must be a dict, not {type(options).__name__}")
    file, base = (path_of(each) if is_url(each) else each for each in (file, base))
    if isinstance(base, Url):
        is_alike = not isinstance(file, Url) or file.protocol == base.protocol
        base = Url(base.text, base.options or (options if is_alike else None), is_read_whole)
    return Url(file.text, file.options or options, is_read_whole) if isinstance(file, Url) else file, base


def is_folder(file: Any) -> bool:
    return isinstance(file, str | os.PathLike) and os.path.isdir(file)  # noqa: PTH112 - Path("") would be one


def check_file_object(file: Any, method: str) -> None:
    if isinstance(file, io.TextIOBase):
        raise TypeError("file is open in text mode; open it with 'b' in the mode")
    if not hasattr(file, method):
        advice = "; wrap data in io.BytesIO" if isinstance(file, bytes | bytearray | memoryview) else ""
        raise TypeError(f"file must be a path or a binary file object, not {type(file).__name__}{advice}")


@contextmanager
def for_reading(file: Any, from_start: bool = True) -> Iterator[BinaryIO]:
    """A seekable file whose contents start at 0. A pipe is first copied to a temporary file.

    A file object that can seek is read from its start, wherever it stands, unless `from_start` is false.
    """
    if path := path_of(file):
        with path.open("rb") as opened, for_reading(opened) as readable:
            yield readable
        return
    check_file_object(file, "read")
    if can_seek(file):
        position, end = file.tell(), _find_end(file)
        if end and (from_start or not position):  # The files of /proc, for one, have contents but no length.
            file.seek(0)
            yield file
            return
        file.seek(position)
    with temporary() as copy:
        while block := file.read(1 << 20):
            copy.write(block)
        copy.seek(0)
        yield copy


def size_of(path: Path | Url) -> int:
    if isinstance(path, Path):
        return path.stat().st_size
    with path.open("rb") as file:
        return file.seek(0, io.SEEK_END)


def can_seek(file: Any) -> bool:
    try:
        return bool(file.seekable())
    except AttributeError:  # A member of a streamed tar has the method, but what it asks does not.
        return False


def _find_end(file: BinaryIO) -> int:
    try:
        return file.seek(0, io.SEEK_END)
    except OSError:
        return 0


@contextmanager
def temporary() -> Iterator[BinaryIO]:
    import tempfile  # Slow to import, and seldom needed.

    with tempfile.TemporaryFile() as file:
        yield file


@contextmanager
def for_writing(file: Any) -> Iterator[BinaryIO]:
    """A path is replaced only once the block has ended well. A file object is flushed and left open.

    A path is not buffered, so that a write that fails leaves nothing behind to fail again.
    """
    if isinstance(path := path_of(file), Url):
        from tensorzip.io.stores import uploading

        with uploading(path) as opened:
            yield opened
    elif path:
        with atomic_write(path) as opened:
            yield opened.raw  # type: ignore[attr-defined]
    else:
        check_file_object(file, "write")
        yield file
        flush(file)


def flush(file: Any) -> None:
    getattr(file, "flush", lambda: None)()

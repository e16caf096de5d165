"""Paths, URLs, file objects and pipes, made alike."""

import io
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, cast

from tensorzip.io.atomic import atomic_write
from tensorzip.io.urls import Url

File: TypeAlias = str | os.PathLike[str] | BinaryIO | Url


def is_url(file: Any) -> bool:
    """Only a str can be one. It is still a path if it starts with the name of a folder, such as "s3:"."""
    found = isinstance(file, str) and "://" in file and re.match(r"(\w+::)*[A-Za-z][\w+.-]+:(?=//)", file)
    return bool(found and not Path(found[0]).is_dir())


def path_of(file: Any) -> Path | Url | None:
    if is_url(file):
        return Path(file.removeprefix("file://")) if file.startswith("file://") else Url(file)
    return Path(file) if isinstance(file, str | os.PathLike) else file if isinstance(file, Url) else None


def with_options(*files: Any, options: Any, is_read_whole: bool = True) -> list[Any]:
    """Each as a `Url` if it is one. Only those in the same kind of store as the first URL get the options."""
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f"storage_options must be a dict, not {type(options).__name__}")
    places = [path_of(each) if is_url(each) else each for each in files]
    urls = [each for each in places if isinstance(each, Url)]
    return [
        Url(each.text, each.options or (options if each.protocol == urls[0].protocol else None), is_read_whole)
        if isinstance(each, Url)
        else each
        for each in places
    ]


def is_folder(file: Any) -> bool:
    return isinstance(file, str | os.PathLike) and os.path.isdir(file)  # noqa: PTH112 - Path("") would be one


def check_file_object(file: Any, method: str) -> None:
    if isinstance(file, io.TextIOBase):
        raise TypeError("file is open in text mode; open it with 'b' in the mode")
    if not hasattr(file, method):
        advice = "; wrap data in io.BytesIO" if isinstance(file, bytes | bytearray | memoryview) else ""
        raise TypeError(f"file must be a path or a binary file object, not {type(file).__name__}{advice}")


def open_path(path: Path | Url) -> BinaryIO:
    if isinstance(path, Path):
        return path.open("rb")
    from tensorzip.io.remote.file import RemoteFile

    return cast(BinaryIO, RemoteFile(path))


@contextmanager
def file_or_folder(file: Any, fetch: Callable[[Url], AbstractContextManager[Any]] | None = None) -> Iterator[Any]:
    """Like `for_reading`, but a folder gives its path. One at a URL gives a temporary copy, or what `fetch` does."""
    with ExitStack() as stack:
        try:
            found = Path(file) if is_folder(file) else stack.enter_context(for_reading(file))
        except IsADirectoryError:
            if not isinstance(url := path_of(file), Url):
                raise
            from tensorzip.io.remote import folders

            found = stack.enter_context((fetch or folders.downloaded)(url))
        yield found


@contextmanager
def for_reading(file: Any, from_start: bool = True) -> Iterator[BinaryIO]:
    """A seekable file whose contents start at 0. A pipe is first copied to a temporary file.

    A file object that can seek is read from its start, wherever it stands, unless `from_start` is false.
    """
    if path := path_of(file):
        with open_path(path) as opened, for_reading(opened) as readable:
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


def exists(path: Path | Url) -> bool:
    if isinstance(path, Path):
        return path.exists()
    from tensorzip.io.remote import stores

    return not path.is_http and stores.look(path) is not None


def size_of(path: Path | Url) -> int:
    if isinstance(path, Path):
        return path.stat().st_size
    with open_path(path) as file:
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
        from tensorzip.io.remote.uploads import uploading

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


def name_for_output(name: str) -> str:
    """What an input's output is named after. A web server cannot be written to, so the working folder stands in."""
    from urllib.parse import unquote

    url = path_of(name)
    if not isinstance(url, Url):
        return name
    return f"./{Path(unquote(url.name)).name}" if url.is_on_the_web else name.rstrip("/")

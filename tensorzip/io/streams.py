"""Paths, file objects and pipes, made alike."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from tensorzip.io.atomic import atomic_write

File: TypeAlias = str | os.PathLike[str] | BinaryIO


def path_of(file: Any) -> Path | None:
    return Path(file) if isinstance(file, str | os.PathLike) else None


def _check_file_object(file: Any, method: str) -> None:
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
    _check_file_object(file, "read")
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


def can_seek(file: Any) -> bool:
    try:
        return bool(file.seekable())
    except AttributeError:  # A member of a streamed tar has the method, but what it asks does not.
        return False


def is_plain_file(file: Any) -> bool:
    """Other kinds of file have descriptors and names too, such as a gzip file's, but with other bytes behind them."""
    return type(file.raw if type(file) in (io.BufferedReader, io.BufferedRandom) else file) is io.FileIO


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
    if path := path_of(file):
        with atomic_write(path) as opened:
            yield opened.raw  # type: ignore[attr-defined]
    else:
        _check_file_object(file, "write")
        yield file
        flush(file)


def flush(file: Any) -> None:
    getattr(file, "flush", lambda: None)()


def write_all(file: BinaryIO, data: Any) -> None:
    """An unbuffered file may take only part of what it is given."""
    view = memoryview(data)
    while len(view):
        written = file.write(view)
        if written is None and isinstance(file, io.RawIOBase):
            raise BlockingIOError("the file is non-blocking, and is not ready for writing")
        view = view[len(view) if written is None else written :]

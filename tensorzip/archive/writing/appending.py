"""Opening an archive to add tensors to it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from tensorzip.archive.deltas.bases import Base
from tensorzip.archive.format.addition import Addition
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.reading import inputs
from tensorzip.archive.writing import outputs
from tensorzip.errors import TensorzipError
from tensorzip.formats import detect
from tensorzip.io import file_objects, locks, streams
from tensorzip.io.identity import OpenFiles, regular_file
from tensorzip.io.ranges import RandomReader
from tensorzip.io.urls import Url
from tensorzip.tensor import decoding


def begin(file: Any, options: Options, base: Base | None, stack: OpenFiles) -> Addition | None:
    """The file is locked until `stack` closes. None if it is missing or empty, and so has yet to become an archive."""
    if (path := _local_path(file)) and not _has_contents(path):
        return None
    opened = stack.enter_context(_alone_at(path) if path else _alone(file))
    if not opened.seek(0, os.SEEK_END):
        return None
    reader = _read(opened, options, base)
    outputs.check_archive_name(file)
    if base := base and base.for_delta_at(inputs.path_behind(file)):
        _check_base(reader, base.relative_path)
    writer = Addition(opened, reader, base)
    stack.enter_context(_adding(writer, opened, path))
    return writer


def check_still_empty(file: Any) -> None:
    """For when `begin` found nothing to add to, and a draft has since been begun to take the file's place."""
    if isinstance(path := streams.path_of(file), Path) and _has_contents(path):
        raise locks.overtaken(path)


def _has_contents(path: Path) -> bool:
    status = regular_file(path)
    return status is not None and status.st_size > 0


def _local_path(file: Any) -> Path | None:
    """None for a file object, once that is found fit."""
    path = streams.path_of(file)
    if isinstance(path, Url):
        raise ValueError("mode 'a' needs a local file: an object at a URL can only be replaced")
    if path is None:
        streams.check_file_object(file, "write")
        is_appending = "a" in str(getattr(file, "mode", ""))  # The version, at its start, would be out of reach.
        if is_appending or not (streams.can_seek(file) and file.readable() and file.writable()):
            raise ValueError("mode 'a' needs a path, or a file that can read, write and seek, as one opened 'r+b' can")
    elif path.exists() and not path.is_file():
        raise ValueError(f"mode 'a' needs an archive, but {str(path)!r} is a folder, a pipe or a device")
    return path and path.absolute()


@contextmanager
def _alone(file: BinaryIO) -> Iterator[BinaryIO]:
    if not file_objects.is_plain_file(file):
        yield file
        return
    with locks.holding(file.fileno(), file.name):
        if isinstance(file.name, str) and not os.fstat(file.fileno()).st_nlink and regular_file(file.name):
            raise locks.overtaken(file.name)  # It was replaced after the caller opened it.
        yield file


@contextmanager
def _alone_at(path: Path) -> Iterator[BinaryIO]:
    with path.open("r+b", 0) as file, locks.holding(file.fileno(), path):
        if not _is_at(file, path):  # The writer before us replaced it between our opening and our locking.
            raise locks.overtaken(path)
        yield file


def _is_at(file: BinaryIO, path: Path) -> bool:
    status = regular_file(path)
    return status is not None and os.path.samestat(status, os.fstat(file.fileno()))


def _read(file: BinaryIO, options: Options, base: Base | None) -> Reader:
    if not detect.is_ours(file):
        what = f", not {found.description}" if (found := detect.describe(file)) else ""
        raise TensorzipError(f"only a .tzip archive can be added to{what}; `tensorzip convert` makes one of tensors")
    reader = Reader(RandomReader(file), options, base, only_newest=True)
    if reader.is_bare_frame:
        raise TensorzipError("this is one compressed tensor and not an archive; `tensorzip convert` makes one of it")
    if reader.index.file is not None or reader.index.folder is not None:
        raise TensorzipError(
            "this archive keeps a file or a folder byte for byte, which has no place for more tensors; "
            "`tensorzip convert` makes an archive of its tensors, which has"
        )
    return reader


def _check_base(reader: Reader, path: str | None) -> None:
    """An archive has one base, so the one given must serve the deltas that it has. A sample does for the same file."""
    is_remembered = path is not None and path == reader.index.base_path
    if not is_remembered and reader.index.base is not None:
        reader = Reader(reader.file, reader.options, reader.base)
    for number, record in enumerate(reader.index.frames):
        if deltas := [at for at, digest in enumerate(record.digests) if digest][: 1 if is_remembered else None]:
            frame = reader.frame(number)
            decoding.run((decoding.Task(frame, at) for at in deltas), len(deltas), reader.options.threads)


@contextmanager
def _adding(writer: Addition, file: BinaryIO, path: Path | None) -> Iterator[None]:
    process = os.getpid()
    try:
        writer.begin()
        yield
        if path and not _is_at(file, path):
            raise TensorzipError(f"{str(path)!r} was moved or replaced while it was open, so it lacks what was added")
    finally:
        if not writer.is_complete and os.getpid() == process:
            with suppress(OSError, ValueError):  # What is left is what a crash leaves, and is read as well.
                writer.undo()

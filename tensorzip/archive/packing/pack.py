"""Keeping a whole file or folder byte for byte, with the tensors in it compressed as tensors."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from tensorzip.archive.format import packed
from tensorzip.archive.format.members import Member, to_bytes
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.format.writer import Item, Writer
from tensorzip.archive.reading import folder_tensors
from tensorzip.archive.reading.inputs import Opener
from tensorzip.archive.writing import destination
from tensorzip.common import dtypes
from tensorzip.errors import TensorzipError
from tensorzip.formats import detect
from tensorzip.formats.model import Located, Span
from tensorzip.formats.raw import scan
from tensorzip.io import atomic, folders, streams, views
from tensorzip.io.identity import OpenFiles
from tensorzip.io.ranges import FileTensor, RandomReader
from tensorzip.tensor.chunked import FrameTensor

Progress = Callable[[int, int], object]


def pack(source: BinaryIO, target: BinaryIO, **settings: Any) -> None:
    """`settings` are the keywords of `_writing`."""
    with streams.for_reading(source, from_start=False) as file:
        located, reader = detect.locate(file), RandomReader(file)
        with _writing(target, reader.size, **settings) as writer:
            writer.index.metadata, writer.index.names_all = located.metadata, located.is_complete
            writer.add_from_files(_items(reader, located))


def pack_folder(listed: list[folders.Listed], target: BinaryIO, **settings: Any) -> None:
    readers = {each.name: views.PathReader(each.path, each.status) for each in listed if each.is_file}
    located = {path: detect.locate(views.as_file(reader)) for path, reader in readers.items()}
    with_tensors = {path: found for path, found in located.items() if folder_tensors.has_tensors(path, found)}
    names = folder_tensors.names_in_folder(
        {path: {span.name for span in found.spans if span.name is not None} for path, found in with_tensors.items()}
    )
    items = {
        path: [
            item if item.name is None else item._replace(name=names[path, item.name])
            for item in _items(reader, located[path])
        ]
        for path, reader in readers.items()
    }

    def in_order() -> Iterator[Item | Member]:
        for path, _, status in listed:
            yield from items.get(path, ())
            frames: list[int] | None = [] if path in items else None
            yield Member(path, status.st_mode & 0o777, status.st_mtime_ns, frames, path in with_tensors)

    with _writing(target, sum(reader.size for reader in readers.values()), **settings) as writer:
        writer.index.names_all = all(found.is_complete for found in with_tensors.values())
        writer.add_from_files(in_order())
        for reader in readers.values():
            reader.check_unchanged()


@contextmanager
def _writing(
    target: BinaryIO,
    size: int,
    *,
    options: Options | None = None,
    base: Any = None,
    progress: Progress | None = None,
) -> Iterator[Writer]:
    options, counter = options or Options(), _counter(progress, size)
    with OpenFiles() as stack:
        writer = destination.open_writer(target, options, base, stack, packs_file=True, progress=counter)
        yield writer
        writer.finish()


def _items(reader: RandomReader, located: Located) -> Iterator[Item]:
    def gap(start: int, stop: int) -> list[Item]:
        return [Item(None, FileTensor(reader, start, dtypes.UNSIGNED[1], (stop - start,)))] if stop > start else []

    position = 0
    for span in _with_stretches(reader, located.spans):
        yield from gap(position, span.start)
        yield Item(span.name, FileTensor(reader, span.start, span.dtype, span.shape), None, span.transposed)
        position = span.stop
    yield from gap(position, reader.size)


def _with_stretches(reader: RandomReader, spans: list[Span]) -> Iterator[Span]:
    """The spans that a reader found, and whatever numbers lie between them."""
    position = 0
    for span in spans:
        yield from scan.find(reader, position, span.start)
        yield span
        position = span.stop
    yield from scan.find(reader, position, reader.size)


def unpack(source: BinaryIO, target: BinaryIO, *, options: Options | None = None, base: Any = None) -> None:
    with OpenFiles() as stack:
        restore_file(Opener(stack, options or Options(), base).open_with_bases(source), target, None)


def make_whole(reader: Reader, target: BinaryIO, progress: Progress | None) -> None:
    """A packed file or folder that is a delta, as one that needs no base."""
    old = reader.index
    frames = {number: reader.frame(number) for number in range(len(old.frames))}
    size = sum(frame.header.nbytes for frame in frames.values())
    names = {entry.frame: (name, entry.is_transposed) for name, entry in old.tensors.items()}

    def items(numbers: list[int] | None) -> Iterator[Item]:
        for number in numbers or ():
            name, is_transposed = names.get(number, (None, False))
            yield Item(name, FrameTensor(frames[number], reader.options.threads, None), None, is_transposed)

    with _writing(target, size, options=reader.options, progress=progress) as writer:
        new = writer.index
        new.metadata, new.names_all = old.metadata, old.names_all
        in_folder = (each for member in old.folder or () for each in (*items(member.frames), member))
        writer.add_from_files(itertools.chain(items(old.file), in_folder))
        moved = dict(zip(old.packed_frames(), new.packed_frames(), strict=True))
        for name, entry in old.tensors.items():  # One that `salvage` kept may belong to no file.
            if entry.frame not in moved:
                writer.add_from_files(items([entry.frame]))
                moved[entry.frame] = new.tensors[name].frame
        new.tensors = {name: entry._replace(frame=moved[entry.frame]) for name, entry in old.tensors.items()}


def restore_file(reader: Reader, target: BinaryIO, progress: Progress | None) -> None:
    parts = packed.open_parts(reader)
    packed.restore(parts, target, reader.options.threads, _counter(progress, sum(part.header.nbytes for part in parts)))


def paths_in(members: list[Member]) -> list[tuple[Path, bool]]:
    """Each path inside a packed folder as this system spells it, and whether it is a folder."""
    return [(_local_path(member), member.frames is None) for member in members[1:]]


def _local_path(member: Member) -> Path:
    path = Path(os.fsdecode(to_bytes(member.path)))
    if os.name == "nt" and any(
        ":" in name or "\\" in name or name[-1:] in (".", " ") for name in member.path.split("/")
    ):
        raise TensorzipError(f"Windows would take the name {member.path!r} for another path")
    return path


def restore_folder(reader: Reader, folder: Path, progress: Progress | None) -> None:
    """Nothing in `folder` changes until every file has been decoded."""
    reader.require_base()
    members = reader.index.folder or []
    reader.file.expect_all()
    total = sum(reader.frame(number).header.nbytes for number in reader.index.packed_frames()) if progress else 0
    counter, is_shared = _counter(progress, total), folder.is_dir() and any(folder.iterdir())
    with folders.drafting(folder) as draft:
        for member in members[1:]:
            path = draft / _local_path(member)
            if member.frames is None:
                path.mkdir(0o700)
                continue
            with atomic.buffered(atomic.NamedFile(path, "x")) as file:
                packed.restore(packed.open_parts(reader, member), file, reader.options.threads, counter)
                if is_shared:  # It may be about to replace a file.
                    file.flush()
                    os.fsync(file.fileno())
            folders.set_status(path, member.mode, member.modified_ns)
    for member in reversed(members[is_shared:]):  # A folder that was in use keeps its own permissions.
        if member.frames is None:
            folders.set_status(folder / _local_path(member), member.mode, member.modified_ns)


def _counter(progress: Progress | None, total: int) -> Callable[[int], None] | None:
    if progress is None:
        return None
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress(done, total)

    return advance

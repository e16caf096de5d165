"""Keeping a whole file or folder byte for byte, with the tensors in it compressed as tensors."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from tensorzip.archive.format import packed
from tensorzip.archive.format.members import Member, Tree, to_bytes
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.planning import Item
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.format.writer import Writer
from tensorzip.archive.packing import far_repeats, selection
from tensorzip.archive.reading import folder_tensors
from tensorzip.archive.reading.inputs import Opener
from tensorzip.archive.writing import destination
from tensorzip.common import dtypes, memory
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
    members = folder_tensors.as_members(listed)
    shown = folder_tensors.shown_paths(members)
    with_tensors = {path: located[path] for path in shown if folder_tensors.has_tensors(shown[path], located[path])}
    names = folder_tensors.names_in_folder(
        {shown[path]: {span.name for span in located[path].spans if span.name is not None} for path in with_tensors}
    )

    def named(path: str, item: Item) -> Item:
        return item._replace(name=names[shown[path], item.name] if path in shown and item.name is not None else None)

    items = {path: [named(path, item) for item in _items(reader, located[path])] for path, reader in readers.items()}

    def in_order() -> Iterator[Item | Member]:
        # Hidden files come last, so that a copy in .git shares the frame of a tensor that may be a delta.
        for member in sorted(members, key=lambda each: folder_tensors.is_hidden(each.path)):
            yield from items.get(member.path, ())
            yield member._replace(has_tensors=member.path in with_tensors)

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
    position = 0
    for span in located.spans:
        yield from _unexplained(reader, position, span.start)
        yield _item(reader, span)
        position = span.stop
    yield from _unexplained(reader, position, reader.size)


def _unexplained(reader: RandomReader, start: int, stop: int) -> Iterator[Item]:
    """Bytes that no reader has a name for. Numbers in them become tensors, unless zstd gains more from repeats."""
    numbers = list(scan.find(reader, start, stop))
    for low, high in far_repeats.find(reader, start, stop, numbers):
        yield from _numbers_and_gaps(reader, numbers, start, low)
        yield from (item._replace(has_far_repeats=True) for item in _gap(reader, low, high))
        start = high
    yield from _numbers_and_gaps(reader, numbers, start, stop)


def _numbers_and_gaps(reader: RandomReader, numbers: list[Span], start: int, stop: int) -> Iterator[Item]:
    for span in far_repeats.within(numbers, start, stop):
        yield from _gap(reader, start, span.start)
        yield _item(reader, span)
        start = span.stop
    yield from _gap(reader, start, stop)


def _item(reader: RandomReader, span: Span) -> Item:
    return Item(span.name, FileTensor(reader, span.start, span.dtype, span.shape), None, span.transposed)


def _gap(reader: RandomReader, start: int, stop: int) -> list[Item]:
    return [Item(None, FileTensor(reader, start, dtypes.UNSIGNED[1], (stop - start,)))] if stop > start else []


def unpack(source: BinaryIO, target: BinaryIO, *, options: Options | None = None, base: Any = None) -> None:
    with OpenFiles() as stack:
        restore_file(Opener(stack, options or Options(), base).open_with_bases(source), target, None)


def make_whole(reader: Reader, target: BinaryIO, progress: Progress | None) -> None:
    """A packed file or folder that is a delta, as one that needs no base."""
    old = reader.index
    frames = {number: reader.frame(number) for number in range(len(old.frames))}
    size = sum(frame.header.nbytes for frame in frames.values())
    names: dict[int, list[tuple[str | None, bool]]] = defaultdict(list)
    for name, entry in reversed(old.tensors.items()):
        names[entry.frame].append((name, entry.is_transposed))

    def items(numbers: list[int] | None) -> Iterator[Item]:
        for number in numbers or ():
            label, is_transposed = names[number].pop() if names[number] else (None, False)
            yield Item(label, FrameTensor(frames[number], reader.options.threads, None), None, is_transposed)

    def in_order() -> Iterator[Item | Member]:
        yield from items(old.file)
        for member in old.folder or ():
            yield from items(member.frames)
            yield member

    with _writing(target, size, options=reader.options, progress=progress) as writer:
        new = writer.index
        new.metadata, new.names_all = old.metadata, old.names_all
        writer.add_from_files(in_order())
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
    if os.name == "nt":
        way = [name for name in (member.link or "").split("/") if name not in (".", "..")]
        if any(":" in name or "\\" in name or name[-1:] in (".", " ") for name in (*member.path.split("/"), *way)):
            raise TensorzipError(f"Windows would take the name {member.path!r} for another path")
    return Path(os.fsdecode(to_bytes(member.path)))


def restore_folder(reader: Reader, members: list[Member], folder: Path, progress: Progress | None) -> None:
    """Only the frames of `members` are read. Nothing in `folder` changes until every file has been decoded."""
    reader.require_base()
    _expect(reader, members)
    tree, is_shared = Tree(members), folder.is_dir() and any(folder.iterdir())
    with folders.drafting(folder) as draft:
        if any(member.link for member in members) and not folders.can_hold_links(draft):
            members = selection.without_links(members)
        needs_size = progress or reader.options.max_bytes is not None
        counter = _counter(progress, _checked_size(reader, members) if needs_size else 0)
        for member in sorted(members[1:], key=lambda each: each.link is not None):  # So no write can meet a link.
            path = draft / _local_path(member)
            if member.frames is None:
                path.mkdir(0o700)
                continue
            if member.link is not None:
                end = tree.find(member.path)
                path.symlink_to(os.fsdecode(to_bytes(member.link)), target_is_directory=bool(end and not end.is_file))
            else:
                with atomic.buffered(atomic.NamedFile(path, "x")) as file:
                    packed.restore(packed.open_parts(reader, member), file, reader.options.threads, counter)
                    if is_shared:  # It may be about to replace a file.
                        file.flush()
                        atomic.sync(file.fileno())
            folders.set_status(path, member.mode, member.modified_ns)
    for member in reversed(members[is_shared:]):  # A folder that was in use keeps its own permissions.
        if member.frames is None:
            folders.set_status(folder / _local_path(member), member.mode, member.modified_ns)


def _expect(reader: Reader, members: list[Member]) -> None:
    if members == reader.index.folder:
        reader.file.expect_all()
    else:
        records = (reader.index.frames[number] for number in sorted(_uses(members)))
        reader.file.expect([(record.offset, record.end) for record in records])


def _checked_size(reader: Reader, members: list[Member]) -> int:
    size = sum(reader.frame(number).header.nbytes * count for number, count in _uses(members).items())
    if reader.options.max_bytes is not None:
        memory.check_claim(size, reader.options.max_bytes)
    return size


def _uses(members: list[Member]) -> Counter[int]:
    """How often each frame occurs in these files."""
    return Counter(number for member in members for number in member.frames or ())


def _counter(progress: Progress | None, total: int) -> Callable[[int], None] | None:
    if progress is None:
        return None
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress(done, total)

    return advance

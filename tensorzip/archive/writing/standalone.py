"""Making the deltas beside a file stand alone, before that file is replaced."""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from tensorzip.archive.format.options import Options
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.format.writer import Writer
from tensorzip.archive.reading import inputs
from tensorzip.archive.reading.inputs import Opener
from tensorzip.archive.writing import dependents
from tensorzip.common import float_modes
from tensorzip.errors import CorruptDataError, TensorzipError, about, warn
from tensorzip.io import streams
from tensorzip.io.atomic import atomic_write, descriptor_behind, sync
from tensorzip.io.identity import FileId, OpenFiles, identify


class _UnreadableError(TensorzipError):
    """A delta that cannot be rewritten, even with its base in place."""


@contextmanager
def replacing(file: Any, writing: AbstractContextManager[BinaryIO], *, is_in_chain: bool) -> Iterator[BinaryIO]:
    """Enters `writing`. The deltas change only once the block has ended well, and before the file does.

    `is_in_chain` says that the new contents are a delta of one of them, so none may be passed over.
    """
    if (path := _local(file)) is None:
        with writing as stream:
            yield stream
        return
    with dependents.saving(path, writing) as draft:
        yield draft
        if path.is_file():  # Under a new name there is no search, and so no stamp: older deltas may need that name.
            draft.flush()
            sync(draft.fileno())  # Now, so that little time lies between the search and the renaming.
            detach(dependents.beside(path), None if is_in_chain else path)
            dependents.stamp(draft, path)


def is_earlier_link(file: Any, base: Any, chain: set[FileId]) -> bool:
    """Whether a base, whose files are `chain`, needs this one only through a delta that `replacing` detaches."""
    if (path := _local(file)) is None or not identify([path]) & chain:
        return False
    if isinstance(own := inputs.path_behind(base), Path) and path.resolve().is_relative_to(own.resolve()):
        return False
    with OpenFiles() as stack:  # One that is packed in another archive is not detached.
        links = (each for each in dependents.beside(path) if identify([each]) & chain)
        return any(Opener(stack, Options()).open_archive(each).index.base is not None for each in links)


def _local(file: Any) -> Path | None:
    path = streams.path_of(file)
    return path.absolute() if isinstance(path, Path) and descriptor_behind(path) is None else None


def detach(deltas: Iterable[Path], base: Path | None = None) -> None:
    """Replace each by an archive with the same contents and no base.

    One that cannot be read is left as it is, and gets a copy of `base`. Without that, it is an error.
    """
    for delta in deltas:
        try:
            _detach(delta)
        except TensorzipError as error:
            if base is None or not isinstance(error, _UnreadableError):
                raise about(f"{str(delta)!r} needs the file that would be replaced", error) from error
            _keep_copy(base, delta, error)


def _keep_copy(base: Path, delta: Path, reason: Exception) -> None:
    """It is named for this version of the delta, so that later saves do not add more."""
    import shutil

    status = delta.stat()
    mark = zlib.crc32(b"%d %d %b" % (status.st_size, status.st_mtime_ns, os.fsencode(delta.name)))
    if not (kept := delta.with_name(f"base-{mark:08x}{base.suffix}")).exists():
        with base.open("rb") as old, atomic_write(kept, like=base.stat()) as copy:
            shutil.copyfileobj(old, copy)
        warn(
            f"{str(delta)!r} is a delta of the file that is replaced, and cannot be made to stand alone ({reason}); "
            f"that file is kept as {str(kept)!r}, to pass as its base"
        )


@float_modes.standard
def _detach(delta: Path) -> None:
    # The files that are read close first, since Windows does not replace an open one.
    with atomic_write(delta, like=delta.stat(), force=True) as draft, OpenFiles() as stack:
        try:
            reader = Opener(stack, Options(backend="cpu")).open_with_bases(delta)
            if reader.index.base is None:
                raise TensorzipError("it is packed, and must come back byte for byte")
            _copy(reader, draft)
        except TensorzipError as error:
            raise _UnreadableError(str(error)) from error


def _copy(reader: Reader, target: BinaryIO) -> None:
    """Every frame keeps its number and its chunks."""
    old, writer = reader.index, Writer(target, reader.options, None)
    new = writer.index
    new.metadata, new.state, new.module_versions = old.metadata, old.state, old.module_versions
    new.file, new.names_all = old.file, old.names_all
    names: dict[int, dict[str, bool]] = defaultdict(dict)
    for name, entry in old.tensors.items():
        names[entry.frame][name] = entry.is_transposed

    for record in old.frames:  # Labels are written afresh, so damage to the old ones does not count.
        record.label_bytes = 0

    def copy_frames(stop: int) -> None:
        for number in range(len(new.frames), stop):
            if _is_intact(reader, number):
                writer.copy_without_base(reader.frame(number), names[number])
            else:  # It stays damaged, and must not cost the other tensors their base.
                writer.copy(reader.file, replace(old.frames[number], base=None, digests=[]), names[number])

    for member in old.folder or ():  # Its label follows its frames, for `salvage`.
        copy_frames(max(member.frames or (), default=-1) + 1)
        writer.add_member(member)
    copy_frames(len(old.frames))
    new.tensors = old.tensors
    writer.finish()


def _is_intact(reader: Reader, number: int) -> bool:
    try:
        stored = reader.frame(number)
        for chunk in range(stored.header.chunk_count):
            stored.read_chunk(chunk)
    except CorruptDataError:
        return False
    return True

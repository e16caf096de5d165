"""Making the deltas beside a file stand alone, before that file is replaced."""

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
from tensorzip.io.atomic import atomic_write, descriptor_behind
from tensorzip.io.identity import FileId, OpenFiles, identify


class _UnreadableError(TensorzipError):
    """A delta that does not load even with its base in place."""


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
        are_detached = detach(dependents.beside(path), must_load=is_in_chain)
        if are_detached and path.is_file():  # Under a new name there was no search, and older deltas may need that.
            dependents.stamp(draft, path)


def is_earlier_link(file: Any, base: Any, chain: set[FileId]) -> bool:
    """Whether a base, whose files are `chain`, needs this one only through a delta that `replacing` detaches."""
    if (path := _local(file)) is None or not identify([path]) & chain:
        return False
    if isinstance(own := inputs.path_behind(base), Path) and path.resolve().is_relative_to(own.resolve()):
        return False
    return bool(identify(dependents.beside(path)) & chain)


def _local(file: Any) -> Path | None:
    path = streams.path_of(file)
    return path.absolute() if isinstance(path, Path) and descriptor_behind(path) is None else None


def detach(deltas: Iterable[Path], *, must_load: bool = False) -> bool:
    """Replace each by an archive with the same contents and no base. False if one did not load, and was left."""
    are_detached = True
    for delta in deltas:
        try:
            _detach(delta)
        except TensorzipError as error:
            if must_load or not isinstance(error, _UnreadableError):
                raise about(f"{str(delta)!r} needs the file that would be replaced", error) from error
            warn(f"{str(delta)!r} is a delta of the file that is replaced, but did not load even before: {error}")
            are_detached = False
        finally:
            dependents.forget(delta)
    return are_detached


@float_modes.standard
def _detach(delta: Path) -> None:
    # The files that are read close first, since Windows does not replace an open one.
    with atomic_write(delta, like=delta.stat(), force=True) as draft, OpenFiles() as stack:
        try:
            _copy(Opener(stack, Options(backend="cpu")).open_with_bases(delta), draft)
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

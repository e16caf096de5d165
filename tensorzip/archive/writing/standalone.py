"""Making the deltas beside a file stand alone, before that file is replaced."""

import os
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
from tensorzip.archive.writing import dependents, local_listings
from tensorzip.common import float_modes
from tensorzip.errors import CorruptDataError, TensorzipError, about, warn
from tensorzip.io import streams
from tensorzip.io.atomic import atomic_write, descriptor_behind, sync
from tensorzip.io.identity import FileId, OpenFiles, identify
from tensorzip.io.urls import Url

_SAMPLE_BYTES = 1 << 16


class _UnreadableError(TensorzipError):
    """A delta that cannot be rewritten, even with its base in place."""


@contextmanager
def replacing(file: Any, writing: AbstractContextManager[BinaryIO], *, is_in_chain: bool) -> Iterator[BinaryIO]:
    """Enters `writing`. The deltas change only once the block has ended well, and before the file does.

    `is_in_chain` says that the new contents are a delta of one of them, so none may be passed over.
    """
    if not isinstance(path := _place(file), Path):
        with writing as stream:
            yield stream
            if path:
                detach(dependents.beside(path), None if is_in_chain else path)
        return
    with local_listings.saving(path, writing) as draft:
        yield draft
        if path.is_file():  # Under a new name there is no search, and so no stamp: older deltas may need that name.
            draft.flush()
            sync(draft.fileno())  # Now, so that little time lies between the search and the renaming.
            detach(dependents.beside(path), None if is_in_chain else path)
            local_listings.stamp(draft, path)


def is_earlier_link(file: Any, base: Any, chain: set[FileId]) -> bool:
    """Whether a base, whose files are `chain`, needs this one only through a delta that `replacing` detaches."""
    if (path := _place(file)) is None or not identify([path]) & chain:
        return False
    own = inputs.path_behind(base)
    if isinstance(own, Path) and isinstance(path, Path) and path.resolve().is_relative_to(own.resolve()):
        return False
    with OpenFiles() as stack:  # One that is packed in another archive is not detached.
        links = (each for each in dependents.beside(path) if identify([each]) & chain)
        return any(Opener(stack, Options()).open_archive(each).index.base is not None for each in links)


def _place(file: Any) -> Path | Url | None:
    path = streams.path_of(file)
    return None if path is None or (isinstance(path, Path) and descriptor_behind(path) is not None) else path.absolute()


def _replacing_quietly(path: Path | Url, like: Path | Url) -> AbstractContextManager[BinaryIO]:
    """With the permissions and times of `like`, and no search for deltas."""
    if isinstance(path, Path) and isinstance(like, Path):
        return atomic_write(path, like=like.stat(), force=True)
    return streams.for_writing(path)


def detach(deltas: Iterable[Path | Url], base: Path | Url | None = None) -> None:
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


def _keep_copy(base: Path | Url, delta: Path | Url, reason: Exception) -> None:
    """It is named for this version of the delta, so that later saves do not add more."""
    import hashlib
    import shutil

    with streams.open_path(delta) as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _SAMPLE_BYTES, 0))
        mark = hashlib.sha256(os.fsencode(delta.name) + file.read()).hexdigest()[:8]
    if not streams.exists(kept := delta.with_name(f"base-{mark}{Path(base.name).suffix}")):
        with streams.open_path(base) as old, _replacing_quietly(kept, like=base) as copy:
            shutil.copyfileobj(old, copy)
        warn(
            f"{str(delta)!r} is a delta of the file that is replaced, and cannot be made to stand alone ({reason}); "
            f"that file is kept as {str(kept)!r}, to pass as its base"
        )


@float_modes.standard
def _detach(delta: Path | Url) -> None:
    # The files that are read close first, since Windows does not replace an open one.
    with _replacing_quietly(delta, like=delta) as draft, OpenFiles() as stack:
        try:
            reader = Opener(stack, Options(backend="cpu")).open_with_bases(delta)
            if reader.index.base is None:
                raise TensorzipError("it is packed, and must come back byte for byte")
            _copy(reader, draft)
        except (TensorzipError, PermissionError) as error:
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

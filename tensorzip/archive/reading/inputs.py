"""Opening whatever a user hands us: a file of any format, a base checkpoint, or a tensor to store."""

import functools
import itertools
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tensorzip import arrays
from tensorzip.archive.deltas import bases, in_memory
from tensorzip.archive.deltas.bases import Base
from tensorzip.archive.deltas.in_memory import OpenCheckpoint
from tensorzip.archive.format import layout, packed
from tensorzip.archive.format.index import Index
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.packed import PackedReader
from tensorzip.archive.format.reader import Reader
from tensorzip.arrays import kinds, labels
from tensorzip.common import dtypes, limits, memory
from tensorzip.common.lazy import LazyMapping, LazyTensor, Source
from tensorzip.errors import CorruptDataError, LimitError, TensorzipError, about
from tensorzip.formats import detect
from tensorzip.formats.foreign import ForeignFormatError
from tensorzip.formats.model import Checkpoint
from tensorzip.io import streams, views
from tensorzip.io.identity import OpenFiles
from tensorzip.io.ranges import RandomReader
from tensorzip.io.urls import Url
from tensorzip.tensor.chunked import Chunked, source_of

MAX_NESTING = 4  # Of a packed file inside a packed file.
_SOUND = "`tensorzip decompress` restores the archive's"


class Opener:
    """Every read starts here. What it opens stays open on `stack`, whose `ids` are the files that it needs."""

    def __init__(self, stack: OpenFiles, options: Options, base: Any = None, delta: Any = None) -> None:
        """`base` is the caller's argument: a mapping of tensors, a file in any format that we read, or a folder.

        If it has been moved away from `delta`, its own base may still be there.
        """
        self.stack, self.options = stack, options
        self.base: Base | None = None if base is None else Opener(stack, options)._open_base(base, path_behind(delta))

    def open(self, file: Any, path: Path | Url | None = None) -> Reader | Checkpoint:
        """As it is, with no base followed and nothing unpacked."""
        opened = self.stack.enter_context(file_or_folder(file))
        if isinstance(opened, Path | Url):
            from tensorzip.archive.reading import folder_tensors

            return folder_tensors.of_plain(opened, self.stack, self.options)
        if detect.is_ours(opened):
            return Reader(RandomReader(opened), self.options, self.base)
        try:
            return detect.read(opened, path or path_behind(file), self.stack, self.options.max_bytes)
        except CorruptDataError as error:
            if not layout.ends_as_an_archive(RandomReader(opened)):
                raise
            raise CorruptDataError(f"this is an archive that has lost its start; {layout.SALVAGE}") from error

    def open_archive(self, file: Any) -> Reader:
        """Any other format is an error."""
        opened = self.stack.enter_context(streams.for_reading(file))
        try:
            return Reader(RandomReader(opened), self.options, self.base)
        except CorruptDataError:
            if detect.is_ours(opened) or not (found := detect.describe(opened)):
                raise
        raise ForeignFormatError(f"this is not tensorzip data, but {found.description}")

    def open_with_bases(self, file: Any) -> Reader:
        self.follow_bases(reader := self.open_archive(file), path_behind(file))
        return reader

    def open_tensors(self, file: Any) -> Checkpoint:
        return as_checkpoint(self.unpack(self.open(file), path_behind(file)))

    def follow_bases(
        self,
        found: Reader | Checkpoint,
        path: Path | Url | None,
        *,
        is_base: bool = False,
        moved_from: Path | Url | None = None,
    ) -> None:
        """Give a delta that has no base the one that it remembers, and so on down the chain."""
        chain: list[tuple[Reader, Reader | Checkpoint, Path | Url]] = []
        while isinstance(found, Reader) and found.index.base is not None and found.base is None:
            limits.check(len(chain) + 1, bases.MAX_LINKS, "bases in a chain, or in a circle")
            delta = found
            found, path = self.open_base_of(delta.index, path, is_base or bool(chain), moved_from)
            moved_from = None
            chain.append((delta, found, path))
        for delta, found, path in reversed(chain):
            delta.base = self._as_base(found, path.name, path)

    def open_base_of(
        self, index: Index, delta: Path | Url | None, is_base: bool = False, moved_from: Path | Url | None = None
    ) -> tuple[Reader | Checkpoint, Path | Url]:
        for path in bases.places_of(index.base_path, delta, moved_from):
            try:
                return self.open(path), path
            except FileNotFoundError:  # Asking first would cost a URL another request.
                continue
            except LimitError as error:
                raise about(f"the base {str(path)!r}", error) from error
            except TensorzipError as error:  # Its reason may quote the file, which a stranger's archive has named.
                raise bases.MissingBaseError(f"the base {str(path)!r} is damaged, or is not a checkpoint") from error
        raise bases.missing(index.base, index.base_path, delta, is_base)

    def unpack(self, found: Reader | Checkpoint, path: Path | Url | None) -> Reader | Checkpoint:
        """A packed file whose tensors have no names in the archive, such as torch's, is restored and then read."""
        for depth in itertools.count():
            if isinstance(found, Checkpoint):
                return found
            self.follow_bases(found, path)
            if packs_distributed(found):
                from tensorzip.archive.reading import distributed_tensors

                return distributed_tensors.of_packed(found)
            if (folder := found.index.folder) and not (found.index.tensors or any(each.has_tensors for each in folder)):
                raise TensorzipError(f"{_SOUND} folder, but that has no safetensors, .npy, .npz or torch files")
            if found.index.names_all:
                return found
            if found.index.folder is not None:
                from tensorzip.archive.reading import folder_tensors

                return folder_tensors.of_packed(found, self.stack)
            if depth == MAX_NESTING:
                break
            found = self._open_packed_file(found, path)
        raise LimitError(f"archives are packed in archives more than {MAX_NESTING} deep")

    def _open_packed_file(self, reader: Reader, path: Path | Url | None) -> Reader | Checkpoint:
        parts = packed.open_parts(reader)
        if detect.format_of(unrestored := views.as_file(PackedReader(parts, self.options.threads))) is None:
            known = detect.describe(unrestored)
            raise ForeignFormatError(
                f"{_SOUND} file, but tensorzip does not read that: "
                f"it is {known.description if known else 'of an unknown format'}"
            )
        memory.check_claim(sum(part.header.nbytes for part in parts), self.options.max_bytes)
        restored = self.stack.enter_context(streams.temporary())
        packed.restore(parts, restored, self.options.threads, None)
        try:
            found = self.open(restored, path)
        except CorruptDataError as error:
            raise CorruptDataError(f"the archive is sound, but not the file in it: {error}") from error
        except ForeignFormatError as error:
            raise ForeignFormatError(f"{_SOUND} file, but {error}") from error
        if isinstance(found, Checkpoint):
            found.base = reader.index.base
        return found

    def _open_base(self, base: Any, delta: Path | Url | None) -> Base:
        base = as_mapping(base)
        path = path_behind(base.name if isinstance(base, OpenCheckpoint) else base)
        if isinstance(base, Mapping):
            self.stack.ids |= in_memory.files_behind(base)
            label = path.name if path else "a mapping of tensors"
            tensors = LazyMapping(base, lambda name: _in_base(base[name], name))
            if isinstance(base, OpenCheckpoint):
                return Base(label, tensors, path, base.links)
            return Base(label, tensors, path, in_memory=base)
        if not streams.path_of(base) and not hasattr(base, "read"):
            kind = type(base).__name__
            raise TypeError(f"base must be a path, a binary file object or a mapping of tensors, not {kind}")
        label = path.name if path else "a file object"
        try:
            self.follow_bases(found := self.open(base), path, is_base=True, moved_from=delta)
        except TensorzipError as error:
            raise about(f"the base {label!r}", error) from error
        return self._as_base(found, label, path)

    def _as_base(self, found: Reader | Checkpoint, label: str, path: Path | Url | None) -> Base:
        if isinstance(found, Checkpoint):
            stored = _as_stored(found)
            if found.format in ("folder", "distributed") and isinstance(path, Path):
                from tensorzip.archive.reading import folder_tensors

                stored = folder_tensors.with_retired_names(stored, path, self.stack, self.options.max_bytes)
            return Base(label, stored, path)
        found.subject = f"the base {label!r}: "
        tensors = named = as_checkpoint(found).tensors
        if not found.index.names_all or packs_distributed(found):
            # Restoring the file is put off, or each link of a chain would take a temporary copy.
            rest = functools.cache(lambda: _as_stored(as_checkpoint(self.unpack(found, path))))
            tensors = LazyMapping(named, lambda name: (named if name in named else rest())[name]) if named else rest()
        return Base(label, tensors, path, found.links)


def innermost(file: BinaryIO, max_bytes: int | None = None) -> Reader:
    """An archive, or the one that it packs: a delta may itself have been compressed. Only its base is of use."""
    options = Options(threads=1, max_bytes=max_bytes)
    reader = Reader(RandomReader(file), options, only_newest=True)
    for _ in range(MAX_NESTING):
        if reader.index.base is not None or not reader.index.file or reader.index.tensors:
            break
        if not detect.is_ours(views.as_file(inner := PackedReader.of(reader))):
            break
        reader = Reader(inner, options, only_newest=True)
    return reader


def file_or_folder(file: Any) -> AbstractContextManager[BinaryIO | Path | Url]:
    """A folder at a URL is fetched whole, unless it is a distributed checkpoint, which is read where it is."""
    return streams.file_or_folder(file, _fetch_folder)


def _fetch_folder(url: Url) -> AbstractContextManager[Path | Url]:
    from tensorzip.archive.reading import distributed_folder
    from tensorzip.io.remote import folders

    is_distributed = distributed_folder.is_checkpoint(distributed_folder.file_names(url))
    return nullcontext(url) if is_distributed else folders.downloaded(url)


def packs_distributed(reader: Reader) -> bool:
    """Whether it is the archive of a distributed checkpoint's folder."""
    if not reader.index.folder:
        return False
    from tensorzip.archive.reading import distributed_folder

    return distributed_folder.is_checkpoint([member.path for member in reader.index.folder])


def path_behind(file: Any) -> Path | Url | None:
    """Of a path, a URL or the caller's file object."""
    if isinstance(file, Mapping):  # The name of an HDF5 group looks like a path, and is none.
        return None
    return streams.path_of(file) or streams.path_of(getattr(file, "name", None))


def as_checkpoint(found: Reader | Checkpoint) -> Checkpoint:
    if isinstance(found, Checkpoint):
        return found
    listed = found.index
    return Checkpoint(
        "tzip",
        LazyMapping(listed.tensors, found.source),
        listed.metadata,
        listed.base,
        module_versions=listed.module_versions,
        state=listed.state,
    )


def as_source(value: Any, name: str) -> tuple[Source, dict[str, Any]]:
    """A tensor to store, left lazy if it is one of ours, and its attributes."""
    if isinstance(value, Chunked):
        value = source_of(value)
    if isinstance(value, LazyTensor):
        return value, dict(value.attributes)
    if isinstance(as_mapping(value), Mapping):
        raise TypeError(f"{name!r} is a dict, not a tensor; flatten it into names such as '{name}.weight'")
    array, kind = arrays.to_numpy(value, f"tensor {name!r}")
    dtypes.to_text(array.dtype)  # Refuses a dtype that cannot be stored, before anything is written.
    return array, kind.attributes


def as_mapping(value: Any) -> Any:
    """A Zarr group as the mapping that an h5py group is. Any other value stays as it is."""
    if kinds.is_instance(value, "zarr", "Group"):
        return LazyMapping(dict.fromkeys(sorted(value)), value.__getitem__)
    return value


def _in_base(value: Any, name: str) -> Source:
    """Nothing of it is stored, so its labels are no loss."""
    if type(value) is np.ndarray and value.dtype.kind not in "OT":  # Most are, and the checks below take their time.
        dtypes.to_text(value.dtype)
        return value
    if not kinds.is_out_of_core(value):
        return as_source(labels.without(value), name)[0]
    from tensorzip.arrays.out_of_core import OutOfCoreArray

    return OutOfCoreArray(value, f"tensor {name!r}")


def in_flat_memory(value: Any, name: str) -> Any:
    """Another library's array that is not in memory, as a lazy tensor. Any other value stays as it is."""
    if not kinds.is_out_of_core(value):
        return value
    from tensorzip.arrays.out_of_core import OutOfCoreArray

    tensor = OutOfCoreArray(value, f"tensor {name!r}")
    labels.warn_of(value, f"tensor {name!r}")
    return tensor


def _as_stored(checkpoint: Checkpoint) -> Mapping[str, Source]:
    return {**checkpoint.tensors, **checkpoint.as_stored} if checkpoint.as_stored else checkpoint.tensors

"""Opening whatever a user hands us: a file of any format, a base checkpoint, or a tensor to store."""

import functools
import itertools
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensorzip import arrays
from tensorzip import backend as backends
from tensorzip.archive.deltas import bases
from tensorzip.archive.deltas.matching import Base
from tensorzip.archive.format import packed
from tensorzip.archive.format.packed import PackedReader
from tensorzip.archive.format.reader import Options, Reader
from tensorzip.arrays import labels
from tensorzip.backend import threads as pool
from tensorzip.common import arguments, dtypes, limits, memory
from tensorzip.common.lazy import LazyMapping, LazyTensor, Source
from tensorzip.errors import CorruptDataError, LimitError, TensorzipError, about
from tensorzip.formats import detect
from tensorzip.formats.foreign import ForeignFormatError
from tensorzip.formats.model import Checkpoint
from tensorzip.io import streams, views
from tensorzip.io.ranges import RandomReader
from tensorzip.io.streams import Url
from tensorzip.tensor.chunked import Chunked, source_of

MAX_NESTING = 4  # Of a packed file inside a packed file.
_SOUND = "`tensorzip decompress` restores the archive's"


def read_options(stack: ExitStack, framework: Any, base: Any, max_bytes: Any, backend: Any, threads: Any) -> Options:
    framework, threads = arguments.choice("framework", framework, arrays.FRAMEWORKS), pool.check(threads)
    max_bytes = None if max_bytes is None else arguments.integer("max_bytes", max_bytes, 0)
    return Options(framework, open_base(base, stack, threads, max_bytes), max_bytes, backends.check(backend), threads)


def open_as_it_is(file: Any, stack: ExitStack, options: Options, path: Path | Url | None = None) -> Reader | Checkpoint:
    if streams.is_folder(file):
        from tensorzip.archive.reading import folder_tensors

        return folder_tensors.of_plain(Path(file), stack, options.max_bytes)
    opened = stack.enter_context(streams.for_reading(file))
    if detect.is_ours(opened):
        return Reader(RandomReader(opened), options)
    return detect.read(opened, path or path_behind(file), stack, options.max_bytes)


def path_behind(file: Any) -> Path | Url | None:
    return streams.path_of(file) or streams.path_of(getattr(file, "name", None))


def open_ours(file: Any, stack: ExitStack, base: Any, threads: Any, max_bytes: Any = None) -> Reader:
    options = read_options(stack, "numpy", base, max_bytes, "auto", threads)
    opened = stack.enter_context(streams.for_reading(file))
    try:
        return Reader(RandomReader(opened), options)
    except CorruptDataError:
        if detect.is_ours(opened) or not (found := detect.describe(opened)):
            raise
    raise ForeignFormatError(f"this is not tensorzip data, but {found.description}")


def open_with_bases(file: Any, stack: ExitStack, base: Any, threads: Any, max_bytes: Any = None) -> Reader:
    follow_bases(reader := open_ours(file, stack, base, threads, max_bytes), path_behind(file), stack)
    return reader


def follow_bases(reader: Reader, path: Path | Url | None, stack: ExitStack) -> None:
    """Give a delta that has no base the one that it remembers, and so on down the chain."""
    chain: list[tuple[Reader, Reader | Checkpoint, Path]] = []
    options = replace(reader.options, framework="numpy")
    found: Reader | Checkpoint = reader
    while isinstance(found, Reader) and found.index.base is not None and found.base is None:
        limits.check(len(chain) + 1, bases.MAX_LINKS, "bases in a chain, or in a circle")
        delta, path = found, bases.find_base(found.index, _local(path))
        try:
            found = open_as_it_is(path, stack, options)
        except LimitError as error:
            raise about(f"the base {str(path)!r}", error) from error
        except TensorzipError as error:  # Its reason may quote the file, which a stranger's archive has named.
            raise bases.MissingBaseError(f"the base {str(path)!r} is damaged, or is not a checkpoint") from error
        chain.append((delta, found, path))
    for delta, found, path in reversed(chain):
        delta.base = _as_base(found, path.name, path, stack)


def open_for_tensors(
    file: Any, stack: ExitStack, options: Options, path: Path | Url | None = None
) -> Reader | Checkpoint:
    path = path or path_behind(file)
    return unpacked(open_as_it_is(file, stack, options, path), stack, options, path)


def unpacked(
    found: Reader | Checkpoint, stack: ExitStack, options: Options, path: Path | Url | None
) -> Reader | Checkpoint:
    """A packed file whose tensors have no names in the archive, such as torch's, is restored and then read."""
    for depth in itertools.count():
        if isinstance(found, Checkpoint):
            return found
        follow_bases(found, path, stack)
        if found.index.folder is not None and not any(member.has_tensors for member in found.index.folder):
            raise TensorzipError(f"{_SOUND} folder, but that has no safetensors, .npy, .npz or torch files")
        if found.index.names_all:
            return found
        if found.index.folder is not None:
            from tensorzip.archive.reading import folder_tensors

            return folder_tensors.of_packed(found, stack)
        if depth == MAX_NESTING:
            break
        parts = packed.open_parts(found)
        if detect.format_of(unrestored := views.as_file(PackedReader(parts, options.threads))) is None:
            known = detect.describe(unrestored)
            raise ForeignFormatError(
                f"{_SOUND} file, but tensorzip does not read that: "
                f"it is {known.description if known else 'of an unknown format'}"
            )
        memory.check_claim(sum(part.header.nbytes for part in parts), options.max_bytes)
        restored = stack.enter_context(streams.temporary())
        packed.restore(parts, restored, options.threads, None)
        try:
            base, found = found.index.base, open_as_it_is(restored, stack, options, path)
        except CorruptDataError as error:
            raise CorruptDataError(f"the archive is sound, but not the file in it: {error}") from error
        except ForeignFormatError as error:
            raise ForeignFormatError(f"{_SOUND} file, but {error}") from error
        if isinstance(found, Checkpoint):
            found.base = base
    raise LimitError(f"archives are packed in archives more than {MAX_NESTING} deep")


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
    if isinstance(value, Mapping):
        raise TypeError(f"{name!r} is a dict, not a tensor; flatten it into names such as '{name}.weight'")
    array, kind = arrays.to_numpy(value, f"tensor {name!r}")
    dtypes.to_text(array.dtype)  # Refuses a dtype that cannot be stored, before anything is written.
    return array, kind.attributes


def open_base(base: Any, stack: ExitStack, threads: int | None, max_bytes: int | None = None) -> Base | None:
    """A `base=` argument: a mapping of tensors, a file in any format that we read, or a folder of them."""
    if base is None:
        return None
    if isinstance(base, Mapping):
        tensors = LazyMapping(base, lambda name: as_source(labels.without(base[name]), name)[0])
        return Base(
            path.name if (path := path_behind(base)) else "a mapping of tensors",
            tensors,
            _local(path),
            getattr(base, "links", 1),
        )
    if not streams.path_of(base) and not hasattr(base, "read"):
        raise TypeError(f"base must be a path, a binary file object or a mapping of tensors, not {type(base).__name__}")
    label = path.name if (path := path_behind(base)) else "a file object"
    try:
        found = open_as_it_is(base, stack, read_options(stack, "numpy", None, max_bytes, "auto", threads))
        if isinstance(found, Reader):
            follow_bases(found, path, stack)
    except TensorzipError as error:
        raise about(f"the base {label!r}", error) from error
    return _as_base(found, label, path, stack)


def _as_base(found: Reader | Checkpoint, label: str, path: Path | Url | None, stack: ExitStack) -> Base:
    if isinstance(found, Checkpoint):
        return Base(label, _as_stored(found), _local(path))
    found.subject = f"the base {label!r}: "
    tensors = as_checkpoint(found).tensors
    if not found.index.names_all:
        reader, named = found, tensors
        rest = functools.cache(lambda: _as_stored(as_checkpoint(unpacked(reader, stack, reader.options, path))))
        # Restoring the file is put off, or each link of a chain would take a temporary copy.
        tensors = LazyMapping(named, lambda name: named[name] if name in named else rest()[name]) if named else rest()
    return Base(label, tensors, _local(path), found.links)


def _as_stored(checkpoint: Checkpoint) -> Mapping[str, Source]:
    return {**checkpoint.tensors, **checkpoint.as_stored} if checkpoint.as_stored else checkpoint.tensors


def _local(path: Path | Url | None) -> Path | None:
    return path if isinstance(path, Path) else None

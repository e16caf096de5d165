"""The inputs that no argument names: a model's shards, the files in a base's folder, and a delta's bases."""

import io
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from tensorzip.archive.deltas import bases, in_memory
from tensorzip.archive.format import packed
from tensorzip.archive.format.options import Options
from tensorzip.archive.reading import inputs
from tensorzip.archive.reading.inputs import Opener
from tensorzip.errors import TensorzipError
from tensorzip.formats import detect, sharded
from tensorzip.io import folders, streams
from tensorzip.io.identity import OpenFiles, identify
from tensorzip.io.urls import Url

_LARGEST_PACKED_INDEX = 1 << 25


def files_of(checkpoint: Any, max_bytes: int | None = None) -> list[Path | Url | BinaryIO | None]:
    if isinstance(checkpoint, Mapping):
        return []
    checkpoint = streams.path_of(checkpoint) or checkpoint
    return [*_own_files(checkpoint), *_bases_of(checkpoint, max_bytes)]


def _bases_of(checkpoint: Any, max_bytes: int | None) -> list[Path | Url | BinaryIO | None]:
    """The files of the chain that a delta remembers, as far as they can be found."""
    found: list[Path | Url | BinaryIO | None] = []
    with suppress(OSError, TensorzipError):
        for _ in range(bases.MAX_LINKS):
            if not isinstance(checkpoint, Path) or not checkpoint.is_file():
                break
            with checkpoint.open("rb") as file:
                index = inputs.innermost(file, max_bytes).index
            if (checkpoint := bases.local_base(index.base_path, checkpoint)) is None:
                break
            found += _own_files(checkpoint)
    return found


def _own_files(checkpoint: Any) -> list[Path | Url | BinaryIO | None]:
    if streams.is_folder(checkpoint):
        return [each.path for each in folders.walk(checkpoint) if each.is_file]
    return [checkpoint, *_shards_of(checkpoint)]


def base_for(
    source: Path | Url | BinaryIO, base: Any, note: Callable[[str], object], max_bytes: int | None = None
) -> Any:
    """`base`, unless the source is among its files, as when a glob takes it in: its archive would then need itself."""
    if base is None or not _overlap(source, base, max_bytes):
        return base
    verb = "overlaps" if streams.is_folder(source) or streams.is_folder(base) else "is"
    note(f"{getattr(source, 'name', source)} {verb} the base, so it is stored whole")
    return None


def _overlap(source: Path | Url | BinaryIO, base: Any, max_bytes: int | None) -> bool:
    if isinstance(source, Path) and source.is_dir() and isinstance(path := streams.path_of(base), Path):
        # By their places, since two snapshots in a Hugging Face cache link to some of the same files.
        folder, path = source.resolve(), path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        return path.is_relative_to(folder) or folder.is_relative_to(path)
    needed = in_memory.files_behind(base) if isinstance(base, Mapping) else identify(files_of(base, max_bytes))
    return bool(identify(_own_files(source) if isinstance(source, Path) else [source]) & needed)


def _shards_of(checkpoint: Path | Url | BinaryIO | None) -> list[Path | Url]:
    """Empty, unless this is the index of a sharded model, as it is or as `compress` left it."""
    path = inputs.path_behind(checkpoint)
    with suppress(OSError, TensorzipError), OpenFiles() as stack:  # whoever reads it next will say what is wrong
        if path and _can_be_read_twice(checkpoint):
            file = _unpacked_if_small(stack.enter_context(streams.for_reading(checkpoint)), stack)
            if detect.format_of(file) == "sharded":
                return sharded.shard_paths(file, path)
    return []


def _can_be_read_twice(source: Path | Url | BinaryIO | None) -> bool:
    if isinstance(source, Url):  # It would be fetched twice.
        return False
    return source.is_file() if isinstance(source, Path) else source is not None and streams.can_seek(source)


def _unpacked_if_small(file: BinaryIO, stack: OpenFiles) -> BinaryIO:
    with suppress(TensorzipError):  # it is not a packed file
        parts = packed.open_parts(Opener(stack, Options(threads=1)).open_archive(file))
        if len(parts) == 1 and parts[0].header.nbytes <= _LARGEST_PACKED_INDEX:
            packed.restore(parts, unpacked := io.BytesIO(), 1, None)
            return unpacked
    return file

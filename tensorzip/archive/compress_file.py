"""Compressing a whole file or folder, and restoring it. The commands of the same names are these."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any, BinaryIO

from tensorzip.archive.deltas import in_memory
from tensorzip.archive.format import packed
from tensorzip.archive.format.index import SUFFIX
from tensorzip.archive.format.options import Options
from tensorzip.archive.packing import pack, remarks, selection
from tensorzip.archive.reading import folder_tensors, input_files
from tensorzip.archive.reading.inputs import Opener
from tensorzip.archive.writing import dependents, standalone
from tensorzip.archive.writing.outputs import Outputs, check_archive_name
from tensorzip.common import arguments, float_modes
from tensorzip.errors import TensorzipError
from tensorzip.io import folders, streams, views
from tensorzip.io.identity import OpenFiles, identify
from tensorzip.io.ranges import RandomReader
from tensorzip.io.streams import is_url
from tensorzip.io.urls import Url


@float_modes.standard
def compress_file(
    path: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    quality: int = 1,
    base: Any = None,
    overwrite: bool = False,
    threads: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Path | str:
    """Compress a file or a folder, which `decompress_file` restores byte for byte. Returns the archive's path or URL.

    Args:
        output: By default, `path` with ".tzip" added.
        base: A checkpoint, a model's folder or a mapping of tensors. Only what differs from it is stored.
        overwrite: Replace an output that exists, which is otherwise a `FileExistsError`. An input is never replaced.
    """
    name = archive_name(os.fspath(path)) if output is None else os.fspath(output)
    source, base, outputs = _places(path, name, base, storage_options, overwrite)
    compress(source, name, outputs, base=base, quality=quality, threads=threads)
    return _as_result(name)


@float_modes.standard
def decompress_file(
    path: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    only: str | Iterable[str] | None = None,
    base: Any = None,
    overwrite: bool = False,
    max_bytes: int | None = None,
    threads: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Path | str:
    """Restore the file or folder that `compress_file` was given. Returns its path or URL.

    Args:
        output: By default, `path` without its ".tzip".
        only: Glob patterns for the paths to take out of a folder's archive. A "*" matches slashes too, and a folder
            that matches brings all that is in it. A pattern that matches nothing is an error.
        base: The checkpoint that a delta was made against.
        overwrite: Replace a file that exists, or write into a folder that is not empty. Its other files stay.
        max_bytes: The most that may be restored in all. More is a `LimitError`, before anything is written.
    """
    max_bytes = None if max_bytes is None else arguments.integer("max_bytes", max_bytes, 0)
    patterns = None if only is None else _patterns(only)
    name = original_name(os.fspath(path), "with output=") if output is None else os.fspath(output)
    source, base, outputs = _places(path, name, base, storage_options, overwrite, max_bytes)
    decompress(source, name, outputs, only=patterns, base=base, max_bytes=max_bytes, threads=threads)
    return _as_result(name)


def _places(
    path: Any, output: str, base: Any, options: Any, overwrite: bool, max_bytes: int | None = None
) -> tuple[Path | Url, Any, Outputs]:
    source, target, base = streams.with_options(os.fspath(path), output, base, options=options)
    source, own = streams.path_of(source) or Path(source), target.options if isinstance(target, Url) else None
    return source, base, Outputs([source, *input_files.files_of(base, max_bytes)], force=overwrite, storage_options=own)


def _as_result(name: str) -> Path | str:
    return place if isinstance(place := streams.path_of(name), Path) else name


def _patterns(only: Any) -> list[str]:
    is_many = isinstance(only, Iterable) and not isinstance(only, str)
    patterns = [each.as_posix() if isinstance(each, PurePath) else each for each in (only if is_many else [only])]
    if not all(isinstance(each, str) for each in patterns):
        raise TypeError(f"only must be a glob pattern or a list of them, not {only!r}")
    if not patterns:
        raise ValueError("only has no pattern; leave it out to restore everything")
    return patterns


def archive_name(name: str) -> str:
    if not is_url(name) and (folder := Path(name)).is_dir():
        name = str(folder.resolve() if folder.name in ("", "..") else folder)
    return streams.name_for_output(name) + SUFFIX


def original_name(name: str, how: str) -> str:
    name = streams.name_for_output(name)
    if Path(name).suffix.lower() != SUFFIX:
        raise TensorzipError(f"the name does not end in {SUFFIX}; if it is an archive, name the output {how}")
    return name[: -len(SUFFIX)]


def compress(
    source: Path | Url | BinaryIO,
    name: str,
    outputs: Outputs,
    *,
    base: Any,
    progress: pack.Progress | None = None,
    **keywords: Any,
) -> str | None:
    """`keywords` are those of `Options`. Returns why the archive is no smaller than the input, if it is not."""
    options = Options(**keywords)
    base_files = input_files.files_of(base)
    outputs.protect(in_memory.files_behind(base))
    outputs.allow_earlier_link(name, base, [source])
    label = str(source) if isinstance(source, Path | Url) else "standard input"
    readers: dict[str, RandomReader]
    with ExitStack() as stack:
        # A pipe is read only once the output has been checked.
        opened = (
            stack.enter_context(streams.file_or_folder(source))
            if isinstance(source, Url) or streams.is_folder(source)
            else None
        )
        if isinstance(opened, Path):
            # Before the output appears, which may be inside it.
            listed = folders.walk(opened, lambda path, what: outputs.note(f"{what} is left out: {path}"))
            outputs.protect(identify(each.path for each in listed))
            target = stack.enter_context(_archive(outputs, name, like=_as_private_as(listed), also_from=base_files))
            base = input_files.base_for(source, base, outputs.note)
            pack.pack_folder(listed, target, options=options, base=base, progress=progress)
            readers = {str(each.path): views.PathReader(each.path, each.status) for each in listed if each.is_file}
            loadable = [str(each.path) for each in listed if each.is_file and not folder_tensors.is_hidden(each.name)]
        else:
            file = stack.enter_context(source.open("rb")) if isinstance(source, Path) else opened or source
            target = stack.enter_context(_archive(outputs, name, like=source, also_from=base_files))
            file = stack.enter_context(streams.for_reading(file, from_start=False))
            base = input_files.base_for(source, base, outputs.note)
            pack.pack(file, target, options=options, base=base, progress=progress)
            readers, loadable = {label: RandomReader(file)}, [label]
        for path in loadable:
            if damage := remarks.damage_of(path, readers[path]):
                outputs.note(f"{path} is stored as it is, but cannot be loaded: {damage}")
        return remarks.on_size(label, list(readers.values()), target.size)


@contextmanager
def _archive(outputs: Outputs, name: str, **sources: Any) -> Iterator[Any]:
    try:
        check_archive_name(name)
    except ValueError:
        with suppress(FileExistsError):  # Overwriting would be no way out.
            outputs.check(name)  # It may be an input, which is the worse mistake.
        raise
    with outputs.writing(name, **sources) as file:
        yield remarks.Counted(file)


def decompress(
    source: Path | Url | BinaryIO,
    name: str,
    outputs: Outputs,
    *,
    base: Any,
    only: Sequence[str] | None = None,
    progress: pack.Progress | None = None,
    **keywords: Any,
) -> None:
    """`keywords` are those of `Options`."""
    options = Options(**keywords)
    base_files = input_files.files_of(base, options.max_bytes)
    with OpenFiles() as stack:
        reader = Opener(stack, options, base, source).open_with_bases(source)
        outputs.protect(stack.ids)
        if (members := reader.index.folder) is not None:
            members = members if only is None else selection.select(members, only)
            name = name.removeprefix("file://")
            outputs.check_folder(name, paths := pack.paths_in(members))
            if isinstance(url := outputs.place(name), Url):
                from tensorzip.io.remote.folders import uploading

                with uploading(url) as copy:
                    pack.restore_folder(reader, members, copy, progress)
                    for replaced in url, *(url / path.as_posix() for path, is_folder in paths if not is_folder):
                        standalone.detach(dependents.beside(replaced))
                return
            # First, since the draft would be taken for a part of a folder that is a base.
            standalone.detach(dependents.of_files_in(Path(name), (path for path, _ in paths)))
            pack.restore_folder(reader, members, Path(name), progress)
            return
        if only is not None:
            raise TensorzipError("this is not the archive of a folder, so it has no files to choose from")
        packed.check_total(reader)
        with outputs.writing(name, like=source, also_from=base_files, binary=False) as target:
            pack.restore_file(reader, target, None if target.isatty() else progress)


def _as_private_as(listed: list[folders.Listed]) -> os.stat_result:
    """The folder's status, but letting others read the archive only if they may read everything in it."""
    status, shared = listed[0].status, 0o066
    for each in listed:
        if each.link is None:
            shared &= each.status.st_mode
    times = {"st_atime_ns": status.st_atime_ns, "st_mtime_ns": status.st_mtime_ns}
    return os.stat_result((0o600 | shared, *status[1:]), times)

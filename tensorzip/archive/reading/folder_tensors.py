"""The tensors of a folder's files, under the same names whether the folder is packed or not."""

import functools
import posixpath
import stat
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from tensorzip.archive.format import packed
from tensorzip.archive.format.members import Member, Tree
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.packed import PackedReader
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.reading import distributed_folder, distributed_tensors
from tensorzip.common import memory
from tensorzip.common.lazy import LazyMapping, Source
from tensorzip.errors import LimitError, TensorzipError, warn
from tensorzip.formats import detect
from tensorzip.formats.model import TENSOR_SUFFIXES, Checkpoint, Located
from tensorzip.io import folders, views
from tensorzip.io.identity import OpenFiles, identify
from tensorzip.io.ranges import RandomReader
from tensorzip.io.text import some
from tensorzip.io.urls import Url
from tensorzip.tensor import decoding


class NoTensorsError(TensorzipError):
    """A folder in which no file holds tensors."""


def has_tensors(path: str, located: Located) -> bool:
    """Deflated or damaged, a file of tensors has no spans."""
    return bool(located.spans or located.damage) or path.endswith(TENSOR_SUFFIXES)


def names_in_folder(names: Mapping[str, Iterable[str]]) -> dict[tuple[str, str], str]:
    """For a file's path and a tensor's name in it: that name if it is unique, and otherwise `path/name`."""
    paths = defaultdict(list)
    for path, own_names in names.items():
        for name in own_names:
            paths[name].append(path)
    found = {(path, name): name for name in paths for path in paths[name]}
    waiting = [name for name, count in Counter(found.values()).items() if count > 1]
    while waiting:
        name = waiting.pop()
        for path in paths.pop(name, ()):
            found[path, name] = f"{path}/{name}"
            waiting.append(found[path, name])  # Some tensor may have that for its own name.
    return found


def is_hidden(path: str) -> bool:
    return "/." in f"/{path}"


def as_members(listed: list[folders.Listed]) -> list[Member]:
    """With no frames yet."""
    return [
        Member(
            name, status.st_mode & 0o777, status.st_mtime_ns, None if stat.S_ISDIR(status.st_mode) else [], link=link
        )
        for name, _, status, link in listed
    ]


def shown_paths(members: list[Member]) -> dict[str, str]:
    """For each file that may give tensors, the one path under which it does: its own, or that of a link to it.

    A hidden path is never chosen. One with a suffix is preferred, since a cache names its files by their hashes.
    """
    paths = defaultdict(list)
    for path, file in Tree(members).files().items():
        if not is_hidden(path):
            paths[file.path].append(path)
    return {
        own: min(found, key=lambda path: (not posixpath.splitext(path)[1], path != own)) for own, found in paths.items()
    }


def files_in(folder: Path, among: Container[str] | None = None) -> dict[str, RandomReader]:
    """Those that hold tensors, by their paths from the folder."""
    left_out: list[Path] = []
    listed = {each.name: each for each in folders.walk(folder, lambda path, _: left_out.append(path))}
    for path in *left_out, *(each.path for each in listed.values() if each.link):
        name = path.relative_to(folder).as_posix()
        if name.endswith(TENSOR_SUFFIXES) and not is_hidden(name) and not path.exists():
            warn(f"the tensors of {name!r} are left out: it is a dead link")  # As a download that stopped may leave.
    shown = shown_paths(as_members(list(listed.values())))
    return _with_tensors({path: listed[own] for own, path in shown.items() if among is None or path in among})


def _with_tensors(files: Mapping[str, folders.Listed]) -> dict[str, RandomReader]:
    readers = {name: views.PathReader(file.path, file.status) for name, file in files.items()}
    return {name: file for name, file in readers.items() if has_tensors(name, detect.locate(views.as_file(file)))}


def of_plain(folder: Path | Url, stack: OpenFiles, options: Options) -> Checkpoint:
    """Only a distributed checkpoint is read at its URL."""
    files = files_in(folder) if isinstance(folder, Path) else {}
    if distributed := distributed_tensors.of_folder(folder, stack, options):
        if files:
            warn(f"the folder is a distributed checkpoint, so the tensors of {some(list(files))} are left out")
        return distributed
    if not files or isinstance(folder, Url):
        check_finished(distributed_folder.file_names(folder))
        raise NoTensorsError("this folder has no safetensors, .npy, .npz or torch files with tensors in them")
    return of_files(folder, files, stack, options.max_bytes)


def check_finished(names: Iterable[str]) -> None:
    """For a folder that gives no tensors, since this may be why."""
    if distributed_folder.has_archives(names):
        raise NoTensorsError(f"this folder {distributed_folder.UNFINISHED}")


def of_files(folder: Path, files: Mapping[str, RandomReader], stack: OpenFiles, max_bytes: int | None) -> Checkpoint:
    stack.ids |= identify(folder / path for path in files)
    return _gather(files, stack, max_bytes, lambda path: None)


def with_retired_names(
    tensors: Mapping[str, Source], folder: Path, stack: OpenFiles, max_bytes: int | None
) -> Mapping[str, Source]:
    """For a base. Release 0.2.0 counted links and hidden files in naming tensors, and its deltas keep those names.

    It also took the tensors of the other files in a distributed checkpoint's folder.
    """

    @functools.cache
    def retired() -> dict[str, Source]:
        listed = {each.name: each for each in folders.walk(folder)}
        tree = Tree(as_members(list(listed.values())))
        files = {path: listed[file.path] for path, file in tree.files().items()}
        has_other_names = any(is_hidden(path) or path != file.name for path, file in files.items())
        if not has_other_names and not distributed_folder.is_checkpoint(files):
            return {}
        read: dict[str, Mapping[str, Source]] = {}
        loaded = 0
        for path, file in _with_tensors(files).items():
            with suppress(TensorzipError):
                each = detect.read(views.as_file(file), None, stack, max_bytes)
                read[path] = {**each.tensors, **each.as_stored}
            memory.check_claim(loaded := loaded + _bytes_in_memory(read.get(path, {})), max_bytes)
        return {name: read[path][own] for (path, own), name in names_in_folder(read).items()}

    return LazyMapping(tensors, lambda name: (tensors if name in tensors else retired())[name])


def _bytes_in_memory(tensors: Mapping[str, Source]) -> int:
    return sum(tensor.nbytes for tensor in tensors.values() if isinstance(tensor, np.ndarray))


def of_packed(reader: Reader, stack: OpenFiles) -> Checkpoint:
    members, threads = reader.index.folder or [], reader.options.threads
    shown = shown_paths(members)  # Release 0.2.0 took tensors from hidden files too.
    parts = {shown.get(each.path, each.path): packed.open_parts(reader, each) for each in members if each.has_tensors}

    def check_archive(path: str) -> None:
        for part in parts[path]:
            decoding.check(part, threads)

    files = {path: PackedReader(frames, threads) for path, frames in parts.items()}
    found = _gather(files, stack, reader.options.max_bytes, check_archive)
    found.base = reader.index.base
    return found


def _gather(
    files: Mapping[str, RandomReader], stack: OpenFiles, max_bytes: int | None, check_archive: Callable[[str], None]
) -> Checkpoint:
    """A file that cannot be read, such as a pickled model, is left out with a warning. A damaged archive raises."""
    read: dict[str, Checkpoint] = {}
    loaded, left_out = 0, []
    for path, file in files.items():
        try:
            read[path] = detect.read(views.as_file(file), None, stack, max_bytes)
        except LimitError:
            raise
        except TensorzipError as error:
            check_archive(path)
            warn(f"the tensors of {path!r} are left out: {error}")
            left_out.append(f"those of {path!r}")
        else:
            loaded += _bytes_in_memory(read[path].tensors)
            memory.check_claim(loaded, max_bytes)
    names = names_in_folder({path: {**each.tensors, **each.as_stored} for path, each in read.items()})
    tensors: dict[str, Source] = {}
    as_stored: dict[str, Source] = {}
    for path, each in read.items():
        tensors |= {names[path, name]: tensor for name, tensor in each.tensors.items()}
        as_stored |= {names[path, name]: tensor for name, tensor in each.as_stored.items()}
    left_out += [phrase for each in read.values() for phrase in each.left_out]
    return Checkpoint("folder", tensors, left_out=left_out, as_stored=as_stored)

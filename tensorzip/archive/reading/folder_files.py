"""A folder's files by their own names, whether the folder was compressed whole, or a file at a time, or not at all."""

import posixpath
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tensorzip.archive.compress_file import SUFFIX
from tensorzip.archive.format import packed
from tensorzip.archive.format.members import Member
from tensorzip.archive.format.packed import PackedReader
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.reading import inputs
from tensorzip.common import memory
from tensorzip.common.lazy import Source
from tensorzip.errors import TensorzipError, about
from tensorzip.formats import detect
from tensorzip.io import folders, streams, views
from tensorzip.io.ranges import RandomReader


class FolderFiles:
    """Nothing is restored to disk. What is opened stays open on `stack`."""

    def __init__(self, path: Any, subfolder: str, base: Any, stack: ExitStack) -> None:
        self.label = str(streams.path_of(path) or "the archive")
        self._base, self._stack = base, stack
        found: dict[str, Member | folders.Listed]
        if streams.is_folder(path):
            listed = {each.name: each for each in folders.walk(Path(path)) if each.is_file}
            found = {name.removesuffix(SUFFIX): each for name, each in listed.items()}
            found |= listed  # The file itself, where its archive is beside it.
        else:
            self._archive = inputs.open_with_bases(path, stack, base, None)
            if self._archive.index.folder is None:
                raise TensorzipError(f"{self.label} is not the archive of a folder; pass the folder that it is in")
            found = {member.path: member for member in self._archive.index.folder if member.frames is not None}
        prefix = f"{posixpath.normpath(subfolder or '.')}/".removeprefix("./")
        self._files = {name.removeprefix(prefix): each for name, each in found.items() if name.startswith(prefix)}
        self.names = list(self._files)

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def read(self, name: str) -> bytes:
        found = self._open(name)
        file = _unpacked(found) if isinstance(found, Reader) else found
        memory.check_claim(file.size, None)
        return file.read(0, file.size)

    def tensors(self, name: str) -> Mapping[str, Source]:
        try:
            found = self._open(name)
            if isinstance(found, Reader) and found.index.names_all:
                return inputs.as_checkpoint(found).tensors
            file = views.as_file(_unpacked(found) if isinstance(found, Reader) else found)
            return detect.read(file, None, self._stack, None).tensors
        except TensorzipError as error:
            raise about(repr(name), error) from error

    def _open(self, name: str) -> Reader | RandomReader:
        file = self._files[name]
        if isinstance(file, Member):
            return _unpacked(self._archive, file)
        if file.name.endswith(SUFFIX):
            return inputs.open_with_bases(file.path, self._stack, self._base, None)
        return views.PathReader(file.path, file.status)


def _unpacked(archive: Reader, member: Member | None = None) -> RandomReader:
    return PackedReader(packed.open_parts(archive, member), archive.options.threads)

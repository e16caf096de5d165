"""A folder's files by their own names, whether the folder was compressed whole, or a file at a time, or not at all."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorzip.archive.format.index import SUFFIX
from tensorzip.archive.format.members import Member
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.packed import PackedReader
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.reading import inputs
from tensorzip.archive.reading.inputs import Opener
from tensorzip.common import memory
from tensorzip.common.lazy import Source
from tensorzip.errors import TensorzipError, about
from tensorzip.formats import detect
from tensorzip.io import folders, streams, views
from tensorzip.io.identity import OpenFiles
from tensorzip.io.ranges import RandomReader


class FolderFiles:
    """Nothing is restored to disk. What is opened stays open on `stack`."""

    def __init__(self, path: Any, subfolder: str, base: Any, stack: OpenFiles) -> None:
        self.label = str(streams.path_of(path) or "the archive")
        self._opener = Opener(stack, Options(), base)
        found: dict[str, Member | folders.Listed]
        if streams.is_folder(path):
            listed = {each.name: each for each in folders.walk(Path(path)) if each.is_file}
            found = {name.removesuffix(SUFFIX): each for name, each in listed.items()}
            found |= listed  # The file itself, where its archive is beside it.
        else:
            self._archive = self._opener.open_with_bases(path)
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
        file = PackedReader.of(found) if isinstance(found, Reader) else found
        memory.check_claim(file.size, None)
        return file.read(0, file.size)

    def tensors(self, name: str) -> Mapping[str, Source]:
        try:
            found = self._open(name)
            if isinstance(found, Reader) and found.index.names_all:
                return inputs.as_checkpoint(found).tensors
            file = views.as_file(PackedReader.of(found) if isinstance(found, Reader) else found)
            return detect.read(file, None, self._opener.stack, None).tensors
        except TensorzipError as error:
            raise about(repr(name), error) from error

    def _open(self, name: str) -> Reader | RandomReader:
        file = self._files[name]
        if isinstance(file, Member):
            return PackedReader.of(self._archive, file)
        if file.name.endswith(SUFFIX):
            return self._opener.open_with_bases(file.path)
        return views.PathReader(file.path, file.status)

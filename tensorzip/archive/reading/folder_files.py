"""A folder's files by their own names, whether the folder was compressed whole, or a file at a time, or not at all."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorzip.archive.format.index import SUFFIX
from tensorzip.archive.format.members import Member, Tree
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.packed import PackedReader
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.reading import folder_tensors, inputs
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
        self._files: dict[str, Member | folders.Listed]
        if streams.is_folder(path):
            walked = {each.name: each for each in folders.walk(Path(path))}
            files = _files_under(subfolder, folder_tensors.as_members(list(walked.values())))
            listed = {name: walked[file.path]._replace(name=name) for name, file in files.items()}
            self._files = {name.removesuffix(SUFFIX): each for name, each in listed.items()}
            self._files |= listed  # The file itself, where its archive is beside it.
        else:
            self._archive = self._opener.open_with_bases(path)
            if self._archive.index.folder is None:
                raise TensorzipError(f"{self.label} is not the archive of a folder; pass the folder that it is in")
            self._files = {**_files_under(subfolder, self._archive.index.folder)}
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
        reader = views.PathReader(file.path, file.status)
        if not file.name.endswith(SUFFIX):
            return reader
        self._opener.follow_bases(archive := self._opener.open_archive(views.as_file(reader)), file.path)
        return archive


def _files_under(subfolder: str, members: list[Member]) -> dict[str, Member]:
    """By their paths from there. A link stands for its file."""
    tree = Tree(members)
    if (start := tree.find(subfolder or ".")) is None:
        return {}
    prefix = f"{start.path}/".removeprefix("/")
    return {path.removeprefix(prefix): file for path, file in tree.files().items() if path.startswith(prefix)}

"""A folder's files by their own names, whether the folder was compressed whole, or a file at a time, or not at all."""

import copy
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tensorzip.archive.format import packed
from tensorzip.archive.format.index import SUFFIX
from tensorzip.archive.format.members import Member, Tree
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.packed import PackedReader
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.packing import pack
from tensorzip.archive.reading import folder_tensors, inputs
from tensorzip.archive.reading.inputs import Opener
from tensorzip.common import float_modes, memory
from tensorzip.common.lazy import Source
from tensorzip.errors import TensorzipError, about
from tensorzip.formats import detect
from tensorzip.io import folders, streams, views
from tensorzip.io.identity import OpenFiles
from tensorzip.io.ranges import RandomReader


class FolderFiles:
    """Only `restore` writes to disk. What is opened stays open on `stack`."""

    def __init__(self, path: Any, base: Any, stack: OpenFiles) -> None:
        self.label = str(streams.path_of(path) or "the archive")
        self._opener = Opener(stack, Options(), base, path)
        self._files: dict[str, Member | folders.Listed]
        if isinstance(opened := stack.enter_context(streams.file_or_folder(path)), Path):
            walked = {each.name: each for each in folders.walk(opened)}
            self._tree = Tree(folder_tensors.as_members(list(walked.values())))
            listed = {name: walked[file.path]._replace(name=name) for name, file in self._tree.files().items()}
            self._files = {name.removesuffix(SUFFIX): each for name, each in listed.items()}
            self._files |= {name: each for name, each in listed.items() if not name.endswith(SUFFIX)}  # These win.
        else:
            self._archive = self._opener.open_archive(opened)
            if self._archive.index.folder is None:
                raise TensorzipError(f"{self.label} is not the archive of a folder; pass the folder that it is in")
            self._opener.follow_bases(self._archive, inputs.path_behind(path))
            self._tree = Tree(self._archive.index.folder)
            self._files = {**self._tree.files()}

    @property
    def names(self) -> list[str]:
        return list(self._files)

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def has_own_archive(self, name: str) -> bool:
        """Whether the file has been replaced by its archive."""
        return isinstance(file := self._files[name], folders.Listed) and file.name.endswith(SUFFIX)

    def prefix_of(self, subfolder: str) -> str:
        """What the names in a subfolder start with, once links have been followed."""
        start = self._tree.find(subfolder or ".")
        return f"{start.path if start else subfolder}/".removeprefix("/")

    def under(self, subfolder: str) -> "FolderFiles":
        """The files of a subfolder to read, by their paths from there."""
        prefix, part = self.prefix_of(subfolder), copy.copy(self)
        part._files = {name.removeprefix(prefix): file for name, file in self._files.items() if name.startswith(prefix)}
        return part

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

    @float_modes.standard
    def restore(self, names: Collection[str], folder: Path) -> None:
        """Make a new folder of these files, with every subfolder and the links to subfolders."""
        ends = ((each, self._tree.find(each.path)) for each in self._tree.members.values())
        subfolders = [each for each, end in ends if end and not end.is_file]
        files = {name: self._files[name] for name in names}
        if members := [file._replace(path=name) for name, file in files.items() if isinstance(file, Member)]:
            pack.restore_folder(self._archive, subfolders + members, folder, None)
            return
        for each in sorted(subfolders, key=lambda each: each.link is not None):
            if each.link is None:
                (folder / each.path).mkdir()
            else:
                (folder / each.path).symlink_to(each.link, target_is_directory=True)
        for name, file in files.items():
            assert isinstance(file, folders.Listed)
            try:
                self._restore_one(name, file, folder)
            except TensorzipError as error:
                raise about(repr(file.name), error) from error

    def _restore_one(self, name: str, file: folders.Listed, folder: Path) -> None:
        found = self._open(name)
        if isinstance(found, Reader) and found.index.folder is not None and not (folder / name).exists():
            pack.restore_folder(found, found.index.folder, folder / name, None)
        elif isinstance(found, Reader) and found.index.file is not None:
            packed.check_total(found)
            with (folder / name).open("xb") as target:
                pack.restore_file(found, target, None)
        else:  # An archive that `save` wrote stands for no other file.
            shutil.copyfile(file.path, folder / file.name)

    def _open(self, name: str) -> Reader | RandomReader:
        file = self._files[name]
        if isinstance(file, Member):
            return PackedReader.of(self._archive, file)
        reader = views.PathReader(file.path, file.status)
        if not file.name.endswith(SUFFIX):
            return reader
        self._opener.follow_bases(archive := self._opener.open_archive(views.as_file(reader)), file.path)
        return archive

"""Outputs that are made from files: each appears only once it is whole, and none replaces a file by accident."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from tensorzip.archive.deltas import in_memory
from tensorzip.archive.reading import inputs
from tensorzip.archive.writing import standalone
from tensorzip.errors import TensorzipError, warn
from tensorzip.formats.model import TENSOR_SUFFIXES
from tensorzip.io import streams
from tensorzip.io.atomic import atomic_write, descriptor_behind
from tensorzip.io.identity import FileId, Snapshot, identify, regular_file
from tensorzip.io.streams import for_writing, is_url, path_of
from tensorzip.io.urls import Url


class OutputExistsError(TensorzipError, FileExistsError):
    """An output that would replace something, without leave to."""


class Outputs:
    """Opens the outputs of one run, none of which may be one of its inputs. Make it before any input is read."""

    force_option = "pass overwrite=True"

    def __init__(self, inputs: Iterable[Any], *, force: bool, storage_options: Mapping[str, Any] | None = None) -> None:
        inputs = list(inputs)
        self._inputs, self._snapshot, self._force = identify(inputs), Snapshot(inputs), force
        self._link: str | None = None
        self._storage_options = storage_options

    def place(self, name: str) -> Path | Url:
        return path_of(streams.with_options(name, options=self._storage_options)[0]) or Path(name)

    def protect(self, files: set[FileId]) -> None:
        """More inputs."""
        self._inputs |= files

    def allow_earlier_link(self, name: str, base: Any, sources: Iterable[Any]) -> None:
        """The output may replace an earlier link of its base's chain, as in a ring of names."""
        replaced = identify([self.place(name)]) & self._inputs
        if replaced and not replaced & identify(sources):
            from tensorzip.archive.reading import input_files

            chain = identify(input_files.files_of(base)) | in_memory.files_behind(base)
            if standalone.is_earlier_link(self.place(name), base, chain):
                self._inputs, self._link = self._inputs - replaced, name

    def note(self, message: str) -> None:
        warn(message)

    def is_stream(self, name: str) -> bool:
        return descriptor_behind(Path(name)) is not None

    @contextmanager
    def writing(
        self,
        name: str,
        *,
        like: Path | Url | BinaryIO | os.stat_result,
        also_from: Iterable[Any] = (),
        binary: bool = True,
        in_place: bool = False,
    ) -> Iterator[BinaryIO]:
        """The output that is made from `like` and `also_from`. If one of those has changed, it is not kept.

        A file gets the owner, permissions and times of `like`, if that is a file's path. `in_place` lets it be `like`.
        """
        if not in_place:
            self.check(name)
        model = like if isinstance(like, os.stat_result) else regular_file(like) if isinstance(like, Path) else None
        replaced, opening = None if self.is_stream(name) else self.place(name), self._open(name, model)
        with standalone.replacing(replaced, opening, is_in_chain=name == self._link) as file:
            if not (in_place or self._force or is_url(name)):
                self.check(name)  # Another writer may have made it before the draft was begun.
            if binary and file.isatty() and not self._force:
                raise TensorzipError(f"binary data is not written to a terminal; redirect it, or {self.force_option}")
            yield file
            self._snapshot.check([like, *also_from])

    def _open(self, name: str, model: os.stat_result | None) -> AbstractContextManager[BinaryIO]:
        return for_writing(self.place(name)) if is_url(name) else atomic_write(name, like=model, force=self._force)

    def check(self, name: str) -> None:
        if isinstance(target := self.place(name), Url):
            exists = streams.exists(target)
        else:
            if Path(local := name.removeprefix("file://")).is_dir() or name.endswith(("/", os.sep)):
                raise TensorzipError(f"the output must be a file, but {name} names a folder")
            _check_parent(local)
            exists = regular_file(target) is not None
        self._check_not_input(target if exists else None, _shown(name))
        if exists and not self._force and not self.is_stream(name):
            raise OutputExistsError(f"{_shown(name)} already exists; {self.force_option} to overwrite it")

    def check_folder(self, name: str, contents: Iterable[tuple[Path, bool]]) -> None:
        """`contents` are the paths to be written, from the folder, and whether each is a folder."""
        folder = Path(name)
        if self.is_stream(name):
            raise TensorzipError("this holds a folder, which cannot go to a stream; name a folder")
        if isinstance(url := self.place(name), Url):
            from tensorzip.io.remote import stores

            if not self._force and stores.files_in(url, is_recursive=True):
                raise OutputExistsError(f"{url} already exists; {self.force_option} to overwrite files in it")
            for path, _ in contents:
                self._check_not_input(url / path.as_posix(), str(url / path.as_posix()))
            return
        _check_parent(name)
        if not os.path.lexists(folder):
            return
        if not folder.is_dir():
            raise OutputExistsError(f"this holds a folder, but {name} is a file, and is never deleted")
        if not self._force and any(folder.iterdir()):
            raise OutputExistsError(f"{name} already exists; {self.force_option} to overwrite files in it")
        from tensorzip.io import folders

        for path, is_folder in contents:
            folders.check_place(folder / path, for_folder=is_folder)
            self._check_not_input(folder / path, str(folder / path))

    def _check_not_input(self, file: Any, label: str) -> None:
        if identify([file]) & self._inputs:
            raise TensorzipError(f"{label} is an input, and is never overwritten")


def _shown(name: str) -> str:
    return str(Url(name)) if is_url(name) else name


def _check_parent(name: str) -> None:
    path = Path(name)
    if not path.parent.is_dir():
        raise TensorzipError(f"cannot write {name}: there is no folder {path.parent}")
    with suppress(FileNotFoundError):
        path.stat()  # reports a link that leads to itself


def check_archive_name(file: Any) -> None:
    """Other programs go by such a name, and would fail on the file long after its tensors are gone."""
    if (path := inputs.path_behind(file)) is None:
        return
    for name in path.name, os.path.realpath(path) if isinstance(path, Path) else "":  # A link is written through.
        if suffix := next((suffix for suffix in TENSOR_SUFFIXES if name.lower().endswith(suffix)), None):
            raise ValueError(
                f"{name!r} would be a .tzip archive, which no reader of {suffix} files opens; "
                f"end the name in .tzip, and use `tensorzip convert` for a real {suffix} file"
            )

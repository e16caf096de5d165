"""The outputs of a command, one of which may be standard output."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from tensorzip.archive.writing import dependents, outputs, standalone
from tensorzip.cli.messages import UsageError, say
from tensorzip.cli.streams import PIPE
from tensorzip.io import folders
from tensorzip.io.atomic import NamedFile, buffered
from tensorzip.io.identity import regular_file
from tensorzip.io.urls import Url

_PIPE_BYTES = 1 << 20  # the most that Linux grants anyone; at its usual 64 KiB our threads wait for the reader


class Outputs(outputs.Outputs):
    force_option = "use -f"

    def note(self, message: str) -> None:
        say(f"note: {message}")

    def is_stream(self, name: str) -> bool:
        return name == PIPE or super().is_stream(name)

    def check(self, name: str) -> None:
        if name == PIPE:
            self._check_not_input(sys.stdout.buffer, "standard output")
        else:
            super().check(name)

    @contextmanager
    def writing_folder(
        self, name: str, contents: list[tuple[Path, bool]], *, like: Path | Url | BinaryIO, also_from: Iterable[Any]
    ) -> Iterator[tuple[Path, bool]]:
        """Where to put `contents`, which appear together once the block has ended well, and if the folder is in use.

        They get the permissions and the time of `like`, if that is a file's path.
        """
        self.check_folder(name := name.removeprefix("file://"), contents)
        files = [path for path, is_folder in contents if not is_folder]
        if isinstance(url := self.place(name), Url):
            from tensorzip.io.remote.folders import uploading

            with uploading(url) as copy:
                copy.mkdir()
                yield copy, False
                self._snapshot.check([like, *also_from])
                for replaced in url, *(url / path.as_posix() for path in files):
                    standalone.detach(dependents.beside(replaced))
            return
        folder, model = Path(name), regular_file(like) if isinstance(like, Path) else None
        is_in_use = folder.is_dir() and any(folder.iterdir())
        subfolders = (folder / path for path, is_folder in contents if is_folder)
        new_folders = [each for each in (folder, *subfolders) if not each.exists()]
        standalone.detach(dependents.of_files_in(folder, files))
        with folders.drafting(folder) as draft:
            yield draft, is_in_use
            self._snapshot.check([like, *also_from])
            status = model or (draft / files[0]).stat()  # A new file's permissions show the umask.
            mode = status.st_mode & 0o666
            for path in files if model else ():
                folders.set_status(draft / path, mode, status.st_mtime_ns)
        for each in new_folders:  # Drafts are private.
            folders.set_status(each, 0o700 | mode | ((mode & 0o444) >> 2), status.st_mtime_ns)

    def _open(self, name: str, model: os.stat_result | None) -> AbstractContextManager[BinaryIO]:
        return _standard_output() if name == PIPE else super()._open(name, model)


def check_archive_name(name: str) -> None:
    try:
        outputs.check_archive_name(name)
    except ValueError as error:
        raise UsageError(str(error)) from None


@contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    """A file of our own where possible: under `python -u`, a write to Python's may stop short without an error."""
    try:
        raw = NamedFile(sys.stdout.fileno(), "w", closefd=False)
    except io.UnsupportedOperation:  # redirected inside Python
        raw = None
    if raw is None:
        yield sys.stdout.buffer
        return
    raw.name = "standard output"
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # not a pipe
            fcntl.fcntl(raw, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    with buffered(raw) as file:
        yield file

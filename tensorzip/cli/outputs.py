"""The outputs of a command: each appears only once it is whole, and none replaces a file by accident."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tensorzip.cli.streams import PIPE, place
from tensorzip.errors import TensorzipError
from tensorzip.io.atomic import NamedFile, atomic_write, buffered, descriptor_behind
from tensorzip.io.identity import Snapshot, identify, regular_file
from tensorzip.io.streams import Url, for_writing, is_url

_PIPE_BYTES = 1 << 20  # the most that Linux grants anyone; at its usual 64 KiB our threads wait for the reader


class Outputs:
    """Opens the outputs of one run, none of which may be one of its inputs. Make it before any input is read."""

    def __init__(self, inputs: Iterable[Path | Url | BinaryIO | None], *, force: bool) -> None:
        inputs = list(inputs)
        self._inputs, self._snapshot, self._force = identify(inputs), Snapshot(inputs), force

    @contextmanager
    def writing(
        self,
        name: str,
        *,
        like: Path | Url | BinaryIO,
        also_from: Iterable[Path | Url | BinaryIO | None] = (),
        binary: bool = True,
        in_place: bool = False,
    ) -> Iterator[BinaryIO]:
        """The output that is made from `like` and `also_from`. If one of those has changed, it is not kept.

        A file gets the owner, permissions and times of `like`, if that is a file's path. `in_place` lets it be `like`.
        """
        if not in_place:
            self.check(name)
        model = regular_file(like) if isinstance(like, Path) else None
        opened = for_writing(name) if is_url(name) else atomic_write(name, like=model, force=self._force)
        with _standard_output() if name == PIPE else opened as file:
            if binary and file.isatty() and not self._force:
                raise TensorzipError("binary data is not written to a terminal; redirect it, or use -f")
            yield file
            self._snapshot.check([like, *also_from])

    def check(self, name: str) -> None:
        if isinstance(target := place(name), Url):
            from tensorzip.io import stores

            existing = identify([target] if stores.exists(target) else [])
        else:
            if name != PIPE:
                _check_place(name.removeprefix("file://"))
            existing = identify([sys.stdout.buffer if name == PIPE else target])
        if existing & self._inputs:
            raise TensorzipError(f"{'standard output' if name == PIPE else name} is an input, and is never overwritten")
        if existing and not self._force and name != PIPE and descriptor_behind(Path(name)) is None:
            raise TensorzipError(f"{name} already exists; use -f to overwrite it")


def _check_place(name: str) -> None:
    path = Path(name)
    if path.is_dir() or name.endswith(("/", os.sep)):
        raise TensorzipError(f"the output must be a file, but {name} names a folder")
    if not path.parent.is_dir():
        raise TensorzipError(f"cannot write {name}: there is no folder {path.parent}")
    with suppress(FileNotFoundError):
        path.stat()  # reports a link that leads to itself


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

"""Inputs and outputs with gzip's habits: `-` is a pipe, and nothing is overwritten by accident."""

import io
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from tensorzip.cli.messages import UsageError, describe, say
from tensorzip.errors import TensorzipError
from tensorzip.io.atomic import NamedFile, atomic_write

PIPE = "-"
SUFFIX = ".tzip"

_PIPE_BYTES = 1 << 20  # the most that Linux grants anyone; at its usual 64 KiB our threads wait for the reader


def label(name: str) -> str:
    return "standard input" if name == PIPE else name


def for_each(names: list[str], work: Callable[[str], None]) -> list[str]:
    """Work on each input, going on after a failure, and return the failures as they were reported."""
    if PIPE in names and sys.stdin.isatty():
        raise UsageError("name a file, or pipe one in")
    if names.count(PIPE) > 1:
        raise UsageError("standard input can be read only once")
    errors = []
    for name in names:
        try:
            work(name)
        except BrokenPipeError:
            raise
        except Exception as error:
            errors.append(describe(error, label(name)))
            say(errors[-1])
    return errors


def locate(name: str) -> Path | BinaryIO:
    """An input as the library takes it."""
    return sys.stdin.buffer if name == PIPE else Path(name)


def reading(name: str) -> AbstractContextManager[BinaryIO]:
    source = locate(name)
    return source.open("rb") if isinstance(source, Path) else nullcontext(source)


class Outputs:
    """Opens the outputs of one run, none of which may be one of its inputs."""

    def __init__(self, inputs: Iterable[Path | BinaryIO | None], *, force: bool) -> None:
        self._inputs = {(found.st_dev, found.st_ino) for found in map(_regular_file, inputs) if found}
        self._force = force

    @contextmanager
    def writing(self, name: str, *, like: Path | BinaryIO, binary: bool = True) -> Iterator[BinaryIO]:
        """A file appears only once it is whole, with the permissions and times of `like` if that is a file's path."""
        self._check(name)
        model = _regular_file(like) if isinstance(like, Path) else None
        with _standard_output() if name == PIPE else atomic_write(name, like=model) as file:
            if binary and file.isatty() and not self._force:
                raise TensorzipError("binary data is not written to a terminal; redirect it, or use -f")
            yield file

    def _check(self, name: str) -> None:
        existing = _regular_file(sys.stdout.buffer if name == PIPE else Path(name))
        if existing and (existing.st_dev, existing.st_ino) in self._inputs:
            raise TensorzipError(f"{'standard output' if name == PIPE else name} is an input, and is never overwritten")
        if existing and name != PIPE and not self._force:
            raise TensorzipError(f"{name} already exists; use -f to overwrite it")


def _regular_file(file: Path | BinaryIO | None) -> os.stat_result | None:
    if file is not None:
        with suppress(OSError, ValueError):
            status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
            return status if stat.S_ISREG(status.st_mode) else None
    return None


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
    with io.BufferedWriter(raw) as file:
        yield file

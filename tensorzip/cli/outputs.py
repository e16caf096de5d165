"""The outputs of a command, one of which may be standard output."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import BinaryIO

from tensorzip.archive.writing import outputs
from tensorzip.cli.messages import UsageError, say
from tensorzip.cli.streams import PIPE
from tensorzip.io.atomic import NamedFile, buffered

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

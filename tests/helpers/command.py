"""Running the `tensorzip` command inside the test's own process."""

import contextlib
import io
import os
import sys
import threading
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from tensorzip.cli import main


class Result(NamedTuple):
    status: int
    out: bytes
    errors: list[str]


class Terminal(io.BytesIO):
    def isatty(self):
        return True


class Pipe(io.BytesIO):
    def seekable(self):
        return False

    def seek(self, *_):
        raise io.UnsupportedOperation("seek")

    tell = seek


def run(*arguments, stdin=b"", terminals=(), with_sizes=False):
    """`stdin` arrives through a real pipe, and `terminals` names the streams that pass for one."""
    out, err = (io.TextIOWrapper((Terminal if name in terminals else Pipe)(), "utf-8") for name in ("stdout", "stderr"))
    with _piped(stdin) as pipe:
        source = io.TextIOWrapper(Terminal()) if "stdin" in terminals else pipe
        with mock.patch.multiple(sys, stdin=source, stdout=out, stderr=err):
            try:
                status = main([str(argument) for argument in arguments])
            except SystemExit as stop:
                status = stop.code
    err.flush()
    # Whether kernels get compiled depends on which tests ran before.
    errors = [line for line in err.buffer.getvalue().decode().split("\n") if line and "compiling kernels" not in line]
    errors = [line for line in errors if with_sizes or "smaller than the input" not in line]  # Most inputs are tiny.
    return Result(status, out.buffer.getvalue(), errors)


def succeed(*arguments, **options):
    """The output of a command that must have nothing to complain of."""
    status, out, errors = run(*arguments, **options)
    assert (status, errors) == (0, []), errors
    return out


def fail(*arguments, status=1, **options):
    """The one line of a command that must fail and leave the working folder as it was."""
    before = snapshot()
    result = run(*arguments, **options)
    assert (result.status, len(result.errors)) == (status, 1), result.errors
    assert snapshot() == before
    return result.errors[0]


def snapshot():
    return {path: hash(path.read_bytes()) for path in Path().rglob("*") if path.is_file()}


@contextlib.contextmanager
def _piped(data):
    reader, writer = os.pipe()

    def feed():
        with contextlib.suppress(BrokenPipeError), os.fdopen(writer, "wb") as file:
            file.write(data)

    feeder = threading.Thread(target=feed)
    feeder.start()
    with os.fdopen(reader) as pipe:
        yield pipe
    feeder.join()

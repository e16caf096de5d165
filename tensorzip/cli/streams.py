"""The inputs of a command, with gzip's habits: `-` is a pipe, and one bad file does not stop the rest."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO

from tensorzip.cli.messages import Failures, UsageError
from tensorzip.errors import TensorzipError
from tensorzip.io.identity import Snapshot
from tensorzip.io.streams import is_url, open_path, path_of
from tensorzip.io.urls import Url

PIPE = "-"
SUFFIX = ".tzip"


def label(name: str) -> str:
    return "standard input" if name == PIPE else str(place(name)) if is_url(name) else name


def for_each(
    names: list[str],
    work: Callable[[str], None],
    *,
    if_folder: str | None = "name the files in it",
    lacks_output: bool = False,
) -> Failures:
    """Work on each input that exists. `if_folder` is the advice that refuses a folder, or None to take one."""
    if PIPE in names and sys.stdin.isatty():
        raise UsageError("name a file, or pipe one in")
    if names.count(PIPE) > 1:
        raise UsageError("standard input can be read only once")
    failures = Failures()
    for name in names:
        with failures.blaming(label(name)):
            if name != PIPE:
                check_exists(name, names if lacks_output else ())
                if if_folder and Path(name).is_dir():
                    raise TensorzipError(f"this is a folder; {if_folder}")
            snapshot = Snapshot(read := [locate(name)])
            work(name)
            snapshot.check(read)
    return failures


def check_exists(name: str, inputs: Sequence[str] = ()) -> None:
    """`inputs` are those of a command that was given no -o. A missing second one may have been meant for that."""
    try:
        if isinstance(path := place(name), Path):
            path.stat()
    except FileNotFoundError as error:
        if len(inputs) == 2 and name == inputs[1] and os.path.lexists(inputs[0]):
            raise TensorzipError(f"{error.strerror}; if this is the output, put -o before it") from error
        raise


def place(name: str) -> Path | Url:
    return path_of(name) or Path(name)


def locate(name: str) -> Path | Url | BinaryIO:
    """An input as the library takes it."""
    return sys.stdin.buffer if name == PIPE else place(name)


def reading(name: str) -> AbstractContextManager[BinaryIO]:
    source = locate(name)
    return open_path(source) if isinstance(source, Path | Url) else nullcontext(source)

"""What the commands say on stderr: always one line, whatever a file name or a library's message holds."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from tensorzip import kernels
from tensorzip.cli import progress
from tensorzip.errors import TensorzipError
from tensorzip.io.text import printable
from tensorzip.io.urls import without_secrets

_URL = re.compile(r"\S+://\S*?(?=['\"]?:?(?:\s|$))")


class UsageError(Exception):
    """Arguments that make no sense together."""


def say(message: str) -> None:
    message = _URL.sub(lambda url: without_secrets(url[0]), message)  # It may quote an argument.
    with progress.set_aside():
        print(f"tensorzip: {printable(message)}", file=sys.stderr, flush=True)


def describe(error: Exception, subject: object = None) -> str:
    """The cause of an error in a user's terms, after the name of the file that it concerns."""
    if isinstance(error, OSError) and error.strerror:
        subject, cause = error.filename or subject, error.strerror
    elif isinstance(error, MemoryError):
        cause = "out of memory"
    elif isinstance(error, TensorzipError):
        cause = str(error)
    else:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
    return cause if subject is None or cause.startswith(f"{subject}: ") else f"{subject}: {cause}"


class Failures:
    """The failures of a run that goes on after them, each said as it happens."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def add(self, error: Exception, subject: object = None) -> None:
        self.lines.append(describe(error, subject))
        say(self.lines[-1])

    @contextmanager
    def blaming(self, subject: object) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:  # no later input could be written either
            raise
        except Exception as error:
            self.add(error, subject)

    @property
    def status(self) -> int:
        return 1 if self.lines else 0


@contextmanager
def saying_warnings() -> Iterator[None]:
    """Show a warning as one line, without the source code that Python would add."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        yield


@contextmanager
def explaining_compilation() -> Iterator[None]:
    """Say once why the run is slow, if a kernel has to be compiled."""
    said = False

    def explain(_kernel: str) -> None:
        from tensorzip.kernels.runtime import store  # not sooner, as it imports LLVM

        nonlocal said
        if not said:
            kept = "they are cached for the next"
            lost = "to keep them for the next, set TENSORZIP_CACHE_DIR to a folder that can be written"
            say(f"compiling kernels for this machine, so this run is slow; {kept if store.writable_folder() else lost}")
        said = True

    kernels.compile_listeners.append(explain)
    try:
        yield
    finally:
        kernels.compile_listeners.remove(explain)

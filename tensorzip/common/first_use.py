"""Keeping imports and compilation out of the way of signals."""

import sys
import threading
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from queue import SimpleQueue
from types import ModuleType
from typing import Any, TypeVar

Result = TypeVar("Result")


def off_the_main_thread(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function that holds locks or leaves things half made, such as an import, where no signal handler runs.

    A handler that calls us again then waits for it, and Ctrl-C leaves no lock held and is not lost inside LLVM.
    """
    if threading.get_ident() != threading.main_thread().ident or sys.is_finalizing():
        return function(*arguments)
    outcome: SimpleQueue[tuple[Result] | BaseException] = SimpleQueue()

    def call() -> None:
        try:
            outcome.put((function(*arguments),))
        except BaseException as error:
            outcome.put(error)

    try:
        threading.Thread(target=call, name="tensorzip-loading").start()
    except RuntimeError:  # No new threads, as at exit.
        return function(*arguments)
    if isinstance(found := outcome.get(), BaseException):
        raise found
    return found[0]


def import_submodule(package: str, name: str) -> ModuleType:
    """For a package's `__getattr__`."""
    if name.startswith("__") or not find_spec(f"{package}.{name}"):
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return off_the_main_thread(import_module, f"{package}.{name}")

"""Imports, compilation and cached properties wait for a first use. This keeps them clear of signals and forks."""

import _imp
import functools
import os
import sys
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

Result = TypeVar("Result")

linking = threading.RLock()  # Held while a kernel is compiled or linked.
_PATIENCE_SECONDS = 60  # An import may be waiting for one that the forking thread has itself begun.

if TYPE_CHECKING or sys.version_info >= (3, 12):
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property[Result]):
        """Without the lock that Python 3.11 shares among instances, and that a fork can inherit."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))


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


def _is_importing_for_us(frame: FrameType | None) -> bool:
    packages = set()
    while frame:
        packages.add(str(frame.f_globals.get("__name__")).partition(".")[0])
        frame = frame.f_back
    return "tensorzip" in packages and not packages.isdisjoint(("importlib", "_frozen_importlib"))


def _hold_still() -> None:
    """A child would inherit another thread's import half done, with its locks held for ever. So a fork waits."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        linking.acquire()
        _imp.acquire_lock()  # No import can begin now, but nor can one finish.
        others = (frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident())
        if not any(map(_is_importing_for_us, others)) or time.monotonic() > deadline:
            return
        _carry_on()
        time.sleep(0.001)


def _carry_on() -> None:
    _imp.release_lock()
    linking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_still, after_in_parent=_carry_on, after_in_child=_carry_on)

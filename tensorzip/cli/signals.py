"""Ending on Ctrl-C, `kill` or a closed terminal, with no temporary file left behind."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn

from tensorzip.cli.messages import say
from tensorzip.io import atomic

_FATAL = [signal.Signals[name] for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Terminated(KeyboardInterrupt):
    """Its argument is the signal's number."""


@contextmanager
def unwinding() -> Iterator[None]:
    """Make the signals that would end the process at once raise, as Ctrl-C does."""
    with ExitStack() as restore:
        restore.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
        sys.unraisablehook = _stop_if_interrupted
        for number in _FATAL if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) == signal.SIG_DFL:  # one that nohup ignores stays ignored
                restore.callback(signal.signal, number, signal.signal(number, _terminate))
        yield


def report(interruption: KeyboardInterrupt) -> int:
    """Say what happened, and return the status that a shell gives a program ended by that signal."""
    number = interruption.args[0] if isinstance(interruption, _Terminated) else signal.SIGINT
    with suppress(OSError):  # the terminal may be gone
        say("interrupted" if number == signal.SIGINT else "terminated")
    return 128 + int(number)


def _terminate(number: int, _frame: object) -> NoReturn:
    raise _Terminated(number)


def end_now(interruption: KeyboardInterrupt) -> NoReturn:
    """Without waiting for a kernel that is being compiled, or for a reader of our output that has stalled."""
    atomic.discard_unfinished()
    os._exit(report(interruption))


def _stop_if_interrupted(unraisable: "sys.UnraisableHookArgs") -> None:
    """A signal can land in a finalizer or in a callback from C, where Python would print it and carry on."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        end_now(unraisable.exc_value)
    sys.__unraisablehook__(unraisable)

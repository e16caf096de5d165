"""Work that Ctrl-C must not cut short."""

import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any


def run_uninterrupted(work: Callable[[], object]) -> None:
    """Python's handlers of signals wait until `work` has ended. They run in the main thread, so no other need care."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers: dict[int, Any] = {n: found for n in signal.valid_signals() if callable(found := signal.getsignal(n))}
    is_working = False

    def postpone(number: int, frame: Any) -> None:
        if is_working:
            afterwards.callback(handlers[number], number, frame)
        else:
            handlers[number](number, frame)

    with ExitStack() as afterwards, ExitStack() as restoring:
        for number, handler in handlers.items() if is_main else ():
            restoring.callback(signal.signal, number, handler)
            signal.signal(number, postpone)
        try:
            is_working = True
            work()
        finally:
            is_working = False

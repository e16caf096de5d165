"""A save in a thread of its own. Its failure is raised by whoever waits for it, or else fails the program."""

import atexit
import ctypes
import functools
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from tensorzip.common.machine import libc

_POLL_SECONDS = 0.05  # For a second waiter, such as a signal handler.

_jobs: dict["Job", object] = {}  # Those under way, and those whose failure nobody has seen, each with its owner.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_jobs.clear)  # They are the parent's.


class Job:
    """`Thread.join` cannot serve: once Ctrl-C has interrupted it, it takes the thread for finished."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._unclaimed = [work]  # Popped either by the thread, or by a start that was interrupted.
        self._signal: SimpleQueue[None] = SimpleQueue()
        self._is_done = False
        self.failure: BaseException | None = None

    def run(self) -> None:
        if work := self.claim():
            try:
                work()
            except BaseException as error:
                self.failure = error
            del work
            self.end()

    def claim(self) -> Callable[[], None] | None:
        with suppress(IndexError):
            return self._unclaimed.pop()
        return None

    def end(self) -> None:
        if self.failure is None:
            _jobs.pop(self, None)
        self._is_done = True
        self._signal.put(None)

    def join(self) -> None:
        while not self._is_done:
            with suppress(Empty):
                self._signal.get(timeout=_POLL_SECONDS)


def start(owner: object, work: Callable[[], None]) -> None:
    if not threading.main_thread().is_alive():  # The program is ending, and may wait for no new thread.
        work()
        return
    _watch_the_end(os.getpid())
    job = Job(work)
    try:
        _jobs[job] = owner
        threading.Thread(target=job.run, name="tensorzip-checkpoint", daemon=False).start()
    except BaseException:
        if job.claim():
            job.end()
        raise


def wait(owner: object) -> None:
    while job := next((job for job, its_owner in _jobs.copy().items() if its_owner is owner), None):
        job.join()
        if job.failure and job in _jobs:
            del _jobs[job]  # No call lies between this and the raising, so Ctrl-C cannot.
            raise job.failure


@functools.cache
def _watch_the_end(process: int) -> None:
    with suppress(AttributeError, RuntimeError):
        # fsspec's stores need executors. Hooks run in reverse, so ours must be registered after the one that ends them.
        import concurrent.futures.thread  # noqa: F401

        threading._register_atexit(_join_all)  # type: ignore[attr-defined]
    if (multiprocessing := sys.modules.get("multiprocessing")) and multiprocessing.parent_process():
        from multiprocessing.util import Finalize  # Such a child may end without running `atexit`.

        Finalize(None, _report_failures, (os._exit,), exitpriority=-sys.maxsize)
    else:
        atexit.register(_report_failures, _exit_later)


def _join_all() -> None:
    for job in _jobs.copy():
        job.join()


def _report_failures(end: Callable[[int], object]) -> None:
    _join_all()
    if failures := [job.failure for job in _jobs.copy() if job.failure]:
        _jobs.clear()
        with suppress(AttributeError, OSError, ValueError):  # The streams may be gone.
            for failure in failures:
                traceback.print_exception(failure)
            sys.stderr.flush()
            sys.stdout.flush()
        end(1)


def _exit_later(status: int) -> None:
    """An exit handler cannot set the status. One of C's can, once Python has run the others and closed its files."""
    if register := getattr(libc, "__cxa_atexit", None):
        register(libc._exit, ctypes.c_void_p(status), None)
    else:
        os._exit(status)

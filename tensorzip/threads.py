"""A fork-safe thread pool for kernels that release the GIL."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeAlias, TypeVar

from tensorzip import arguments

Item = TypeVar("Item")
Result = TypeVar("Result")
_Consume: TypeAlias = Callable[[Result], object] | None

MAX_THREADS = 256
# How many finished results may wait for an earlier one. It bounds the memory in flight, and hides a slow item.
_LEAD, _LEAD_PER_THREAD = 16, 2


def _new_pool() -> None:
    global _pool, _lending, _lent
    _lending, _lent = threading.Lock(), 0
    _pool = ThreadPoolExecutor(MAX_THREADS, "tensorzip")  # It starts threads only as they are needed.


_pool: ThreadPoolExecutor
_lending: threading.Lock
_lent: int  # Helpers that are at work for calls that left the number of threads to us.
_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)  # A child has none of its parent's threads.


def check(threads: Any) -> int | None:
    return None if threads is None else min(arguments.integer("threads", threads, 1), MAX_THREADS)


def default_count() -> int:
    """TENSORZIP_NUM_THREADS; or else the cores that we may run on, capped by OMP_NUM_THREADS as Dask sets it."""
    if chosen := os.environ.get("TENSORZIP_NUM_THREADS", "").strip():
        if not chosen.isdecimal() or int(chosen) < 1:
            raise ValueError(f"TENSORZIP_NUM_THREADS must be a whole number above 0, not {chosen!r}")
        return min(int(chosen), MAX_THREADS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, (cap.isdecimal() and int(cap)) or MAX_THREADS)


def run(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    count: int,
    threads: int | None,
    consume: _Consume[Result] = None,
) -> None:
    """Call `work` on about `count` items in parallel, and `consume` on the results, one at a time and in order."""
    if threads == 1 or count <= 1:
        _run_here(work, items, consume)
    elif threads:
        _run_with(min(threads, count) - 1, work, items, consume)
    else:
        with _idle_cores(count - 1) as helpers:
            _run_with(helpers, work, items, consume)


@contextlib.contextmanager
def _idle_cores(wanted: int) -> Iterator[int]:
    """Calls from several threads at once, as Zarr makes them, share the cores instead of each taking them all."""
    global _lent
    with (lending := _lending):
        taken = max(0, min(wanted, default_count() - 1 - _lent))
        _lent += taken
    try:
        yield taken
    finally:
        if lending is _lending:  # Otherwise this is a forked child, which has started a new count.
            with lending:
                _lent -= taken


def _run_here(work: Callable[[Item], Result], items: Iterable[Item], consume: _Consume[Result]) -> None:
    for item in items:
        result = work(item)
        if consume:
            consume(result)


def _run_with(helpers: int, work: Callable[[Item], Result], items: Iterable[Item], consume: _Consume[Result]) -> None:
    if not helpers:
        _run_here(work, items, consume)
        return
    job = _Job(work, items, consume, _LEAD + _LEAD_PER_THREAD * (helpers + 1))
    try:
        with contextlib.suppress(RuntimeError):  # No new threads, as at exit: the caller does it all.
            for _ in range(helpers):
                _pool.submit(job.help)
        job.take_part()
        job.wait_for_helpers()
    except BaseException as interruption:
        job.fail(interruption)
        job.wait_for_helpers()
    job.finish()


class _Job(Generic[Item, Result]):
    """Items that any number of threads work through. Whoever finishes the next result in line consumes it."""

    def __init__(
        self,
        work: Callable[[Item], Result],
        items: Iterable[Item],
        consume: _Consume[Result],
        lead: int,
    ) -> None:
        self._work, self._items, self._consume, self._lead = work, enumerate(items), consume, lead
        self._taking = threading.Lock()
        self._progress = threading.Condition(threading.Lock())
        self._waiting: dict[int, Result] = {}
        self._next_in_line = 0
        self._helpers = 0
        self._open = True
        self._error: BaseException | None = None

    def help(self) -> None:
        with self._progress:
            if not self._open:
                return
            self._helpers += 1
        self.take_part()
        with self._progress:
            self._helpers -= 1
            self._progress.notify_all()

    def take_part(self) -> None:
        try:
            while self._error is None:
                with self._taking:
                    taken = next(self._items, None)
                if taken is None:
                    return
                result = self._work(taken[1])
                if self._consume:
                    self._deliver(taken[0], result, self._consume)
        except BaseException as error:
            self.fail(error)

    def _deliver(self, number: int, result: Result, consume: Callable[[Result], object]) -> None:
        with self._progress:
            if number != self._next_in_line:
                self._waiting[number] = result
                self._progress.wait_for(lambda: number < self._next_in_line + self._lead or self._error)
                return
        while self._error is None:
            consume(result)
            with self._progress:
                self._next_in_line += 1
                self._progress.notify_all()
                if self._next_in_line not in self._waiting:
                    return
                result = self._waiting.pop(self._next_in_line)

    def fail(self, error: BaseException) -> None:
        with self._progress:
            self._error = self._error or error
            self._progress.notify_all()

    def wait_for_helpers(self) -> None:
        """Wait for those at work, and turn away any that have yet to start."""
        with self._progress:
            self._open = False
            self._progress.wait_for(lambda: not self._helpers)

    def finish(self) -> None:
        # The pool may hold this job a little longer, and the caller's buffers must be free to close before then.
        del self._work, self._items, self._consume, self._waiting
        try:
            if self._error is not None:
                raise self._error
        finally:
            self._error = None  # Its traceback leads back here, and such a cycle would keep them too.

"""A thread pool for kernels that release the GIL. It survives a fork, a signal at any moment, and the main thread.

The caller deals out the items, consumes the results and works too, so it never depends on a helper that has not
started. There are no locks, as a signal could leave one held: threads meet only in `SimpleQueue`, which is reentrant.
`ThreadPoolExecutor` cannot serve: a handler that saves during `submit` deadlocks, and Ctrl-C can corrupt its locks.
"""

import _thread
import contextlib
import os
import time
from collections.abc import Callable, Iterable
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeAlias, TypeVar

from tensorzip.common import arguments, float_modes, machine

Item = TypeVar("Item")
Result = TypeVar("Result")
_Consume: TypeAlias = Callable[[Result], object] | None
_Inbox: TypeAlias = "SimpleQueue[_Job[Any, Any]]"

MAX_THREADS = 256
# How many items may be dealt out at once. With results to keep in order, it bounds the memory in flight.
_WINDOW, _WINDOW_PER_THREAD, _WINDOW_WITHOUT_RESULTS = 12, 2, 512
_IDLE_SECONDS = 2.0  # Then a helper ends, and its scratch memory is freed.
_GRACE_SECONDS = 1.0  # After an interruption a helper may be stuck in a read, so it is not waited for longer.

_idle: list[_Inbox] = []
_borrowed: dict["_Job[Any, Any]", int] = {}  # Cores in use by each running call that left the count to us.


def _forget_the_parents_threads() -> None:
    _idle.clear()
    _borrowed.update(dict.fromkeys(_borrowed, 0))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_threads)


def check(threads: Any) -> int | None:
    return None if threads is None else min(arguments.integer("threads", threads, 1), MAX_THREADS)


def default_count() -> int:
    """TENSORZIP_NUM_THREADS; or else the cores that we may use, capped by OMP_NUM_THREADS as Dask sets it."""
    if chosen := os.environ.get("TENSORZIP_NUM_THREADS", "").strip():
        if not chosen.isdecimal() or int(chosen) < 1:
            raise ValueError(f"TENSORZIP_NUM_THREADS must be a whole number above 0, not {chosen!r}")
        return min(int(chosen), MAX_THREADS)
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(machine.cores(), (cap.isdecimal() and int(cap)) or MAX_THREADS)


def run(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    count: int,
    threads: int | None,
    consume: _Consume[Result] = None,
    window: int = _WINDOW,
) -> None:
    """Call `work` on about `count` items in parallel, and `consume` on the results, in order and in this thread."""
    if threads == 1 or count <= 1:
        for item in items:
            result = work(item)
            if consume:
                consume(result)
        return

    global _idle
    job = _Job(work)
    helpers: list[_Inbox] = []
    _borrowed[job] = 0
    try:
        with contextlib.suppress(RuntimeError):  # No new threads, as at exit: the caller does it all.
            for _ in range(min(threads, count) - 1 if threads else _borrow_cores(job, count - 1)):
                helpers.append(_hire())
                helpers[-1].put(job)
        window = window + _WINDOW_PER_THREAD * len(helpers) if consume else _WINDOW_WITHOUT_RESULTS
        job.lead(items, consume, window if helpers else 1)
    except BaseException as error:
        job.abandon(None if isinstance(error, Exception) else _GRACE_SECONDS)
        raise
    finally:
        # Python runs signal handlers after a call, so the only call comes last.
        job.work = None
        del _borrowed[job]
        _idle += helpers
        job.tasks.put(None)


def _borrow_cores(job: "_Job[Any, Any]", wanted: int) -> int:
    """Calls from several threads at once, as Zarr makes them, share the cores instead of each taking them all."""
    spare = default_count() - 1
    claim = _borrowed[job] = min(wanted, spare)  # Claimed before counting, so that a race cannot take too many.
    taken = _borrowed[job] = max(0, min(claim, spare + claim - sum(list(_borrowed.values()))))
    return taken


def _hire() -> _Inbox:
    try:
        return _idle.pop()
    except IndexError:
        inbox: _Inbox = SimpleQueue()
        _thread.start_new_thread(_serve, (inbox,))  # `Thread.start` waits on a lock.
        return inbox


def _serve(inbox: _Inbox) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS).help()
        except Empty:
            with contextlib.suppress(ValueError):  # It has just been hired.
                _idle.remove(inbox)
                return


class _Job(Generic[Item, Result]):
    """Numbered items on their way to the threads, and numbered results on their way back."""

    def __init__(self, work: Callable[[Item], Result]) -> None:
        self.work: Callable[[Item], Result] | None = work  # None once the call is over.
        self.tasks: SimpleQueue[tuple[int, Item] | None] = SimpleQueue()
        self._outcomes: SimpleQueue[tuple[int, Result] | BaseException | None] = SimpleQueue()
        self._at_work: set[int] = set()

    def lead(self, items: Iterable[Item], consume: _Consume[Result], window: int) -> None:
        tasks, dealt, finished = enumerate(items), 0, 0
        early: dict[int, Result] = {}
        while True:
            while dealt - finished < window and (task := next(tasks, None)):
                self.tasks.put(task)
                dealt += 1
            if finished == dealt:
                return
            number, result = self._next_result()
            if consume is None:
                finished += 1
                continue
            early[number] = result
            del result
            while finished in early:
                consume(early.pop(finished))
                finished += 1

    def _next_result(self) -> tuple[int, Result]:
        """A helper's if one is ready; or else our own, as long as there are tasks."""
        outcome: tuple[int, Result] | BaseException | None
        outcome = self._attempt(self._spare_task()) if self._outcomes.empty() else None
        while outcome is None:
            outcome = self._outcomes.get()
        if isinstance(outcome, tuple):
            return outcome
        try:
            raise outcome
        finally:
            del outcome  # Its traceback leads back here, and that cycle would keep the caller's buffers.

    def _spare_task(self) -> tuple[int, Item] | None:
        try:
            return self.tasks.get_nowait()
        except Empty:
            return None

    def _attempt(self, task: tuple[int, Item] | None) -> tuple[int, Result] | None:
        work = self.work
        return None if task is None or work is None else (task[0], work(task[1]))

    @float_modes.standard
    def help(self) -> None:
        while self._help_once(self.tasks.get()):
            pass
        self.tasks.put(None)  # For the next helper.

    def _help_once(self, task: tuple[int, Item] | None) -> bool:
        self._at_work.add(me := _thread.get_ident())
        outcome: list[tuple[int, Result] | BaseException | None] = []
        try:
            outcome.append(self._attempt(task))
        except BaseException as error:
            self.work = None
            outcome.append(error)
        has_more, task = task is not None, None  # Nothing of the caller's is held once it may return.
        self._at_work.discard(me)
        self._outcomes.put(outcome.pop())
        return has_more

    def abandon(self, patience: float | None) -> None:
        """Drop what is left, and wait for the items in hand: they write to the caller's buffers."""
        self.work = None
        while self._spare_task():
            pass
        deadline = None if patience is None else time.monotonic() + patience
        with contextlib.suppress(Empty):
            while self._at_work or not self._outcomes.empty():
                self._outcomes.get(timeout=deadline and max(0, deadline - time.monotonic()))

"""Compiling every CPU kernel into the cache, ahead of its first use."""

import multiprocessing
import signal
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tensorzip.backend import threads
from tensorzip.errors import TensorzipError
from tensorzip.kernels import compile_listeners, cpu, signatures
from tensorzip.kernels.support import cache

_MOST_PROCESSES = 8


class Outcome(NamedTuple):
    folder: Path
    compiled: int
    found: int  # In the cache already.


def compile_all(processes: int | None) -> Outcome:
    """Numba compiles one function at a time, so this takes processes and not threads."""
    folder = cache.writable_folder()
    if folder is None:
        places = " or ".join(str(folder.parent) for folder in cache.folders())
        raise TensorzipError(f"compiled kernels cannot be written to {places}; set TENSORZIP_CACHE_DIR to a folder")
    rows = [row for row in signatures.ROWS if row.kernel != "crc.crc32" or cpu.crc.IS_FASTER]  # Or it cannot compile.
    with _workers(min(processes or threads.default_count(), _MOST_PROCESSES)) as pool:
        with _ctrl_c_held_back():
            tasks = [pool.submit(_compile, row) for row in rows]  # This starts the workers.
        compiled = sum(task.result() for task in tasks)
    return Outcome(folder, compiled, sum(len(row.choices.split()) for row in rows) - compiled)


@contextmanager
def _workers(count: int) -> Iterator[ProcessPoolExecutor]:
    """Processes that leave Ctrl-C to us, and that are ended at once if we stop early."""
    others = set(multiprocessing.active_children())
    spawning = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(count, spawning, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        try:
            yield pool
        except BrokenExecutor as error:
            raise TensorzipError("a compiling process was killed; if memory is short, use -T 1") from error
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            raise


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """A new process inherits the mask, which covers it until it has run far enough to ignore the signal."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _compile(row: signatures.Row) -> int:
    module, name = row.kernel.split(".")
    compiled: list[str] = []
    compile_listeners[:] = [compiled.append]
    for signature in row.signatures():
        getattr(getattr(cpu, module), name).compile(signature)
    return len(compiled)

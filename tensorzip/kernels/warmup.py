"""Compiling every CPU kernel ahead of its first use: into the cache, or as a script, into the package being built."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from tensorzip.backend import threads
from tensorzip.errors import TensorzipError
from tensorzip.kernels.decorators import Kernel
from tensorzip.kernels.runtime import sources, store, targets
from tensorzip.kernels.runtime.overloads import Overload

_MOST_PROCESSES = 8


class Outcome(NamedTuple):
    folder: Path
    compiled: int
    found: int  # In the package or in the cache already.


def overloads_for(target: targets.Target) -> list[Overload]:
    """All that can be compiled for processors of this kind."""
    return [
        each
        for kernel in _kernels()
        for each in kernel.overloads
        if target.architecture == "x86_64" or not each.features
    ]


def _kernels() -> Iterator[Kernel]:
    for path in sources.modules_with(b"\n@kernel("):
        module = import_module(".".join(path.relative_to(sources.PACKAGE.parent).with_suffix("").parts))
        found = (each for each in vars(module).values() if isinstance(each, Kernel))
        yield from (kernel for kernel in found if kernel.routine.py_func.__module__ == module.__name__)


def runnable() -> list[Overload]:
    host = targets.host()
    return [each for each in overloads_for(host) if not host.lacks(host.with_features(each.features))]


def compile_all(processes: int | None) -> Outcome:
    """Whatever this machine would otherwise compile at a first call."""
    wanted = runnable()
    missing = [overload for overload in wanted if not store.find(overload)]
    folder = store.writable_folder() if missing or not all(map(store.find_prebuilt, wanted)) else store.PREBUILT
    if folder is None and missing:
        places = " or ".join(map(str, store.cache_folders()))
        raise TensorzipError(f"compiled kernels cannot be written to {places}; set TENSORZIP_CACHE_DIR to a folder")
    _in_processes(_compile, missing, processes)
    return Outcome(folder or store.cache_folders()[0], len(missing), len(wanted) - len(missing))


def prebuild(folder: Path) -> None:
    """Bring a package's objects up to date. They are for the baseline, whatever this machine is."""
    slots = {overload: store.prebuilt(overload, folder) for overload in overloads_for(targets.baseline())}
    for path in set(folder.glob("*")) - {slot.path for slot in slots.values()}:
        path.unlink()
    _in_processes(partial(_prebuild, folder), [overload for overload, slot in slots.items() if not slot.read()], None)


def kernel_of(overload: Overload) -> Kernel:
    kernel: Kernel = getattr(import_module(overload.module), overload.function)
    return kernel


def _compile(overload: Overload) -> None:
    kernel_of(overload).compile(overload)


def _prebuild(folder: Path, overload: Overload) -> None:
    code = build(overload, store.prebuilt_target(overload))
    store.prebuilt(overload, folder).write(code)


def build(overload: Overload, target: targets.Target) -> bytes:
    """Object code for any target. Each of the two stages is skipped if the build cache has its result."""
    from tensorzip.kernels.compiler import objects

    kernel = kernel_of(overload)  # First, since its sources are read as it is imported.

    def emit() -> bytes:
        bitcode = _through_build_cache(overload, None, lambda: objects.lower(kernel.numba_type, overload))
        return objects.emit(bitcode, overload, target)

    return _through_build_cache(overload, target, emit)


def _through_build_cache(overload: Overload, target: targets.Target | None, make: Callable[[], bytes]) -> bytes:
    """TENSORZIP_BUILD_CACHE names a folder that builds share, whichever copy of the sources they start from."""
    import numba

    if not (folder := os.environ.get("TENSORZIP_BUILD_CACHE")):
        return make()
    slot = store.in_build_cache(overload, target, numba.__version__, Path(folder))
    if not (result := slot.read()):
        slot.write(result := make())
    return result


def _in_processes(work: Callable[[Overload], None], overloads: list[Overload], processes: int | None) -> None:
    """Numba compiles one function at a time, so this takes processes and not threads."""
    with _workers(min(processes or threads.default_count(), _MOST_PROCESSES)) as pool:
        with _ctrl_c_held_back():
            tasks = [pool.submit(work, overload) for overload in overloads]  # This starts the workers.
        for task in tasks:
            task.result()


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


if __name__ == "__main__":
    prebuild(Path(sys.argv[1]) if sys.argv[1:] else store.PREBUILT)

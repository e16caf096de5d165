"""Running cases in a child process under caps, so that a crash or a hang is a finding like any other."""

import mmap
import multiprocessing
import os
import resource
import signal
import traceback
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from fuzzing.cases import Call, Case, Seed
from tensorzip import TensorzipError
from tensorzip.kernels import compile_listeners

MEMORY_BYTES = 200_000_000  # Of address space, beyond what the process has before its first case.
CPU_SECONDS = 1
WAITING_SECONDS = 120
_PENDING, _RESULT, _REFUSAL, _FAULT = range(4)


class Fault(NamedTuple):
    kind: str  # What went wrong and where, which is the same for each instance.
    message: str


def warm_up(seeds: Sequence[Seed], calls: Sequence[Call]) -> None:
    """Import and compile before the caps apply. A seed that no call accepts would test next to nothing."""
    for number, seed in enumerate(seeds):
        data, is_accepted = seed.join(seed.parts), False
        for call in calls:
            with suppress(TensorzipError):
                call(data)
                is_accepted = True
        assert is_accepted, f"seed {number} is refused before it is changed"


def run(cases: Sequence[Case]) -> tuple[Counter[str], dict[int, Fault]]:
    """The count of each outcome, and the faults by the number of their case."""
    outcomes, faults = mmap.mmap(-1, len(cases)), {}  # A byte for each case, shared with the child.
    while (first := outcomes.find(bytes([_PENDING]), 0)) >= 0:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=_work, args=(cases, first, outcomes, sender))
        child.start()
        sender.close()
        with receiver, suppress(EOFError):
            while True:
                faults.update(receiver.recv())
        child.join()
        assert child.exitcode is not None and child.exitcode <= 0, "the fuzzer itself failed"
        if child.exitcode:
            number, cause = outcomes.find(bytes([_PENDING]), 0), signal.Signals(-child.exitcode)
            kind = "hang" if cause in (signal.SIGPROF, signal.SIGALRM) else "crash"
            outcomes[number], faults[number] = _FAULT, Fault(f"{kind} in {cases[number].call.__name__}", cause.name)
    codes = {"result": _RESULT, "refusal": _REFUSAL, "fault": _FAULT}
    return Counter({name: outcomes[:].count(code) for name, code in codes.items()}), faults


def _work(cases: Sequence[Case], first: int, outcomes: mmap.mmap, sender: Connection) -> None:
    compiled: list[str] = []
    compile_listeners.extend([compiled.append, _lift_caps])
    quiet, loud = os.open(os.devnull, os.O_WRONLY), os.dup(2)
    _cap_memory()
    for number in range(first, len(cases)):
        case = cases[number]
        data = case.data()
        os.dup2(quiet, 2)  # libtiff and libpng complain from C.
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # Neither signal is handled, so even a kernel is stopped.
        signal.alarm(WAITING_SECONDS)
        try:
            case.call(data)
            outcomes[number] = _RESULT
        except TensorzipError:
            outcomes[number] = _REFUSAL
        except Exception as error:
            outcomes[number] = _FAULT
            sender.send({number: _fault_of(error)})
        signal.setitimer(signal.ITIMER_PROF, 0)
        os.dup2(loud, 2)
        if compiled:
            compiled.clear()
            _cap_memory()


def _cap_memory() -> None:
    used = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (used + MEMORY_BYTES, resource.getrlimit(resource.RLIMIT_AS)[1]))


def _lift_caps(kernel: str) -> None:
    """For a case that is the first to need some kernel: compiling takes more than either cap allows."""
    signal.setitimer(signal.ITIMER_PROF, 0)
    resource.setrlimit(resource.RLIMIT_AS, (resource.getrlimit(resource.RLIMIT_AS)[1],) * 2)


def _fault_of(error: Exception) -> Fault:
    frames = traceback.extract_tb(error.__traceback__)
    last = next((frame for frame in reversed(frames) if "/tensorzip/" in frame.filename), frames[-1])
    return Fault(f"{type(error).__name__} at {Path(last.filename).name}:{last.lineno}", ascii(str(error)[:200]))

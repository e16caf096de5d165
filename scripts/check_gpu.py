"""Run every CUDA kernel at full size, check it against the CPU, and print its throughput beside the CPU's and a copy's.

It needs the cuda extra and about 4 GB of GPU memory. The exit status is 0 only if every result agrees.
"""

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np
from gpu_cases import Case, all_cases
from numba import cuda

import tensorzip as tz
from tensorzip import backend
from tensorzip.backend.gpu import Gpu, Place
from tensorzip.cli.commands import backends


def best_seconds(call: Callable[[], Any], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        call()
        cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def kernel_seconds(call: Callable[[], Any]) -> float:
    """The GPU's own time for a call's launches, without the transfers, the allocations and the host's share."""
    spans, launch = [], Gpu.launch

    def timed_launch(*arguments: Any) -> None:
        start, end = cuda.event(), cuda.event()
        start.record()
        launch(*arguments)
        end.record()
        spans.append((start, end))

    with patch.object(Gpu, "launch", timed_launch):
        call()
    cuda.synchronize()
    return sum(start.elapsed_time(end) for start, end in spans) / 1000


def check(case: Case, rounds: int) -> bool:
    on_gpu = [Place().upload(array).value for array in case.arrays]  # `cuda.to_device` refuses bfloat16.
    nbytes = sum(array.nbytes for array in case.arrays)
    source, target = cuda.device_array(nbytes, np.uint8), cuda.device_array(nbytes, np.uint8)

    def gpu_call() -> Any:
        return case.call(*on_gpu, backend="cuda")

    def cpu_call() -> Any:
        return case.call(*case.arrays, backend="cpu")

    agrees = case.agrees(gpu_call(), cpu_call())  # This also compiles both.
    kernels, call = min(kernel_seconds(gpu_call) for _ in range(rounds)), best_seconds(gpu_call, rounds)
    cpu, copy = best_seconds(cpu_call, min(rounds, 2)), best_seconds(lambda: target.copy_to_device(source), rounds)
    rates = "".join(
        f"{nbytes / seconds / 1e9:10.4g}" if seconds > 0 else f"{'-':>10}" for seconds in (kernels, call, cpu, copy)
    )
    print(f"{case.name:46}{'agrees' if agrees else 'DIFFERS':8}{rates}{cpu / call:10.3g}", flush=True)
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold one of these")
    parser.add_argument("--small", action="store_true", help="use the tests' sizes, which the simulator can run")
    arguments = parser.parse_args()
    try:
        backend.check("cuda")
    except tz.BackendError as error:
        sys.exit(str(error))
    for name, finding in backends.machine().items():
        print(f"{name:8} {finding}")
    print(
        f"\n{'GB/s':54}" + "".join(f"{title:>10}" for title in ("kernels", "GPU call", "CPU call", "copy", "GPU/CPU"))
    )
    verdicts = []
    for case in all_cases(full=not arguments.small):
        if not arguments.words or any(word in case.name for word in arguments.words):
            try:
                verdicts.append(check(case, rounds=1 if arguments.small else 5))
            except tz.TensorzipError as error:
                verdicts.append(False)
                print(f"{case.name:46}FAILS: {error}", flush=True)
    if not verdicts:
        sys.exit(f"no case's name holds any of {arguments.words}")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())

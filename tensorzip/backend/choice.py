"""The one place that decides where kernels run."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from tensorzip.backend.gpu import Gpu, Place, driver
from tensorzip.common import arguments, machine
from tensorzip.errors import BackendError, TensorzipError, warn

Result = TypeVar("Result")

BACKENDS = ("auto", "cpu", "cuda")
NEVER = math.inf

# The least work for which data in host memory goes to a GPU. Each is about a second of one core, which should repay
# starting CUDA and the transfers. A job that the CPU does about as fast as the bus carries its data never goes.
THRESHOLDS: dict[str, tuple[float, str]] = {
    "Sub filter": (NEVER, "bytes"),
    "weights decoding": (NEVER, "bytes"),
    "block averaging": (NEVER, "pixels"),
    "block decoding": (1e9, "pixels times passes"),
    "block search": (1e9, "comparisons"),
    "fractal decoding": (1e9, "pixels times passes"),
    "fractal search": (7.5e5, "pixels"),
    "k-means": (4e7, "pixels"),
    "NeuQuant": (1e7, "samples, in 32 images or more"),
    "remapping": (2e8, "pixels"),
}


class Job(NamedTuple):
    """Work that has kernels for both backends."""

    name: str  # Its row of THRESHOLDS.
    agrees: Callable[[Gpu], bool]  # Whether the two give the same for a tiny input.


_reported: set[str] = set()


def check(backend: Any) -> str:
    """A `backend=` argument, with "auto" replaced by TENSORZIP_BACKEND. "cuda" is refused if there is no GPU to use."""
    name = arguments.choice("backend", backend, BACKENDS)
    if name == "auto" and (default := machine.getenv(b"TENSORZIP_BACKEND")):
        name = arguments.choice("TENSORZIP_BACKEND", os.fsdecode(default), BACKENDS)
    if name == "cuda" and (problem := driver.problem()):
        choice = "TENSORZIP_BACKEND=cuda" if backend == "auto" else "backend='cuda'"
        raise BackendError(f"{choice} cannot run here: {problem.reason}")
    return name


def run(
    job: Job,
    backend: Any,
    place: Place | None,
    work: float,
    on_gpu: Callable[[Gpu], Result],
    on_cpu: Callable[[], Result],
) -> Result:
    """Do a job where it is best done. `place` is where its data is, or None for the host."""
    if not is_for_gpu(job, backend, place, work):
        return on_cpu()
    place = place or Place()
    topic, reason = job.name, distrust(job, place.number)
    if reason is None:
        try:
            with place.entered():
                return on_gpu(Gpu(place))
        except (TensorzipError, TypeError, ValueError):  # The input is at fault, on any backend.
            raise
        except Exception as error:  # Each library has its own classes for a full or a lost GPU.
            topic, reason = type(error).__name__, f"{job.name} failed on the GPU: {_one_line(error)}"
    if check(backend) == "cuda":
        raise BackendError(f"backend='cuda' cannot run here: {reason}")
    _report(topic, reason)
    return on_cpu()


def is_for_gpu(job: Job, backend: Any, place: Place | None, work: float) -> bool:
    """Whether `run` would try the GPU."""
    if (backend := check(backend)) != "auto":
        return bool(backend == "cuda")
    if (place is None and work < THRESHOLDS[job.name][0]) or driver.is_simulated():
        return False
    problem = driver.problem()
    if problem and (problem.is_fault or place is not None):
        _report(problem.reason, problem.reason)
    return problem is None


def distrust(job: Job, number: int | None) -> str | None:
    """Why a job's kernels must not be used on a device, or None if they have shown that they work there."""
    try:
        return _self_check(job, number)
    except Exception as error:  # Not remembered: memory that is full now may be free later.
        return f"{job.name} could not be tried on the GPU: {_one_line(error)}"


@functools.cache
def _self_check(job: Job, number: int | None) -> str | None:
    place = Place(number=number)
    try:
        with place.entered():
            return None if job.agrees(Gpu(place)) else f"{job.name} gives wrong results on this GPU"
    except Exception as error:
        if isinstance(error, MemoryError) or "OUT_OF_MEMORY" in str(error):
            raise
        return f"{job.name} does not run on this GPU: {_one_line(error)}"


def _one_line(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _report(topic: str, reason: str) -> None:
    if topic not in _reported:
        _reported.add(topic)
        warn(f"tensorzip is using the CPU, because {reason}", RuntimeWarning)

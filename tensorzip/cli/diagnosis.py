"""What this machine offers, for `tensorzip backends`."""

import os
from collections.abc import Iterator

from tensorzip import backend as backends
from tensorzip.backend import threads
from tensorzip.backend.gpu import driver
from tensorzip.codecs import filters, fractal, planes_on_gpu
from tensorzip.color import jobs as colour
from tensorzip.fractal import blocks, search
from tensorzip.io.text import counted

JOBS = (
    filters.JOB,
    planes_on_gpu.JOB,
    blocks.AVERAGING_JOB,
    blocks.DECODING_JOB,
    blocks.SEARCH_JOB,
    search.JOB,
    fractal.JOB,
    colour.KMEANS,
    colour.NEUQUANT,
    colour.REMAPPING,
)


def machine() -> dict[str, str]:
    import llvmlite.binding

    default, count = os.environ.get("TENSORZIP_BACKEND"), threads.default_count()
    return {
        "default": f"{default}, from TENSORZIP_BACKEND" if default else "auto",
        "cpu": f"{llvmlite.binding.get_host_cpu_name()}, {counted(count, 'thread')}",
        "cuda": _gpus(),
    }


def _gpus() -> str:
    if problem := driver.problem():
        return f"not used: {problem.reason}"
    if driver.is_simulated():
        return "Numba's simulator, which only backend='cuda' uses"
    from numba import cuda

    names = [os.fsdecode(gpu.name) for gpu in cuda.gpus]
    return ", ".join(f"{number}: {name}" for number, name in enumerate(names))


def jobs() -> Iterator[tuple[str, str | None]]:
    """Each job's name, and what is wrong with it on the current GPU. Nothing, if there is no GPU to try."""
    if driver.problem() is None:
        for job in JOBS:
            yield job.name, backends.distrust(job, None)

"""`tensorzip backends`: what this machine offers, and when each job goes to the GPU."""

import argparse
import os
from collections.abc import Iterator

from tensorzip import backend as backends
from tensorzip.backend import threads
from tensorzip.backend.gpu import driver
from tensorzip.codecs.fractal import decoder, search
from tensorzip.codecs.fractal.block_maps import codec
from tensorzip.codecs.prediction import sub_filter
from tensorzip.codecs.weights import on_gpu
from tensorzip.io.text import counted, printable
from tensorzip.kernels import warmup
from tensorzip.kernels.runtime import store, targets
from tensorzip.pictures.palettes import jobs as colour

DESCRIPTION = """\
Show the processors that tensorzip can use, or why it cannot. On a GPU, each
job's kernels are checked against the CPU's on a tiny input.
"""
EXAMPLES = """\
  tensorzip backends
"""
JOBS = (
    sub_filter.JOB,
    on_gpu.JOB,
    codec.AVERAGING_JOB,
    codec.DECODING_JOB,
    codec.SEARCH_JOB,
    search.JOB,
    decoder.JOB,
    colour.KMEANS,
    colour.NEUQUANT,
    colour.REMAPPING,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> int:
    for name, finding in machine().items():
        print(printable(f"{name:8} {finding}"), flush=True)
    for number, (job, fault) in enumerate(jobs()):
        if number == 0:
            print(f"\n{'job':18} {'check':7} data in host memory goes to the GPU")
        least, unit = backends.THRESHOLDS[job]
        when = "never" if least == backends.NEVER else f"from {least:,.0f} {unit}"
        print(printable(f"{job:18} {'fails' if fault else 'works':7} {fault or when}"), flush=True)
    return 0


def machine() -> dict[str, str]:
    default, count = os.environ.get("TENSORZIP_BACKEND"), threads.default_count()
    return {
        "default": f"{default}, from TENSORZIP_BACKEND" if default else "auto",
        "cpu": f"{targets.host().cpu}, {counted(count, 'thread')}",
        "kernels": _kernels(),
        "cuda": _gpus(),
        **({"extra": needs} if (needs := driver.needs()) else {}),
    }


def _kernels() -> str:
    overloads, baseline = warmup.runnable(), targets.baseline()
    missing = sum(not store.find_prebuilt(overload) for overload in overloads)
    if not missing:
        return f"prebuilt, for {baseline.cpu}"
    if targets.CHECKED:
        reason = "TENSORZIP_CHECKED is set"
    elif lacking := targets.host().lacks(baseline):
        reason = f"the prebuilt ones are for {baseline.cpu}, and this processor lacks {', '.join(lacking)}"
    elif store.FAILURE.exists():
        reason = f"their build failed: {store.FAILURE.read_text('utf-8').strip()}"
    elif not any(store.PREBUILT.glob("*")):
        reason = "this copy of the package was not built"
    else:
        reason = f"{missing} of the {len(overloads)} prebuilt ones are for other sources or another system, or damaged"
    return f"compiled just in time, because {reason}"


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

"""`tensorzip backends`: what was found, and when each job goes to the GPU."""

import argparse

from tensorzip import backend as backends
from tensorzip.cli import diagnosis
from tensorzip.io.text import printable

DESCRIPTION = """\
Show the processors that tensorzip can use, or why it cannot. On a GPU, each
job's kernels are checked against the CPU's on a tiny input.
"""
EXAMPLES = """\
  tensorzip backends
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> int:
    for name, finding in diagnosis.machine().items():
        print(printable(f"{name:8} {finding}"), flush=True)
    for number, (job, fault) in enumerate(diagnosis.jobs()):
        if number == 0:
            print(f"\n{'job':18} {'check':7} data in host memory goes to the GPU")
        least, unit = backends.THRESHOLDS[job]
        when = "never" if least == backends.NEVER else f"from {least:,.0f} {unit}"
        print(printable(f"{job:18} {'fails' if fault else 'works':7} {fault or when}"), flush=True)
    return 0

"""`tensorzip warmup`: compile the kernels now."""

import argparse

from tensorzip.cli import options
from tensorzip.cli.messages import say
from tensorzip.io.text import printable
from tensorzip.kernels import warmup

DESCRIPTION = """\
Compile into the cache every CPU kernel that the package did not bring for this
machine, so that no later call waits for that. `tensorzip backends` says if any.
"""
EXAMPLES = """\
  tensorzip warmup
  TENSORZIP_CACHE_DIR=/shared/kernels tensorzip warmup
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_threads(parser)


def run(arguments: argparse.Namespace) -> int:
    say("compiling the kernels that are not yet compiled, which can take a minute")
    folder, compiled, found = warmup.compile_all(arguments.threads)
    print(printable(f"compiled {compiled} kernels and found {found}, in {folder}"))
    return 0

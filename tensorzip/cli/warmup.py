"""`tensorzip warmup`: compile the kernels now."""

import argparse

from tensorzip.cli import options
from tensorzip.cli.messages import say
from tensorzip.io.text import printable
from tensorzip.kernels import warmup

DESCRIPTION = """\
Compile every CPU kernel into the cache, so that no later call waits for that.
Run it when you build a container image, or once for a cluster.
"""
EXAMPLES = """\
  tensorzip warmup
  TENSORZIP_CACHE_DIR=/shared/kernels tensorzip warmup
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_threads(parser)


def run(arguments: argparse.Namespace) -> int:
    say("compiling the kernels that are not yet in the cache, which can take a minute")
    folder, compiled, found = warmup.compile_all(arguments.threads)
    print(printable(f"compiled {compiled} kernels and found {found}, in {folder}"))
    return 0

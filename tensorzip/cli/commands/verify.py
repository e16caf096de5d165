"""`tensorzip verify`: which tensors of an archive are damaged."""

import argparse

from tensorzip.archive import verifying
from tensorzip.cli import options, streams
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.io.text import counted, printable

DESCRIPTION = """\
Check each archive and name every damaged tensor. Nothing is written, and the
exit status is 0 only if all is sound, and a delta's bases are too.
"""
EXAMPLES = """\
  tensorzip verify *.tzip
  tensorzip verify step2.pt.tzip --base step1.pt
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_inputs(parser, "a .tzip file")
    options.add_base(parser)
    options.add_max_bytes(parser)
    options.add_threads(parser)


def run(arguments: argparse.Namespace) -> int:
    def verify(name: str) -> None:
        settings = {key: getattr(arguments, key) for key in ("base", "max_bytes", "threads")}
        faults, missing_base = verifying.verify(streams.locate(name), **settings)
        for finding in [f"{tensor}: {fault}" for tensor, fault in faults.items()] or ["ok"] * (not missing_base):
            print(printable(f"{streams.label(name)}: {finding}"), flush=True)
        damage = f"damaged in {counted(len(faults), 'place')}"
        if missing_base:
            raise TensorzipError(
                f"{damage if faults else 'its checksums are right'}, but it cannot be loaded: {missing_base}"
            )
        if faults:
            raise CorruptDataError(damage)

    return streams.for_each(arguments.inputs, verify).status

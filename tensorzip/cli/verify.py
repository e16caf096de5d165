"""`tensorzip verify`: which tensors of an archive are damaged."""

import argparse

from tensorzip.cli import options, streams
from tensorzip.errors import CorruptDataError
from tensorzip.files import verifying
from tensorzip.io.text import counted, printable

DESCRIPTION = """\
Check each archive and name every damaged tensor. Nothing is written, and the
exit status is 0 only if all is sound.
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
        sound = f"ok, but not checked against its base: {missing_base}" if missing_base else "ok"
        for finding in [f"{tensor}: {fault}" for tensor, fault in faults.items()] or [sound]:
            print(printable(f"{streams.label(name)}: {finding}"), flush=True)
        if faults:
            raise CorruptDataError(f"damaged in {counted(len(faults), 'place')}")

    return streams.for_each(arguments.inputs, verify).status

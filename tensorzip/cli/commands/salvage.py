"""`tensorzip salvage`: a sound archive of whatever is intact in a damaged one."""

import argparse

from tensorzip.archive import salvage
from tensorzip.cli import options, streams
from tensorzip.cli.messages import say
from tensorzip.cli.outputs import Outputs

DESCRIPTION = """\
Write a sound archive of every intact tensor or file, and say what was lost.
The damaged file is left as it is.
"""
EXAMPLES = """\
  tensorzip salvage cut.tzip rescued.tzip
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="FILE", help="a damaged .tzip file, or - for stdin")
    parser.add_argument("output", metavar="OUTPUT", help="the archive to write, or - for stdout")
    options.add_base(parser)
    options.add_writing(parser)


def run(arguments: argparse.Namespace) -> int:
    def rescue(name: str) -> None:
        outputs = Outputs([source := streams.locate(name)], force=arguments.force)
        with outputs.writing(arguments.output, like=source) as file:
            losses = salvage.salvage(source, file, base=arguments.base)
        for loss in losses or ["nothing was lost"] * (not arguments.quiet):
            say(f"{streams.label(name)}: {loss}")

    return streams.for_each([arguments.input], rescue).status

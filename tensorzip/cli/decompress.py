"""`tensorzip decompress`: the file that `compress` was given."""

import argparse
from pathlib import Path

from tensorzip.cli import options, progress, streams
from tensorzip.cli.messages import UsageError
from tensorzip.cli.outputs import Outputs
from tensorzip.cli.shards import files_of
from tensorzip.errors import TensorzipError
from tensorzip.files.pack import unpack

DESCRIPTION = """\
Restore each FILE.tzip to FILE, identical to what `tensorzip compress` was given.
For an archive that tensorzip.save wrote, use `tensorzip convert`.
"""
EXAMPLES = """\
  tensorzip decompress model.safetensors.tzip        writes model.safetensors
  tensorzip decompress step2.pt.tzip --base step1.pt
  tensorzip decompress -c model.tzip | sha256sum
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_inputs(parser, "an archive from `tensorzip compress`")
    options.add_destination(parser)
    options.add_writing(parser)
    options.add_base(parser)
    options.add_threads(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.output not in (None, streams.PIPE) and len(arguments.inputs) > 1:
        raise UsageError("-o names one file, so it takes one input")
    base_files = files_of(arguments.base)
    outputs = Outputs([*map(streams.locate, arguments.inputs), *base_files], force=arguments.force)

    def decompress(name: str) -> None:
        output = arguments.output or _original(streams.namesake(name))
        with (
            streams.reading(name) as source,
            outputs.writing(output, like=streams.locate(name), also_from=base_files, binary=False) as target,
            progress.bar(streams.label(name), quiet=arguments.quiet or target.isatty()) as bar,
        ):
            unpack(source, target, base=arguments.base, threads=arguments.threads, progress=bar)

    return streams.for_each(arguments.inputs, decompress, lacks_output=not arguments.output).status


def _original(name: str) -> str:
    if name == streams.PIPE:
        return name
    if Path(name).suffix.lower() != streams.SUFFIX:
        raise TensorzipError(f"the name does not end in {streams.SUFFIX}; if it is an archive, name the output with -o")
    original = name[: -len(streams.SUFFIX)]
    return f"./{original}" if original == streams.PIPE else original

"""`tensorzip decompress`: the file or folder that `compress` was given."""

import argparse

from tensorzip.archive import compress_file
from tensorzip.archive.reading.input_files import files_of
from tensorzip.cli import options, progress, streams
from tensorzip.cli.messages import UsageError
from tensorzip.cli.outputs import Outputs

DESCRIPTION = """\
Restore each FILE.tzip to FILE, identical to what `tensorzip compress` was given.
With -f a folder is written into one that exists, whose other files stay.
For an archive that tensorzip.save wrote, use `tensorzip convert`.
"""
EXAMPLES = """\
  tensorzip decompress model.safetensors.tzip        writes model.safetensors
  tensorzip decompress step2.pt.tzip --base step1.pt
  tensorzip decompress run.tzip --only '*.json'      takes some files out of a folder
  tensorzip decompress -c model.tzip | sha256sum
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_inputs(parser, "an archive from `tensorzip compress`")
    options.add_destination(parser)
    parser.add_argument(
        "--only",
        action="append",
        metavar="PATTERN",
        help="restore only the paths in a folder that match this glob; may be repeated",
    )
    options.add_writing(parser)
    options.add_base(parser)
    options.add_max_bytes(parser, "no limit")
    options.add_threads(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.output not in (None, streams.PIPE) and len(arguments.inputs) > 1:
        raise UsageError("-o names one file, so it takes one input")
    base_files = files_of(arguments.base, arguments.max_bytes)
    outputs = Outputs([*map(streams.locate, arguments.inputs), *base_files], force=arguments.force)
    settings = {key: getattr(arguments, key) for key in ("only", "base", "max_bytes", "threads")}

    def decompress(name: str) -> None:
        output = arguments.output or _original(name)
        with progress.bar(streams.label(name), quiet=arguments.quiet) as bar:
            compress_file.decompress(streams.locate(name), output, outputs, **settings, progress=bar)

    return streams.for_each(arguments.inputs, decompress, lacks_output=not arguments.output).status


def _original(name: str) -> str:
    if name == streams.PIPE:
        return name
    original = compress_file.original_name(name, "with -o")
    return f"./{original}" if original == streams.PIPE else original

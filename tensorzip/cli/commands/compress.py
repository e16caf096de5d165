"""`tensorzip compress`: any file or folder into an archive that restores it byte for byte."""

import argparse

from tensorzip.archive import compress_file
from tensorzip.archive.reading.input_files import files_of
from tensorzip.cli import options, progress, streams
from tensorzip.cli.messages import UsageError
from tensorzip.cli.outputs import Outputs, check_archive_name

DESCRIPTION = """\
Compress each FILE, or folder, to FILE.tzip, from which `tensorzip decompress`
restores it byte for byte. Tensors in safetensors, .npy, .npz and torch files are
compressed by dtype, as are runs of numbers in other files. Inputs are never deleted.
"""
EXAMPLES = """\
  tensorzip compress model.safetensors               writes model.safetensors.tzip
  tensorzip compress my-model/                       writes my-model.tzip
  tensorzip compress *.npy --quality 2 -T 4
  tensorzip compress step2.pt --base step1.pt        stores only what differs
  cat model.safetensors | tensorzip compress > model.tzip
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_inputs(parser, "a file of any kind, or a folder")
    options.add_destination(parser)
    options.add_writing(parser)
    options.add_quality(parser)
    options.add_base(parser, "store only what differs from this checkpoint")
    options.add_threads(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.output is not None and len(arguments.inputs) > 1:
        raise UsageError("an archive holds one file or folder, so -o and -c take one input")
    if arguments.output is not None and arguments.output not in arguments.inputs:  # That has its own message.
        check_archive_name(arguments.output)
    outputs = Outputs([*map(streams.locate, arguments.inputs), *files_of(arguments.base)], force=arguments.force)
    settings = {key: getattr(arguments, key) for key in ("quality", "base", "threads")}

    def compress(name: str) -> None:
        output = arguments.output or (name if name == streams.PIPE else compress_file.archive_name(name))
        with progress.bar(streams.label(name), quiet=arguments.quiet) as bar:
            remark = compress_file.compress(streams.locate(name), output, outputs, **settings, progress=bar)
        if remark:
            outputs.note(remark)

    return streams.for_each(arguments.inputs, compress, if_folder=None, lacks_output=not arguments.output).status

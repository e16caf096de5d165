"""`tensorzip compress`: any file into an archive that restores it byte for byte."""

import argparse

from tensorzip.cli import options, progress, streams
from tensorzip.cli.messages import UsageError
from tensorzip.cli.outputs import Outputs
from tensorzip.cli.shards import base_for, files_of
from tensorzip.files.pack import pack

DESCRIPTION = """\
Compress each FILE to FILE.tzip, from which `tensorzip decompress` restores the
identical file. Tensors in safetensors, .npy, .npz and torch files are compressed
by dtype, and everything else as bytes. Inputs are never deleted.
"""
EXAMPLES = """\
  tensorzip compress model.safetensors               writes model.safetensors.tzip
  tensorzip compress *.npy --quality 2 -T 4
  tensorzip compress step2.pt --base step1.pt        stores only what differs
  cat model.safetensors | tensorzip compress > model.tzip
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_inputs(parser, "a file of any kind")
    options.add_destination(parser)
    options.add_writing(parser)
    options.add_quality(parser)
    options.add_base(parser, "store only what differs from this checkpoint")
    options.add_threads(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.output is not None and len(arguments.inputs) > 1:
        raise UsageError("an archive holds one file, so -o and -c take one input")
    base_files = files_of(arguments.base)
    outputs = Outputs([*map(streams.locate, arguments.inputs), *base_files], force=arguments.force)

    def compress(name: str) -> None:
        output = arguments.output or (name if name == streams.PIPE else streams.namesake(name) + streams.SUFFIX)
        with (
            streams.reading(name) as source,
            outputs.writing(output, like=streams.locate(name), also_from=base_files) as target,
            progress.bar(streams.label(name), quiet=arguments.quiet) as bar,
        ):
            base = base_for(streams.locate(name), arguments.base)
            pack(source, target, quality=arguments.quality, base=base, threads=arguments.threads, progress=bar)

    advice = "name the files in it, or gather its images with `tensorzip convert`"
    return streams.for_each(arguments.inputs, compress, if_folder=advice, lacks_output=not arguments.output).status

"""`tensorzip convert`: tensors or pixels from one format to another."""

import argparse
import os
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from tensorzip.archive.converting import convert as converting
from tensorzip.archive.converting import to_hdf5
from tensorzip.archive.reading.input_files import base_for, files_of
from tensorzip.cli import options, progress, streams
from tensorzip.cli.messages import UsageError, say
from tensorzip.cli.outputs import Outputs, check_archive_name
from tensorzip.tensor.layout import LAYOUTS

FORMATS = (*converting.FORMATS, *to_hdf5.FORMATS)
DESCRIPTION = """\
Move tensors or pixels, exactly, into the format that OUT's extension names:
.tzip, .safetensors, .npy, .npz, .png, or Paddle's .tar or .tar.gz. IN is told by
its content. The images in a folder become one tensor each, named by their
relative paths, while a model's folder gives its weights. With --to png, OUT can
be a folder, which gets a file for every picture. A Caffe model bound for Paddle
has its layers converted. An HDF5 or NetCDF file can also become .h5 or .nc,
which repacks all of it with tensorzip's HDF5 filter.
"""
EXAMPLES = """\
  tensorzip convert model.pt model.safetensors
  tensorzip convert model.safetensors.index.json model.tzip    all the shards
  tensorzip convert model.caffemodel params.tar.gz
  tensorzip convert fields.npz fields.tzip --rel-error 1e-3    floats, lossily
  tensorzip convert rain.npy rain.tzip --pointwise-error 0.01  each within 1%
  tensorzip convert climate.nc smaller.nc
  tensorzip convert photos/ photos.tzip
  tensorzip convert masks/ labels.tzip --keep-palette
  tensorzip convert photos.tzip cat.png --tensor pets/cat.jpg
  tensorzip convert photos.tzip copies/ --to png               every picture
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", metavar="IN", help="a checkpoint, an array, an image or a folder; - is standard input")
    add("output", metavar="OUT", help="the file to write; a folder/ or - for standard output needs --to")
    text = "the output's format, whatever its extension"
    add("--to", type=lambda kind: kind.lower().removeprefix("."), choices=FORMATS, help=text)
    add("--tensor", action="append", dest="names", metavar="NAME", help="take only this tensor; may be repeated")
    add("--keep-palette", action="store_true", help="take a palette image's indices, not its colours: for label masks")
    text = "for PNG, the order of the axes where a shape is ambiguous, such as NHW or CHW"
    add("--layout", type=str.upper, choices=LAYOUTS, metavar="AXES", help=text)
    options.add_writing(parser)
    options.add_quality(parser)
    options.add_error_bounds(parser)
    options.add_base(parser, "the base of IN, if that is a delta; otherwise OUT becomes a delta against it")
    options.add_max_bytes(parser, "no limit")
    options.add_threads(parser)


def run(arguments: argparse.Namespace) -> int:
    kind = arguments.to or _format_of(arguments.output)
    is_repacked = kind in to_hdf5.FORMATS
    if (bounds := options.error_bounds(arguments)) and kind != "tzip" and not is_repacked:
        raise UsageError(f"only .tzip, .h5 and .nc can hold values within an error bound, not .{kind}")
    if is_repacked and (arguments.names or arguments.base or arguments.keep_palette):
        raise UsageError(f".{kind} takes the whole of a file, so it cannot go with --tensor, --base or --keep-palette")
    if arguments.layout and kind != "png":
        raise UsageError(f"--layout is only for PNG, as .{kind} keeps the shape of every tensor")
    is_folder = kind == "png" and _names_a_folder(arguments.output)
    if kind == "tzip":
        check_archive_name(arguments.output)

    def work(name: str) -> None:
        source = streams.locate(name)
        sources = converting.files_read(source, arguments.max_bytes)
        read = [*sources, *files_of(arguments.base, arguments.max_bytes)]
        outputs = Outputs(read, force=arguments.force)
        outputs.allow_earlier_link(arguments.output, arguments.base, sources)
        keys = ("names", "keep_palette", "layout", "quality", "max_bytes", "threads")
        settings = {key: getattr(arguments, key) for key in keys}
        base = base_for(source, arguments.base, outputs.note, arguments.max_bytes)
        opening: AbstractContextManager[Any]
        if is_folder:  # It is opened once the names are known.
            opening = nullcontext(partial(outputs.writing_folder, arguments.output, like=source, also_from=read))
        else:
            opening = outputs.writing(arguments.output, like=source, also_from=read)
        with opening as target, progress.bar(streams.label(name), quiet=arguments.quiet) as bar:
            if is_repacked:
                notes = to_hdf5.convert(source, target, arguments.quality, bounds, arguments.max_bytes, bar)
            else:
                notes = converting.convert(source, target, kind, **settings, bounds=bounds, base=base, progress=bar)
        for note in notes:
            say(f"note: {note}")

    return streams.for_each([arguments.input], work, if_folder=None).status


def _names_a_folder(output: str) -> bool:
    return output != streams.PIPE and (output.endswith(("/", os.sep)) or Path(output).is_dir())


def _format_of(output: str) -> str:
    if output == streams.PIPE:
        raise UsageError("name the format of standard output with --to")
    for kind in FORMATS:
        if output.lower().endswith(f".{kind}"):
            return kind
    if _names_a_folder(output):
        raise UsageError(f"{output!r} names a folder; to fill it with pictures, add --to png")
    extensions = ", ".join(f".{kind}" for kind in FORMATS)
    raise UsageError(f"cannot write {output!r}: OUT must end in one of {extensions}, unless --to names the format")

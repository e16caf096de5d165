"""`tensorzip fractal`: images to fractal frames and back."""

import argparse
import math
from pathlib import Path

from tensorzip.archive.converting import fractal_files
from tensorzip.cli import options, streams
from tensorzip.cli.messages import UsageError
from tensorzip.cli.outputs import Outputs
from tensorzip.errors import TensorzipError
from tensorzip.io.streams import name_for_output
from tensorzip.io.urls import Url
from tensorzip.pictures.reading import image_folder

DESCRIPTION = """\
Encode grey or RGB images with the fractal codec, or decode them to PNG. This is
lossy. NAME.jpg becomes NAME.fractal.tzip, and that becomes NAME.fractal.png.
"""
EXAMPLES = """\
  tensorzip fractal encode photo.jpg --bpp 0.25      writes photo.fractal.tzip
  tensorzip fractal decode photo.fractal.tzip --scale 2 -o large.png
  tensorzip fractal decode arrays/                   scales, offsets and indices.npy
"""

_DEFAULT_BPP = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=("encode", "decode"), help="images to .tzip, or back to PNG")
    options.add_inputs(parser, "an image to encode; a .tzip, or a folder of the three arrays, to decode")
    rate = options.number("above 0", lambda bits: 0 < bits < math.inf)
    add("--bpp", type=rate, metavar="BITS", help=f"encode: the most bits a pixel (default: {_DEFAULT_BPP})")
    add("--scale", type=int, choices=(1, 2, 4), help="decode: how many times as wide and high (default: 1)")
    options.add_destination(parser)
    options.add_force(parser)
    options.add_threads(parser)


def run(arguments: argparse.Namespace) -> int:
    is_encoding = arguments.action == "encode"
    if getattr(arguments, foreign := "scale" if is_encoding else "bpp") is not None:
        raise UsageError(f"--{foreign} is not an option of {arguments.action}")
    if arguments.output is not None and len(arguments.inputs) > 1:
        raise UsageError("a file holds one image, so -o and -c take one input")
    read = [file for name in arguments.inputs for file in fractal_files.files_read(streams.locate(name))]
    outputs = Outputs(read, force=arguments.force)
    convert, suffix = (_encode, f".fractal{streams.SUFFIX}") if is_encoding else (_decode, ".png")
    if (asked := Path(arguments.output or "").suffix.lower()) in image_folder.SUFFIXES and asked != suffix:
        raise UsageError(f"{arguments.action} writes {suffix} files, not {asked}")
    written: dict[Path, str] = {}

    def work(name: str) -> None:
        output = arguments.output or _beside(name, suffix)
        if (first := written.setdefault(Path(output).resolve(), name)) != name:  # -f must not lose one of our own
            raise TensorzipError(f"{output} is already the output of {first}")
        source = streams.locate(name)
        with outputs.writing(output, like=source, also_from=fractal_files.files_read(source)) as target:
            target.write(convert(name, arguments))

    advice = "name the images in it" if is_encoding else None
    return streams.for_each(arguments.inputs, work, if_folder=advice, lacks_output=not arguments.output).status


def _encode(name: str, arguments: argparse.Namespace) -> bytes:
    return fractal_files.encode(streams.locate(name), bpp=arguments.bpp or _DEFAULT_BPP, threads=arguments.threads)


def _decode(name: str, arguments: argparse.Namespace) -> bytes:
    scale = arguments.scale or 1
    if name != streams.PIPE and Path(name).is_dir():
        if scale != 1:
            raise TensorzipError("the three arrays decode only at their own size, so --scale does not apply")
        return fractal_files.decode_folder(Path(name), threads=arguments.threads)
    with streams.reading(name) as source:
        return fractal_files.decode(source, scale=scale, threads=arguments.threads)


def _beside(name: str, suffix: str) -> str:
    if name == streams.PIPE:
        return name
    path = streams.place(name_for_output(name))
    if isinstance(path, Url):
        return path.with_name(Path(path.name).with_suffix(suffix).name).text
    if not path.is_dir():
        return str(path.with_suffix(suffix))
    return f"{path.resolve() if path.name in ('', '..') else path}{suffix}"

"""`tensorzip quantize`: images to a palette, as PNG or GIF."""

import argparse
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import BinaryIO

from tensorzip.cli import options, progress, streams
from tensorzip.cli.messages import Failures, UsageError, say
from tensorzip.cli.outputs import Outputs
from tensorzip.errors import TensorzipError
from tensorzip.io.streams import name_for_output, size_of
from tensorzip.io.text import counted, printable
from tensorzip.io.urls import Url
from tensorzip.pictures.palettes.fidelity import FloorError
from tensorzip.pictures.palettes.file_quantizer import FileQuantizer, GrowthError, Job, Result
from tensorzip.pictures.palettes.quantization import DITHERS, METHODS
from tensorzip.pictures.reading.image_folder import LINK_NOTE, ImageFolder
from tensorzip.pictures.reading.viewing import animations

DESCRIPTION = """\
Reduce each image to a palette of at most 256 colours, and print the size and
PSNR of the result. This is lossy. NAME.jpg becomes NAME.quantized.png beside it.
An animated GIF, PNG or WebP stays an animation, with its timing.
"""
EXAMPLES = """\
  tensorzip quantize photo.jpg                       writes photo.quantized.png
  tensorzip quantize photos/ --colors 64 --dither floyd-steinberg -o small/
  tensorzip quantize icons/ --min-psnr 38 --skip-if-larger
  tensorzip quantize sprites/*.png --shared-palette --method neuquant
  tensorzip quantize frames/ -o film.gif             an animation
  tensorzip quantize film.gif --colors 32            writes film.quantized.gif
"""

_MARK = ".quantized"
_REASONS_TO_SKIP = FloorError, GrowthError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, between = parser.add_argument, options.whole_number
    add("inputs", nargs="+", metavar="FILE", help="an image, or a folder of them")
    add("-o", "--output", metavar="OUT", help="a folder, a .png or a .gif; several images make a .gif an animation")
    add("--colors", type=between(2, 256), default=256, metavar="N", help="the most colours, from 2 (default: 256)")
    add("--method", choices=METHODS, default="kmeans", help="how to find them (default: kmeans)")
    add("--dither", choices=("none", *DITHERS), default="none", help="trade bands for grain")
    text = "use the fewest colours that reach this PSNR, and skip a file that cannot"
    add("--min-psnr", type=_decibels, metavar="DB", help=text)
    add("--skip-if-larger", action="store_true", help="skip a file that would grow")
    add("--shared-palette", action="store_true", help="one palette for all the images")
    text = "neuquant learns from one pixel in N, up to 30 (default: 10)"
    add("--sample-factor", type=between(1, 30), default=10, metavar="N", help=text)
    text = "of each frame (default: an animation's own, or 100)"
    add("--duration", type=between(10, 65_535), metavar="MS", help=text)
    options.add_writing(parser)
    options.add_threads(parser)


def _decibels(text: str) -> float:
    with suppress(ValueError):
        if (value := float(text)) > 0:
            return value
    raise argparse.ArgumentTypeError(f"must be a number of decibels above 0, such as 38, not {text!r}")


def run(arguments: argparse.Namespace) -> int:
    if streams.PIPE in (arguments.output, *arguments.inputs):
        raise UsageError("quantize takes files and folders, not pipes")
    file, folder = _destination(arguments.output)
    failures = Failures()
    found = list(_find(arguments.inputs, file or folder, failures))
    if file:
        jobs = [Job(source, file) for source, _ in found]
        if len(jobs) > 1 and not jobs[0].is_gif:
            raise UsageError(f"a PNG holds one image, not {len(jobs):,}: give -o a folder, or a .gif for an animation")
    else:
        jobs = list(_one_output_each(found, folder, failures))
    animated = file is not None and len(jobs) > 1
    outputs = Outputs([job.source for job in jobs], force=arguments.force)

    def writing(job: Job) -> AbstractContextManager[BinaryIO]:
        output = job.target.text if isinstance(job.target, Url) else str(job.target)
        if folder and isinstance(job.target, Path):
            job.target.parent.mkdir(parents=True, exist_ok=True)
        if not animated and _resolved(job.target) == _resolved(job.source):
            if not arguments.force:
                raise TensorzipError("the output would replace this input; use -f if that is meant")
            return outputs.writing(output, like=job.source, in_place=True)
        frames = [each.source for each in jobs] if animated else ()
        return outputs.writing(output, like=job.source, also_from=frames)

    def failed(job: Job, error: Exception) -> None:
        if isinstance(error, _REASONS_TO_SKIP):
            _report(f"{job.target if animated else job.source}: skipped, as {error}")
        else:
            failures.add(error, job.source)

    passes = 2 if arguments.shared_palette and not animated else 1
    with progress.bar("quantize", quiet=arguments.quiet) as bar:
        quantizer = FileQuantizer(
            arguments.colors,
            arguments.method,
            None if arguments.dither == "none" else arguments.dither,
            arguments.sample_factor,
            arguments.min_psnr,
            not arguments.skip_if_larger,
            arguments.duration,
            arguments.threads,
            writing=writing,
            done=_print,
            failed=failed,
            advance=_meter(bar, jobs, passes) if bar else lambda _: None,
        )
        if animated:
            try:
                quantizer.write_animation(jobs)
            except _REASONS_TO_SKIP as error:
                failed(jobs[0], error)
        else:
            quantizer.write_each(jobs, shared_palette=arguments.shared_palette)
    return failures.status


def _destination(output: str | None) -> tuple[Path | Url | None, Path | Url | None]:
    """OUT as a file, or else as a folder."""
    if output is None:
        return None, None
    place = streams.place(output)
    path = Path(place.name) if isinstance(place, Url) else place
    if isinstance(place, Url) and (output.endswith("/") or not path.suffix):
        return None, Url(output.removesuffix("/") + "/")
    if path.is_dir() or output.endswith(("/", os.sep)) or not path.suffix:
        if path.exists() and not path.is_dir():
            raise UsageError(f"{output} is not a folder, and does not end in .png or .gif")
        return None, path
    if path.suffix.lower() not in (".png", ".gif"):
        raise UsageError(f"cannot write {output!r}: OUT is a .png, a .gif, or a folder (end a new one with /)")
    return place, None


def _find(inputs: list[str], output: Path | Url | None, failures: Failures) -> Iterator[tuple[Path | Url, Path]]:
    """Each image, and its name within the folder it was found in."""
    for name in inputs:
        with failures.blaming(name):
            streams.check_exists(name, () if output else inputs)
            if isinstance(path := streams.place(name), Path) and path.is_dir():
                yield from ((path / inner, inner) for inner in _images_in(path, output))
            else:
                yield path, Path(Path(name_for_output(name)).name)


def _images_in(folder: Path, output: Path | Url | None) -> list[Path]:
    """A second run passes over the first's results."""
    found = ImageFolder(folder)
    for link in found.links:
        say(f"note: {LINK_NOTE}: {folder / link}")
    names = [Path(name) for name in found.images if not name.endswith((f"{_MARK}.png", f"{_MARK}.gif"))]
    if isinstance(output, Path) and folder.resolve() in output.resolve().parents:
        names = [name for name in names if not (folder / name).resolve().is_relative_to(output.resolve())]
    if not names:
        raise TensorzipError("no images in this folder")
    return sorted(names, key=lambda name: (list(map(_natural, name.parent.parts)), _natural(name.stem)))


def _natural(name: str) -> list[str | int]:
    """A key by which step2 comes before step10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name.casefold()))]


def _one_output_each(
    found: list[tuple[Path | Url, Path]], folder: Path | Url | None, failures: Failures
) -> Iterator[Job]:
    taken: dict[str, Path | Url] = {}
    for source, name in found:
        target = _target(source, name, folder)
        key = _resolved(target).casefold()  # many disks do not tell A.png from a.png
        if key not in taken:
            taken[key] = source
            yield Job(source, target)
        elif _resolved(taken[key]) != _resolved(source):
            failures.add(TensorzipError(f"{target} is already the output of {taken[key]}"), source)


def _target(source: Path | Url, name: Path, folder: Path | Url | None) -> Path | Url:
    suffix = ".gif" if name.suffix.lower() == ".gif" and animations.is_animated_gif(source) else ".png"
    if folder is None:
        beside = name if isinstance(source, Url) and source.is_http else source
        return beside.with_name(name.stem + _MARK + suffix)
    name = name.with_suffix(suffix)
    return folder.with_name(name.as_posix()) if isinstance(folder, Url) else folder / name


def _resolved(place: Path | Url) -> str:
    return str(place) if isinstance(place, Url) else os.path.realpath(place)


def _meter(bar: Callable[[int, int], None], jobs: list[Job], passes: int) -> Callable[[Job], None]:
    sizes, done = dict.fromkeys(jobs, 0), 0
    for job in jobs:
        with suppress(OSError):  # reported when it is read
            sizes[job] = size_of(job.source)
    total = passes * sum(sizes[job] for job in jobs)

    def advance(job: Job) -> None:
        nonlocal done
        done += sizes[job]
        bar(done, total)

    return advance


def _print(result: Result) -> None:
    source = result.jobs[0].source if len(result.jobs) == 1 else f"{result.frames:,} frames"
    frames = f"{result.frames:,} frames, " if len(result.jobs) == 1 < result.frames else ""
    colours = counted(result.colors, "colour")
    quality = "exact" if math.isinf(result.psnr) else f"PSNR {result.psnr:.2f} dB"
    growth = f" (grew from {result.source_bytes:,})" if 0 < result.source_bytes < result.nbytes else ""
    _report(f"{source} -> {result.jobs[0].target}: {frames}{colours}, {result.nbytes:,} bytes{growth}, {quality}")


def _report(line: str) -> None:
    with progress.set_aside():
        print(printable(line), flush=True)

"""`tensorzip compare`: size and speed beside other formats."""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tensorzip.cli import options, streams
from tensorzip.cli.messages import Failures, say
from tensorzip.cli.outputs import Outputs
from tensorzip.compare import table
from tensorzip.compare.inputs import SAMPLE_PHOTO, find_files, open_source
from tensorzip.compare.measure import Report, measure, total
from tensorzip.errors import TensorzipError
from tensorzip.io.urls import Url
from tensorzip.pictures.reading.image_folder import LINK_NOTE

DESCRIPTION = """\
Measure tensorzip beside the file itself, gzip, zlib, zstd and Blosc2, and for
images PNG, QOI, WebP and JPEG XL. Times are the best of up to five runs,
without compilation, and every lossless round trip is checked bit for bit.
"""
EXAMPLES = """\
  tensorzip compare                          a sample photograph
  tensorzip compare photos/ --plot out.png   each file, their total, and a plot
  tensorzip compare photo.png --lossy        adds fractal, palette, JPEG, WebP
  tensorzip compare field.npy --rel-error 1e-3
  tensorzip compare model.safetensors -T 4 --json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="*", metavar="FILE", help="an image, an array or a checkpoint, or a folder to search")
    text = "threads for the methods that can use them (default: 1)"
    add("-T", "--threads", type=options.whole_number(1), default=1, metavar="N", help=text)
    add("--lossy", action="store_true", help="add fractal, palette, JPEG and WebP rows for images, with their PSNR")
    options.add_error_bounds(parser)
    add("--json", action="store_true", help="print JSON instead of tables")
    add("--plot", type=Path, metavar="OUT", help="draw size against speed as .png, .svg or .pdf")
    add("-f", "--force", action="store_true", help="overwrite the plot")


def run(arguments: argparse.Namespace) -> int:
    failures = Failures()
    paths = list(_files(arguments.inputs, failures)) if arguments.inputs else [SAMPLE_PHOTO]
    save_plot = _prepare_plot(arguments.plot, paths, force=arguments.force) if arguments.plot else None
    reports: list[Report] = []
    for path in paths:
        with failures.blaming(path), open_source(path) as source:
            name = str(path) if arguments.inputs else path.name
            bounds = options.error_bounds(arguments)
            reports.append(measure(name, source, threads=arguments.threads, lossy=arguments.lossy, bounds=bounds))
            if not arguments.json:
                print(("\n" if len(reports) > 1 else "") + table.as_text(reports[-1]), flush=True)

    summary = total(reports) if len(reports) > 1 else None
    if arguments.json:
        document = {
            "threads": arguments.threads,
            "files": [table.as_json(report) for report in reports],
            "total": table.as_json(total(reports)) if reports else None,
            "errors": failures.lines,
        }
        print(json.dumps(document, indent=2))
    elif summary:
        print("\n" + table.as_text(summary))
    if save_plot and reports:
        save_plot(summary or reports[0])
    return failures.status


def _files(names: list[str], failures: Failures) -> Iterator[Path | Url]:
    for name in names:
        with failures.blaming(name):
            streams.check_exists(name)
            path, earlier = streams.place(name), len(failures.lines)
            found = (
                list(find_files(path, failures.add, _note_link)) if isinstance(path, Path) and path.is_dir() else [path]
            )
            if not found and len(failures.lines) == earlier:  # an unreadable folder may well hold some
                raise TensorzipError("no images, .npy, safetensors, HDF5 or NetCDF files in this folder")
            yield from found


def _note_link(link: Path) -> None:
    say(f"note: {LINK_NOTE}: {link}")


def _prepare_plot(destination: Path, inputs: Sequence[Path | Url], *, force: bool) -> Callable[[Report], None]:
    """Find what would stop the plot before any time is spent measuring."""
    try:
        from tensorzip.compare import plot
    except ModuleNotFoundError as error:
        raise TensorzipError("--plot needs Matplotlib: pip install matplotlib") from error
    plot.check_format(destination)
    Outputs(inputs, force=force).check(str(destination))
    return lambda report: plot.save(report, destination)

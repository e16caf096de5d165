"""`tensorzip compare`: size and speed beside gzip, zlib and PNG."""

import argparse
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from tensorzip.cli.messages import describe, say
from tensorzip.compare import table
from tensorzip.compare.inputs import SAMPLE_PHOTO, find_files, open_source
from tensorzip.compare.measure import Report, measure, total
from tensorzip.errors import TensorzipError

DESCRIPTION = """\
Measure tensorzip beside gzip, zlib and PNG. Times are the best of up to five
runs, without compilation, and every lossless round trip is checked bit for bit.
"""
EXAMPLES = """\
  tensorzip compare                          a sample photograph
  tensorzip compare photos/ --plot out.png   each file, their total, and a plot
  tensorzip compare photo.png --lossy        adds fractal, palette and JPEG
  tensorzip compare model.safetensors -T 4 --json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", type=Path, metavar="FILE", help="an image, .npy or safetensors file, or a folder of them")
    add("-T", "--threads", type=_thread_count, default=1, metavar="N", help="threads for tensorzip (default: 1)")
    add("--lossy", action="store_true", help="add fractal, palette and JPEG rows for images, with their PSNR")
    add("--json", action="store_true", help="print JSON instead of tables")
    add("--plot", type=Path, metavar="OUT", help="draw size against speed as .png, .svg or .pdf")


def run(arguments: argparse.Namespace) -> int:
    save_plot = _prepare_plot(arguments.plot, arguments.paths) if arguments.plot else None
    reports: list[Report] = []
    errors: list[str] = []

    def fail(error: Exception, path: Path | None = None) -> None:
        errors.append(describe(error, path))
        say(errors[-1])

    for path in _files(arguments.paths or [SAMPLE_PHOTO], fail):
        try:
            with open_source(path) as source:
                name = str(path) if arguments.paths else path.name
                report = measure(name, source, threads=arguments.threads, lossy=arguments.lossy)
        except Exception as error:  # one bad file must not cost the rest
            fail(error, path)
            continue
        if not arguments.json:
            print(("\n" if reports else "") + table.as_text(report), flush=True)
        reports.append(report)

    summary = total(reports) if len(reports) > 1 else None
    if arguments.json:
        document = {
            "threads": arguments.threads,
            "files": [table.as_json(report) for report in reports],
            "total": table.as_json(total(reports)) if reports else None,
            "errors": errors,
        }
        print(json.dumps(document, indent=2))
    elif summary:
        print("\n" + table.as_text(summary))
    if save_plot and reports:
        save_plot(summary or reports[0])
    return 1 if errors else 0


def _thread_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def _files(paths: list[Path], fail: Callable[[Exception], None]) -> Iterator[Path]:
    for path in paths:
        try:
            found = list(find_files(path, fail)) if path.is_dir() else [path]
        except OSError as error:
            fail(error)
            continue
        if not found:
            fail(TensorzipError(f"{path}: no images, .npy or safetensors files in this folder"))
        yield from found


def _prepare_plot(destination: Path, inputs: list[Path]) -> Callable[[Report], None]:
    """Find what would stop the plot before any time is spent measuring."""
    try:
        from tensorzip.compare import plot
    except ModuleNotFoundError as error:
        raise TensorzipError("--plot needs Matplotlib: pip install matplotlib") from error
    plot.check_destination(destination)
    if destination.resolve() in {path.resolve() for path in inputs}:
        raise TensorzipError(f"{destination}: the plot would overwrite an input")
    return lambda report: plot.save(report, destination)

"""`tensorzip info`: the tensors in a file, and how well each is compressed."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

import tensorzip as tz
from tensorzip.cli import options, streams
from tensorzip.io.streams import is_folder
from tensorzip.io.text import aligned, counted, printable

DESCRIPTION = """\
List each tensor's name, dtype, shape, codec, stored bytes and ratio.
For the archive of a folder, list its files and links too.
"""
EXAMPLES = """\
  tensorzip info model.safetensors.tzip
  tensorzip info model.safetensors
  tensorzip info *.tzip --json
"""

_COLUMNS = ("name", "dtype", "shape", "codec", "bytes", "ratio")
_SIDES = "<<<<>>"
_LONGEST_METADATA = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_inputs(parser, "a .tzip file, a checkpoint, an array or an image")
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    options.add_max_bytes(parser)


def run(arguments: argparse.Namespace) -> int:
    reports: list[dict[str, Any]] = []

    def describe(name: str) -> None:
        try:
            found = tz.info(streams.locate(name), max_bytes=arguments.max_bytes)
        except (IsADirectoryError, PermissionError) as error:
            if isinstance(error, PermissionError) and not is_folder(name):  # Windows says that of a folder.
                raise
            raise tz.TensorzipError("this is a folder; name the files in it, or a model's index") from error
        report = {"name": streams.label(name), **_as_archive(found)}
        if not arguments.json:
            print(("\n" if reports else "") + "\n".join(_lines(report)), flush=True)
        reports.append(report)
        if "damage" in report:
            raise tz.CorruptDataError(f"{report['damage']}; `tensorzip verify` names every damaged tensor")

    failures = streams.for_each(arguments.inputs, describe, if_folder=None)
    if arguments.json:
        print(json.dumps({"files": reports, "errors": failures.lines}, indent=2))
    return failures.status


def _as_archive(found: dict[str, Any]) -> dict[str, Any]:
    """A bare frame is shown as a file of one tensor, so that every report has the same keys."""
    if "tensors" in found:
        return found
    sizes = {key: found[key] for key in ("nbytes", "compressed_nbytes", "ratio")}
    return {"format": "frame", "tensors": {"tensor": found}, "metadata": {}, **sizes, "base": None, "holds_file": False}


def _lines(report: dict[str, Any]) -> Iterator[str]:
    yield printable(
        f"{report['name']}: {report['format']}, {counted(len(report['tensors']), 'tensor')}, "
        f"{report['nbytes']:,} bytes stored in {report['compressed_nbytes']:,}, ratio {_ratio(report)}"
    )
    if "files" in report:
        yield f"holds a folder of {counted(len(report['files']), 'file')}, which `tensorzip decompress` restores"
    elif report["holds_file"]:
        yield "holds a whole file, which `tensorzip decompress` restores"
    if any(tensor["lossy"] for tensor in report["tensors"].values()):
        yield "lossy: it decodes to an approximation of the original"
    if report["base"] is not None:
        matched = sum("base" in tensor for tensor in report["tensors"].values())
        yield printable(f"base: {report['base_path'] or report['base']}, matched by {counted(matched, 'tensor')}")
    if report["metadata"]:
        text = json.dumps(report["metadata"], ensure_ascii=False)
        cut = "... (--json has it all)" if len(text) > _LONGEST_METADATA else ""
        yield printable(f"metadata: {text[:_LONGEST_METADATA]}{cut}")
    if report["tensors"]:
        yield from aligned([_COLUMNS, *(_row(name, tensor) for name, tensor in report["tensors"].items())], _SIDES)
    if report.get("files") or report.get("links"):
        yield ""
        yield from aligned([("bytes", "file"), *_file_rows(report["files"], report["links"])], "><")


def _file_rows(sizes: dict[str, int], links: dict[str, str]) -> Iterator[tuple[str, str]]:
    for path in sorted(sizes.keys() | links.keys()):
        yield f"{sizes[path]:,}" if path in sizes else "-", f"{path} -> {links[path]}" if path in links else path


def _row(name: str, tensor: dict[str, Any]) -> tuple[str, ...]:
    stored = f"{tensor['compressed_nbytes']:,}"
    codec = "DAMAGED" if "damage" in tensor else tensor["codec"]
    if "abs_error" in tensor:
        codec += f" (within {tensor['abs_error']:.6g})"
    if "pointwise_error" in tensor:
        codec += f" (within {tensor['pointwise_error']:.6g} of each value)"
    if tensor.get("base", name) != name:
        codec += f" (from {tensor['base']})"
    return name, tensor["dtype"], str(tensor["shape"]), codec, stored, _ratio(tensor)


def _ratio(item: dict[str, Any]) -> str:
    return f"{item['ratio']:.3f}" if item["nbytes"] and item["compressed_nbytes"] else "-"

"""The size of a pixel in the specimen, as the description of an OME-TIFF or of an ImageJ TIFF gives it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_JAVA_ESCAPE = re.compile(r"\\u([0-9A-Fa-f]{4})")  # ImageJ writes µm as \u00B5m.


def pixel_sizes(description: Any, size: tuple[int, int], resolution: tuple[Any, Any]) -> dict[str, str]:
    """As entries of Pillow's `info`. `size` is a plane's width and height, and `resolution` its two tags' values."""
    text = description if isinstance(description, str) else ""
    found = {}
    for axis, length, unit in _of_imagej(text, resolution) if text.startswith("ImageJ=") else _of_ome(text, size):
        with suppress(TypeError, ValueError):
            if float(length) > 0:
                found[f"pixel_size_{axis}"] = f"{float(length):.12g} {unit}"
    return found


def _of_ome(text: str, size: tuple[int, int]) -> Iterator[tuple[str, Any, str]]:
    """The file's images of this size are stacked, so only what they agree on holds for the array."""
    if not text.rstrip().endswith("OME>"):
        return
    from xml.etree import ElementTree

    try:
        elements = ElementTree.fromstring(text).iterfind("{*}Image/{*}Pixels")
    except (ElementTree.ParseError, ValueError):
        return
    images = [each for each in elements if (each.get("SizeX"), each.get("SizeY")) == tuple(map(str, size))]
    for axis in "XYZ":
        stated = {(each.get(f"PhysicalSize{axis}"), each.get(f"PhysicalSize{axis}Unit", "µm")) for each in images}
        if len(stated) == 1:
            yield axis.lower(), *stated.pop()


def _of_imagej(text: str, resolution: tuple[Any, Any]) -> Iterator[tuple[str, Any, str]]:
    text = _JAVA_ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
    stated = dict(line.partition("=")[::2] for line in text.splitlines())
    if (unit := stated.get("unit", "pixel")) in ("pixel", "pixels"):
        return
    x, y = (1 / float(pixels) if pixels else None for pixels in resolution)
    yield "x", x, unit
    yield "y", y, stated.get("yunit", unit)
    yield "z", stated.get("spacing", 1 if "slices" in stated else None), stated.get("zunit", unit)

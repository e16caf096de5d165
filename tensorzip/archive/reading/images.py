"""What `load` and `open` do for image files alone: a folder of them, a palette's indices and Pillow images."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensorzip.archive.converting import from_folder
from tensorzip.archive.format.options import Options
from tensorzip.arrays import pillow
from tensorzip.common import dtypes
from tensorzip.common.lazy import Source
from tensorzip.errors import LimitError, TensorzipError, warn
from tensorzip.formats.detect import ImageCheckpoint
from tensorzip.formats.model import UNNAMED, Checkpoint
from tensorzip.io.identity import OpenFiles, identify
from tensorzip.pictures.reading import appearance
from tensorzip.pictures.reading.image_folder import LazyImage


def of_folder(folder: Path, stack: OpenFiles, options: Options, keep_palette: bool) -> Checkpoint | None:
    """The images that `convert` would take from a folder without tensors. A model's folder has none."""
    notes: list[str] = []
    try:
        found = from_folder.open_folder(folder, stack, None, keep_palette, options, notes)
    except LimitError:
        raise
    except TensorzipError:
        return None
    for note in notes:
        warn(note)
    stack.ids |= identify(folder / name for name in found.tensors)
    return found


def metadata_of(images: Mapping[str, Source]) -> dict[str, Any]:
    """It decodes every image."""
    found = {name: each.facts.appearance for name, each in images.items() if isinstance(each, LazyImage)}
    return appearance.of_set(found)


def to_pillow(source: Source, name: str, metadata: Mapping[str, Any]) -> Any:
    """A tensor of a file that is not ours, with its palette if it is indices, and with its appearance."""
    attributes: dict[str, Any] = {}
    if isinstance(source, LazyImage):
        metadata = (decoded := source.decode()).appearance
        if decoded.paletted and source.keep_palette:
            attributes = pillow.from_image(decoded.paletted)[1]
    pixels = source[...].view(dtypes.resolve(source.dtype))
    return with_appearance(pillow.to_image(pixels, attributes), name, metadata)


def with_appearance(image: Any, name: str, metadata: Mapping[str, Any]) -> Any:
    return appearance.given_to(image, appearance.of_member(metadata, name))


def as_indices(found: ImageCheckpoint) -> Checkpoint:
    return replace(found, tensors={UNNAMED: LazyImage(lambda: found.image, keep_palette=True)})

"""What `convert` takes from a folder: a model's weights, or else its images and its arrays."""

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensorzip.archive.format.options import Options
from tensorzip.archive.reading import distributed_tensors, folder_tensors
from tensorzip.common.lazy import Source
from tensorzip.errors import TensorzipError, about
from tensorzip.formats import detect, foreign, misnamed_files
from tensorzip.formats.model import Checkpoint
from tensorzip.io.identity import OpenFiles, identify
from tensorzip.io.ranges import RandomReader
from tensorzip.io.text import some
from tensorzip.io.urls import Url
from tensorzip.pictures.reading import image_files
from tensorzip.pictures.reading.decoded import Decoded
from tensorzip.pictures.reading.image_folder import LINK_NOTE, ImageFolder, LazyImage

_MODEL_FORMATS = ("safetensors", "torch", "tflite", "torch7", "caffe")
# Many formats of weights have no signature, or one that they share with other data.
_MODEL_NAME = re.compile(
    r"model|weights|checkpoint|\.(ckpt|gguf|keras|msgpack|onnx|pb|pdi?params|pth?|safetensors)\b", re.IGNORECASE
)


def open_folder(
    source: Path | Url,
    stack: OpenFiles,
    names: Sequence[str] | None,
    keep_palette: bool,
    options: Options,
    notes: list[str],
) -> Checkpoint:
    if isinstance(source, Url):
        return folder_tensors.of_plain(source, stack, options)
    folder, max_bytes = ImageFolder(source, keep_palette=keep_palette), options.max_bytes
    if folder.links:
        notes.append(f"{LINK_NOTE}: {', '.join(map(repr, folder.links))}")
    if dead := [name for name in folder.images if not (source / name).exists()]:
        notes.append(f"left out, as dead links: {some(dead)}")
        for name in dead:
            del folder.images[name]
    images = folder.images if max_bytes is None else _limited(source, folder.images, keep_palette, max_bytes)
    if names and all(name in images for name in names):
        return Checkpoint("images", images)
    if distributed := distributed_tensors.of_folder(source, stack, options):
        return distributed
    files = tensor_files(source, folder)
    weights = [name for name in folder.others if _holds_weights(source / name)]
    if weights and not files.keys() & weights and not (names and files):
        raise TensorzipError(
            f"this is a model's folder, but its weights are not in safetensors, .npy, .npz or torch files: "
            f"{some([f'{name} ({_kind_of(source / name)})' for name in weights])}. "
            "Convert such a file by itself, or pick images with --tensor NAME"
        )
    if not files and not images:
        folder_tensors.check_finished(folder.others)
        raise TensorzipError("; ".join(["this folder holds no images of its own, and no tensors", *notes]))
    used = identify(source / name for name in files)  # A link and its file are one.
    others = [name for name in folder.others if not identify([source / name]) & used]
    found = folder_tensors.of_files(source, files, stack, max_bytes)
    if not images or (weights and not names):
        notes.append(tensors_only([*others, *images]))
        return found
    if others:
        notes.append(f"left out, as not images: {some(others)}")
    if files:
        notes.append(f"the arrays of {some(list(files))} were taken with the images")
    if shared := [name for name in found.tensors if name in images]:
        raise TensorzipError(f"an image and an array have the same name: {some(shared)}")
    tensors: dict[str, Source] = {**images, **found.tensors}
    return Checkpoint("images", tensors, left_out=found.left_out)


def tensor_files(source: Path, folder: ImageFolder) -> dict[str, RandomReader]:
    return folder_tensors.files_in(source, set(folder.others) if folder.images else None)


def tensors_only(others: list[str]) -> str:
    """The note for a folder that gives its tensors. `others` are its files that give none."""
    unused = f", and nothing of {some(others)}" if others else ""
    kept = "only the folder's tensors were kept, not its files or their metadata"
    return f"{kept}{unused}; `tensorzip compress` keeps those"


def _holds_weights(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        kind, head = detect.format_of(file), file.read(foreign.HEAD_BYTES)
    if kind in _MODEL_FORMATS or (kind == "zip" and b"/data.pkl" in head):
        return True
    nature = found.nature if (found := foreign.identify(head)) and not misnamed_files.describe(head) else None
    is_text = nature == "text" or path.suffix.lower() in (".md", ".txt", ".html")
    return nature == "weights" or (not is_text and nature != "media" and bool(_MODEL_NAME.search(path.name)))


def _kind_of(path: Path) -> str:
    with path.open("rb") as file:
        return found.description if (found := detect.describe(file)) else "of an unknown format"


def _limited(folder: Path, images: Mapping[str, LazyImage], keep_palette: bool, max_bytes: int) -> dict[str, LazyImage]:
    @functools.lru_cache(maxsize=1)
    def read(name: str) -> Decoded:
        try:
            with (folder / name).open("rb") as file:
                return image_files.read(file, max_bytes)
        except TensorzipError as error:
            raise about(name, error) from error

    return {name: LazyImage(functools.partial(read, name), folder / name, keep_palette=keep_palette) for name in images}

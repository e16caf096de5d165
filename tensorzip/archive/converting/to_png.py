"""Tensors as PNG files that look as their pictures did: one file, or a folder of them."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from tensorzip.archive.format import members
from tensorzip.archive.packing import pack
from tensorzip.arrays import pillow
from tensorzip.backend import threads as pool
from tensorzip.common import dtypes, lazy
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Shape
from tensorzip.common.lazy import LazyTensor, Source
from tensorzip.errors import TensorzipError, about
from tensorzip.formats.model import UNNAMED
from tensorzip.io import atomic
from tensorzip.io.text import some
from tensorzip.pictures.png import encoding
from tensorzip.pictures.reading import appearance
from tensorzip.pictures.reading.image_folder import SUFFIXES, LazyImage
from tensorzip.tensor.chunked import FrameTensor

KEYS_USED = (*appearance.KEYS, appearance.BY_IMAGE)  # Of the metadata.
# Is told the paths to come and whether each is a folder. Gives the folder to put them in, and whether any may replace
# a file.
OpenFolder = Callable[[list[tuple[Path, bool]]], AbstractContextManager[tuple[Path, bool]]]

_MAX_CHANNELS = 4
_READ_BYTES, _MOST_READ_BYTES = 32 << 20, 256 << 20  # Of a batch at a time. The larger is to finish a video's chunks.
_TIFF_LAYOUTS = {"YXS": "HWC", "YXC": "HWC", "SYX": "CHW", "NYX": "NHW", "NYXS": "NHWC", "NSYX": "NCHW"}
_PICK = "pick the pictures with --tensor NAME"


class Pictures(NamedTuple):
    """A tensor that is a picture, or a batch of them."""

    name: str
    tensor: Source
    layout: str
    looks: dict[str, str]

    @property
    def is_batch(self) -> bool:
        return self.layout.startswith("N")


class Writer(NamedTuple):
    metadata: Mapping[str, Any]
    keep_palette: bool
    layout: str | None  # For the tensors that have as many axes.
    threads: int | None

    def to_file(self, target: BinaryIO, name: str, tensor: Source) -> None:
        if (pictures := self._as_pictures(name, tensor)).is_batch:
            raise TensorzipError(
                f"this is a stack of shape {tensor.shape}, and not a single picture; "
                "for a PNG of each, name a folder: OUT/ --to png"
            )
        self._write(target, pictures, self.threads)

    def to_folder(
        self, open_folder: OpenFolder, tensors: Mapping[str, Source], progress: Callable[[int, int], None] | None
    ) -> None:
        """Every tensor and every name is checked before the folder is opened."""
        found = []
        for name, tensor in tensors.items():
            with _blaming(name, f"; {_PICK}" if len(tensors) > 1 else ""):
                found.append(self._as_pictures(name, tensor))
        names = _file_names(found)
        for name, (first, *_) in names.items():
            if {"", ".", ".."} & set(first.split("/")):
                raise TensorzipError(f"the name {name!r} is not inside the folder, so nothing was written; {_PICK}")
        paths = _paths_inside([file for files in names.values() for file in files])
        local = (path for path, is_folder in paths if not is_folder)
        files = {name: [next(local) for _ in each] for name, each in names.items()}
        done, total = 0, sum(lazy.nbytes(each.tensor) for each in found)
        threads = self.threads if sum(map(len, files.values())) == 1 else 1

        def advance(nbytes: int) -> None:
            nonlocal done
            done += nbytes
            if progress:
                progress(done, total)

        with open_folder(paths) as (folder, may_replace):

            def write(task: tuple[Pictures, Path]) -> int:
                pictures, path = task
                # "x" fails where the file system takes two of the names for one, as it may if they differ in case.
                with _blaming(pictures.name), atomic.buffered(atomic.NamedFile(folder / path, "x")) as file:
                    self._write(file, pictures, threads)
                    if may_replace:
                        file.flush()
                        atomic.sync(file.fileno())
                return lazy.nbytes(pictures.tensor)

            for path in (path for path, is_folder in paths if is_folder):
                (folder / path).mkdir(exist_ok=True)
            alone = [(each, files[each.name][0]) for each in found if not each.is_batch]
            pool.run(write, alone, len(alone), self.threads, advance)
            for batch in (each for each in found if each.is_batch):
                step = _count_to_read(batch.tensor)
                for start in range(0, batch.tensor.shape[0], step):
                    some_paths = files[batch.name][start : start + step]
                    values = batch.tensor[(slice(start, start + len(some_paths)),)]
                    each = (batch._replace(tensor=picture, layout=batch.layout[1:]) for picture in values)
                    pool.run(write, zip(each, some_paths, strict=True), len(some_paths), self.threads, advance)
                    del values

    def _as_pictures(self, name: str, tensor: Source) -> Pictures:
        dtype, shape = dtypes.resolve(tensor.dtype), tuple(tensor.shape)
        if dtype.kind in "ub" and dtype.itemsize <= 2 and 2 <= len(shape) <= 4 and all(shape):
            looks = self._looks(name, tensor)
            if not (layout := self.layout) or len(layout) != len(shape):
                axes = tensor.decode().axes if isinstance(tensor, LazyImage) and len(shape) > 2 else looks.get("axes")
                layout = _layout_of(shape, axes)
            if dict(zip(layout, shape, strict=True)).get("C", 1) <= (1 if dtype.kind == "b" else _MAX_CHANNELS):
                return Pictures(name, tensor, layout, looks)
        raise TensorzipError(
            "PNG holds uint8 or uint16 pixels shaped (height, width) or (height, width, 1 to 4 channels), "
            f"or a mask of bool, not {dtype} {shape}"
        )

    def _looks(self, name: str, tensor: Source) -> dict[str, str]:
        return tensor.facts.appearance if isinstance(tensor, LazyImage) else appearance.of_member(self.metadata, name)

    def _write(self, file: BinaryIO, picture: Pictures, threads: int | None) -> None:
        (_, tensor, layout, looks), image = picture, None
        if isinstance(tensor, LazyImage):
            decoded = tensor.decode()
            image, values = decoded.paletted if self.keep_palette else None, decoded.pixels
        else:
            values = tensor[...]
            if isinstance(tensor, LazyTensor) and "image" in tensor.attributes:  # It was a Pillow image.
                image = pillow.to_image(values, dict(tensor.attributes))
                looks = looks | appearance.of_image(image)
        if image and image.mode == "PA":
            raise TensorzipError("PNG cannot hold indices with an alpha channel; write .npy or .tzip instead")
        encoding.write(file, image if image and image.mode == "P" else _pixels(values, layout), looks, threads)


@contextmanager
def _blaming(name: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except TensorzipError as error:
        if name == UNNAMED and not advice:  # The user gave it no name.
            raise
        raise about(repr(name), type(error)(f"{error}{advice}") if advice else error) from error


def _layout_of(shape: Shape, axes: str | None) -> str:
    """`axes` are a TIFF's. Without them, channels come last if they can, and an ambiguous shape is refused."""
    if len(shape) == 2:
        return "HW"
    if axes and len(axes) == len(shape):
        if layout := _TIFF_LAYOUTS.get(axes) or _TIFF_LAYOUTS.get(f"N{axes[1:]}"):
            return layout
        raise TensorzipError(f"the axes {axes} are not those of a batch of pictures; pass --layout to take them so")
    if shape[-1] <= _MAX_CHANNELS:
        return "NHWC"[-len(shape) :]
    if len(shape) == 4:
        return "NCHW"
    if shape[0] in (1, 3):
        return "CHW"
    if shape[0] <= _MAX_CHANNELS:
        raise TensorzipError(f"the shape {shape} is ambiguous; pass --layout CHW, or NHW for a batch of grey pictures")
    if 2 * shape[2] < min(shape[:2]):
        raise TensorzipError(
            f"PNG holds 1 to 4 channels, and the shape {shape} seems to have {shape[2]}; "
            "pass --layout NHW if it is a batch of grey pictures"
        )
    return "NHW"


def _pixels(values: Array, layout: str) -> Array | Image.Image:
    pixels = np.moveaxis(values, 0, -1) if layout == "CHW" else values
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    pixels = np.ascontiguousarray(pixels, dtypes.resolve(pixels.dtype).newbyteorder("="))
    return Image.fromarray(pixels) if pixels.dtype.kind == "b" else pixels


def _count_to_read(batch: Source) -> int:
    """Whole chunks if there is room, so that none is decoded twice."""
    nbytes = lazy.nbytes(batch) // batch.shape[0]
    together = batch.frame.header.chunk_shape[0] if isinstance(batch, FrameTensor) else 1
    return max(1, min(together * math.ceil(_READ_BYTES / (together * nbytes)), _MOST_READ_BYTES // nbytes))


def _file_names(found: list[Pictures]) -> dict[str, list[str]]:
    """An image's suffix becomes .png, or stays before that where two would share a name. A batch is a folder."""

    def renamed(name: str) -> str:
        suffix = PurePosixPath(name).suffix
        return name if suffix.lower() == ".png" else f"{name.removesuffix(suffix * (suffix.lower() in SUFFIXES))}.png"

    uses = Counter(renamed(each.name).casefold() for each in found if not each.is_batch)
    names = {}
    for name, tensor, layout, _ in found:
        if layout.startswith("N"):
            folder, digits = "" if name == UNNAMED and len(found) == 1 else f"{name}/", len(str(tensor.shape[0] - 1))
            names[name] = [f"{folder}{number:0{digits}}.png" for number in range(tensor.shape[0])]
        else:
            is_free = uses[renamed(name).casefold()] == 1 or renamed(name) == name
            names[name] = [renamed(name) if is_free else f"{name}.png"]
    return names


def _paths_inside(files: list[str]) -> list[tuple[Path, bool]]:
    """The subfolders and then the files, if they pass as the members of a packed folder must."""
    if twice := [file for file, count in Counter(files).items() if count > 1]:
        raise TensorzipError(f"two pictures would be written to {some(twice)}; {_PICK}")
    parents = {members.parent_of(file) for file in files}
    ends = ((parent, end) for parent in parents for end, letter in enumerate(f"{parent}/") if letter == "/")
    folders = sorted({parent[:end] for parent, end in ends} | {""})
    records = [[path, 0, 0, None, False] for path in folders] + [[path, 0, 0, [], False] for path in files]
    try:
        return pack.paths_in(members.parse(records))
    except ValueError as error:
        raise TensorzipError(f"{error}, so nothing was written; {_PICK}") from error

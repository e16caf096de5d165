"""The images under a folder, as tensors that are decoded one at a time."""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tensorzip.errors import TensorzipError
from tensorzip.io import images

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".qoi", ".tif", ".tiff", ".webp")


class ImageFolder:
    """The images at any depth, by relative name and in order. Hidden files and links to folders are passed over."""

    def __init__(self, folder: Path) -> None:
        paths = {path.relative_to(folder).as_posix(): path for path in visible_files(folder)}
        read = functools.lru_cache(maxsize=1)(_read)  # a writer asks for an image's shape, then for its pixels
        self.images = {name: LazyImage(path, name, read) for name, path in paths.items() if _is_image(path)}
        self.others = [name for name in paths if name not in self.images]


class LazyImage:
    """An image file that is indexed like its pixels, and does not keep them."""

    def __init__(self, path: Path, name: str, read: Callable[[Path, str], NDArray[Any]]) -> None:
        self.path = path
        self._pixels = functools.partial(read, path, name)

    @functools.cached_property
    def _layout(self) -> tuple[np.dtype[Any], tuple[int, ...]]:
        pixels = self._pixels()
        return pixels.dtype, pixels.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._layout[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout[1]

    def __getitem__(self, region: Any) -> NDArray[Any]:
        return np.asarray(self._pixels()[region])

    def appearance(self) -> dict[str, str]:
        with self.path.open("rb") as file:
            return images.appearance(file)


def _fail(error: OSError) -> NoReturn:
    raise error


def visible_files(folder: Path, on_error: Callable[[OSError], None] = _fail) -> Iterator[Path]:
    """At any depth, and in order."""
    for parent, folders, names in os.walk(folder, onerror=on_error):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _is_image(path: Path) -> bool:
    """A file counts by its content, or by its name, so that a damaged one is reported and not passed over."""
    named = path.suffix.lower() in SUFFIXES
    if not path.is_file():
        return named and not path.exists()  # a broken link is an error, but opening a pipe would wait for ever
    with path.open("rb") as file:
        return named or images.matches(file.read(images.HEAD_BYTES))


def _read(path: Path, name: str) -> NDArray[Any]:
    try:
        with path.open("rb") as file:
            return images.read(file)
    except TensorzipError as error:
        raise type(error)(f"{name}: {error}") from error

"""The images under a folder, as tensors that are decoded one at a time."""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from tensorzip.common.first_use import cached_property
from tensorzip.common.lazy import LazyTensor
from tensorzip.errors import TensorzipError
from tensorzip.pictures.reading import image_files
from tensorzip.pictures.reading.decoded import Decoded

_JPEG, _NETPBM = (".jfif", ".jpe", ".jpeg", ".jpg"), (".pbm", ".pgm", ".pnm", ".ppm")
SUFFIXES = (".bmp", ".gif", *_JPEG, *_NETPBM, ".png", ".qoi", ".tif", ".tiff", ".webp")
LINK_NOTE = "left out, as links to folders are not followed"


class ImageFolder:
    """The images at any depth, by relative name and in order. Hidden files are passed over."""

    def __init__(self, folder: Path, *, keep_palette: bool = False) -> None:
        links: list[Path] = []
        paths = {path.relative_to(folder).as_posix(): path for path in visible_files(folder, _fail, links.append)}
        read = functools.lru_cache(maxsize=1)(_read)  # a writer asks for an image's shape, then for its pixels
        self.images = {
            name: LazyImage(functools.partial(read, path, name), path, keep_palette=keep_palette)
            for name, path in paths.items()
            if _is_image(path)
        }
        self.others = [name for name in paths if name not in self.images]
        self.links = [link.relative_to(folder).as_posix() for link in links]


class Facts(NamedTuple):
    """What is remembered of an image, so that it need not be decoded again."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    appearance: dict[str, str]
    has_palette: bool


class LazyImage(LazyTensor):
    """An image file that is indexed like its pixels, or its palette's indices, and does not keep them."""

    def __init__(self, decode: Callable[[], Decoded], path: Path | None = None, *, keep_palette: bool) -> None:
        self.decode, self.path, self.keep_palette = decode, path, keep_palette

    @cached_property
    def facts(self) -> Facts:
        values = self._values(image := self.decode())
        looks = {key: sys.intern(text) for key, text in image.appearance.items()}  # Many share a profile.
        return Facts(values.dtype, values.shape, looks, image.paletted is not None)

    @cached_property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return self.facts.dtype

    @cached_property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.facts.shape

    def __getitem__(self, region: Any) -> NDArray[Any]:
        # The decoded image may be read-only, and is given to the next reader too.
        return np.array(self._values(self.decode())[region])

    def _values(self, image: Decoded) -> NDArray[Any]:
        return np.asarray(image.paletted) if self.keep_palette and image.paletted else image.pixels


def _fail(error: OSError) -> NoReturn:
    raise error


def visible_files(folder: Path, on_error: Callable[[OSError], None], on_link: Callable[[Path], None]) -> Iterator[Path]:
    """At any depth, and in order. A link to a folder may lead anywhere, or in a circle, so it is only reported."""
    for parent, folders, names in os.walk(folder, onerror=on_error):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for link in filter(Path.is_symlink, (Path(parent, name) for name in folders)):
            on_link(link)
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _is_image(path: Path) -> bool:
    """A file counts by its content, or by its name, so that a damaged one is reported and not passed over."""
    named = path.suffix.lower() in SUFFIXES
    if not path.is_file():
        return named and not path.exists()  # a broken link is an error, but opening a pipe would wait for ever
    with path.open("rb") as file:
        return named or image_files.matches(file.read(image_files.HEAD_BYTES))


def _read(path: Path, name: str) -> Decoded:
    try:
        with path.open("rb") as file:
            return image_files.read(file)
    except TensorzipError as error:
        raise type(error)(f"{name}: {error}") from error

"""Finding the files to compare, and telling their formats by content."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tensorzip import dtypes, files
from tensorzip.formats import numpy, safetensors
from tensorzip.formats.model import UNNAMED
from tensorzip.io import image_folder, images, streams

SAMPLE_PHOTO = Path(__file__).parents[1] / "data" / "chelsea.png"

_SUFFIXES = (*image_folder.SUFFIXES, ".npy", ".safetensors")


@dataclass(frozen=True)
class Source:
    """The tensors of an open file. A checkpoint's are read one at a time, so it may be larger than memory."""

    tensors: Mapping[str, NDArray[Any]]
    is_image: bool = False


class _Arrays(Mapping[str, NDArray[Any]]):
    """Lazy tensors, each read whole when it is asked for."""

    def __init__(self, tensors: Mapping[str, dtypes.Source]) -> None:
        self._tensors = tensors

    def __getitem__(self, name: str) -> NDArray[Any]:
        array: NDArray[Any] = self._tensors[name][...]
        return array.view(dtypes.resolve(array.dtype))

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    """Open an image, or anything else that `load` reads, whatever it is called."""
    with streams.for_reading(path) as file:
        is_image = images.matches(file.read(images.HEAD_BYTES))
        file.seek(0)
        if is_image:
            yield Source({UNNAMED: images.read(file).pixels}, is_image=True)
        else:
            with files.open_checkpoint(file) as checkpoint:
                yield Source(_Arrays(checkpoint.tensors))


def find_files(folder: Path, on_error: Callable[[OSError], None], on_link: Callable[[Path], None]) -> Iterator[Path]:
    """The images, .npy and safetensors files under a folder."""
    return filter(_is_candidate, image_folder.visible_files(folder, on_error, on_link))


def _is_candidate(path: Path) -> bool:
    """A file counts by its content, or by its name, so that a damaged one is reported and not passed over."""
    named = path.suffix.lower() in _SUFFIXES
    try:
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            return False
        with path.open("rb") as file:
            head = file.read(images.HEAD_BYTES)
    except OSError:
        return named
    return named or any(reader.matches(head) for reader in (numpy, safetensors, images))

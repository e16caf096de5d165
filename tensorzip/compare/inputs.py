"""Finding the files to compare, and telling their formats by content."""

import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tensorzip import dtypes
from tensorzip.errors import TensorzipError
from tensorzip.formats import numpy, safetensors
from tensorzip.io import images

SAMPLE_PHOTO = Path(__file__).parents[1] / "data" / "chelsea.png"

_HEAD_BYTES = 32
_SUFFIXES = ".bmp .gif .jpeg .jpg .npy .pbm .pgm .png .ppm .qoi .safetensors .tif .tiff .webp"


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
    """Open an image, a .npy or a safetensors file, whatever it is called."""
    with path.open("rb") as stream:
        file = stream if stream.seekable() else io.BytesIO(stream.read())
        head = file.read(_HEAD_BYTES)
        file.seek(0)
        if numpy.matches(head):
            yield Source(_Arrays(numpy.read_npy(file).tensors))
        elif safetensors.matches(head):
            yield Source(_Arrays(safetensors.read(file).tensors))
        elif images.matches(head):
            yield Source({"tensor": images.read(file)}, is_image=True)
        else:
            raise TensorzipError("not an image, .npy or safetensors file" if head else "the file is empty")


def find_files(folder: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    """The files to compare at any depth under a folder, in order, passing over hidden ones and other formats."""
    for parent, folders, names in os.walk(folder, onerror=on_error):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(_is_candidate, paths)


def _is_candidate(path: Path) -> bool:
    """A file counts by its content, or by its name, so that a damaged one is reported and not passed over."""
    named = path.suffix.lower() in _SUFFIXES.split()
    try:
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            return False
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return named
    return named or any(reader.matches(head) for reader in (numpy, safetensors, images))

"""Finding the files to compare, and telling their formats by content."""

import io
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorzip.archive import loading
from tensorzip.archive.states import optimizers
from tensorzip.common import dtypes
from tensorzip.common.lazy import LazyMapping
from tensorzip.formats import detect
from tensorzip.formats.model import UNNAMED
from tensorzip.io.urls import Url
from tensorzip.pictures.reading import image_files, image_folder

SAMPLE_PHOTO = Path(__file__).parents[1] / "data" / "chelsea.png"

_SUFFIXES = (*image_folder.SUFFIXES, ".npy", ".safetensors", ".nc", ".h5")


@dataclass(frozen=True)
class Source:
    """The tensors of an open file. A checkpoint's are read one at a time, so it may be larger than memory."""

    tensors: Mapping[str, NDArray[Any]]
    is_image: bool = False
    spared: Collection[str] = ()  # an optimizer's tensors, which an error bound leaves exact
    is_indices: bool = False  # of a palette, as in a label mask
    stored_bytes: int | None = None  # the size of the file, if it is on disk and holds the tensors by itself
    read_stored: Callable[[], object] | None = None  # decodes an image's file from memory


@contextmanager
def open_source(path: Path | Url) -> Iterator[Source]:
    """Open an image, or anything else that `load` reads, whatever it is called."""
    with loading.open_checkpoint(path) as checkpoint:

        def read(name: str) -> NDArray[Any]:
            array = checkpoint.tensors[name][...]
            return array.view(dtypes.resolve(array.dtype))

        is_whole = checkpoint.format != "sharded" and checkpoint.base is None
        size = path.stat().st_size if isinstance(path, Path) and path.is_file() and is_whole else None
        if not isinstance(checkpoint, detect.ImageCheckpoint):
            spared = optimizers.spared(checkpoint.tensors, checkpoint.metadata, checkpoint.state)
            yield Source(LazyMapping(checkpoint.tensors, read), spared=spared, stored_bytes=size)
            return
        paletted, data = checkpoint.image.paletted, path.read_bytes() if isinstance(path, Path) and size else None
        yield Source(
            {UNNAMED: np.asarray(paletted) if paletted else read(UNNAMED)},
            is_image=True,
            is_indices=paletted is not None,
            stored_bytes=size,
            read_stored=(lambda: image_files.read(io.BytesIO(data))) if data else None,
        )


def find_files(folder: Path, on_error: Callable[[OSError], None], on_link: Callable[[Path], None]) -> Iterator[Path]:
    """The images, .npy, safetensors, HDF5 and NetCDF files under a folder."""
    return filter(_is_candidate, image_folder.visible_files(folder, on_error, on_link))


def _is_candidate(path: Path) -> bool:
    """A file counts by its content, or by its name, so that a damaged one is reported and not passed over."""
    named = path.suffix.lower() in _SUFFIXES
    try:
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            return False
        with path.open("rb") as file:
            return named or detect.format_of(file) in ("npy", "safetensors", "image", "hdf5", "netcdf3")
    except OSError:
        return named

"""What `tensorzip fractal` does: image files to fractal frames, and frames or three-array folders to PNG."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tensorzip import fractal
from tensorzip.archive.info import info
from tensorzip.common.dtypes import Array
from tensorzip.errors import TensorzipError
from tensorzip.formats import detect, numpy
from tensorzip.io.urls import Url
from tensorzip.pictures.png import encoding as png
from tensorzip.pictures.reading.viewing import display
from tensorzip.pictures.reading.viewing.samples import to_bytes

_ARRAYS = ("scales.npy", "offsets.npy", "indices.npy")
_START = "start.npy"


def encode(source: Path | Url | BinaryIO, *, bpp: float, threads: int | None) -> bytes:
    """The frame of an image as a viewer shows it. It is in sRGB, as a frame carries no colour profile."""
    pixels = to_bytes(display.from_file(source, srgb=True).pixels, "image")
    if pixels.shape[2] == 4:
        if count := np.count_nonzero(pixels[..., 3] < 255):
            raise TensorzipError(
                f"the fractal codec has no alpha, and {count:,} of {pixels[..., 3].size:,} pixels are not opaque; "
                "put the image on a background first, or use `tensorzip quantize`"
            )
        pixels = pixels[..., :3]
    is_grey = (pixels == pixels[..., :1]).all()
    with _blaming_the_file():
        return fractal.encode(pixels[..., 0] if is_grey else pixels, bpp=bpp, threads=threads)


def decode(source: BinaryIO, *, scale: int, threads: int | None) -> bytes:
    """A fractal frame as PNG."""
    data = source.read()
    if detect.is_ours(io.BytesIO(data)) and not info(data).get("lossy"):
        raise TensorzipError("this is not a fractal image; read it with `tensorzip decompress` or `tensorzip convert`")
    with _blaming_the_file():
        pixels = fractal.decode(data, scale=scale, threads=threads)
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3):  # encoded from an array with its channels first
        pixels = pixels.transpose(1, 2, 0)
    return _as_png(pixels, threads)


def decode_folder(folder: Path, *, threads: int | None) -> bytes:
    """The three arrays in a folder as PNG, from the start image beside them if there is one."""
    if missing := [name for name in _ARRAYS if not (folder / name).exists()]:
        raise TensorzipError(f"a folder must hold {', '.join(_ARRAYS)}, but this lacks {', '.join(missing)}")
    scales, offsets, indices = (_read_array(folder / name) for name in _ARRAYS)
    start = _read_array(folder / _START) if (folder / _START).exists() else None
    with _blaming_the_file():
        pixels = fractal.decode_blocks(scales, offsets, indices, start=start, threads=threads)
    return _as_png(pixels, threads)


def files_read(source: Path | Url | BinaryIO) -> list[Path | Url | BinaryIO]:
    """The files behind an input."""
    return [source / name for name in (*_ARRAYS, _START)] if isinstance(source, Path) and source.is_dir() else [source]


def _as_png(pixels: Array, threads: int | None) -> bytes:
    png.write(file := io.BytesIO(), pixels, {}, threads)
    return file.getvalue()


def _read_array(path: Path) -> Array:
    with path.open("rb") as file:
        try:
            [tensor] = numpy.read_npy(file).tensors.values()
            return np.asarray(tensor[...])
        except TensorzipError as error:
            raise TensorzipError(f"{path.name}: {error}") from error


@contextmanager
def _blaming_the_file() -> Iterator[None]:
    """What the library takes for a caller's mistake is here a fault of the input."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise TensorzipError(str(error)) from error

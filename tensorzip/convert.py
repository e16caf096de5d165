"""Moving tensors or pixels from one file format to another, a piece at a time."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tensorzip import dtypes, files, inputs
from tensorzip.dtypes import Source
from tensorzip.errors import TensorzipError
from tensorzip.formats import numpy, safetensors
from tensorzip.formats.model import UNNAMED, Checkpoint
from tensorzip.io import images, png, streams
from tensorzip.io.image_folder import ImageFolder, LazyImage
from tensorzip.io.metered import Meter

FORMATS = ("tzip", "safetensors", "npy", "npz", "png", "tar", "tar.gz")

_NAMES_SHOWN = 5


def convert(
    source: Path | BinaryIO,
    target: BinaryIO,
    kind: str,
    *,
    names: Sequence[str] | None = None,
    quality: int = 1,
    base: Path | None = None,
    threads: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[str]:
    """Write the tensors of a file, or the images of a folder, in one of `FORMATS`; return notes on what was left out.

    `names` picks some of the tensors. `base` is the source's if that is a delta, and otherwise the target's.
    """
    notes: list[str] = []
    with _open(source, base, threads, notes) as checkpoint:
        tensors = _pick(checkpoint.tensors, names, kind)
        metadata = checkpoint.metadata
        pictures = {name: tensor for name, tensor in tensors.items() if isinstance(tensor, LazyImage)}
        if progress:
            meter = Meter(progress)
            tensors = {name: _watch(meter, name, tensor) for name, tensor in tensors.items()}
        if checkpoint.base is not None:
            base = None
        elif base and kind != "tzip":
            raise TensorzipError("--base has no use here: this is not a delta, and only .tzip can become one")

        if kind == "tzip":
            # A dict is surveyed first, which would decode each image twice.
            contents = tensors.items() if pictures else tensors
            files.save(target, contents, quality=quality, metadata=metadata, base=base, threads=threads)
        elif kind == "safetensors":
            safetensors.write(target, tensors, metadata)
            if encoded := [key for key, value in metadata.items() if not isinstance(value, str)]:
                notes.append(f"safetensors metadata is text, so these became JSON: {_some(encoded)}")
        else:
            kept = _write_bare(target, kind, tensors, metadata)
            if lost := [key for key in metadata if key not in kept]:
                notes.append(f".{kind} cannot hold this metadata, which was left out: {_some(lost)}")

    if marked := [name for name, picture in pictures.items() if picture.appearance()]:
        notes.append(f"only the pixels were kept, not the colour space or orientation, of {_some(marked)}")
    return notes


def files_read(source: Path | BinaryIO) -> list[Path | BinaryIO]:
    """A folder's images, or else the source itself."""
    if isinstance(source, Path) and source.is_dir():
        return [image.path for image in ImageFolder(source).images.values()]
    return [source]


@contextmanager
def _open(source: Path | BinaryIO, base: Path | None, threads: int | None, notes: list[str]) -> Iterator[Checkpoint]:
    if isinstance(source, Path) and source.is_dir():
        folder = ImageFolder(source)
        if not folder.images:
            raise TensorzipError("this folder holds no images; to convert a model, name its file or its index")
        if folder.others:
            notes.append(f"left out, as not images: {_some(folder.others)}")
        yield Checkpoint("folder", folder.images)
        return

    with streams.for_reading(source) as file:
        is_image = images.matches(file.read(images.HEAD_BYTES))
        file.seek(0)
        if is_image:
            yield Checkpoint("image", {UNNAMED: images.read(file)}, images.appearance(file))
        else:
            with files.open_checkpoint(file, base=base, threads=threads) as checkpoint:
                yield checkpoint


def _pick(tensors: Mapping[str, Source], names: Sequence[str] | None, kind: str) -> Mapping[str, Source]:
    if missing := [name for name in names or () if name not in tensors]:
        raise TensorzipError(f"no tensor is named {_some(missing)}; the names are {_some(list(tensors))}")
    picked = {name: tensors[name] for name in names} if names else tensors
    if kind in ("npy", "png") and len(picked) != 1:
        choice = f"; pick one with --tensor NAME from {_some(list(picked))}" if picked else ""
        raise TensorzipError(f"a .{kind} file holds one tensor, not {len(picked):,}{choice}")
    return picked


def _write_bare(
    target: BinaryIO, kind: str, tensors: Mapping[str, Source], metadata: dict[str, Any]
) -> Collection[str]:
    """Write a format that has little or no room for metadata, and return the keys that it has room for."""
    if kind in ("tar", "tar.gz"):
        from tensorzip.formats.paddle import checkpoints  # `tarfile` is slow to import

        checkpoints.write(target, tensors, metadata, gzipped=kind == "tar.gz")
        return checkpoints.KEYS_USED
    if kind == "npz":
        numpy.write_npz(target, tensors)
        return ()
    [(name, tensor)] = tensors.items()
    if kind == "npy":
        numpy.write_npy(target, tensor, name)
        return ()
    images.write_png(target, _pixels(tensor), metadata)
    return images.APPEARANCE_KEYS


def _pixels(tensor: Source) -> NDArray[Any]:
    shape = tensor.shape[:2] if tensor.shape[2:] == (1,) else tensor.shape
    dtype = dtypes.resolve(tensor.dtype)
    if dtype.kind != "u" or not png.can_hold(np.broadcast_to(np.zeros((), f"u{dtype.itemsize}"), shape)):
        raise TensorzipError(
            f"PNG holds uint8 or uint16 pixels shaped (height, width) or (height, width, 1 to 4 channels), "
            f"not {dtype} {tensor.shape}"
        )
    return np.ascontiguousarray(tensor[...], dtype.newbyteorder("=")).reshape(shape)


def _watch(meter: Meter, name: str, tensor: Source) -> Source:
    if isinstance(tensor, LazyImage):  # its size is not known until it is decoded, so its file's stands in
        return meter.watch(tensor, tensor.path.stat().st_size)
    _, attributes = inputs.as_source(tensor, name)  # such as a Pillow image's palette, which a wrapper would hide
    return tensor if attributes else meter.watch(tensor, dtypes.nbytes(tensor))


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return (", ".join(map(repr, names[:_NAMES_SHOWN])) or "none") + more

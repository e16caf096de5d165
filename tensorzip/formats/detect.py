"""Telling a file's format by its content."""

import io
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from tensorzip import formats
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.formats.model import UNNAMED, Checkpoint, Located, Span
from tensorzip.io.urls import Url
from tensorzip.tensor import frame

if TYPE_CHECKING:
    from tensorzip.formats.foreign import Format
    from tensorzip.pictures.reading.decoded import Decoded

_HEAD_BYTES = 512
_HDF5_HEAD_BYTES = 4096 + 8  # Its signature may follow a block of the user's.
_PICKLE = b"\x80"

_DESCRIPTIONS = {
    "safetensors": "a safetensors file",
    "npy": "a .npy file",
    "torch": "a torch checkpoint",
    "tflite": "a .tflite model",
    "torch7": "a Torch7 file",
    "caffe": "a Caffe model",
}
_PLAIN_IMAGES = ("BMP", "PPM", "TIFF")  # As a rule they are not compressed.


@dataclass(kw_only=True)
class ImageCheckpoint(Checkpoint):
    image: "Decoded"  # It has the palette, of which the tensor has the colours.


class _Request(NamedTuple):
    file: BinaryIO
    path: Path | Url | None
    stack: ExitStack
    max_bytes: int | None


class _Format(NamedTuple):
    name: str
    matches: Callable[[bytes], bool]
    read: Callable[[_Request], Checkpoint]
    locate: Callable[[BinaryIO], Located] | None = None
    head_bytes: int = _HEAD_BYTES  # How much of the file's start `matches` is given.


def _read_zip(request: _Request) -> Checkpoint:
    archive = formats.containers.zips.Zip(request.file)
    return (formats.torch.read_zip if formats.torch.is_in(archive) else formats.numpy.read_npz)(
        archive, request.max_bytes
    )


def _locate_zip(file: BinaryIO) -> Located:
    archive = formats.containers.zips.Zip(file)
    return (formats.torch.locate_zip if formats.torch.is_in(archive) else formats.numpy.locate_npz)(archive)


def _read_sharded(request: _Request) -> Checkpoint:
    def read_shard(file: BinaryIO) -> Checkpoint:
        return _read(request._replace(file=file), _TENSOR_FORMATS)

    return formats.sharded.read(request.file, request.path, request.stack, request.max_bytes, read_shard)


def _read_paddle(request: _Request) -> Checkpoint:
    from tensorzip.formats.paddle import checkpoints

    return checkpoints.read(request.file, request.max_bytes)


def _read_tflite(request: _Request) -> Checkpoint:
    from tensorzip.formats.tflite import loading

    return Checkpoint("tflite", loading.load(request.file.read(), request.max_bytes))


def _read_hdf5(request: _Request) -> Checkpoint:
    return _hdf5_module("reading").read(request.file, request.stack, request.max_bytes)


def _read_netcdf3(request: _Request) -> Checkpoint:
    return _hdf5_module("netcdf3").read(request.file, request.stack)


def _hdf5_module(name: str) -> ModuleType:
    """Without the extra, these are like any other format that we know and do not read."""
    try:
        return import_module(f"tensorzip.formats.hdf5.{name}")
    except ImportError as error:
        raise formats.foreign.ForeignFormatError(str(error)) from error


def _is_image(head: bytes) -> bool:
    from tensorzip.pictures.reading import image_files

    return image_files.matches(head)


def _read_image(request: _Request) -> Checkpoint:
    from tensorzip.pictures.reading import image_files

    image = image_files.read(request.file, request.max_bytes)
    return ImageCheckpoint("image", {UNNAMED: image.pixels}, image.appearance, image=image)


# Each module is imported when it is first asked. The first match wins:
# a safetensors file starts with a length, which may look like a short magic number.
_TENSOR_FORMATS = (
    _Format(
        "safetensors",
        lambda head: formats.safetensors.matches(head),
        lambda r: formats.safetensors.read(r.file),
        lambda file: formats.safetensors.locate(file),
    ),
    _Format(
        "npy",
        lambda head: formats.numpy.matches(head),
        lambda r: formats.numpy.read_npy(r.file, r.max_bytes),
        lambda file: formats.numpy.locate_npy(file),
    ),
    _Format("zip", lambda head: formats.containers.zips.matches(head), _read_zip, _locate_zip),
    _Format(
        "torch",
        lambda head: head.startswith(_PICKLE) and formats.torch.matches_legacy(head),
        lambda r: formats.torch.read_legacy(r.file, r.max_bytes),
        lambda file: formats.torch.locate_legacy(file),
    ),
)
_FORMATS = (
    *_TENSOR_FORMATS,
    _Format("paddle", lambda head: formats.signatures.is_tar(head), _read_paddle),
    _Format("tflite", lambda head: formats.signatures.is_tflite(head), _read_tflite),
    _Format("netcdf3", lambda head: formats.signatures.is_netcdf3(head), _read_netcdf3),
    _Format("torch7", lambda head: formats.torch7.matches(head), lambda r: formats.torch7.read(r.file, r.max_bytes)),
    _Format("caffe", lambda head: formats.caffe.matches(head), lambda r: formats.caffe.read(r.file, r.max_bytes)),
    _Format("sharded", lambda head: formats.sharded.matches(head), _read_sharded),
    _Format("image", _is_image, _read_image),
    _Format("hdf5", lambda head: formats.signatures.is_hdf5(head), _read_hdf5, head_bytes=_HDF5_HEAD_BYTES),
)


def is_ours(file: BinaryIO) -> bool:
    """Whether a seekable file is an archive or a frame. One damaged byte of the magic does not make it another's."""
    head = _head(file)[: frame.SIGNATURE_BYTES]
    magics = frame.ARCHIVE_MAGIC, frame.MAGIC
    differences = min(sum(a != b for a, b in zip(head, magic, strict=False)) for magic in magics)
    return bool(head) and (differences == 0 or (differences == 1 and head[4:] in (b"\1", b"\5")))  # The usual versions.


def format_of(file: BinaryIO) -> str | None:
    """What a seekable file is, by its first bytes: "tzip", a name from `_FORMATS`, or None."""
    if is_ours(file):
        return "tzip"
    return found.name if (found := _match(file, _FORMATS)) else None


def _match(file: BinaryIO, candidates: tuple[_Format, ...]) -> _Format | None:
    head = _head(file, max(each.head_bytes for each in candidates))
    return next((each for each in candidates if each.matches(head[: each.head_bytes])), None)


def describe(file: BinaryIO) -> "Format | None":
    """What to call a seekable file in a message, whether or not we read it."""
    from tensorzip.pictures.reading import image_files

    head, name, known = _head(file, formats.foreign.HEAD_BYTES), format_of(file), formats.foreign.Format
    if name == "tzip":
        return known("a .tzip file", "media")
    if name in _DESCRIPTIONS:
        return known(_DESCRIPTIONS[name], "data")
    if name == "image":
        kind = image_files.format_of(head)
        return known(f"a {kind} image", "data" if kind in _PLAIN_IMAGES else "media")
    if name == "zip":
        is_stored = head[8:10] == bytes(2)
        which = "a .npz file or a torch checkpoint" if formats.containers.zips.starts_as_tensors(head) else "a zip file"
        return known(which, "data" if is_stored else "wrapper")
    failure = formats.misnamed_files.describe(head)
    return known(failure, "text") if failure else formats.foreign.identify(head)


def read(file: BinaryIO, path: Path | Url | None, stack: ExitStack, max_bytes: int | None) -> Checkpoint:
    """The tensors of a seekable file. Any files beside `path` that it refers to stay open on `stack`.

    `max_bytes` limits what is loaded here and now; the lazy tensors are the caller's to limit.
    """
    return _read(_Request(file, path, stack, max_bytes), _FORMATS)


def _read(request: _Request, candidates: tuple[_Format, ...]) -> Checkpoint:
    if found := _match(request.file, candidates):
        return found.read(request)
    known = _DESCRIPTIONS.keys() | {"tzip", "image", "hdf5", "netcdf3"}
    if candidates is _TENSOR_FORMATS and format_of(request.file) in known:
        raise formats.foreign.ForeignFormatError("a shard must be a safetensors, .npy, .npz or torch file")
    raise formats.misnamed_files.refusal(_head(request.file, formats.foreign.HEAD_BYTES))


def locate(file: BinaryIO) -> Located:
    """Where the tensors lie in a seekable file, as far as that is certain. Damage means fewer spans, not an error."""
    size = file.seek(0, io.SEEK_END)
    head = _head(file)
    find = next((candidate.locate for candidate in _TENSOR_FORMATS if candidate.matches(head)), None)
    try:
        found = find(file) if find else Located()
    except CorruptDataError as error:
        is_another_zip = find is _locate_zip and not formats.containers.zips.starts_as_tensors(head)
        return Located(damage=None if is_another_zip else str(error))
    except TensorzipError:
        return Located()
    spans: list[Span] = []
    position = 0
    for start, stop, number in sorted((span.start, span.stop, i) for i, span in enumerate(found.spans)):
        if position <= start and stop <= size:
            spans.append(found.spans[number])
            position = stop
    return Located(spans, found.metadata, found.is_complete and len(spans) == len(found.spans), found.damage)


def _head(file: BinaryIO, size: int = _HEAD_BYTES) -> bytes:
    file.seek(0)
    head = file.read(size)
    file.seek(0)
    return head

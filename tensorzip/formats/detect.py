"""Telling a file's format by its content."""

import io
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tensorzip.archive import index
from tensorzip.errors import TensorzipError
from tensorzip.formats import caffe, image, impostors, numpy, paddle, safetensors, sharded, tflite, torch, torch7, zips
from tensorzip.formats.model import Checkpoint, Located, Span
from tensorzip.tensor import frame

_HEAD_BYTES = 512


class _Request(NamedTuple):
    file: BinaryIO
    path: Path | None
    stack: ExitStack
    max_bytes: int | None


class _Format(NamedTuple):
    name: str
    matches: Callable[[bytes], bool]
    read: Callable[[_Request], Checkpoint]
    locate: Callable[[BinaryIO], Located] | None = None


def _read_zip(request: _Request) -> Checkpoint:
    archive = zips.Zip(request.file)
    return (torch.read_zip if torch.is_in(archive) else numpy.read_npz)(archive, request.max_bytes)


def _locate_zip(file: BinaryIO) -> Located:
    archive = zips.Zip(file)
    return (torch.locate_zip if torch.is_in(archive) else numpy.locate_npz)(archive)


def _read_sharded(request: _Request) -> Checkpoint:
    def read_shard(file: BinaryIO) -> Checkpoint:
        return _read(request._replace(file=file), _TENSOR_FORMATS)

    return sharded.read(request.file, request.path, request.stack, request.max_bytes, read_shard)


# The first match wins. A safetensors file starts with a length, which may look like a short magic number.
_TENSOR_FORMATS = (
    _Format("safetensors", safetensors.matches, lambda r: safetensors.read(r.file), safetensors.locate),
    _Format("npy", numpy.matches, lambda r: numpy.read_npy(r.file, r.max_bytes), numpy.locate_npy),
    _Format("zip", zips.matches, _read_zip, _locate_zip),
    _Format("torch", torch.matches_legacy, lambda r: torch.read_legacy(r.file, r.max_bytes), torch.locate_legacy),
)
_FORMATS = (
    *_TENSOR_FORMATS,
    _Format("paddle", paddle.matches, lambda r: paddle.read(r.file, r.max_bytes)),
    _Format("tflite", tflite.matches, lambda r: tflite.read(r.file, r.max_bytes)),
    _Format("torch7", torch7.matches, lambda r: torch7.read(r.file, r.max_bytes)),
    _Format("caffe", caffe.matches, lambda r: caffe.read(r.file, r.max_bytes)),
    _Format("sharded", sharded.matches, _read_sharded),
    _Format("image", image.matches, lambda r: image.read(r.file, r.max_bytes)),
)


def is_ours(file: BinaryIO) -> bool:
    """Whether a seekable file is an archive or a frame. One damaged byte of the magic does not make it another's."""
    head = _head(file)[: len(index.SIGNATURE)]
    differences = [sum(a != b for a, b in zip(head, magic, strict=False)) for magic in (index.MAGIC, frame.MAGIC)]
    return bool(head) and (min(differences) == 0 or (min(differences) == 1 and head[4:] == index.SIGNATURE[4:]))


def format_of(file: BinaryIO) -> str | None:
    """What a seekable file is, by its first bytes: "tzip", a name from `_FORMATS`, or None."""
    head = _head(file)
    return "tzip" if is_ours(file) else next((each.name for each in _FORMATS if each.matches(head)), None)


def read(file: BinaryIO, path: Path | None, stack: ExitStack, max_bytes: int | None) -> Checkpoint:
    """The tensors of a seekable file. Any files beside `path` that it refers to stay open on `stack`.

    `max_bytes` limits what is loaded here and now; the lazy tensors are the caller's to limit.
    """
    return _read(_Request(file, path, stack, max_bytes), _FORMATS)


def _read(request: _Request, formats: tuple[_Format, ...]) -> Checkpoint:
    head = _head(request.file)
    for candidate in formats:
        if candidate.matches(head):
            return candidate.read(request)
    raise impostors.refusal(head)


def locate(file: BinaryIO) -> Located:
    """Where the tensors lie in a seekable file, as far as that is certain. Damage means fewer spans, not an error."""
    size = file.seek(0, io.SEEK_END)
    head = _head(file)
    find = next((candidate.locate for candidate in _TENSOR_FORMATS if candidate.matches(head)), None)
    try:
        found = find(file) if find else Located()
    except TensorzipError:
        return Located()
    spans: list[Span] = []
    position = 0
    for start, stop, number in sorted((span.start, span.stop, i) for i, span in enumerate(found.spans)):
        if position <= start and stop <= size:
            spans.append(found.spans[number])
            position = stop
    return Located(spans, found.metadata, found.is_complete and len(spans) == len(found.spans))


def _head(file: BinaryIO) -> bytes:
    file.seek(0)
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    return head

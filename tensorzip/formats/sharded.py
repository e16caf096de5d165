"""A model in several files, found through a JSON index that maps each tensor's name to its shard."""

import functools
import io
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

import numpy as np

from tensorzip.common import limits, memory
from tensorzip.common.lazy import Source
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.formats import misnamed_files
from tensorzip.formats.foreign import ForeignFormatError
from tensorzip.formats.model import Checkpoint
from tensorzip.io import streams, views
from tensorzip.io.urls import Url

_MAX_INDEX_BYTES = 100_000_000
_MAX_SHARDS = 100_000  # Their names number them with five digits.


def matches(head: bytes) -> bool:
    text = misnamed_files.text_of(head)
    return text.startswith(b"{") and text[1:].lstrip().startswith((b'"', b"}"))


def read(
    file: BinaryIO,
    path: Path | Url | None,
    stack: ExitStack,
    max_bytes: int | None,
    read_shard: Callable[[BinaryIO], Checkpoint],
) -> Checkpoint:
    """The tensors in the order of the index, and then any that the shards hold and it does not list."""
    shard_of, index_metadata = _read_index(file)
    if path is None:
        raise TensorzipError("this is the index of a sharded model; pass its path, so that its shards can be found")
    paths = {name: _find(path, name) for name in dict.fromkeys(shard_of.values())}
    shards: dict[str, Checkpoint] = {}
    loaded = 0
    read_once = functools.cache(lambda path: read_shard(_open(path, stack)))  # "a" is also "./a".
    for name, shard_path in paths.items():
        try:
            shards[name] = read_once(shard_path)
        except FileNotFoundError as error:
            raise TensorzipError(f"shard {name!r} is missing: there is no {str(shard_path)!r}") from error
        except TensorzipError as error:
            raise type(error)(f"shard {name!r}: {error}") from error
        loaded += sum(tensor.nbytes for tensor in shards[name].tensors.values() if isinstance(tensor, np.ndarray))
        memory.check_claim(loaded, max_bytes)

    tensors: dict[str, Source] = {}
    for name, shard_name in shard_of.items():
        if name not in shards[shard_name].tensors:
            raise CorruptDataError(f"the index puts tensor {name!r} in shard {shard_name!r}, which lacks it")
        tensors[name] = shards[shard_name].tensors[name]
    metadata: dict[str, Any] = {}
    versions: dict[str, Any] = {}
    for shard in shards.values():
        versions |= shard.module_versions or {}
        tensors |= {name: tensor for name, tensor in shard.tensors.items() if name not in tensors}
        metadata |= shard.metadata
    left_out = [phrase for shard in shards.values() for phrase in shard.left_out]
    return Checkpoint("sharded", tensors, metadata | index_metadata, None, versions or None, left_out)


def _open(shard: Path | Url, stack: ExitStack) -> BinaryIO:
    """A local shard is not held open, since there may be more of them than a process can hold."""
    file = stack.enter_context(streams.open_path(shard))  # The stack notes it as an input.
    if isinstance(shard, Url):
        return file
    with file:
        return views.as_file(views.PathReader(shard, os.fstat(file.fileno())))


def shard_paths(file: BinaryIO, path: Path | Url) -> list[Path | Url]:
    """The files that an index names, whether or not they exist."""
    shard_of, _ = _read_index(file)
    return [path.with_name(name) if isinstance(path, Url) else path.parent / name for name in set(shard_of.values())]


def _read_index(file: BinaryIO) -> tuple[dict[str, str], dict[str, Any]]:
    limits.check(file.seek(0, io.SEEK_END), _MAX_INDEX_BYTES, "bytes of JSON for a sharded model's index")
    file.seek(0)
    data = file.read()
    try:
        index = limits.parse_json(data.decode("utf-8-sig"), "this JSON") if b'"weight_map"' in data else {}
    except ValueError as error:
        raise CorruptDataError(f"this is damaged JSON, not the index of a sharded model: {error}") from error
    if "weight_map" not in index:
        start = " ".join(data[:120].decode("utf-8-sig", "replace").split())
        if failure := misnamed_files.describe(data[:120]):
            raise CorruptDataError(f"this is {failure}: {start!r}")
        raise ForeignFormatError(f"this is a JSON document, not tensors or the index of a sharded model: {start!r}")
    shard_of, metadata = index["weight_map"], index.get("metadata")
    if not isinstance(shard_of, dict) or not all(isinstance(name, str) for name in shard_of.values()):
        raise CorruptDataError("the index's weight_map must map the names of tensors to the names of files")
    limits.check(len(set(shard_of.values())), _MAX_SHARDS, "shards in the model")
    limits.check_nesting(metadata, "the index's metadata")
    return shard_of, metadata if isinstance(metadata, dict) else {}


def _find(index: Path | Url, name: str) -> Path | Url:
    """Judge the name and not where it resolves to, since the Hugging Face cache is made of symbolic links."""
    parsed = PureWindowsPath(name)  # It knows both kinds of slash, and drives.
    if parsed.anchor or ".." in parsed.parts:
        raise CorruptDataError(f"the index names shard {name!r}, which is outside its folder")
    if isinstance(index, Url):
        return index.with_name(name)
    folder = index.parent
    if not os.path.isfile(folder / name):  # noqa: PTH113 - Path.is_file raises for a name that is too long
        is_packed = os.path.isfile(folder / f"{name}.tzip")  # noqa: PTH113
        advice = "; decompress its .tzip, or compress the folder whole, which loads as it is" if is_packed else ""
        raise TensorzipError(f"shard {name!r} is missing from {str(folder)!r}{advice}")
    return folder / name

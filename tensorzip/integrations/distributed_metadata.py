"""The `metadata.json` of a distributed checkpoint: where each piece is. docs/format/archive.md defines it."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint import metadata as dcp

from tensorzip.archive.states import state_tree
from tensorzip.codecs import checksum
from tensorzip.common import limits
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.io import file_objects, streams

NAME = "metadata.json"
VERSION = 1
ARCHIVE_NAME = re.compile(r"(tensors|values)-\d+-[0-9a-f]{32}\.tzip")


class Location(NamedTuple):
    archive: str
    name: str


def write(folder: Path, metadata: Any) -> None:
    """`metadata.storage_data` gives a `Location` for each piece's index."""
    contents = {
        "entries": {name: _describe(entry) for name, entry in metadata.state_dict_metadata.items()},
        "pieces": [[index.fqn, index.offset, *location] for index, location in metadata.storage_data.items()],
        "planner_data": metadata.planner_data,
    }
    tensors, tree = state_tree.flatten(contents)
    if tensors:
        raise TypeError(f"the planner's data must be plain values, but {next(iter(tensors))!r} is a tensor")
    fields = {"version": VERSION, "crc32": _checksum(tree), "tree": tree}
    with streams.for_writing(folder / NAME) as file:
        file_objects.write_all(file, json.dumps(fields).encode())


def read(folder: Path) -> Any:
    if not (path := folder / NAME).is_file():
        raise FileNotFoundError(f"{str(folder)!r} has no {NAME}: no save by tensorzip's StorageWriter finished there")
    try:
        fields = limits.parse_json(path.read_bytes(), NAME)
        limits.check_nesting(fields, NAME)
        if fields["version"] != VERSION:
            raise ValueError(f"its version is {fields['version']!r}")
        if fields["crc32"] != _checksum(fields["tree"]):
            raise ValueError("its checksum does not match")
        contents = state_tree.unflatten(fields["tree"], {})
        entries = {name: _build(entry) for name, entry in contents["entries"].items()}
        pieces = {dcp.MetadataIndex(fqn, offset): Location(*where) for fqn, offset, *where in contents["pieces"]}
        metadata = dcp.Metadata(entries, contents["planner_data"], pieces, dcp.StorageMeta(checkpoint_id=folder))
        if not all(ARCHIVE_NAME.fullmatch(location.archive) for location in pieces.values()):
            raise ValueError("it names a file that is not one of the checkpoint's")
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise CorruptDataError(f"{str(path)!r} is damaged, or needs a newer tensorzip: {error}") from error
    require_archives(folder, metadata)
    return metadata


def require_archives(folder: Path, metadata: Any) -> set[str]:
    names = {location.archive for location in metadata.storage_data.values()}
    if missing := sorted(name for name in names if not (folder / name).is_file()):
        raise TensorzipError(f"{str(folder)!r} lacks {missing[0]}; every rank must see the same, whole folder")
    return names


def _checksum(tree: Any) -> int:
    return checksum.crc32(json.dumps(tree, separators=(",", ":")).encode())


def _describe(entry: Any) -> dict[str, Any] | None:
    if isinstance(entry, dcp.BytesStorageMetadata):
        return None
    return {
        "dtype": entry.properties.dtype,
        "requires_grad": entry.properties.requires_grad,
        "size": list(entry.size),
        "chunks": [[list(chunk.offsets), list(chunk.sizes)] for chunk in entry.chunks],
    }


def _build(entry: dict[str, Any] | None) -> Any:
    if entry is None:
        return dcp.BytesStorageMetadata()
    properties = dcp.TensorProperties(entry["dtype"], requires_grad=entry["requires_grad"])
    chunks = [dcp.ChunkStorageMetadata(torch.Size(offsets), torch.Size(sizes)) for offsets, sizes in entry["chunks"]]
    return dcp.TensorStorageMetadata(properties, torch.Size(entry["size"]), chunks)

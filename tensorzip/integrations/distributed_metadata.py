"""torch's metadata of a distributed checkpoint, to and from the folder's `metadata.json`."""

from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint import metadata as dcp

from tensorzip.archive.reading import distributed_folder
from tensorzip.archive.reading.distributed_folder import METADATA
from tensorzip.io.urls import Url


def encode(metadata: Any) -> bytes:
    """`metadata.storage_data` gives a `Location` for each piece's index."""
    contents = {
        "entries": {name: _describe(entry) for name, entry in metadata.state_dict_metadata.items()},
        "pieces": [[index.fqn, index.offset, *location] for index, location in metadata.storage_data.items()],
        "planner_data": metadata.planner_data,
    }
    return distributed_folder.encode_metadata(contents)


def read(folder: Path | Url) -> Any:
    data = distributed_folder.read_metadata(folder)
    with distributed_folder.parsing(str(folder / METADATA)):
        contents = distributed_folder.decode_metadata(data, with_torch=True)
        entries = {name: _build(entry) for name, entry in contents["entries"].items()}
        pieces = {dcp.MetadataIndex(fqn, offset): location for fqn, offset, location in contents["pieces"]}
        origin = dcp.StorageMeta(checkpoint_id=folder if isinstance(folder, Path) else str(folder))
        return dcp.Metadata(entries, contents["planner_data"], pieces, origin)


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

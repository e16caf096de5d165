"""Storage for `torch.distributed.checkpoint`: each rank writes ordinary archives into one shared folder or bucket."""

import io
import os
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.planner import LoadItemType, WriteItemType

import tensorzip as tz
from tensorzip.archive.reading import distributed_folder
from tensorzip.archive.reading.distributed_folder import ARCHIVE_NAME, METADATA, Location
from tensorzip.archive.writing import dependents, standalone
from tensorzip.common import arguments
from tensorzip.formats.containers import nested
from tensorzip.integrations import distributed_metadata
from tensorzip.io import file_objects, streams
from tensorzip.io.urls import Url

__all__ = ["StorageReader", "StorageWriter"]

Folder = str | os.PathLike[str]


class _Storage:
    """What writer and reader share. Neither changes the planner's plans."""

    _storage_options: Mapping[str, Any] | None = None  # The pickles of release 0.2.0 have none.

    def __init__(self, folder: Folder, *, storage_options: Mapping[str, Any] | None = None) -> None:
        if (place := streams.path_of(*streams.with_options(folder, options=storage_options))) is None:
            raise TypeError(f"folder must be a path or a URL that every rank can reach, not {type(folder).__name__}")
        self._folder, self._storage_options = place.absolute(), storage_options

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Folder) -> bool:
        return streams.path_of(checkpoint_id) is not None

    def reset(self, checkpoint_id: Folder | None = None) -> None:
        if checkpoint_id:
            _Storage.__init__(self, checkpoint_id, storage_options=self._storage_options)

    def prepare_local_plan(self, plan: Any) -> Any:
        return plan

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        return plans


class StorageWriter(_Storage, storage.StorageWriter):  # type: ignore[misc]
    """For `save` and `async_save`. A checkpoint that is in the folder stays whole until the new one is."""

    def __init__(self, folder: Folder, quality: int = 1, *, storage_options: Mapping[str, Any] | None = None) -> None:
        super().__init__(folder, storage_options=storage_options)
        self._quality, self._rank = arguments.integer("quality", quality, 0, 2), 0

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("use_collectives=False is not supported: no rank could tell that the checkpoint is whole")
        self._rank = kwargs.get("rank", 0)

    def write_data(self, plan: Any, planner: Any) -> Any:
        self._make_folder()
        # New names for each save. They are not in the plan, which a planner may cache.
        tensor_file, value_file = (f"{kind}-{self._rank}-{uuid.uuid4().hex}.tzip" for kind in ("tensors", "values"))
        tensors, values, results = {}, {}, []
        for name, item in nested.distinct([(_name(item), item) for item in plan.items]):
            data = planner.resolve_data(item)
            if item.type == WriteItemType.BYTE_IO:
                # The planner made this pickle just now, in this process, from the caller's own value.
                values[name] = torch.load(io.BytesIO(data.getvalue()), weights_only=False)
                results.append(storage.WriteResult(item.index, len(data.getvalue()), Location(value_file, name)))
            else:
                tensors[name] = data
                results.append(storage.WriteResult(item.index, data.nbytes, Location(tensor_file, name)))
        if values:  # First, since a value may be refused.
            tz.save_state(self._folder / value_file, values, quality=self._quality)
        if tensors:
            tz.save(self._folder / tensor_file, tensors, quality=self._quality)
        return _done(results)

    def finish(self, metadata: Any, results: list[list[Any]]) -> None:
        """On one rank, once all have written. Replacing the metadata is what makes the checkpoint."""
        metadata.storage_data = {result.index: result.storage_data for of_rank in results for result in of_rank}
        self._make_folder()
        present, current = distributed_folder.file_names(self._folder), _archives_of(metadata)
        distributed_folder.require_archives(repr(str(self._folder)), current, present)
        encoded = distributed_metadata.encode(metadata)
        if METADATA in present:
            standalone.detach(_deltas_of(self._folder, present))
        with streams.for_writing(self._folder / METADATA) as file:
            file_objects.write_all(file, encoded)
        for name in present:
            if ARCHIVE_NAME.fullmatch(name) and name not in current:
                _remove(self._folder / name)

    def _make_folder(self) -> None:
        if isinstance(self._folder, Path):  # An upload makes its own.
            self._folder.mkdir(parents=True, exist_ok=True)


class StorageReader(_Storage, storage.StorageReader):  # type: ignore[misc]
    """For `load`, on any number of ranks. Each fetches and decodes only the chunks that its shards overlap."""

    def read_metadata(self) -> Any:
        metadata = distributed_metadata.read(self._folder)
        if not (isinstance(self._folder, Url) and self._folder.is_http):  # A web server lists nothing.
            with suppress(PermissionError):  # Some may read where they may not list.
                present = distributed_folder.file_names(self._folder)
                distributed_folder.require_archives(repr(str(self._folder)), _archives_of(metadata), present)
        return metadata

    def set_up_storage_reader(self, metadata: Any, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        self._locations: dict[Any, Location] = metadata.storage_data

    def read_data(self, plan: Any, planner: Any) -> Any:
        wanted = defaultdict(list)
        for item in plan.items:
            archive, name = self._locations[item.storage_index]
            wanted[archive, item.type].append((name, item))
        for (archive, kind), items in wanted.items():
            (_read_values if kind == LoadItemType.BYTE_IO else _read_tensors)(self._folder / archive, items, planner)
        return _done(None)


def _archives_of(metadata: Any) -> set[str]:
    return {location.archive for location in metadata.storage_data.values()}


def _deltas_of(folder: Path | Url, names: list[str]) -> Sequence[Path | Url]:
    """Those beside a folder whose base is the checkpoint in it."""
    if isinstance(folder, Path):
        return dependents.of_files_in(folder, map(Path, [METADATA, *filter(ARCHIVE_NAME.fullmatch, names)]))
    is_bucket = str(folder.folder).rstrip("/").endswith(":")
    return [] if is_bucket else dependents.beside(folder.folder / folder.name)


def _remove(path: Path | Url) -> None:
    if isinstance(path, Path):
        path.unlink(missing_ok=True)
    else:
        from tensorzip.io.remote import stores

        stores.remove(path)


def _name(item: Any) -> str:
    """A shard's name also says where it starts, as in "model.weight@512,0"."""
    if item.type != WriteItemType.SHARD or item.tensor_data.chunk.sizes == item.tensor_data.size:
        return str(item.index.fqn)
    return f"{item.index.fqn}@{','.join(map(str, item.tensor_data.chunk.offsets))}"


def _read_values(path: Path | Url, items: list[tuple[str, Any]], planner: Any) -> None:
    values = tz.load_state(path)
    for name, item in items:
        # A planner takes only pickles. This one is made here, of the few types that a state can hold.
        torch.save(values[name], pickled := io.BytesIO())
        pickled.seek(0)
        planner.load_bytes(item, pickled)


def _read_tensors(path: Path | Url, items: list[tuple[str, Any]], planner: Any) -> None:
    with tz.open(path, framework="torch") as archive:
        for name, item in items:
            region = (
                slice(start, start + size) for start, size in zip(item.storage_offsets, item.lengths, strict=True)
            )
            piece, target = archive[name][(*region, ...)], planner.resolve_tensor(item).detach()
            if piece.shape != target.shape:  # `copy_` would broadcast.
                raise tz.TensorzipError(f"{name!r} gives {tuple(piece.shape)} where {tuple(target.shape)} is needed")
            target.copy_(piece)
            planner.commit_tensor(item, target)


def _done(result: Any) -> Any:
    future = torch.futures.Future()
    future.set_result(result)
    return future

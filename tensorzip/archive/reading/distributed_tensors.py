"""The whole tensors of a distributed checkpoint, whose folder is local, at a URL or packed. torch is not needed."""

import functools
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tensorzip.archive.format.members import Tree
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.packed import PackedReader
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.reading import distributed_folder, distributed_state
from tensorzip.archive.reading.distributed_folder import ARCHIVE_NAME, METADATA, Location
from tensorzip.archive.reading.sharded_tensor import Shard, ShardedTensor
from tensorzip.common import dtypes, grid, memory
from tensorzip.common.dtypes import DType
from tensorzip.common.grid import Box, Shape
from tensorzip.common.lazy import LazyMapping, Source
from tensorzip.errors import CorruptDataError, TensorzipError, about
from tensorzip.formats.containers import nested
from tensorzip.formats.model import Checkpoint, fits_an_array
from tensorzip.io import streams, views
from tensorzip.io.identity import OpenFiles, identify
from tensorzip.io.ranges import RandomReader
from tensorzip.io.urls import Url
from tensorzip.tensor.chunked import FrameTensor


class Layout(NamedTuple):
    """A tensor, and where each of its shards is. Empty shards are not listed."""

    dtype: DType
    shape: Shape
    shards: list[tuple[Box, Location]]


class DistributedCheckpoint(Checkpoint):
    """Only the files that the metadata names are read, each when it is first needed."""

    def __init__(self, names: Collection[str], open_file: Callable[[str], RandomReader], options: Options) -> None:
        self._open_file, self._options = open_file, options
        self._archives: dict[str, Reader] = {}
        self._lock = threading.RLock()
        memory.check_claim((file := open_file(METADATA)).size, None)
        with distributed_folder.parsing(METADATA):
            contents = distributed_folder.decode_metadata(file.read(0, file.size), with_torch=False)
            self.files = sorted({location.archive for *_, location in contents["pieces"]})
            distributed_folder.require_archives("the folder", self.files, names)
            self.layouts = _layouts(contents)
            nodes = {name: ["torch", name, {}] for name in self.layouts} | self._read_values(contents)
            state = distributed_state.tree_of(
                {name: nodes[name] for name in contents["entries"]}, contents["planner_data"]
            )
        self.other_files = [
            name for name in names if name != METADATA and name[0] != "." and not ARCHIVE_NAME.fullmatch(name)
        ]
        self.has_plain_values = None in contents["entries"].values()
        super().__init__("distributed", LazyMapping(self.layouts, self._tensor), state=state)

    def _read_values(self, contents: dict[str, Any]) -> dict[str, Any]:
        """Their nodes. torch takes a NumPy array or a tuple for a plain value, so this may add to the tensors."""
        places = {name: location for name, _, location in contents["pieces"] if contents["entries"][name] is None}
        indexes = {location.archive: self.archive(location.archive).index for location in places.values()}
        inner = [(name, Location(file, name)) for file, index in indexes.items() for name in index.tensors]
        names: dict[str, dict[str, str]] = defaultdict(dict)
        for name, location in nested.distinct([*dict.fromkeys(self.layouts).items(), *inner]):
            if location:
                self.layouts[name], names[location.archive][location.name] = self._whole(location), name
        values = {file: distributed_state.values_in(index.state, names[file]) for file, index in indexes.items()}
        return {name: values[location.archive][location.name] for name, location in places.items()}

    def archive(self, name: str) -> Reader:
        with self._lock:
            if name not in self._archives:
                try:
                    self._archives[name] = Reader(self._open_file(name), self._options)
                except TensorzipError as error:
                    raise about(name, error) from error
                self._archives[name].subject = f"{name}: "
            return self._archives[name]

    def _whole(self, location: Location) -> Layout:
        tensor = self.archive(location.archive).tensor(location.name)
        return Layout(tensor.dtype, tensor.shape, [(tuple(slice(0, size) for size in tensor.shape), location)])

    def _tensor(self, name: str) -> Source:
        layout = self.layouts[name]
        shards = [Shard(box, functools.partial(self._shard, layout, box, place)) for box, place in layout.shards]
        if len(shards) == 1:  # Its chunks can then be copied as they are, or decoded on a GPU.
            return shards[0].open()
        return ShardedTensor(layout.dtype, layout.shape, shards, self._options.max_bytes)

    def _shard(self, layout: Layout, box: Box, location: Location) -> FrameTensor:
        reader, needed = self.archive(location.archive), (layout.dtype, grid.shape_of(box, layout.shape))
        tensor = reader.tensor(location.name) if location.name in reader.index.tensors else None
        if tensor is None or (tensor.dtype, tensor.shape) != needed:
            raise CorruptDataError(f"{location.archive} does not hold the {location.name!r} that {METADATA} describes")
        return tensor


def of_folder(folder: Path | Url, stack: OpenFiles, options: Options) -> DistributedCheckpoint | None:
    if not distributed_folder.is_checkpoint(names := distributed_folder.file_names(folder)):
        return None
    folder = folder.absolute()
    opened = stack.enter_context(OpenFiles())  # Its owner may move what is on `stack` before a file is needed.

    def open_file(name: str) -> RandomReader:
        if isinstance(path := folder / name, Path):
            return views.PathReader(path, path.stat())
        return RandomReader(opened.enter_context(streams.open_path(path)))

    found = DistributedCheckpoint(names, open_file, options)
    stack.ids |= identify(folder / name for name in (METADATA, *found.files))
    return found


def of_packed(reader: Reader) -> DistributedCheckpoint:
    files = Tree(reader.index.folder or []).files()
    found = DistributedCheckpoint(files, lambda name: PackedReader.of(reader, files[name]), reader.options)
    found.base = reader.index.base
    return found


def _layouts(contents: dict[str, Any]) -> dict[str, Layout]:
    places = {(name, tuple(offsets or ())): location for name, offsets, location in contents["pieces"]}
    return {name: _layout(name, entry, places) for name, entry in contents["entries"].items() if entry is not None}


def _layout(name: str, entry: dict[str, Any], places: Mapping[tuple[str, Shape], Location]) -> Layout:
    dtype, shape, shards = dtypes.by_name(entry["dtype"]), tuple(entry["size"]), []
    if (
        dtype is None
        or not all(type(size) is int and size >= 0 for size in shape)
        or not fits_an_array(shape, dtype.itemsize)
    ):
        raise ValueError(f"{name!r} has an unknown dtype or an impossible shape")
    for offsets, sizes in entry["chunks"]:
        box = tuple(slice(start, start + size) for start, size in zip(offsets, sizes, strict=True))
        if all(sizes):
            if min(offsets, default=0) < 0 or grid.shape_of(box, shape) != tuple(sizes):
                raise ValueError(f"a shard of {name!r} lies outside it")
            shards.append((box, places.get((name, tuple(offsets))) or places[name, ()]))
    if sum(math.prod(grid.shape_of(box, shape)) for box, _ in shards) != math.prod(shape):
        raise TensorzipError(f"the shards that were saved of {name!r} do not make up the whole tensor")
    return Layout(dtype, shape, shards)

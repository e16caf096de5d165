"""What `tensorzip.open` returns for reading."""

import io
import operator
import os
from collections import OrderedDict
from collections.abc import Container, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np

from tensorzip import arrays
from tensorzip.archive.deltas import in_memory
from tensorzip.archive.deltas.in_memory import OpenCheckpoint
from tensorzip.archive.format import head, retired
from tensorzip.archive.format.options import FOR_READING, Options
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.reading import inputs, to_device
from tensorzip.archive.reading.inputs import Opener
from tensorzip.codecs import checksum
from tensorzip.common import arguments, dtypes, float_modes, lazy, memory
from tensorzip.common.first_use import cached_property
from tensorzip.common.lazy import Source
from tensorzip.errors import TensorzipError
from tensorzip.formats.detect import ImageCheckpoint
from tensorzip.formats.model import Checkpoint
from tensorzip.io import file_objects, streams
from tensorzip.io.identity import OpenFiles, identify
from tensorzip.io.ranges import RandomReader
from tensorzip.io.urls import Url
from tensorzip.tensor.chunked import Chunked, FrameTensor
from tensorzip.tensor.frame import Header

_SAMPLE_BYTES = 64 << 10


class StoredTensor(Chunked):
    """A tensor in an open archive. Indexing it reads only the chunks needed; `[...]` or `.decompress()` reads all."""

    def __init__(self, archive: "OpenArchive", name: str, source: FrameTensor) -> None:
        options = archive._options
        kind = archive._device or arrays.kind_for(options.framework, source.frame.header.attributes)
        super().__init__(source, kind, options.backend)
        self.archive, self.name = archive, name  # The archive keeps the file open.
        in_memory.note_origin([self], archive.source_files)

    @float_modes.standard
    def decompress(self, *, out: Any = None, backend: str | None = None, threads: int | None = None) -> Any:
        """The whole tensor. A Pillow image gets what the archive's metadata says of its appearance."""
        tensor = super().decompress(out=out, backend=backend, threads=threads)
        if out is not None or self._kind.framework != "pillow":
            return tensor
        return _images().with_appearance(tensor, self.name, self.archive.metadata)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self.archive, self.name)


class StoredShards(StoredTensor):
    """A tensor of a distributed checkpoint, which has a frame for each shard."""

    def __init__(self, archive: "OpenArchive", name: str, source: Any) -> None:
        self._source, self._backend = source, archive._options.backend
        self._kind = archive._device or arrays.kind_for(archive._options.framework, {})
        self._header = Header(source.dtype, source.shape, source.chunk_shape())
        self.archive, self.name = archive, name
        in_memory.note_origin([self], archive.source_files)

    @property
    def compressed_nbytes(self) -> int:
        return int(self._source.compressed_nbytes())  # type: ignore[attr-defined]

    def decompress(self, *, out: Any = None, backend: str | None = None, threads: int | None = None) -> Any:
        """The shards are put together on the host, with the archive's threads."""
        if out is None:
            return self._kind.restore(self._source[...])
        target = arrays.writable_view(out, self._header.dtype, self.shape)
        if isinstance(target, np.ndarray):
            dtypes.opaque(target)[...] = dtypes.opaque(self._source[...])
        else:
            target.assign(self._source[...])
        return out


class OpenArchive(OpenCheckpoint):
    """The tensors of an open file, by name. Nothing is read until it is asked for.

    It pickles as its path and options, and is opened again by whoever unpickles it.
    """

    def __init__(
        self, file: Any, options: Options, base: Any, make_opener: type[Opener] = Opener, *, keep_palette: bool = False
    ) -> None:
        self._keep_palette = arguments.flag("keep_palette", keep_palette)
        self._options, self._device = options, _kind_on(options.device, options.framework)
        with OpenFiles() as stack:
            opener, place = make_opener(stack, options, base, file), inputs.path_behind(file)
            self._file = stack.enter_context(inputs.file_or_folder(file))
            self._found = self._open(opener, place)
            self._checkpoint = inputs.as_checkpoint(self._found)
            self.source_files = set(stack.ids)
            self.needed_files = self.source_files - identify([self._file])
            self._stack = stack.pop_all()
        self._given_file, self._given_base = _by_path(file), _by_path(base)
        self.name = str(path) if (path := streams.path_of(file)) else None
        self.links = self._found.links if isinstance(self._found, Reader) else 1
        self.module_versions = self._metadata = self._checkpoint.module_versions  # torch looks in `_metadata`.
        found = self._found
        can_grow = isinstance(found, Reader) and found.file.is_over(self._file) and not found.index.packed_frames()
        self._growable = found if isinstance(found, Reader) and can_grow and not found.is_bare_frame else None
        self.state_tree = self._checkpoint.state

    @cached_property
    def metadata(self) -> dict[str, Any]:
        found = self._checkpoint
        return _images().metadata_of(found.tensors) if found.format == "images" else found.metadata

    def _open(self, opener: Opener, place: Path | Url | None) -> Reader | Checkpoint:
        try:
            found = opener.unpack(opener.open(self._file, place), place)
        except TensorzipError as error:
            from tensorzip.archive.reading.folder_tensors import NoTensorsError

            if not isinstance(error, NoTensorsError) or not isinstance(self._file, Path):
                raise
            if (found := _images().of_folder(self._file, opener.stack, self._options, self._keep_palette)) is None:
                raise
        return _images().as_indices(found) if self._keep_palette and isinstance(found, ImageCheckpoint) else found

    @float_modes.standard
    def __getitem__(self, name: str) -> Any:
        """From our own files, a tensor that decodes only what is indexed. From any other, the array itself."""
        if isinstance(self._found, Reader) and not self._found.index.tensors[name].is_transposed:
            return StoredTensor(self, name, self._found.tensor(name))
        source = self._checkpoint.tensors[name]
        if self._checkpoint.format == "distributed":
            return (
                StoredTensor(self, name, source)
                if isinstance(source, FrameTensor)
                else StoredShards(self, name, source)
            )
        return self._read({name: source}, self._device)[name]

    def _read(self, sources: Mapping[str, Source], device: arrays.Kind | None) -> dict[str, Any]:
        options = self._options
        memory.check_claim(sum(map(lazy.nbytes, sources.values())), options.max_bytes)
        if options.framework == "pillow":
            return {name: _images().to_pillow(each, name, self._checkpoint.metadata) for name, each in sources.items()}
        tensors = to_device.read(
            sources, device or arrays.kind_for(options.framework, {}), options.backend, options.threads
        )
        in_memory.note_origin(tensors.values(), self.source_files)
        return tensors

    @float_modes.standard
    def read_all(self, on_host: Container[str] = ()) -> dict[str, Any]:
        """What `load` returns. `on_host` names the tensors to which `device` does not apply."""
        if isinstance(self._found, Reader):
            placed = {name for name in self if name not in on_host} if self._device else ()
            tensors = self._found.read_all(placed, self._device or arrays.NUMPY)
            if self._options.framework == "pillow":
                tensors = {name: _images().with_appearance(each, name, self.metadata) for name, each in tensors.items()}
            in_memory.note_origin(tensors.values(), self.source_files)
        elif self._checkpoint.format == "images":  # An image's size is known only once it has been decoded.
            tensors, total = {}, 0
            for name, source in self._checkpoint.tensors.items():
                memory.check_claim(total := total + lazy.nbytes(source), self._options.max_bytes)
                tensors[name] = self[name]
        else:
            sources = self._checkpoint.tensors
            tensors = self._read({name: sources[name] for name in sources if name not in on_host}, self._device)
            tensors |= self._read({name: sources[name] for name in sources if name in on_host}, None)
        if self._metadata is not None:
            tensors = OrderedDict(tensors)
            vars(tensors)["_metadata"] = self._metadata
        return tensors

    def __contains__(self, name: object) -> bool:
        return name in self._checkpoint.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._checkpoint.tensors)

    def __len__(self) -> int:
        return len(self._checkpoint.tensors)

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if not isinstance(self._given_file, Path | Url | io.BytesIO):
            raise TypeError("an archive that is read from a stream cannot be pickled; open it by its path")
        keywords = {key: value for key, value in asdict(self._options).items() if key in FOR_READING}
        keywords |= {"base": self._given_base, "keep_palette": self._keep_palette}
        return _reopen, (self._given_file, keywords, _fingerprint(self._file, self._growable))


def fill(archive: OpenArchive, out: Mapping[str, Any]) -> None:
    """What `load` does with `out`. A function, since a method would be public."""
    from tensorzip.archive.reading import filling

    filling.fill(out, archive._found, archive._options, is_update=archive._given_base is not None)
    if not isinstance(archive._given_base, Mapping):
        in_memory.note_origin(out.values(), archive.source_files)


def _images() -> ModuleType:
    from tensorzip.archive.reading import images  # It imports Pillow.

    return images


def _kind_on(device: Any, framework: Any) -> arrays.Kind | None:
    if device is None:
        return None
    if framework == "pillow":
        raise ValueError("device= gives torch tensors, so it cannot go with framework='pillow'")
    from tensorzip.arrays import devices

    return devices.kind_on(device)


@float_modes.standard
def _reopen(file: Any, keywords: dict[str, Any], fingerprint: tuple[int, ...]) -> OpenArchive:
    base, keep_palette = keywords.pop("base"), keywords.pop("keep_palette", False)
    archive = OpenArchive(file, Options(**keywords), base, keep_palette=keep_palette)
    reader = archive._growable
    if reader and not reader.layout.is_new and fingerprint and fingerprint[0] <= reader.layout.end:
        end, _, sample = _fingerprint(archive._file, reader, fingerprint[0])
        found: tuple[int, ...] = end, fingerprint[1], sample  # Adding changes its time, but nothing that it held.
    else:
        found = _fingerprint(archive._file, reader)
    if found != fingerprint:
        archive.close()
        raise TensorzipError(f"{archive.name!r} has changed since the archive that was pickled was opened")
    return archive


def _by_path(file: Any) -> Any:
    """A file's full path, where another process could open that to the same effect."""
    path = inputs.path_behind(file) if file_objects.is_plain_file(file) else streams.path_of(file)
    return path.absolute() if path else file


def _fingerprint(file: Any, growable: Reader | None, end: int | None = None) -> tuple[int, ...]:
    """The same on every machine that mounts the file. Its time alone is too coarse to tell two quick saves apart."""
    if isinstance(file, Url):
        from tensorzip.archive.reading import distributed_folder

        return (checksum.crc32(distributed_folder.read_metadata(file)),)  # Each save names its files anew.
    if streams.is_folder(file):
        from tensorzip.io import folders

        return tuple(each.status.st_mtime_ns ^ each.status.st_size for each in folders.walk(Path(file)) if each.is_file)
    reader = RandomReader(file)
    end = end or (growable.layout.end if growable else reader.size)
    signature = _head_before_additions(growable) if growable else b""
    size = min(end, _SAMPLE_BYTES)
    sample = b"".join(
        signature[start:] + reader.read(start, size)[len(signature[start:]) :] for start in (0, end - size)
    )
    modified = os.fstat(file.fileno()).st_mtime_ns if file_objects.is_plain_file(file) else 0
    if isinstance(getattr(file, "name", None), Url):
        modified = checksum.crc32(file.version.encode())
    return end, modified, checksum.crc32(sample)


def _head_before_additions(reader: Reader) -> bytes:
    if reader.layout.is_retired or reader.index.displaced:
        return head.MAGIC + bytes([retired.NEW]) + bytes.fromhex(reader.index.displaced)
    return bytes(head.Head())

"""An archive's table of contents."""

import functools
import itertools
import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from tensorzip.archive.format import members
from tensorzip.common import limits, wire
from tensorzip.common.first_use import off_the_main_thread
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.io.ranges import RandomReader
from tensorzip.tensor import frame

SUFFIX = ".tzip"
MAGIC, SIGNATURE = frame.ARCHIVE_MAGIC, frame.ARCHIVE_SIGNATURE
VERSION = SIGNATURE[-1]
NEWER_SIGNATURE = MAGIC + bytes([2])  # For an archive that a reader of version 1 would misread.
GROWN, GROWING = 3, 4  # The versions of an archive that has been added to, and of one whose end may be unfinished.
MAX_INDEX_BYTES = 256 << 20
BARE_TENSOR = "tensor"
_INDEX_HEADER_BYTES, _INDEX_CHUNKS = 64, 4096  # More than an index has.
_SEARCH_BYTES = 1 << 20
_SIZE = "bytes of names and metadata in the archive's index"
TRAILER = struct.Struct("<Q4s")  # Where the index starts, and the magic again.


@dataclass(slots=True)
class FrameRecord:
    """What the index says of one frame."""

    sizes: list[int] = field(default_factory=list)  # Of its header, and then of each chunk.
    base: str | None = None  # The base's tensor that predicts its chunks,
    digests: list[str | None] = field(default_factory=list)  # and for each, that box's digest, or None.


class Entry(NamedTuple):
    frame: int
    is_transposed: bool = False


@dataclass(slots=True)
class Index:
    frames: list[FrameRecord] = field(default_factory=list)
    tensors: dict[str, Entry] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    base: str | None = None  # What to call the base in messages.
    base_path: str | None = None  # Where it was, from the archive's folder.
    file: list[int] | None = None  # The frames whose bytes, end to end, are the file that was packed.
    names_all: bool = True  # False if that file may hold tensors that are not listed here.
    module_versions: dict[str, Any] | None = None  # A torch state dict's `_metadata`.
    folder: list[members.Member] | None = None  # The folder that was packed.
    state: dict[str, Any] | None = None  # The tree that `save_state` was given.

    def packed_frames(self) -> list[int]:
        """Those of the packed file, or of every file in the packed folder."""
        return self.file or [number for member in self.folder or () for number in member.frames or ()]


class Layout(NamedTuple):
    """Where things are in the file."""

    offsets: list[int]  # Of each frame.
    ends: list[int]  # Of the archive as it was first written, and after each addition. A bare frame has none.
    index_bytes: int  # Of all its JSON.


@functools.cache
def _compression() -> ModuleType:
    """Telling what a file is needs this module, and should not wait for the codecs to be imported."""
    return off_the_main_thread(import_module, "tensorzip.tensor.compression")


def pack(index: Index, offset: int) -> bytes:
    """The end of an archive whose frames end at `offset`."""
    fields = _lists(index) | {
        "metadata": index.metadata,
        "base": index.base,
        "file": index.file,
        "names_all": index.names_all,
    }
    if index.module_versions is not None:
        fields["module_versions"] = index.module_versions
    if index.folder is not None:
        fields["folder"] = index.folder
    if index.state is not None:
        fields["state"] = index.state
    if index.base_path is not None:
        fields["base_path"] = index.base_path
    return _pack(fields, offset)


def pack_addition(old: Index, new: Index, has_metadata: bool, offset: int, earlier_bytes: int) -> bytes:
    """The end of an archive that has grown. It says only what is new, so that no addition pays for the others."""
    fields = _lists(new, len(old.frames), len(old.tensors))
    if has_metadata:
        fields["metadata"] = new.metadata
    if (new.base, new.base_path) != (old.base, old.base_path):
        fields |= {"base": new.base, "base_path": new.base_path}
    return _pack(fields, offset, earlier_bytes)


def _lists(index: Index, first_frame: int = 0, first_tensor: int = 0) -> dict[str, Any]:
    return {
        "frames": [
            [record.sizes] if record.base is None else [record.sizes, record.base, record.digests]
            for record in index.frames[first_frame:]
        ],
        "tensors": [[name, *entry] for name, entry in itertools.islice(index.tensors.items(), first_tensor, None)],
    }


def _pack(fields: dict[str, Any], offset: int, earlier_bytes: int = 0) -> bytes:
    text = json.dumps(fields, separators=(",", ":")).encode()
    limits.check(earlier_bytes + len(text), MAX_INDEX_BYTES, _SIZE)
    packed: bytes = _compression().compress(text, codec="zlib", backend="cpu")
    spare_is_spent = limits.allowance(0) if earlier_bytes else 0  # The indices of an archive share one.
    if len(text) + spare_is_spent > limits.allowance(len(packed)):  # A reader would take it for a decompression bomb.
        packed = _compression().compress(text, codec="stored", backend="cpu")
    return packed + TRAILER.pack(offset, MAGIC)


def read(reader: RandomReader) -> tuple[Index, Layout]:
    """The index of an archive or of a bare frame, even while a writer adds to it."""
    while True:
        seen = reader.size, _signature(reader)
        try:
            return _read(reader, seen[1])
        except CorruptDataError:
            reader.measure_again()  # The size and the version may have been of different moments.
            if seen == (reader.size, _signature(reader)):
                raise


def _signature(reader: RandomReader) -> bytes:
    return reader.read(0, min(reader.size, len(SIGNATURE)))


def _read(reader: RandomReader, signature: bytes) -> tuple[Index, Layout]:
    if not signature.startswith(MAGIC):
        return _of_bare_frame(reader), Layout([0], [], 0)
    version = VERSION if signature == MAGIC else signature[-1]
    if version not in (VERSION, NEWER_SIGNATURE[-1], GROWN, GROWING):
        raise CorruptDataError(f"the archive is damaged, or is in version {version}, which needs a newer tensorzip")
    end = _last_end(reader) if version == GROWING else reader.size
    parts: list[tuple[dict[str, Any], list[FrameRecord], int, int]] = []
    stored = inflated = 0
    while not parts or end != len(SIGNATURE):
        if (offset := _index_start(reader, end)) is None:
            raise CorruptDataError("the archive is cut short, or its end is damaged or followed by other bytes")
        with _blaming_the_index():
            stored, inflated = stored + end - TRAILER.size - offset, inflated + _header_at(reader, offset).nbytes
            limits.check(inflated, min(MAX_INDEX_BYTES, limits.allowance(stored)), _SIZE)
            fields, records = _read_fields(reader.read(offset, end - TRAILER.size - offset))
        start = offset - sum(sum(record.sizes) for record in records)
        if start != len(SIGNATURE) and (start < len(SIGNATURE) or version < GROWN):
            raise CorruptDataError("the archive's index does not fit its frames")
        parts.append((fields, records, start, end))
        end = start
    if version == GROWN and len(parts) == 1:
        raise CorruptDataError("the archive is damaged or cut short: it lacks what was added to it")

    merged: dict[str, Any] = {}
    frames, tensors, layout = [], [], Layout([], [], inflated)
    for fields, records, start, end in reversed(parts):
        merged |= fields
        frames += records
        tensors += fields["tensors"]
        layout.offsets.extend(list(itertools.accumulate((sum(each.sizes) for each in records), initial=start))[:-1])
        layout.ends.append(end)
    with _blaming_the_index():
        return _parse(merged | {"frames": frames, "tensors": tensors}), layout


@contextmanager
def _blaming_the_index() -> Iterator[None]:
    try:
        yield
    except (CorruptDataError, ValueError) as error:
        raise CorruptDataError(f"the archive's index is damaged: {error}") from error


def _read_fields(packed: bytes) -> tuple[dict[str, Any], list[FrameRecord]]:
    fields = limits.parse_json(_compression().decompress(packed, backend="cpu").tobytes(), "the archive's index")
    match fields:
        case {"frames": list(frames), "tensors": list()}:
            return fields, list(map(_parse_record, frames))
    raise ValueError("a field is missing or of the wrong type")


def _index_start(reader: RandomReader, end: int) -> int | None:
    """What the trailer that ends here says, if there is one."""
    offset, magic = TRAILER.unpack(reader.read(end - TRAILER.size, TRAILER.size))
    stop = end - TRAILER.size
    return offset if magic == MAGIC and max(len(SIGNATURE), stop - 2 * MAX_INDEX_BYTES) <= offset < stop else None


def _last_end(reader: RandomReader) -> int:
    """Where the archive ends, before whatever a writer has yet to finish."""
    stop, first = reader.size, len(SIGNATURE) + TRAILER.size - len(MAGIC)
    end_of_index = functools.cache(functools.partial(_end_of_index, reader))
    while stop - first >= len(MAGIC):
        start = max(first, stop - _SEARCH_BYTES)
        block = reader.read(start, stop - start)
        at = len(block)
        while (at := block.rfind(MAGIC, 0, at)) >= 0:
            end = start + at + len(MAGIC)
            # A tensor may hold the bytes of another archive, but then its trailer does not point at its index.
            if (offset := _index_start(reader, end)) is not None and end_of_index(offset) == end - TRAILER.size:
                return end
        stop = start + len(MAGIC) - 1
    return reader.size


def _end_of_index(reader: RandomReader, offset: int) -> int | None:
    """Of the frame that starts here, if it could be an index."""
    with suppress(TensorzipError):
        header = frame.read_header(reader.read(offset, min(_INDEX_HEADER_BYTES, reader.size - offset)))
        if header.chunk_count <= _INDEX_CHUNKS:
            return offset + sum(_sizes_at(reader, offset))
    return None


def _parse(fields: Any) -> Index:
    match fields:
        case {
            "frames": list(frames),
            "tensors": list(tensors),
            "metadata": dict(metadata),
            "base": str() | None as base,
            "file": list() | None as file,
            "names_all": bool(names_all),
        }:
            index = Index(
                frames,
                dict(map(_parse_entry, tensors)),
                metadata,
                base,
                fields.get("base_path"),
                file,
                names_all,
            )
        case _:
            raise ValueError("a field is missing or of the wrong type")
    index.module_versions = fields.get("module_versions")
    if not isinstance(index.module_versions, dict | None):
        raise ValueError("its module versions are not an object")
    if "folder" in fields:
        index.folder = members.parse(fields["folder"])
        if file is not None:
            raise ValueError("it holds both a file and a folder")
    index.state = fields.get("state")
    if not isinstance(index.state, dict | None):
        raise ValueError("its state is not an object")
    for value in (metadata, index.module_versions, index.state):
        limits.check_nesting(value, "the metadata")
    if not isinstance(index.base_path, str | None):
        raise ValueError("its base's path is not a string")
    if len(index.tensors) != len(tensors):
        raise ValueError("a name appears twice")
    lacks_file = file is None and index.folder is None and not names_all
    if (base is None and any(record.base is not None for record in index.frames)) or lacks_file:
        raise ValueError("it has deltas but no base, or unnamed tensors but no file")
    numbers = [entry.frame for entry in index.tensors.values()] + index.packed_frames()
    if not all(type(number) is int and 0 <= number < len(index.frames) for number in numbers):
        raise ValueError("it refers to a frame that is not there")
    return index


def _parse_record(fields: Any) -> FrameRecord:
    match fields:
        case [list(sizes)]:
            record = FrameRecord(sizes)
        case [list(sizes), str(base), list(digests)] if len(digests) == len(sizes) - 1:
            record = FrameRecord(sizes, base, digests)
        case _:
            raise ValueError("a frame's record is malformed")
    if not sizes or not all(type(size) is int and size > 0 for size in sizes):
        raise ValueError("a frame's sizes are malformed")
    if not all(digest is None or type(digest) is str for digest in record.digests):
        raise ValueError("a frame's digests are malformed")
    return record


def _parse_entry(fields: Any) -> tuple[str, Entry]:
    match fields:
        case [str(name), int(number), bool(is_transposed)]:
            return name, Entry(number, is_transposed)
    raise ValueError("a tensor's record is malformed")


def _size_of_part(reader: RandomReader, offset: int) -> int:
    """Of a varint size, that many bytes and a checksum."""
    start = wire.Reader(reader.read(offset, max(1, min(10, reader.size - offset))), "the file")
    return start.varint() + start.offset + 4


def _header_at(reader: RandomReader, offset: int) -> frame.Header:
    frame.check_signature(reader.read(offset, min(reader.size - offset, 8)))
    size = frame.SIGNATURE_BYTES + _size_of_part(reader, offset + frame.SIGNATURE_BYTES)
    return frame.read_header(reader.read(offset, frame.check_header_size(size)))


def _sizes_at(reader: RandomReader, offset: int) -> list[int]:
    """Of the header and of each chunk of the frame that starts here."""
    header = _header_at(reader, offset)
    sizes = [len(header.packed)]
    for _ in range(header.chunk_count):
        offset += sizes[-1]
        sizes.append(_size_of_part(reader, offset))
    return sizes


def _of_bare_frame(reader: RandomReader) -> Index:
    sizes = _sizes_at(reader, 0)
    if sum(sizes) != reader.size:
        raise CorruptDataError(f"the file should have {sum(sizes):,} bytes, but has {reader.size:,}")
    return Index([FrameRecord(sizes)], {BARE_TENSOR: Entry(0)})

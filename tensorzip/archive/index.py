"""An archive's table of contents."""

import json
import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorzip.archive import tree
from tensorzip.common import limits, wire
from tensorzip.errors import CorruptDataError
from tensorzip.io.ranges import RandomReader
from tensorzip.tensor import compression, frame

MAGIC = frame.ARCHIVE_MAGIC
VERSION = 1
SIGNATURE = MAGIC + bytes([VERSION])
NEWER_SIGNATURE = MAGIC + bytes([2])  # For an archive that a reader of version 1 would misread.
MAX_INDEX_BYTES = 256 << 20
BARE_TENSOR = "tensor"
_SIZE = "bytes of names and metadata in the archive's index"
_TRAILER = struct.Struct("<Q4s")  # Where the index starts, and the magic again.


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
    folder: list[tree.Member] | None = None  # The folder that was packed.
    state: dict[str, Any] | None = None  # The tree that `save_state` was given.

    def packed_frames(self) -> list[int]:
        """Those of the packed file, or of every file in the packed folder."""
        return self.file or [number for member in self.folder or () for number in member.frames or ()]


def pack(index: Index, offset: int) -> bytes:
    """The end of an archive whose frames end at `offset`."""
    fields = {
        "frames": [
            [record.sizes] if record.base is None else [record.sizes, record.base, record.digests]
            for record in index.frames
        ],
        "tensors": [[name, *entry] for name, entry in index.tensors.items()],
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
    text = json.dumps(fields, separators=(",", ":")).encode()
    limits.check(len(text), MAX_INDEX_BYTES, _SIZE)
    packed = compression.compress(text, codec="zlib", backend="cpu")
    if len(text) > limits.allowance(len(packed)):  # A reader would take it for a decompression bomb.
        packed = compression.compress(text, codec="stored", backend="cpu")
    return packed + _TRAILER.pack(offset, MAGIC)


def read(reader: RandomReader) -> tuple[Index, int]:
    """The index of an archive or of a bare frame, and where the first frame starts."""
    signature = reader.read(0, min(reader.size, len(SIGNATURE)))
    if not signature.startswith(MAGIC):
        return _of_bare_frame(reader), 0
    if signature not in (SIGNATURE, NEWER_SIGNATURE, MAGIC):
        raise CorruptDataError(
            f"the archive is damaged, or is in version {signature[-1]}, which needs a newer tensorzip"
        )
    end = reader.size - _TRAILER.size
    offset, magic = _TRAILER.unpack(reader.read(end, _TRAILER.size))
    if magic != MAGIC or not max(len(SIGNATURE), end - 2 * MAX_INDEX_BYTES) <= offset < end:
        raise CorruptDataError("the archive is cut short, or its end is damaged or followed by other bytes")
    try:
        most = min(MAX_INDEX_BYTES, limits.allowance(end - offset))
        limits.check(_header_at(reader, offset).nbytes, most, _SIZE)
        text = compression.decompress(reader.read(offset, end - offset), backend="cpu").tobytes()
        index = _parse(limits.parse_json(text, "the archive's index"))
    except (CorruptDataError, ValueError) as error:
        raise CorruptDataError(f"the archive's index is damaged: {error}") from error
    if len(SIGNATURE) + sum(sum(record.sizes) for record in index.frames) != offset:
        raise CorruptDataError("the archive's index does not fit its frames")
    return index, len(SIGNATURE)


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
                list(map(_parse_record, frames)),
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
        index.folder = tree.parse(fields["folder"])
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


def _of_bare_frame(reader: RandomReader) -> Index:
    header = _header_at(reader, 0)
    sizes = [offset := len(header.packed)]
    for _ in range(header.chunk_count):
        sizes.append(_size_of_part(reader, offset))
        offset += sizes[-1]
    if offset != reader.size:
        raise CorruptDataError(f"the file should have {offset:,} bytes, but has {reader.size:,}")
    return Index([FrameRecord(sizes)], {BARE_TENSOR: Entry(0)})

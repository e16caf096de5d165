"""The bytes around one tensor's chunks, as docs/format.md describes them. Codecs are only numbers or names here."""

import json
import math
import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from zlib_ng.zlib_ng import crc32

from tensorzip import dtypes, grid, memory, wire
from tensorzip.dtypes import DType
from tensorzip.errors import CorruptDataError, LimitError
from tensorzip.grid import Shape
from tensorzip.wire import Bytes, Reader

MAGIC = b"\x89TZF"
VERSION = 1
MAX_DIMENSIONS = 64
CHECKSUM_BYTES = 4
_NAMED_CODEC = 0


@dataclass(slots=True)
class Header:
    dtype: DType
    shape: Shape
    chunk_shape: Shape
    sub_filter_axis: int | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    checksum: int = 0  # Set by `pack_header` and `read_header`. Every chunk's checksum starts from it.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def chunk_count(self) -> int:
        if self.shape == self.chunk_shape:
            return 1 if self.dtype.itemsize else 0
        return math.prod(grid.counts(self.shape, self.chunk_shape)) if self.nbytes else 0


class Chunk(NamedTuple):
    codec: int | str
    encoded_data: Bytes
    ancillary_data: Bytes


def pack_header(header: Header) -> bytes:
    axis = 0 if header.sub_filter_axis is None else header.sub_filter_axis + 1
    fields = (
        wire.text(dtypes.to_text(header.dtype))
        + wire.varints(len(header.shape), *header.shape, *header.chunk_shape, axis)
        + (json.dumps(header.attributes, separators=(",", ":")).encode() if header.attributes else b"")
    )
    packed = MAGIC + wire.varints(VERSION, len(fields)) + fields
    header.checksum = crc32(packed)
    return packed + header.checksum.to_bytes(CHECKSUM_BYTES, "little")


def read_header(reader: Reader) -> Header:
    start = reader.position
    if reader.take(len(MAGIC)) != MAGIC:
        found = bytes(reader.data[start : start + 8])
        raise CorruptDataError(f"this is not tensorzip data, or its start is damaged: it begins with {found!r}")
    if (version := reader.varint()) != VERSION:
        raise CorruptDataError(f"the data is damaged, or is in format version {version}, which needs a newer tensorzip")
    fields = Reader(reader.take(reader.varint()), "the header")
    checksum = crc32(reader.data[start : reader.position])
    if checksum != int.from_bytes(reader.take(CHECKSUM_BYTES), "little"):
        raise CorruptDataError("the header is damaged: its checksum does not match")

    dtype, ndim = dtypes.from_text(fields.text()), fields.varint()
    if ndim > MAX_DIMENSIONS:
        raise LimitError(f"the tensor has {ndim} dimensions, over the limit of {MAX_DIMENSIONS}")
    *sizes, axis = [fields.varint() for _ in range(2 * ndim + 1)]
    shape, chunk_shape = tuple(sizes[:ndim]), tuple(sizes[ndim:])
    if math.prod(filter(None, shape)) * (dtype.itemsize or 1) > sys.maxsize:
        raise LimitError(f"no array can have the shape {shape}")
    if axis > ndim or not all(0 < step <= (size or 1) for size, step in zip(shape, chunk_shape, strict=True)):
        raise CorruptDataError(f"the header's chunk shape {chunk_shape} or filter axis does not fit the shape {shape}")
    attributes = _parse_attributes(fields.data[fields.position :])
    return Header(dtype, shape, chunk_shape, axis - 1 if axis else None, attributes, checksum)


def _parse_attributes(text: Bytes) -> dict[str, Any]:
    try:
        attributes = json.loads(str(text, "utf-8")) if text else {}
    except (ValueError, RecursionError):
        attributes = None
    if not isinstance(attributes, dict):
        raise CorruptDataError("the header's attributes are not a JSON object")
    return attributes


def _checksum_seed(header: Header, number: int) -> int:
    """Ties a chunk to its header and its place, so that one that has moved is noticed."""
    return (header.checksum + number) & 0xFFFF_FFFF


def pack_chunk(header: Header, number: int, chunk: Chunk) -> tuple[Bytes, Bytes, Bytes]:
    """The chunk's bytes in three pieces, of which the large one is not copied."""
    codec, encoded, ancillary = chunk
    sizes = len(ancillary), len(encoded)
    if isinstance(codec, int):
        lead = wire.varints(codec, *sizes) + ancillary
    else:
        lead = wire.varints(_NAMED_CODEC) + wire.text(codec) + wire.varints(*sizes) + ancillary
    checksum = crc32(encoded, crc32(lead, _checksum_seed(header, number)))
    return lead, encoded, checksum.to_bytes(CHECKSUM_BYTES, "little")


def _read_chunk(reader: Reader) -> Chunk:
    codec = reader.varint() or reader.text()
    ancillary_size, encoded_size = reader.varint(), reader.varint()
    ancillary = reader.take(ancillary_size)
    return Chunk(codec, reader.take(encoded_size), ancillary)


def open_chunk(header: Header, number: int, stored: Bytes) -> Chunk:
    """Check one chunk's bytes and take them apart."""
    body, checksum = stored[:-CHECKSUM_BYTES], stored[-CHECKSUM_BYTES:]
    if crc32(body, _checksum_seed(header, number)) != int.from_bytes(checksum, "little"):
        raise CorruptDataError(f"chunk {number} is damaged: its checksum does not match")
    reader = Reader(body, "a chunk")
    chunk = _read_chunk(reader)
    reader.expect_end()
    return chunk


class Frame:
    """A frame in memory. Opening it checks the header and finds the chunks; each is checked when it is read."""

    __slots__ = ("_bounds", "data", "header")

    def __init__(self, data: memoryview, max_bytes: int | None = sys.maxsize) -> None:
        reader = Reader(data, "the data")
        self.data, self.header = data, read_header(reader)
        memory.check_claim(self.header.nbytes, max_bytes)
        self._bounds = [reader.position]
        for _ in range(self.header.chunk_count):
            _read_chunk(reader)
            reader.take(CHECKSUM_BYTES)
            self._bounds.append(reader.position)
        reader.expect_end()

    def chunk(self, number: int) -> Chunk:
        return open_chunk(self.header, number, self.data[self._bounds[number] : self._bounds[number + 1]])

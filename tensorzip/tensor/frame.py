"""The bytes around one tensor's chunks, as in docs/format/frame.md. Codecs are only numbers or names here."""

import functools
import json
import math
import operator
import struct
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from tensorzip.backend import threads as pool
from tensorzip.codecs import checksum
from tensorzip.codecs.checksum import crc32
from tensorzip.codecs.protocol import Chunk, Codec
from tensorzip.common import dtypes, grid, limits, memory, wire
from tensorzip.common.dtypes import DType
from tensorzip.common.first_use import cached_property
from tensorzip.common.grid import Region, Shape
from tensorzip.common.lazy import Source
from tensorzip.common.wire import Bytes, Reader, read_varint
from tensorzip.errors import CorruptDataError, LimitError

MAGIC = b"\x89TZF"
ARCHIVE_MAGIC = b"\x89TZA"
VERSION = 1
MAX_HEADER_BYTES = 32 << 20
_NAMED_CODEC, CHECKED_CODEC = 0, 13  # These two stand in front of the codec that does the work.
_CHECK = struct.Struct("<BI")
_SIGNATURE = MAGIC + bytes([VERSION])
SIGNATURE_BYTES = len(_SIGNATURE)
_SMALL_HEADER = 64
_FEW_CHUNKS = 64
_CHUNKS_AHEAD = 48  # That other threads may code while one is searched. The result is held in memory anyway.
_FRAMING_BYTES = 64  # A generous estimate for each chunk.


class Header:
    """What a frame says about its tensor. Equal headers are shared, so it is never changed."""

    def __init__(
        self,
        dtype: DType,
        shape: Shape,
        chunk_shape: Shape,
        sub_filter_axis: int | None = None,
        attributes: dict[str, Any] | None = None,
        packed: bytes | None = None,
    ) -> None:
        self.stored_dtype, self.shape, self.chunk_shape = dtype, shape, chunk_shape
        self.sub_filter_axis, self.attributes = sub_filter_axis, attributes or {}
        self.nbytes = math.prod(shape) * dtype.itemsize
        self.chunk_count = math.prod(grid.counts(shape, chunk_shape)) if self.nbytes else 0
        self.packed = packed or self._pack()
        self.checksum = int.from_bytes(self.packed[-checksum.SIZE :], "little")
        self._regions = list(self._walk()) if self.chunk_count <= _FEW_CHUNKS else None

    @cached_property
    def dtype(self) -> DType:
        """`stored_dtype` may be a stand-in; this never is."""
        return dtypes.resolve(self.stored_dtype)

    def regions(self) -> Iterable[tuple[int, Region]]:
        """Each chunk's number and its index in the tensor."""
        return self._walk() if self._regions is None else self._regions

    def shape_of_chunk(self, number: int) -> Shape:
        if self.chunk_count == 1:
            return self.shape
        return grid.shape_of(grid.box(self.shape, self.chunk_shape, number), self.shape)

    def _walk(self) -> Iterable[tuple[int, Region]]:
        return enumerate(grid.regions(self.shape, self.chunk_shape)) if self.chunk_count else ()

    def _pack(self) -> bytes:
        axis = 0 if self.sub_filter_axis is None else self.sub_filter_axis + 1
        limits.check_nesting(self.attributes, "an attribute")
        fields = (
            wire.text(dtypes.to_text(self.stored_dtype))
            + wire.varints(len(self.shape), *self.shape, *self.chunk_shape, axis)
            + (json.dumps(self.attributes, separators=(",", ":")).encode() if self.attributes else b"")
        )
        packed = _SIGNATURE + wire.varints(len(fields)) + fields
        check_header_size(len(packed) + checksum.SIZE)
        return packed + crc32(packed).to_bytes(checksum.SIZE, "little")


EncodeRegion: TypeAlias = Callable[[int, Region], Chunk]  # Takes a chunk's number and its index in the tensor.


def read_header(data: Bytes) -> Header:
    """The header at the start of `data`."""
    try:
        size, offset = read_varint(data, SIGNATURE_BYTES)
    except IndexError:
        size = offset = len(data)
    end = offset + size + checksum.SIZE
    # Parsing costs more than decoding a small tensor, and the tensors of a model or a data set share a few shapes.
    if size <= _SMALL_HEADER and end <= len(data):
        return _parse_small_header(bytes(data[:end]), offset)
    check_signature(data)
    if end > len(data):
        raise wire.cut_short("the data", data)
    return _parse_header(bytes(data[: check_header_size(end)]), offset)


def check_header_size(size: int) -> int:
    return limits.check(size, MAX_HEADER_BYTES, "bytes in a tensor's header")


def check_signature(data: Bytes) -> None:
    if data[:SIGNATURE_BYTES] != _SIGNATURE:
        raise _not_a_frame(bytes(data[:8]))


def _not_a_frame(start: bytes) -> CorruptDataError:
    if MAGIC.startswith(start):
        return wire.cut_short("the data", start)
    if start.startswith(ARCHIVE_MAGIC):
        return CorruptDataError("this is an archive, not one tensor; read it with tensorzip.load(io.BytesIO(data))")
    if start.startswith(MAGIC):
        version = start[len(MAGIC)]
        return CorruptDataError(
            f"the data is damaged, or is in format version {version}, which needs a newer tensorzip"
        )
    return CorruptDataError(f"this is not tensorzip data, or its start is damaged: it begins with {start!r}")


def _parse_header(packed: bytes, offset: int) -> Header:
    check_signature(packed)
    if crc32(packed) != checksum.RESIDUE:
        raise CorruptDataError("the header is damaged: its checksum does not match")
    fields = Reader(packed[offset : -checksum.SIZE], "the header")
    dtype, ndim = dtypes.from_text(fields.text()), grid.check_dimensions(fields.varint())
    *sizes, axis = [fields.varint() for _ in range(2 * ndim + 1)]
    shape, chunk_shape = tuple(sizes[:ndim]), tuple(sizes[ndim:])
    if math.prod(filter(None, shape)) * (dtype.itemsize or 1) > sys.maxsize:
        raise LimitError(f"no array can have the shape {shape}")
    if axis > ndim or not all(0 < step <= (size or 1) for size, step in zip(shape, chunk_shape, strict=True)):
        raise CorruptDataError(f"the header's chunk shape {chunk_shape} or filter axis does not fit the shape {shape}")
    attributes = _parse_attributes(fields.data[fields.offset :])
    return Header(dtype, shape, chunk_shape, axis - 1 if axis else None, attributes, packed)


_parse_small_header = functools.lru_cache(maxsize=256)(_parse_header)


def _parse_attributes(text: Bytes) -> dict[str, Any]:
    if not text:
        return {}
    try:
        attributes = limits.parse_json(str(text, "utf-8"), "an attribute")
    except ValueError:
        attributes = None
    if not isinstance(attributes, dict):
        raise CorruptDataError("the header's attributes are not a JSON object")
    limits.check_nesting(attributes, "an attribute")
    return attributes


def part_writers(header: Header, encode: EncodeRegion) -> Iterator[Callable[[], tuple[Bytes, ...]]]:
    """A frame, as a call for its header and then one for each chunk. Each gives bytes, and any thread may make it."""

    def chunk_bytes(number: int, region: Region) -> tuple[Bytes, ...]:
        return pack_chunk(header, number, encode(number, region))

    yield lambda: (header.packed,)
    for number, region in header.regions():
        yield functools.partial(chunk_bytes, number, region)


def to_bytes(header: Header, encode: EncodeRegion, threads: int | None = 1) -> bytes:
    if header.chunk_count == 1:
        return b"".join([header.packed, *pack_chunk(header, 0, encode(0, ...))])
    writers = part_writers(header, encode)
    result = memory.BytesBuilder(len(header.packed) + header.nbytes + _FRAMING_BYTES * header.chunk_count)
    pool.run(operator.call, writers, header.chunk_count, threads, result.write, _CHUNKS_AHEAD)
    return result.finish()


def pack_chunk(header: Header, number: int, chunk: Chunk) -> tuple[Bytes, Bytes, Bytes]:
    """The chunk's bytes in three pieces, of which the large one is not copied."""
    codec, encoded, ancillary, values_crc, _ = chunk
    if values_crc is not None:
        codec, ancillary = CHECKED_CODEC, _CHECK.pack(codec, values_crc)
    if isinstance(codec, int) and codec < 0x80 and not ancillary:
        prefix = wire.varints(2 + len(encoded), codec, 0)
    else:
        name = b"" if isinstance(codec, int) else wire.text(codec)
        prefix = wire.varints(_NAMED_CODEC if name else int(codec), len(ancillary)) + name + ancillary
        prefix = wire.varints(len(prefix) + len(encoded)) + prefix
    # The starting value ties a chunk to its header and its place, so that one that has moved is noticed.
    crc = crc32(encoded, crc32(prefix, (header.checksum + number) & 0xFFFF_FFFF))
    return prefix, encoded, crc.to_bytes(checksum.SIZE, "little")


def open_chunk(header: Header, number: int, stored: Bytes) -> Chunk:
    """Check one chunk's bytes and take them apart."""
    if crc32(stored, (header.checksum + number) & 0xFFFF_FFFF) != checksum.RESIDUE:
        raise CorruptDataError(f"chunk {number} is damaged: its checksum does not match")
    end = len(stored) - checksum.SIZE
    codec: int | str
    try:
        size, offset = read_varint(stored, 0)
        is_whole = offset + size == end
        codec, offset = read_varint(stored, offset)
        ancillary_size, offset = read_varint(stored, offset)
    except IndexError:
        raise wire.cut_short(f"chunk {number}", stored) from None
    if codec == _NAMED_CODEC:
        reader = Reader(stored, f"chunk {number}", offset)
        codec, offset = reader.text(), reader.offset
    split = offset + ancillary_size
    if not is_whole or split > end:
        raise wire.cut_short(f"chunk {number}", stored)
    if codec == CHECKED_CODEC and ancillary_size == _CHECK.size:
        codec, values_crc = _CHECK.unpack_from(stored, offset)
        return Chunk(codec, stored[split:end], b"", values_crc)
    return Chunk(codec, stored[split:end], stored[offset:split])


class Frame(ABC):
    """A frame whose header has been checked, and whose chunks are read one at a time."""

    header: Header
    bounds: list[int]  # Where each chunk starts, and where the last ends.
    subject = ""  # What to call it in an error,
    base_label: str | None = None  # and the checkpoint that it is a delta of.
    max_bytes: int | None = None  # The most of its base that one chunk may need.

    @property
    @abstractmethod
    def compressed_nbytes(self) -> int: ...

    @abstractmethod
    def read_chunk(self, number: int) -> Chunk:
        """With its checksum checked."""

    def read_into(self, offset: int, out: Any) -> None:
        """Bytes within `bounds`, unchecked, of a frame that is not in memory."""
        raise NotImplementedError

    def expect(self, numbers: Iterable[int]) -> None:  # noqa: B027
        """These chunks are about to be read."""

    def note_loss(self, number: int, codec: Codec, chunk: Chunk) -> None:  # noqa: B027
        """A lossy codec has decoded this chunk."""

    def digest_of(self, number: int) -> str | None:
        """If the chunk is a delta, the digest of the box of the base that it needs."""
        return None

    @property
    def base(self) -> "Frame | Source | None":
        return None


class MemoryFrame(Frame):
    def __init__(self, data: memoryview, max_bytes: int | None = sys.maxsize) -> None:
        self.data, self.header = data, read_header(data)
        memory.check_claim(self.header.nbytes, max_bytes)
        offset = len(self.header.packed)
        self.bounds = [offset]
        try:
            for _ in range(self.header.chunk_count):
                size, offset = read_varint(data, offset)
                offset += size + checksum.SIZE
                self.bounds.append(offset)
        except IndexError:
            raise wire.cut_short("the data", data) from None
        if offset > len(data):
            raise wire.cut_short("the data", data)
        if offset < len(data):
            raise CorruptDataError(f"the data is damaged or has {len(data) - offset:,} extra bytes at its end")

    @property
    def compressed_nbytes(self) -> int:
        return len(self.data)

    def read_chunk(self, number: int) -> Chunk:
        stored = self.data[self.bounds[number] : self.bounds[number + 1]]
        if type(stored.obj) is not bytes:  # It could change after it has been checked.
            stored = memory.copy(np.frombuffer(stored, np.uint8)).data
        return open_chunk(self.header, number, stored)

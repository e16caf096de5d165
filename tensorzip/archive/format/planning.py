"""How each tensor is to be stored: its encoder, what it is told from others by, and how each chunk is made."""

from typing import Any, NamedTuple

from tensorzip.archive.deltas.matching import Match
from tensorzip.archive.format import batches, duplicates
from tensorzip.archive.format.index import FrameRecord
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.reader import StoredFrame
from tensorzip.codecs import checksum
from tensorzip.codecs.protocol import Chunk
from tensorzip.codecs.weights import shortcut
from tensorzip.common import dtypes, grid, lazy, memory
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.grid import Region, Shape
from tensorzip.common.lazy import Source
from tensorzip.tensor.chunked import FrameTensor
from tensorzip.tensor.encoding import Encoder, Purpose
from tensorzip.tensor.frame import Header

_MOST_SHARED = 256


class Item(NamedTuple):
    name: str | None  # None for bytes that are only part of a packed file.
    source: Source
    attributes: dict[str, Any] | None = None
    is_transposed: bool = False
    is_spared: bool = False  # It stays exact, whatever the bound.
    has_far_repeats: bool = False  # Then it is one chunk of zstd.


class Plan(NamedTuple):
    item: Item
    encoder: Encoder
    key: duplicates.Key


class Planner:
    """Small tensors of one dtype and shape share an encoder, as making one takes longer than using it."""

    def __init__(self, options: Options, purpose: Purpose) -> None:
        self._options, self._purpose = options, purpose
        self._shared: dict[tuple[DType, Shape], Encoder] = {}

    def plan(self, item: Item) -> Plan:
        source, dtype = item.source, item.source.dtype
        # Dtypes that are equal can still differ in their metadata, or in the alignment of their fields.
        is_plain = not (
            item.attributes or item.has_far_repeats or dtype.names or dtype.metadata or self._options.vary_by_tensor
        )
        if not is_plain or (encoder := self._shared.get(kind := (dtype, tuple(source.shape)))) is None:
            encoder = self._new_encoder(item)
            if is_plain and batches.is_small(encoder.header):  # The chunks of a large one depend on its values.
                if len(self._shared) == _MOST_SHARED:
                    self._shared.clear()
                self._shared[kind] = encoder
        return Plan(item, encoder, duplicates.key_of(encoder, source))

    def _new_encoder(self, item: Item) -> Encoder:
        options = self._options.for_tensor(item.name, item.source, item.is_spared)
        options = options.for_far_repeats() if item.has_far_repeats else options
        try:
            return Encoder(item.source, options._replace(purpose=self._purpose), item.attributes)
        except ValueError as error:
            if type(error) is not ValueError:
                raise
            raise ValueError(f"tensor {item.name!r}: {error}") from None


class NewFrame:
    """Encodes the chunks of a tensor, on any thread. It fills `digests` from the very copies that it encodes."""

    def __init__(self, plan: Plan, match: Match | None, digests: list[bytes] | None) -> None:
        self.item, self._encoder, _ = plan
        self.header = header = plan.encoder.header
        self.record = FrameRecord([], match.name, [None] * header.chunk_count) if match else FrameRecord([], None, [])
        self._base, self._digests = _cut_like(match.source, header) if match else None, digests
        self._stored = None if plan.encoder.bound else _stored_alike(plan.item.source, header)
        self._ready: dict[int, Array] = {}
        self._ready_base: dict[int, Array | None] = {}
        self.can_join_a_batch = not match and batches.is_small(header) and not lazy.is_foreign(self.item.source)

    def prepare(self, number: int, region: Region) -> None:
        """For the thread that deals out the chunks, as only that one may read another library's array."""
        if lazy.is_foreign(self.item.source):
            self._ready[number] = self.item.source[region]
        if self._base is not None and lazy.is_foreign(self._base):
            self._ready_base[number] = self._read_base(number)

    def encode(self, number: int, region: Region) -> Chunk:
        return self._encode_values(number, self._read(number, region))

    @staticmethod
    def encode_batch(batch: list["NewFrame"], quality: int) -> list[Chunk]:
        """The one chunk of each. Weights that nothing else applies to are coded together."""
        values = {each: each._read(0, ...) for each in batch}
        plain = [each for each in batch if not each._encoder.bound and not each._stored]
        coded = dict(zip(plain, shortcut.attempt_many([values[each] for each in plain], quality), strict=True))
        return [coded.get(each) or each._encode_values(0, values[each]) for each in batch]

    def _read(self, number: int, region: Region) -> Array:
        values = self._ready.pop(number) if number in self._ready else self.item.source[region]
        if self._digests is not None:
            self._digests[number] = duplicates.digest(values := memory.snapshot(values))
        return values

    def _read_base(self, number: int) -> Array | None:
        """As much of a chunk's box as the base has, if it has any."""
        if (base := self._base) is None:
            return None
        box = grid.clip(grid.box(self.header.shape, self.header.chunk_shape, number), base.shape)
        return base[box or ...] if all(grid.shape_of(box, base.shape)) else None

    def _encode_values(self, number: int, values: Array) -> Chunk:
        if self._stored and self._stored.was_rounded(number):  # Stored exactly, it would grow and not say it is lossy.
            crc = checksum.of_values(dtypes.little_endian(values))
            return self._stored.read_chunk(number)._replace(values_crc=crc)
        base = self._ready_base.pop(number) if number in self._ready_base else self._read_base(number)
        if base is None:
            return self._encoder.encode(values)
        chunk = self._encoder.encode(values, base)
        self.record.digests[number] = chunk.base_digest
        return chunk


def _cut_like(base: Source, header: Header) -> Source:
    from tensorzip.tensor import chunk_cache

    return chunk_cache.for_boxes(base, header.chunk_shape)


def _stored_alike(source: Source, header: Header) -> StoredFrame | None:
    """The frame in another archive that a tensor is read from, if its chunks would fit under this header."""
    if not isinstance(source, FrameTensor) or not isinstance(stored := source.frame, StoredFrame):
        return None
    return stored if (stored.header.chunk_shape, stored.header.sub_filter_axis) == (header.chunk_shape, None) else None

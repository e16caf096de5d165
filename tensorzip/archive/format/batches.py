"""Small tensors go in batches, each with one task and one read or write, as those cost more than a tensor's coding."""

from collections.abc import Container, Iterator

import numpy as np

from tensorzip.archive.format import labels
from tensorzip.archive.format.index import FrameRecord
from tensorzip.archive.format.options import Options
from tensorzip.backend import threads as pool
from tensorzip.codecs import registry
from tensorzip.common import dtypes, machine, memory
from tensorzip.common.dtypes import Array
from tensorzip.errors import TensorzipError
from tensorzip.io.ranges import RandomReader
from tensorzip.tensor import frame
from tensorzip.tensor.frame import Header

SMALL_BYTES = 64 << 10
BYTES, MOST_FRAMES = 384 << 10, 64  # In a batch.
_MOST_HEADERS = 1024

_Opened = list[tuple[int, Header, memoryview, memoryview]]  # For each frame its number, header, chunk and labels.


def is_small(header: Header) -> bool:
    return header.chunk_count == 1 and header.nbytes <= SMALL_BYTES


def decode_small(
    file: RandomReader, records: list[FrameRecord], wanted: Container[int], options: Options
) -> dict[int, Array]:
    """By number, those of the frames that are small and need nothing but their codec, up to `max_bytes` in all.

    One with any fault is left out, so that it is always a `StoredFrame` that says what is wrong.
    """
    decoded: dict[int, Array] = {}
    limit = machine.memory_bytes() if options.max_bytes is None else options.max_bytes
    batches = list(_neighbours(records, wanted))
    pool.run(_decode, _opened(file, records, batches, limit), len(batches), options.threads, decoded.update)
    return decoded


def _neighbours(records: list[FrameRecord], wanted: Container[int]) -> Iterator[list[int]]:
    """Batches of the frames that may be small, to judge by the index. Those of a batch lie end to end."""
    batch: list[int] = []
    start = end = 0
    for number, record in enumerate(records):
        size = sum(record.sizes) + record.label_bytes
        if len(record.sizes) == 2 and size <= SMALL_BYTES and not any(record.digests) and number in wanted:
            if batch and (record.offset != end or end - start >= BYTES or len(batch) == MOST_FRAMES):
                yield batch
                batch = []
            start, end = start if batch else record.offset, record.offset + size
            batch.append(number)
    if batch:
        yield batch


def _opened(file: RandomReader, records: list[FrameRecord], batches: list[list[int]], limit: int) -> Iterator[_Opened]:
    headers: dict[bytes, Header | None] = {}
    for batch in batches:
        start, opened = records[batch[0]].offset, []
        stored = memory.buffer(records[batch[-1]].end - start).data
        try:
            file.read_into(start, stored)
        except TensorzipError:
            return
        if len(headers) > _MOST_HEADERS:
            headers.clear()
        for number in batch:
            record = records[number]
            chunk_at = record.offset - start + record.sizes[0]
            labels_at = chunk_at + record.sizes[1]
            if (packed := stored[record.offset - start : chunk_at].tobytes()) not in headers:
                headers[packed] = _plain_header(packed)
            if header := headers[packed]:
                if (limit := limit - header.nbytes) < 0:
                    return
                after = stored[labels_at : labels_at + record.label_bytes]
                opened.append((number, header, stored[chunk_at:labels_at], after))
        yield opened


def _plain_header(packed: bytes) -> Header | None:
    try:
        header = frame.read_header(packed)
        needs_more = header.sub_filter_axis is not None or header.attributes or dtypes.is_big_endian(header.dtype)
        return header if header.packed == packed and is_small(header) and not needs_more else None
    except TensorzipError:
        return None


def _decode(opened: _Opened) -> dict[int, Array]:
    decoded = {}
    for number, header, stored, after in opened:
        try:
            labels.check(after)
            codec = registry.for_chunk(chunk := frame.open_chunk(header, 0, stored))
            if chunk.values_crc is None and not codec.is_lossy:
                codec.decode(chunk, out := np.ndarray(header.shape, header.dtype))
                decoded[number] = out
        except TensorzipError:
            continue
    return decoded

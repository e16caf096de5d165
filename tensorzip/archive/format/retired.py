"""The index of versions 1 to 4, which are only read. Each addition had a block, directly after its frames."""

import functools
from contextlib import suppress
from typing import Any

from tensorzip.archive.format import blocks, index
from tensorzip.archive.format.blocks import TRAILER, BlockReader
from tensorzip.archive.format.head import MAGIC
from tensorzip.archive.format.index import FrameRecord, Index
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.io.ranges import RandomReader
from tensorzip.tensor import frame

VERSIONS = NEW, _NEW_FOLDER, GROWN, GROWING = 1, 2, 3, 4
FIRST_FRAME = len(MAGIC) + 1
_REQUIRED = {"metadata", "base", "file", "names_all"}
_INDEX_HEADER_BYTES, _INDEX_CHUNKS = 64, 4096  # More than an index has.
_SEARCH_BYTES = 1 << 20


def read(reader: BlockReader, version: int) -> tuple[Index, int]:
    """The whole index, and where the archive ends."""
    last = end = _last_end(reader) if version == GROWING else reader.file.size
    parts: list[tuple[dict[str, Any], list[FrameRecord]]] = []
    while not parts or end != FIRST_FRAME:
        fields, start = reader.read_last(end, MAGIC)
        with blocks.blaming_the_index():
            parts.append((fields, records := placed_records(fields, start)))
        end = records[0].offset if records else start
        if end != FIRST_FRAME and (end < FIRST_FRAME or version < GROWN):
            raise CorruptDataError("the archive's index does not fit its frames")
    if version == GROWN and len(parts) == 1:
        raise CorruptDataError("the archive is damaged or cut short: it lacks what was added to it")

    merged: dict[str, Any] = {}
    frames, tensors = [], []
    for fields, records in reversed(parts):
        merged |= fields
        frames += records
        tensors += fields["tensors"]
    with blocks.blaming_the_index():
        if not merged.keys() >= _REQUIRED:
            raise ValueError("a field is missing or of the wrong type")
        merged.pop("displaced", None)
        return index.parse(merged | {"tensors": tensors}, frames), last


def placed_records(fields: dict[str, Any], start: int) -> list[FrameRecord]:
    """Of the block that starts there."""
    if not isinstance(fields.get("tensors"), list):
        raise ValueError("a field is missing or of the wrong type")
    records = index.parse_records(fields)
    for record in reversed(records):
        record.offset = start = start - sum(record.sizes)
    return records


def _last_end(reader: BlockReader) -> int:
    """Where the archive ends, before whatever a writer has yet to finish."""
    stop, first = reader.file.size, FIRST_FRAME + TRAILER.size - len(MAGIC)
    end_of_index = functools.cache(functools.partial(_end_of_index, reader.file))
    while stop - first >= len(MAGIC):
        start = max(first, stop - _SEARCH_BYTES)
        block = reader.file.read(start, stop - start)
        at = len(block)
        while (at := block.rfind(MAGIC, 0, at)) >= 0:
            end = start + at + len(MAGIC)
            # A tensor may hold the bytes of another archive, but then its trailer does not point at its index.
            if (offset := reader.start_of(end, MAGIC)) is not None and end_of_index(offset) == end - TRAILER.size:
                return end
        stop = start + len(MAGIC) - 1
    return reader.file.size


def _end_of_index(file: RandomReader, offset: int) -> int | None:
    """Of the frame that starts here, if it could be an index."""
    with suppress(TensorzipError):
        header = frame.read_header(file.read(offset, min(_INDEX_HEADER_BYTES, file.size - offset)))
        if header.chunk_count <= _INDEX_CHUNKS:
            return offset + sum(blocks.sizes_at(file, offset))
    return None

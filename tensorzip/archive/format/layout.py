"""Finding an archive's index. After additions it lies in a few pages, of which the newest lists the others."""

import json
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tensorzip.archive.format import blocks, head, index, retired
from tensorzip.archive.format.blocks import BlockReader
from tensorzip.archive.format.head import Head, State
from tensorzip.archive.format.index import Entry, FrameRecord, Index
from tensorzip.codecs import checksum
from tensorzip.errors import CorruptDataError
from tensorzip.io.ranges import RandomReader
from tensorzip.tensor import frame

SALVAGE = "`tensorzip salvage` or `tensorzip.salvage` can rescue whatever is intact"
_MOST_PAGES = 64


class Page(NamedTuple):
    """A block that lists some of the frames and tensors. The hashes of their names lie just before it."""

    start: int
    end: int
    text_bytes: int
    tensors: int


class Layout(NamedTuple):
    head: bytes  # The file's first bytes, whatever its version.
    end: int
    pages: Sequence[Page] = ()  # Oldest first. There are none before the first addition in this version.
    properties: Page | None = None  # The block that then holds the rest of the index, unless that is empty.

    @property
    def is_bare_frame(self) -> bool:
        return not self.head.startswith(head.MAGIC)

    @property
    def is_retired(self) -> bool:
        return not self.head.startswith(head.SIGNATURE)

    @property
    def is_new(self) -> bool:
        """Whether nobody has begun to add to it."""
        return self.head[len(head.MAGIC)] < retired.GROWN if self.is_retired else self.head == bytes(Head())


def read(file: RandomReader, *, only_newest: bool = False) -> tuple[Index, Layout]:
    """The index of an archive or of a bare frame, even while a writer adds to it.

    With `only_newest`, the frames and tensors of earlier pages are left out.
    """
    while True:
        seen = file.size, _head(file)
        try:
            return _read(BlockReader(file), seen[1], only_newest)
        except CorruptDataError as error:
            file.measure_again()  # The size and the head may have been of different moments.
            if seen != (file.size, _head(file)):
                continue
            if seen[1].startswith(frame.MAGIC):
                raise
            raise CorruptDataError(f"{error}; {SALVAGE}") from error


def ends_as_an_archive(file: RandomReader) -> bool:
    size = min(file.size, len(head.MAGIC))
    return file.read(file.size - size, size) in (blocks.MAGIC, head.MAGIC)


def _head(file: RandomReader) -> bytes:
    return file.read(0, min(file.size, head.SIZE))


def _read(reader: BlockReader, first: bytes, only_newest: bool) -> tuple[Index, Layout]:
    if not first.startswith(head.MAGIC):
        return _of_bare_frame(reader.file), Layout(first, reader.file.size)
    version = first[len(head.MAGIC)] if first != head.MAGIC else head.VERSION
    if version != head.VERSION and head.is_sound_but_for_its_version(first):  # It may still hold an earlier index.
        raise CorruptDataError("the archive's start is damaged")
    if version in retired.VERSIONS:
        found, end = retired.read(reader, version)
        return found, Layout(first, end)
    if version != head.VERSION:
        raise CorruptDataError(f"the archive is damaged, or is in version {version}, which needs a newer tensorzip")

    parsed = Head.parse(first)
    fields, start = reader.read_last(end := parsed.end_in(reader.file.size))
    if "earlier" not in fields:
        return _parse_page(fields, start), Layout(first, end)
    with blocks.blaming_the_index():
        if parsed.state == State.NEW or not isinstance(fields["earlier"], list) or len(fields["earlier"]) > _MOST_PAGES:
            raise ValueError("its list of pages is malformed")
        earlier = [_parse_place(each, start) for each in fields["earlier"]]
        place = _parse_place(fields["properties"], start) if "properties" in fields else None
    text_bytes = reader.text_bytes
    reader.file.expect((page.start, page.end) for page in sorted([*earlier, *filter(None, [place])]))
    newest = _parse_page((reader.read(place.start, place.end) if place else {}) | _lists(fields), start)
    if newest.file is not None or newest.folder is not None:
        raise CorruptDataError("the archive's index is damaged: a packed file or folder has additions")
    layout = Layout(first, end, [*earlier, Page(start, end, text_bytes, len(newest.tensors))], place)
    return newest if only_newest else with_pages(reader, earlier, newest), layout


def with_pages(reader: BlockReader, pages: Sequence[Page], newest: Index) -> Index:
    """The lists of these pages in front of those of `newest`."""
    found = [
        _parse_page(_lists(reader.read(each.start, each.end)) | {"base": newest.base}, each.start) for each in pages
    ]
    with blocks.blaming_the_index():
        return index.joined([*found, newest])


def _lists(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: fields.get(key) for key in ("frames", "gaps", "labels", "tensors")}


def _parse_page(fields: dict[str, Any], start: int) -> Index:
    with blocks.blaming_the_index():
        records = index.parse_placed_records(fields)
        if records and records[-1].end > start:
            raise ValueError("it does not fit its frames")
        return index.parse(fields, records)


def _parse_place(fields: Any, limit: int) -> Page:
    match fields:
        case [start, end, _, _] if index.are_counts(fields) and start < end <= limit:
            return Page(*fields)
    raise ValueError("its list of pages is malformed")


def _of_bare_frame(file: RandomReader) -> Index:
    sizes = blocks.sizes_at(file, 0)
    if sum(sizes) != file.size:
        raise CorruptDataError(f"the file should have {sum(sizes):,} bytes, but has {file.size:,}")
    return Index([FrameRecord(sizes)], {index.BARE_TENSOR: Entry(0)})


def hash_of(name: str) -> bytes:
    return zlib.crc32(name.encode("utf-8", "surrogatepass")).to_bytes(checksum.SIZE, "little")


def pack_hashes(names: Iterable[str]) -> bytes:
    hashes = b"".join(map(hash_of, names))
    return hashes + zlib.crc32(hashes).to_bytes(checksum.SIZE, "little")


def read_hashes(file: RandomReader, page: Page) -> bytes:
    """They tell a writer that a name is free, without its reading the page."""
    size = checksum.SIZE * (page.tensors + 1)
    if zlib.crc32(stored := file.read(page.start - size, size)) != checksum.RESIDUE:
        raise CorruptDataError(f"the archive's index is damaged: a checksum does not match; {SALVAGE}")
    return stored[: -checksum.SIZE]


def has_same_properties(first: Index, second: Index) -> bool:
    return json.dumps(index.properties(first)) == json.dumps(index.properties(second))  # To `==`, 1 and True are equal.

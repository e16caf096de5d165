"""Adding to an archive in place. The addition is written after the end, and counts once the head says so."""

import copy
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

from tensorzip.archive.deltas.bases import Base
from tensorzip.archive.format import blocks, head, index, layout, retired
from tensorzip.archive.format.blocks import BlockReader
from tensorzip.archive.format.head import Head, State
from tensorzip.archive.format.index import Index
from tensorzip.archive.format.layout import Layout, Page
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.format.writer import Writer
from tensorzip.common.first_use import cached_property
from tensorzip.io import atomic, file_objects

_GROWTH = 4  # Each page lists over this many times the tensors of the next, so n tensors have at most log4(n) + 1.


class Addition(Writer):
    """Each step is on the disk before the next begins, so that a crash leaves the old archive or the new one.

    Its index lists only what is new.
    """

    def __init__(self, file: BinaryIO, reader: Reader, base: Base | None) -> None:
        """`reader` has only the newest page. Nothing is written before `begin`."""
        super().__init__(file, reader.options, base, is_new=False)
        self._source, self._newest, self._layout = reader.file, reader.index, reader.layout
        old = self._newest
        if old.base is not None and self.index.base_path is None:  # Otherwise the base given takes the old one's place.
            self.name_base(old.base, old.base_path)
        self.index = replace(old, frames=[], tensors={}, base_path=self.index.base_path)
        self.index.base = old.base and self._out.base_label
        self.index.metadata = copy.deepcopy(old.metadata)
        self._hashes = b"".join(layout.read_hashes(reader.file, page) for page in self._layout.pages[:-1])
        self._old_head = self._layout.head
        # What follows the end of version 4 may be finished work that is damaged, so it is left for `salvage`.
        self._out.origin, self._out.offset = 0, reader.file.size if self._layout.is_retired else self._layout.end
        self._old_end = self._out.offset
        self._old_status = os.fstat(file.fileno()) if file_objects.is_plain_file(file) else None
        self.is_complete = False

    def has(self, name: str) -> bool:
        may_be_earlier = layout.hash_of(name) in self._hashes
        return super().has(name) or name in (self._whole if may_be_earlier else self._newest).tensors

    def names(self) -> Iterator[str]:
        return iter([*self._whole.tensors, *super().names()])

    def count(self) -> int:
        return sum(page.tensors for page in self._layout.pages[:-1]) + len(self._newest.tensors) + super().count()

    @cached_property
    def _whole(self) -> Index:
        return self._with_pages(0, self._newest)

    def begin(self) -> None:
        if self._layout.is_retired:
            self._upgrade()
        self._mark(bytes(Head(State.GROWING, self._out.offset)))
        self._cut_back(self._out.offset)  # A writer that was killed may have left something.

    def undo(self) -> None:
        if not self._old_head.startswith(head.SIGNATURE):
            self._mark(self._retired_and_growing())
        else:
            self._mark(bytes(Head(State.GROWING, self._old_end)))
        self._cut_back(self._old_end)
        self._mark(self._old_head)
        if status := self._old_status:
            atomic.restore_times(self._out.file.fileno(), status)  # A pickled archive knows its file by them.

    def _upgrade(self) -> None:
        """Write the old index again in this version. Its frames stay, and the head takes the first one's start."""
        self._mark(self._retired_and_growing())
        self._newest = replace(self._newest, displaced=self._old_head[retired.FIRST_FRAME :].hex())
        self.index.displaced = self._newest.displaced
        self._layout = self._write_page(self._newest, [], None)

    def _retired_and_growing(self) -> bytes:
        return head.MAGIC + bytes([retired.GROWING]) + self._old_head[retired.FIRST_FRAME :]

    def _write_index(self) -> None:
        is_unchanged = layout.has_same_properties(self.index, self._newest)
        if is_unchanged and not self.index.tensors:
            return
        pages, new = self._layout.pages, self.index
        kept, count = len(pages), len(new.tensors)
        while kept and pages[kept - 1].tensors <= _GROWTH * count:
            kept, count = kept - 1, count + pages[kept - 1].tensors
        if kept < len(pages) or not pages:
            new = index.joined([self._with_pages(kept, self._newest), new])
        self._write_page(new, list(pages[:kept]), self._layout.properties if is_unchanged else None)
        self._mark(bytes(Head(State.GROWN, self._out.offset)))
        self.is_complete = True

    def _with_pages(self, first: int, newest: Index) -> Index:
        self._out.file.flush()
        try:
            return layout.with_pages(BlockReader(self._source), self._layout.pages[first:-1], newest)
        finally:
            self._out.file.seek(0, os.SEEK_END)  # Reading a file object moves its position.

    def _write_page(self, listed: Index, earlier: list[Page], properties: Page | None) -> Layout:
        other_bytes = sum(page.text_bytes for page in earlier)
        if properties is None and (fields := index.properties(listed)):
            properties = self._write_block(fields, other_bytes, 0)
        fields = index.lists(listed) | {"earlier": earlier} | ({"properties": properties} if properties else {})
        self._out.write([layout.pack_hashes(listed.tensors)])
        page = self._write_block(
            fields, other_bytes + (properties.text_bytes if properties else 0), len(listed.tensors)
        )
        self._sync()
        return Layout(head.SIGNATURE, self._out.offset, [*earlier, page], properties)

    def _write_block(self, fields: dict[str, object], other_bytes: int, tensors: int) -> Page:
        block, text_bytes = blocks.pack(fields, start := self._out.offset, other_bytes)
        self._out.write([block])
        return Page(start, self._out.offset, text_bytes, tensors)

    def _cut_back(self, end: int) -> None:
        if self._out.file.seek(0, os.SEEK_END) != end:
            self._out.file.truncate(end)
            self._sync()
        self._out.file.seek(end)

    def _mark(self, first_bytes: bytes) -> None:
        self._out.file.seek(0)
        file_objects.write_all(self._out.file, first_bytes)
        self._sync()
        self._out.file.seek(0, os.SEEK_END)

    def _sync(self) -> None:
        self._out.file.flush()
        if self._old_status:
            atomic.sync(self._out.file.fileno())

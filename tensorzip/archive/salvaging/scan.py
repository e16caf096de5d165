"""Going through a file from start to end, for every frame and label whose checksums are right."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tensorzip.archive.format import blocks, head, labels
from tensorzip.archive.format.blocks import TRAILER
from tensorzip.archive.format.labels import Label
from tensorzip.common import grid
from tensorzip.errors import CorruptDataError, LimitError, TensorzipError
from tensorzip.io.ranges import RandomReader
from tensorzip.tensor import frame

_STARTS = re.compile(b"|".join(map(re.escape, (frame.MAGIC, labels.NAME, labels.FACTS))))
_FIRST_WINDOW, _WINDOW = 64, 1 << 20
_MOST_CHUNK_BYTES = 2 * grid.MAX_CHUNK_BYTES
_SPARE_BYTES, _PASSES = 64 << 20, 8  # What may be read in vain. Forged sizes could otherwise make the scan quadratic.


class Frame(NamedTuple):
    position: int
    sizes: list[int]
    codecs: set[int | str]

    @property
    def end(self) -> int:
        return self.position + sum(self.sizes)


class Block(NamedTuple):
    """A frame of an index, with its trailer."""

    position: int
    end: int
    offset: int  # Where it was written.


class PlacedLabel(NamedTuple):
    position: int
    end: int
    label: Label


class Scanner:
    def __init__(self, file: RandomReader) -> None:
        self._file, self._budget = file, _SPARE_BYTES + _PASSES * file.size
        self._window, self._window_start = b"", 0

    def __iter__(self) -> Iterator[Frame | Block | PlacedLabel]:
        position = 0
        while (position := self._next_start(position)) < self._file.size:
            is_frame = self._window.startswith(frame.MAGIC, position - self._window_start)
            found = self._frame_at(position) if is_frame else self._label_at(position)
            if self._budget < 0:
                raise LimitError("the file has more false starts of frames and labels than damage could make")
            if found:
                yield found
            position = found.end if found else position + 1

    def _next_start(self, position: int) -> int:
        size = _FIRST_WINDOW  # In sound parts, the next thing is at hand.
        while not (found := _STARTS.search(self._window, position - self._window_start)):
            if (end := self._window_start + len(self._window)) >= self._file.size:
                return self._file.size
            self._window_start = position = max(position, end - len(frame.MAGIC) + 1)
            self._window, size = self._file.read(position, min(size, self._file.size - position)), _WINDOW
        return self._window_start + found.start()

    def _read(self, position: int, size: int, limit: int) -> bytes:
        if size > limit:
            raise CorruptDataError("it is too large")
        data = self._file.read(position, size)
        self._budget -= size
        return data

    def _frame_at(self, position: int) -> Frame | Block | None:
        file = self._file
        try:
            found = Frame(position, [blocks.size_of_header(file, position)], set())
            header = frame.read_header(self._read(position, found.sizes[0], frame.MAX_HEADER_BYTES))
            end = found.end
            for number in range(header.chunk_count):
                found.sizes.append(size := blocks.size_of_part(file, end))
                found.codecs.add(frame.open_chunk(header, number, self._read(end, size, _MOST_CHUNK_BYTES)).codec)
                end += size
        except TensorzipError:
            return None
        if end + TRAILER.size <= file.size:
            offset, magic = TRAILER.unpack(file.read(end, TRAILER.size))
            if magic in (blocks.MAGIC, head.MAGIC) and offset < 1 << 56:  # A label that spells it has more before it.
                return Block(position, end + TRAILER.size, offset)
        return found

    def _label_at(self, position: int) -> PlacedLabel | None:
        with suppress(TensorzipError, ValueError):
            start = position - self._window_start
            lead = self._window[start : start + labels.MOST_LEAD_BYTES]
            if len(lead) < labels.MOST_LEAD_BYTES:
                lead = self._file.read(position, min(labels.MOST_LEAD_BYTES, self._file.size - position))
            offset, _, size = labels.measure(lead)
            # Damage can take bytes away, but adds none. So a label that lies after its place is another archive's.
            if offset >= position:
                return PlacedLabel(position, position + size, labels.parse(self._read(position, size, 1 << 26)))
        return None

"""What the labels and the remains of an index say that a damaged archive held, and which of its frames are intact.

Frames are known by the offset at which they were written, which is not their position once bytes have gone missing.
"""

from contextlib import suppress
from itertools import takewhile
from typing import Any

from tensorzip.archive.format import head, index, layout, members, retired
from tensorzip.archive.format.blocks import TRAILER, BlockReader
from tensorzip.archive.format.index import Entry, FrameRecord, Index
from tensorzip.archive.format.members import Member
from tensorzip.archive.salvaging.scan import Block, Frame, PlacedLabel, Scanner
from tensorzip.errors import TensorzipError
from tensorzip.io.ranges import RandomReader

UNKNOWN_BASE = "its base"


def of(file: RandomReader) -> "Inventory":
    found = Inventory(file, file)
    if found.properties.displaced and all(record.offset >= head.SIZE for record in found.intact.values()):
        return Inventory(file, _AsBeforeTheHead(file, bytes.fromhex(found.properties.displaced)))
    return found


class _AsBeforeTheHead(RandomReader):
    """An archive that began in an earlier version, with the start of its first frame back in place."""

    def __init__(self, file: RandomReader, displaced: bytes) -> None:
        self._inner, self._start, self.size = file, bytes(retired.FIRST_FRAME) + displaced, file.size

    def read(self, offset: int, size: int) -> bytes:
        restored = self._start[offset : offset + size]
        return restored + self._inner.read(offset, size)[len(restored) :]


class Inventory:
    def __init__(self, file: RandomReader, source: RandomReader) -> None:
        self.source = source  # Of the frames.
        self.intact: dict[int, FrameRecord] = {}  # By offset. Each record has the frame's position in the file.
        self.tensors: dict[str, Entry] = {}  # These, and the files, give offsets in place of frame numbers.
        self.members: dict[str, Member] = {}
        self.properties = Index()
        self.unclaimed: dict[int, Frame] = {}  # By position, the intact frames that nothing speaks of.
        self.has_properties = self.has_index = False

        blocks = self._scan(source)
        try:
            whole = layout.read(file)[0]
        except TensorzipError:
            self._take_remains(file, blocks)
        else:
            self._take_index(whole, self._positions(whole.frames, 0))
            self.tensors = {name: self.tensors[name] for name in whole.tensors} | self.tensors  # In its order.
            self._take_properties(whole)
            self.has_index = True

    def _scan(self, file: RandomReader) -> list[Block]:
        blocks, last = [], None
        # Where the last thing that knew its own offset ended, and the bytes that were missing before it.
        anchor = (head.SIZE, 0) if file.read(0, min(file.size, len(head.SIGNATURE))) == head.SIGNATURE else (-1, 0)
        for found in Scanner(file):
            if isinstance(found, Frame):
                self.unclaimed[found.position] = found
            elif isinstance(found, Block):
                blocks.append(found)
                anchor = found.end, found.offset - found.position
            else:
                shift = found.label.offset - found.position
                before: Frame | None = last if isinstance(last, Frame) and last.end == found.position else None
                if before and before.position == anchor[0] and shift != anchor[1]:
                    before = None  # Bytes went missing and left no trace, so this may be spliced from two frames.
                with suppress(ValueError, TensorzipError):
                    self._take_label(found, before)
                anchor = found.end, shift
            last = found
        return blocks

    def _take_remains(self, file: RandomReader, blocks: list[Block]) -> None:
        reader = BlockReader(file)
        for block in blocks:
            is_last = block.end == file.size
            # A block that lies after its place belongs to an archive inside a tensor, or has a damaged trailer.
            if block.offset >= block.position or is_last:
                with suppress(ValueError, TensorzipError):
                    self._take_block(reader.read(block.position, block.end), block.position, block.offset)
        if self.unclaimed:  # The last may be an index that has lost only its trailer.
            last = self.unclaimed[max(self.unclaimed)]
            with suppress(ValueError, TensorzipError):
                if "frames" in (fields := BlockReader(file).read(last.position, last.end + TRAILER.size)):
                    self._take_block(fields, last.position, last.position)
                    del self.unclaimed[last.position]
        self.tensors = dict(sorted(self.tensors.items(), key=lambda item: item[1].frame))

    def _take_label(self, placed: PlacedLabel, before: Frame | None) -> None:
        facts, shift = placed.label.facts, placed.label.offset - placed.position
        offset = -1 - placed.position  # No frame has it, so its tensor counts as lost.
        if before:
            record = index.parse_record([before.sizes, *facts["delta"]] if _is_list(facts, "delta") else [before.sizes])
            record.offset, offset = before.position, before.position + shift
            self.intact[offset] = record
            del self.unclaimed[before.position]
        if isinstance(name := facts.get("name"), str) and type(frame := facts.get("frame", offset)) is int:
            self.tensors[name] = Entry(frame, facts.get("transposed") is True)
        match facts.get("base"):
            case [str(label), str() | None as path]:
                self.properties.base, self.properties.base_path = label, path
        if "member" in facts and index.are_counts((member := members.parse_member(facts["member"])).frames or ()):
            self.members[member.path] = member
        if _is_list(facts, "file") and index.are_counts(facts["file"]):
            self.properties.file = facts["file"]
        self.properties.names_all &= facts.get("names_all") is not False

    def _take_block(self, fields: dict[str, Any], position: int, offset: int) -> None:
        offset = max(offset, position)
        if "gaps" in fields:
            records = index.parse_placed_records(fields)
        elif "frames" in fields:
            records = retired.placed_records(fields, offset)
            fields = fields if "names_all" in fields else _as_page(fields, records)
        else:
            records = []
        found = index.parse({"tensors": [], "base": self.properties.base or UNKNOWN_BASE} | fields, records)
        self._take_index(found, self._positions(records, offset - position))
        if "earlier" not in fields:
            found.base = fields.get("base")
            self._take_properties(found)
        self.has_properties |= "earlier" in fields and "properties" not in fields

    def _positions(self, records: list[FrameRecord], shift: int) -> dict[int, int]:
        """By offset, where the intact frames of an index are, if `shift` bytes are missing before that index.

        Then only those are sure that lie with no damage between them and the index, or the file's start.
        """

        def fits(record: FrameRecord, shift: int) -> bool:
            frame = self.unclaimed.get(record.offset - shift)
            return frame is not None and frame.sizes == record.sizes

        if not shift:
            return {record.offset: record.offset for record in records if fits(record, 0)}
        early = {each.offset: each.offset for each in takewhile(lambda each: fits(each, 0), records)}
        late = {each.offset: each.offset - shift for each in takewhile(lambda each: fits(each, shift), records[::-1])}
        disputed = set(early.values()) & set(late.values())
        return {offset: position for offset, position in (early | late).items() if position not in disputed}

    def _take_index(self, found: Index, positions: dict[int, int]) -> None:
        for record in found.frames:
            if record.offset in positions and record.offset not in self.intact:
                frame = self.unclaimed.pop(positions[record.offset])
                self.intact[record.offset] = FrameRecord(record.sizes, record.base, record.digests, frame.position)
        offsets = [record.offset for record in found.frames]
        listed = {name: Entry(offsets[number], turned) for name, (number, turned) in found.tensors.items()}
        self.tensors |= listed
        for member in found.folder or ():
            self.members[member.path] = member._replace(frames=member.frames and [offsets[n] for n in member.frames])
        found.file = found.file and [offsets[number] for number in found.file]

    def _take_properties(self, found: Index) -> None:
        self.properties, self.has_properties = found, True


def _is_list(facts: dict[str, Any], key: str) -> bool:
    return isinstance(facts.get(key), list)


def _as_page(fields: dict[str, Any], records: list[FrameRecord]) -> dict[str, Any]:
    """An addition of version 3 or 4, whose frame numbers count on from those before it. Each new frame is named."""
    numbers = [entry[1] for entry in fields["tensors"] if isinstance(entry, list) and len(entry) == 3]
    if len(numbers) < len(fields["tensors"]) or not index.are_counts(numbers) or len(set(numbers)) != len(records):
        raise ValueError("its frames cannot be told apart")
    first = min(numbers, default=0)
    return fields | {
        "tensors": [[name, number - first, turned] for name, number, turned in fields["tensors"]],
        "earlier": [],
    }

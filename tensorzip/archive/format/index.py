"""An archive's table of contents, and the JSON that stands for it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from types import NoneType
from typing import Any, NamedTuple

from tensorzip.archive.format import members
from tensorzip.common import limits

SUFFIX = ".tzip"
BARE_TENSOR = "tensor"
_PROPERTIES = {  # What the index says beside its lists, and the types of each in JSON.
    "metadata": (dict,),
    "base": (str, NoneType),
    "base_path": (str, NoneType),
    "file": (list, NoneType),
    "names_all": (bool,),
    "module_versions": (dict, NoneType),
    "folder": (list,),
    "state": (dict, NoneType),
    "displaced": (str,),
}


@dataclass(slots=True)
class FrameRecord:
    """What the index says of one frame."""

    sizes: list[int] = field(default_factory=list)  # Of its header, and then of each chunk.
    base: str | None = None  # The base's tensor that predicts its chunks,
    digests: list[str | None] = field(default_factory=list)  # and for each, that box's digest, or None.
    offset: int = 0
    label_bytes: int = 0  # Of the labels that follow it.

    @property
    def end(self) -> int:
        return self.offset + sum(self.sizes) + self.label_bytes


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
    folder: list[members.Member] | None = None  # The folder that was packed.
    state: dict[str, Any] | None = None  # The tree that `save_state` was given.
    displaced: str = ""  # In hexadecimal, what the head overwrote when an archive of an earlier version was added to.

    def packed_frames(self) -> list[int]:
        """Those of the packed file, or of every file in the packed folder."""
        return self.file or [number for member in self.folder or () for number in member.frames or ()]


def properties(index: Index) -> dict[str, Any]:
    """Those that differ from an empty archive's."""
    empty = Index()
    return {key: getattr(index, key) for key in _PROPERTIES if getattr(index, key) != getattr(empty, key)}


def lists(index: Index) -> dict[str, Any]:
    frames, ends = index.frames, [0, *(record.end for record in index.frames)]
    return {
        "frames": [[each.sizes] if each.base is None else [each.sizes, each.base, each.digests] for each in frames],
        "gaps": [record.offset - end for record, end in zip(frames, ends, strict=False)],
        "labels": [record.label_bytes for record in frames],
        "tensors": [(name, number, is_transposed) for name, (number, is_transposed) in index.tensors.items()],
    }


def joined(pages: Sequence[Index]) -> Index:
    """With the properties of the last. Raises ValueError."""
    if len(pages) == 1:
        return pages[0]
    whole = replace(pages[-1], frames=[], tensors={})
    for page in pages:
        if page.frames and whole.frames and page.frames[0].offset < whole.frames[-1].end:
            raise ValueError("its frames overlap")
        first = len(whole.frames)
        whole.tensors |= {name: Entry(first + number, turned) for name, (number, turned) in page.tensors.items()}
        whole.frames += page.frames
    if len(whole.tensors) != sum(len(page.tensors) for page in pages):
        raise ValueError("a name appears twice")
    return whole


def parse(fields: dict[str, Any], frames: list[FrameRecord]) -> Index:
    """`frames` are its records, which know their places. Raises ValueError."""
    given = {key: fields[key] for key in _PROPERTIES if key in fields}
    if not all(isinstance(value, _PROPERTIES[key]) for key, value in given.items()):
        raise ValueError("a field is missing or of the wrong type")
    index = Index(frames, dict(map(_parse_entry, _list(fields, "tensors"))), **given)
    if "folder" in fields:
        index.folder = members.parse(fields["folder"])
        if index.file is not None:
            raise ValueError("it holds both a file and a folder")
    for value in (index.metadata, index.module_versions, index.state):
        limits.check_nesting(value, "the metadata")
    index.displaced = bytes.fromhex(index.displaced).hex()
    if len(index.tensors) != len(fields["tensors"]):
        raise ValueError("a name appears twice")
    lacks_file = index.file is None and index.folder is None and not index.names_all
    if (index.base is None and any(record.base is not None for record in frames)) or lacks_file:
        raise ValueError("it has deltas but no base, or unnamed tensors but no file")
    numbers = [entry.frame for entry in index.tensors.values()] + index.packed_frames()
    if not all(type(number) is int and 0 <= number < len(frames) for number in numbers):
        raise ValueError("it refers to a frame that is not there")
    return index


def parse_records(fields: dict[str, Any]) -> list[FrameRecord]:
    return list(map(parse_record, _list(fields, "frames")))


def parse_placed_records(fields: dict[str, Any]) -> list[FrameRecord]:
    records, gaps, label_bytes = parse_records(fields), _list(fields, "gaps"), _list(fields, "labels")
    if not len(records) == len(gaps) == len(label_bytes) or not are_counts(gaps + label_bytes):
        raise ValueError("the places of its frames are malformed")
    end = 0
    for record, gap, size in zip(records, gaps, label_bytes, strict=True):
        record.offset, record.label_bytes = end + gap, size
        end = record.end
    return records


def are_counts(values: Iterable[Any]) -> bool:
    return all(type(value) is int and value >= 0 for value in values)


def parse_record(fields: Any) -> FrameRecord:
    # Here and for entries, patterns with classes would take a fifth of the time that a small tensor loads in.
    match fields:
        case [sizes] if type(sizes) is list:
            record = FrameRecord(sizes, None, [])
        case [list(sizes), str(base), list(digests)] if len(digests) == len(sizes) - 1:
            record = FrameRecord(sizes, base, digests)
        case _:
            raise ValueError("a frame's record is malformed")
    for size in sizes or [0]:
        if type(size) is not int or size <= 0:
            raise ValueError("a frame's sizes are malformed")
    for digest in record.digests:
        if digest is not None and type(digest) is not str:
            raise ValueError("a frame's digests are malformed")
    return record


def _parse_entry(fields: Any) -> tuple[str, Entry]:
    match fields:
        case [name, number, is_transposed] if type(name) is str and type(is_transposed) is bool:
            if isinstance(number, int):
                return name, Entry(number, is_transposed)
    raise ValueError("a tensor's record is malformed")


def _list(fields: dict[str, Any], key: str) -> list[Any]:
    if not isinstance(found := fields.get(key), list):
        raise ValueError("a field is missing or of the wrong type")
    return found

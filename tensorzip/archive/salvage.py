"""Writing a sound archive of whatever is intact in a damaged one."""

import itertools
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorzip.archive.deltas import bases, in_memory
from tensorzip.archive.format import members
from tensorzip.archive.format.index import Entry, FrameRecord, Index
from tensorzip.archive.format.members import Member
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.format.writer import Writer
from tensorzip.archive.reading import input_files, inputs
from tensorzip.archive.reading.inputs import Opener
from tensorzip.archive.salvaging import inventory
from tensorzip.archive.salvaging.inventory import UNKNOWN_BASE, Inventory
from tensorzip.archive.writing import destination
from tensorzip.common import float_modes
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.io import streams
from tensorzip.io.identity import OpenFiles, identify
from tensorzip.io.ranges import RandomReader
from tensorzip.io.streams import File
from tensorzip.io.urls import Url
from tensorzip.tensor import decoding

_DELTA_CODEC = 10
_OPTIONS = Options(backend="cpu")


@float_modes.standard
def salvage(
    file: File, output: File, *, base: Any = None, storage_options: Mapping[str, Any] | None = None
) -> list[str]:
    """Write a sound archive of every intact tensor and file in a damaged one, which is left as it is.

    The input may be cut, have holes, or have lost its start or its index. A delta stays a delta.

    Args:
        base: The checkpoint that a delta was made against, if it has moved or had to be salvaged too.

    Returns:
        A sentence for each thing that was lost. There are none if the archive was sound.
    """
    file, output, base = streams.with_options(file, output, base, options=storage_options)
    with OpenFiles() as stack:
        opened = stack.enter_context(streams.for_reading(file))
        if output is file or identify([streams.path_of(output) or output]) & identify([opened]):
            raise ValueError("output is the damaged file itself; give it another name, so that nothing more is lost")
        found = inventory.of(RandomReader(opened))
        if not (found.intact or found.unclaimed or found.has_index):
            raise CorruptDataError("nothing in the file is intact, or it is not tensorzip data")
        base, target = _base_of(found, inputs.path_behind(file)) if base is None else base, inputs.path_behind(output)
        if identify([target]) & (identify(input_files.files_of(base)) | in_memory.files_behind(base)):
            raise ValueError("output is the base that the damaged file needs; give it another name")
        losses = list(_drop_what_the_base_cannot_give(found, base, stack))
        rescue = _Rescue(found, destination.open_writer(output, _OPTIONS, None, stack))
        return [*losses, *rescue.run(bases.path_from(inputs.path_behind(base), target))]


def _drop_what_the_base_cannot_give(found: Inventory, base: Any, stack: OpenFiles) -> Iterator[str]:
    """If the base does not open at all, the deltas are kept for when it does."""
    deltas = {offset: record for offset, record in found.intact.items() if any(record.digests)}
    if not deltas or base is None:
        return
    label = found.properties.base or UNKNOWN_BASE
    try:
        opened = Opener(stack, _OPTIONS, base).base
    except (TensorzipError, FileNotFoundError) as error:
        yield f"the result does not load until its base does; salvage this again with a sound one as the base: {error}"
        return
    reader, count = (
        Reader(found.source, _OPTIONS, opened, index=Index(list(deltas.values()), base=label)),
        len(found.intact),
    )
    for number, offset in enumerate(deltas):
        try:
            decoding.check(reader.frame(number), None)
        except TensorzipError:
            del found.intact[offset]
    if lost := count - len(found.intact):
        yield f"the base {label!r} is damaged or has changed, so {lost:,} of the intact frames cannot be decoded"


class _Rescue:
    def __init__(self, found: Inventory, writer: Writer) -> None:
        self._found, self._writer = found, writer
        self._numbers: dict[int, int] = {}  # Of the frames that have been copied, by their old offsets.
        self._names: dict[int, dict[str, bool]] = defaultdict(dict)

    def run(self, base_path: str | None) -> Iterator[str]:
        """Yields what was lost."""
        found, new, old = self._found, self._writer.index, self._found.properties
        self._writer.name_base(old.base or UNKNOWN_BASE, base_path)
        if not found.has_index:
            yield from self._without_the_index()
        lost = {name for name, entry in found.tensors.items() if entry.frame not in found.intact}
        for name, (offset, is_transposed) in found.tensors.items():
            self._names[offset][name] = is_transposed
            if name in lost:
                yield f"tensor {name!r} is damaged"
        if found.members:
            yield from self._copy_folder()
        elif old.file is not None and all(offset in found.intact for offset in old.file):
            new.names_all, new.file = old.names_all, list(map(self._copy, old.file))
        elif old.file is not None:
            yield "the packed file is damaged, so only its intact tensors are kept"
        for name, entry in found.tensors.items():
            if name not in lost:
                self._copy(entry.frame)
        new.tensors = {name: new.tensors[name] for name in found.tensors if name not in lost}
        new.metadata, new.module_versions = old.metadata, old.module_versions
        new.state = _without(old.state, lost) if old.state and lost else old.state
        self._writer.finish()

    def _without_the_index(self) -> Iterator[str]:
        found = self._found
        yield "the archive's start, end or index is damaged, so it may have held more than was found"
        if not found.has_properties:
            yield "its metadata is lost, and so is the tree around the tensors if it was a state"
        nameless = [each for each in found.unclaimed.values() if _DELTA_CODEC not in each.codecs]
        for number, frame in enumerate([] if found.members else nameless):
            offset = -1 - frame.position
            found.intact[offset] = FrameRecord(frame.sizes, offset=frame.position)
            found.tensors.setdefault(f"unnamed.{number}", Entry(offset))
        if nameless and not found.members:
            yield (
                f"{len(nameless):,} of the intact frames lost their names, and are called 'unnamed.0' and so on; "
                "they may be other parts of the file, transposed tensors, or the differences of a delta from 0.1.0"
            )

    def _copy_folder(self) -> Iterator[str]:
        found, kept = self._found, dict[str, Member]()
        for member in found.members.values():
            if all(offset in found.intact for offset in member.frames or ()):
                kept |= {path: _folder_at(found, path) for path in _parents(member.path) if path not in kept}
                kept[member.path] = member
            else:
                yield f"the file {member.path!r} is damaged"
        try:
            members.parse([list(member) for member in kept.values()] or [list(_folder_at(found, ""))])
        except ValueError as error:
            raise CorruptDataError(f"the archive's labels are malformed: {error}") from None
        self._writer.index.names_all = found.properties.names_all or not any(m.has_tensors for m in kept.values())
        for member in kept.values():
            self._writer.add_member(member._replace(frames=member.frames and list(map(self._copy, member.frames))))

    def _copy(self, offset: int) -> int:
        if offset not in self._numbers:
            self._numbers[offset] = self._writer.copy(
                self._found.source, self._found.intact[offset], self._names[offset]
            )
        return self._numbers[offset]


def _parents(path: str) -> list[str]:
    """From the outermost."""
    names = path.split("/")
    return ["/".join(names[:count]) for count in range(len(names))] if path else []


def _folder_at(found: Inventory, path: str) -> Member:
    """One whose label is lost is kept private."""
    return found.members.get(path) or Member(path, 0o700, time.time_ns())


def _without(tree: dict[str, Any], lost: set[str]) -> Any:
    """A state's tree with None for each lost tensor. Ties go by a count of the tensors, so they are renumbered."""
    old_numbers, new_numbers = itertools.count(), dict[Any, int]()

    def pruned(node: Any) -> Any:
        match node:
            case ["numpy" | "torch", str(name), dict(facts)]:
                number = next(old_numbers)
                if name in lost:
                    return None
                new_numbers[number] = len(new_numbers)
                ties = {key: facts.pop(key, None) for key in ("same", "shares")}
                kept = {key: new_numbers[to] for key, to in ties.items() if isinstance(to, int) and to in new_numbers}
                return [node[0], name, facts | kept]
            case list():
                return list(map(pruned, node))
        return node

    return {key: pruned(node) for key, node in tree.items()}


def _base_of(found: Inventory, damaged: Path | Url | None) -> Path | Url | None:
    """Where it should be, even if it is missing."""
    stored = found.properties.base_path
    if isinstance(damaged, Path) and stored is not None and "\0" not in stored:
        return bases.local_base(stored, damaged) or Path(os.path.normpath(damaged.resolve().parent / stored))
    return next(bases.places_of(stored, damaged), None)

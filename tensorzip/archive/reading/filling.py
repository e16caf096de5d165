"""Loading into the caller's tensors. With a base, that is an update: all is checked before anything is written."""

import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, cast

import numpy as np

from tensorzip import arrays
from tensorzip.archive.deltas import in_memory
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.reader import Reader, StoredFrame
from tensorzip.archive.reading import inputs, targets, to_device
from tensorzip.archive.reading.targets import MemoryMap, Target
from tensorzip.backend import threads as pool
from tensorzip.backend.gpu import Resident
from tensorzip.codecs.deltas import bases
from tensorzip.codecs.deltas import codec as delta
from tensorzip.codecs.deltas.changes import Changes
from tensorzip.codecs.protocol import Chunk
from tensorzip.common import dtypes, grid, lazy, memory, signals
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Region
from tensorzip.common.lazy import Source
from tensorzip.formats.model import Checkpoint
from tensorzip.tensor import assembly, decoding
from tensorzip.tensor.frame import Frame

Job = Callable[[], object]


def fill(out: Mapping[str, Any], found: Reader | Checkpoint, options: Options, is_update: bool) -> None:
    reader = found if isinstance(found, Reader) else None
    wanted = targets.checked(out, inputs.as_checkpoint(found).tensors, reader.index.tensors if reader else {})
    if options.max_bytes is not None:  # The caller has the memory, and some of it may be a GPU's.
        memory.check_claim(sum(lazy.nbytes(target.source) for target in wanted), options.max_bytes)
    if reader:
        reader.file.expect_all()
        reader.check_unnamed_frames()
    memory_map = MemoryMap(wanted)
    ready = memory_map.read_shared()
    rest = [target for target in wanted if target not in ready]
    if not is_update:
        _run((job for target in rest for job in _jobs_filling(target, options)), options)
        for target, values in ready.items():
            target.assign(values)
        return

    updates, given = [], (reader and reader.base and reader.base.in_memory) or {}
    for target in rest:
        if reader and isinstance(frame := to_device.frame_behind(target.source), StoredFrame):
            updates.append(_Update(target, frame, given, memory_map))
        else:
            ready[target] = target.source[...]
    _run((job for update in updates for job in update.jobs_reading()), options)
    _run((job for update in updates for job in update.jobs_checking()), options)
    signals.run_uninterrupted(partial(_write, updates, ready, options))


def _run(jobs: Iterator[Job], options: Options) -> None:
    """Taking the results in order keeps few jobs in hand, each of which may hold a base that came from a GPU."""
    pool.run(operator.call, jobs, sys.maxsize, options.threads, lambda _: None)


def _jobs_filling(target: Target, options: Options) -> Iterator[Job]:
    """A GPU's tensor is filled at once, since its stream belongs to the caller's thread."""
    view, frame = target.view, to_device.frame_behind(target.source)
    if frame and isinstance(view, Resident):
        assembly.decode(frame, arrays.NUMPY, view.value, options.backend, options.threads)
    elif frame and isinstance(view, np.ndarray):
        yield from (partial(decoding.perform, task) for task in decoding.tasks_filling(frame, view, is_shared=True))
    else:
        target.assign(target.source[...])


class _Update:
    """One tensor's part of an update: its chunks are read, then checked against the base, and then written."""

    def __init__(self, target: Target, frame: StoredFrame, given: Mapping[str, Any], memory_map: MemoryMap) -> None:
        """`given` is the base, if that is the caller's own tensors."""
        self.target, self._frame = target, frame
        self._chunks: dict[int, Chunk] = {}
        self._changes: dict[int, Changes] = {}  # Of the chunks that can be applied without being decoded.
        self._base: Frame | Source | None = None
        self._is_own_base = False  # Then each chunk needs only the box that it replaces.
        self.needs: list[Target] = []  # Otherwise, these must not be written until this one has been.
        if given and frame.base_name is not None and isinstance(base := frame.find_base(), np.ndarray):
            tensor = given[frame.base_name]
            placement = target.placement if tensor is target.view else in_memory.placement(tensor)
            if placement is None:  # It may wrap an array.
                tensor, placement = base, in_memory.placement(base)
            elif placement.device == "cpu" and isinstance(given, dict):  # Any other is fetched again each time.
                self._base = base
            self._is_own_base = placement == target.placement and base.dtype == target.view.dtype
            if placement and not self._is_own_base:
                self.needs = memory_map.sharing_with(tensor, placement)

    def _find_base(self) -> Frame | Source | None:
        return self._frame.find_base() if self._base is None else self._base

    def jobs_reading(self) -> Iterator[Job]:
        return (partial(self._read, number) for number in range(self._frame.header.chunk_count))

    def _read(self, number: int) -> None:
        header, chunk = self._frame.header, decoding.read_chunk(self._frame, number)
        self._chunks[number] = chunk
        is_plain = self._is_own_base and header.sub_filter_axis is None and not dtypes.is_big_endian(header.dtype)
        if is_plain and (changes := delta.changes_in(chunk, header.shape_of_chunk(number), header.dtype)):
            self._changes[number] = changes

    def jobs_checking(self) -> Iterator[Job]:
        base = self._find_base()
        return (partial(self._check, number, region, base) for number, region in self._frame.header.regions())

    def _check(self, number: int, region: Region, base: Frame | Source | None) -> None:
        if number in self._changes and isinstance(base, np.ndarray):
            box = base[region]
            if box.flags.c_contiguous and bases.digest(box) == self._chunks[number].base_digest:
                return
        self._changes.pop(number, None)
        header = self._frame.header
        self._decode(number, memory.array(header.shape_of_chunk(number), header.stored_dtype), base)

    def copy_base(self) -> None:
        """Then it needs no other tensor."""
        self._base = memory.copy(cast("Array", self._find_base()))

    def jobs_writing(self) -> Iterator[Job]:
        if isinstance(view := self.target.view, Resident):  # At once, since its stream belongs to the caller's thread.
            values = view.download() if self._is_own_base else np.empty(view.shape, view.dtype)
            for job in self._jobs_filling(values):
                job()
            self.target.assign(values)
        else:
            yield from self._jobs_filling(view)

    def _jobs_filling(self, values: Array) -> Iterator[Job]:
        base, self._base = values if self._is_own_base else self._find_base(), None
        return (partial(self._write, number, values[region], base) for number, region in self._frame.header.regions())

    def _write(self, number: int, out: Array, base: Frame | Source | None) -> None:
        if number in self._changes:
            self._changes[number].add_to(dtypes.as_words(out))
        else:
            self._decode(number, out, base, is_shared=True)

    def _decode(self, number: int, out: Array, base: Frame | Source | None, is_shared: bool = False) -> None:
        frame, header, chunk, box = self._frame, self._frame.header, self._chunks[number], None
        if chunk.base_digest is not None and base is not None:
            box = decoding.read_box(base, grid.box(header.shape, header.chunk_shape, number), frame.max_bytes)
        decoding.decode_chunk(frame, number, out, box, is_shared, chunk)


def _write(updates: list[_Update], ready: Mapping[Target, Array], options: Options) -> None:
    """A tensor is written once no other needs it as a base. In a circle of such needs, one base is copied."""
    waiting = {update.target: update for update in updates}
    needed = Counter(target for update in updates for target in update.needs)
    free = [update for update in updates if not needed[update.target]]
    while waiting:
        if done := free:
            _run((job for update in free for job in waiting.pop(update.target).jobs_writing()), options)
        else:
            done = [next(update for update in waiting.values() if update.needs)]
            done[0].copy_base()
        released = [target for update in done for target in update.needs]
        needed.subtract(released)
        for update in done:
            update.needs = []
        free = [waiting[target] for target in dict.fromkeys(released) if target in waiting and not needed[target]]
    for target, values in ready.items():
        target.assign(values)

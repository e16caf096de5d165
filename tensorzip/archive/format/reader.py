"""Reading an archive, or a file that is one bare frame, a chunk at a time."""

import itertools
import math
import threading
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from tensorzip import arrays
from tensorzip.archive.deltas.bases import Base
from tensorzip.archive.format import batches, head, labels, layout
from tensorzip.archive.format.index import Index
from tensorzip.archive.format.options import Options
from tensorzip.codecs.deltas import bases
from tensorzip.codecs.protocol import Chunk, Codec
from tensorzip.common import dtypes, memory
from tensorzip.common.lazy import Source
from tensorzip.errors import CorruptDataError, TensorzipError, about
from tensorzip.io.ranges import RandomReader
from tensorzip.tensor import assembly, decoding, frame
from tensorzip.tensor.chunked import FrameTensor
from tensorzip.tensor.frame import Frame

_MOST_CACHED_LINKS = 64  # Each cache calls the next, so a whole chain of them would overflow the stack.


class Reader:
    def __init__(
        self,
        file: RandomReader,
        options: Options,
        base: Base | None = None,
        only_newest: bool = False,
        index: Index | None = None,
    ) -> None:
        """With `only_newest`, the index lacks the lists of its earlier pages. An `index` stands in for a lost one."""
        self.file, self.options, self.base = file, options, base
        self.subject = ""  # What to call the file in an error, if it is not the one that the caller named.
        self.index, self.layout = (
            layout.read(file, only_newest=only_newest)
            if index is None
            else (index, layout.Layout(head.SIGNATURE, file.size, [], None))
        )
        self.is_bare_frame = self.layout.is_bare_frame
        # By frame and chunk, the bound of each rounded chunk decoded so far. Asking ahead would read a file twice.
        self.rounded: dict[int, dict[int, tuple[str, float]]] = {}

    def require_base(self) -> None:
        if self.index.base is not None and self.base is None:
            raise TensorzipError(f"this archive is a delta of {self.index.base!r}; pass that checkpoint as the base")

    @property
    def links(self) -> int:
        """The checkpoints in its chain, itself included."""
        return 1 + (self.base.links if self.base and self.index.base is not None else 0)

    def frame(self, number: int, subject: str = "") -> "StoredFrame":
        try:
            return StoredFrame(self, number, subject)
        except TensorzipError as error:
            if not subject:
                raise
            raise about(subject, error) from error

    def frame_of(self, name: str) -> "StoredFrame":
        return self.frame(self.index.tensors[name].frame, f"{self.subject}tensor {name!r}")

    def tensor(self, name: str) -> FrameTensor:
        """As it is stored, even if its entry says that it is transposed."""
        return FrameTensor(self.frame_of(name), self.options.threads, self.options.max_bytes)

    def source(self, name: str) -> Source:
        # Chunks of a Fortran-order array lie the other way, and such files are rare: it is read whole.
        return self.tensor(name)[...].T if self.index.tensors[name].is_transposed else self.tensor(name)

    def check_unnamed_frames(self) -> None:
        named = {entry.frame for entry in self.index.tensors.values()}
        for number in sorted(set(range(len(self.index.frames))) - named):
            decoding.check(self.frame(number, "the bytes between the tensors"), self.options.threads)

    def read_all(self, placed: Collection[str] = (), device: arrays.Kind = arrays.NUMPY) -> dict[str, Any]:
        """Every tensor, each in memory of its own. Threads work on several at once, so small ones share.

        Those named in `placed` are of the kind `device`.
        """
        entries, options = self.index.tensors, self.options
        self.file.expect_all()
        named = {entry.frame for entry in entries.values()}
        small = batches.decode_small(self.file, self.index.frames, () if device.place else named, options)
        frames: dict[int, StoredFrame] = {}  # Each is opened once: an index can give one frame millions of names.
        for name, (number, _) in entries.items():
            if number not in small and number not in frames:
                frames[number] = self.frame_of(name)
        each_frame = (small[n].nbytes if n in small else frames[n].header.nbytes for n, _ in entries.values())
        memory.check_claim(sum(each_frame), options.max_bytes)

        on_gpu = {name: frames[entry.frame] for name, entry in entries.items() if device.place and name in placed}
        there = dict(
            zip(on_gpu, assembly.decode_all([*on_gpu.values()], device, options.backend, options.threads), strict=True)
        )
        on_host = {entry.frame for name, entry in entries.items() if name not in there}
        here = {number: each for number, each in frames.items() if number in on_host}
        decoded = {number: np.ndarray(each.header.shape, each.header.dtype) for number, each in here.items()}
        tasks = [task for number, out in decoded.items() for task in decoding.tasks_filling(frames[number], out)]
        decoding.run(tasks, len(tasks), options.threads)
        decoded |= small
        self.check_unnamed_frames()

        found, handed_out, plain = {}, set(), arrays.kind_for(options.framework, {})
        for name, (number, is_transposed) in entries.items():
            if (tensor := there.get(name)) is not None:
                found[name] = tensor.permute([*range(tensor.ndim)][::-1]) if is_transposed else tensor
                continue
            array = decoded[number]
            if number in handed_out:
                array = dtypes.opaque(array).copy().view(array.dtype) if array.nbytes else array.view()
            handed_out.add(number)
            own = plain if number in small else arrays.kind_for(options.framework, frames[number].header.attributes)
            kind = device if name in placed else own
            found[name] = kind.restore(array.T if is_transposed else array)
        return found


class StoredFrame(Frame):
    """A frame in an open archive."""

    def __init__(self, reader: Reader, number: int, subject: str) -> None:
        self._reader, self._record, self.subject = reader, reader.index.frames[number], subject
        self._number, sizes = number, self._record.sizes
        self._bounds = list(itertools.accumulate(sizes, initial=self._record.offset))
        try:
            self.header = header = frame.read_header(self._read_header())
        except CorruptDataError as error:
            raise self._advising(error) from error
        if len(header.packed) != sizes[0] or header.chunk_count != len(sizes) - 1:
            raise CorruptDataError("its header does not agree with the index")
        if header.nbytes:
            memory.check_claim(math.prod(header.chunk_shape) * header.stored_dtype.itemsize, reader.options.max_bytes)
        self.base_label, self.bounds = reader.index.base, self._bounds[1:]
        self.base_name, self.max_bytes = self._record.base, reader.options.max_bytes
        self._base: Frame | Source | None = None
        self._base_lock = threading.RLock()

    def _read_header(self) -> bytes:
        record, size = self._record, frame.check_header_size(self._record.sizes[0])
        if len(record.sizes) == 1:  # It has no chunk to read its labels with.
            labels.check(self._reader.file.read(record.offset + size, record.label_bytes))
        stored = self._reader.file.read(record.offset, size)
        if record.offset < head.SIZE and (displaced := bytes.fromhex(self._reader.index.displaced)):
            return displaced + stored[len(displaced) :]
        return stored

    def _advising(self, error: CorruptDataError) -> CorruptDataError:
        return CorruptDataError(str(error) if self._reader.is_bare_frame else f"{error}; {layout.SALVAGE}")

    @property
    def base(self) -> Frame | Source | None:
        if self._base is None:  # Not a `cached_property`, whose lock Python 3.11 shares among all instances.
            with self._base_lock:  # Threads must share one cache of its chunks.
                self._base = self.find_base() if self._base is None else self._base
        return self._base

    def find_base(self) -> Frame | Source | None:
        """As `base`, but it is not kept."""
        if self._reader.base is None or (name := self._record.base) is None:
            return None
        found, header = self._reader.base.tensors.get(name), self.header
        fits = found is not None and len(found.shape) == len(header.shape)
        if found is None or not fits or not bases.can_predict(found.dtype, header.stored_dtype):
            raise TensorzipError(
                f"the base has no {name!r} that fits {self.subject or 'this tensor'}, "
                f"so it is not {self.base_label!r}, which this archive is a delta of"
            )
        if self._reader.links <= _MOST_CACHED_LINKS:
            from tensorzip.tensor import chunk_cache

            found = chunk_cache.for_boxes(found, header.chunk_shape)
        return found.frame if isinstance(found, FrameTensor) else found

    @property
    def compressed_nbytes(self) -> int:
        return self._bounds[-1] - self._bounds[0]

    def digest_of(self, number: int) -> str | None:
        return None if self._record.base is None else self._record.digests[number]

    def expect(self, numbers: Iterable[int]) -> None:
        spans = (
            (self._bounds[number + 1], self._bounds[number + 2] + self._labels_after(number)) for number in numbers
        )
        self._reader.file.expect(spans)

    def _labels_after(self, number: int) -> int:
        """They are read and checked with the last chunk."""
        return self._record.label_bytes if number + 2 == len(self._record.sizes) else 0

    def read_into(self, offset: int, out: Any) -> None:
        self._reader.file.read_into(offset, out)

    def read_chunk(self, number: int) -> Chunk:
        size = self._record.sizes[number + 1]
        stored = memory.buffer(size + self._labels_after(number))
        try:
            self._reader.file.read_into(self._bounds[number + 1], stored)
            chunk = frame.open_chunk(self.header, number, stored.data[:size])
            labels.check(stored.data[size:])
        except CorruptDataError as error:
            raise self._advising(error) from error
        return chunk if (digest := self.digest_of(number)) is None else Chunk(*chunk[:-1], digest)

    def note_loss(self, number: int, codec: Codec, chunk: Chunk) -> None:
        if bound := codec.describe(chunk).bound:
            self._reader.rounded.setdefault(self._number, {})[number] = bound

    def was_rounded(self, number: int) -> bool:
        """Of a chunk that has been decoded."""
        return number in self._reader.rounded.get(self._number, ())

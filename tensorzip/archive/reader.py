"""Reading an archive, or a file that is one bare frame, a chunk at a time."""

import itertools
import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorzip import arrays, chunks, dtypes, frame, grid, memory
from tensorzip import threads as pool
from tensorzip.archive import delta, index
from tensorzip.archive.index import Blob
from tensorzip.chunked import Chunked
from tensorzip.dtypes import Array, Source
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.frame import Chunk
from tensorzip.io.ranges import RandomReader


@dataclass(frozen=True)
class Options:
    framework: str
    base: delta.Base | None
    max_bytes: int | None
    backend: str
    threads: int | None


class Reader:
    def __init__(self, file: RandomReader, options: Options) -> None:
        self.file, self.options = file, options
        self.index, start = index.read(file)
        self.is_bare_frame = start == 0
        self._starts = list(itertools.accumulate((sum(blob.sizes) for blob in self.index.blobs), initial=start))

    def require_base(self) -> None:
        if self.index.base is not None and self.options.base is None:
            raise TensorzipError(f"this archive is a delta of {self.index.base!r}; pass that checkpoint as the base")

    def blob(self, number: int, subject: str) -> "StoredTensor":
        return StoredTensor(self, self.index.blobs[number], self._starts[number], subject)

    def tensor(self, name: str) -> "StoredTensor":
        """As it is stored, even if its entry says that it is transposed."""
        return self.blob(self.index.tensors[name].blob, f"tensor {name!r}")

    def named_blobs(self) -> dict[int, "StoredTensor"]:
        """Each frame that has a name, opened once: an index can give one frame millions of names."""
        opened = {}
        for name, entry in self.index.tensors.items():
            if entry.blob not in opened:
                opened[entry.blob] = self.tensor(name)
        return opened

    def read_all(self) -> dict[str, Any]:
        """Every tensor, each in memory of its own. Threads work on several at once, so small ones share."""
        stored, entries = self.named_blobs(), self.index.tensors
        memory.check_claim(sum(stored[entry.blob].header.nbytes for entry in entries.values()), self.options.max_bytes)
        decoded = {blob: np.ndarray(tensor.shape, tensor.header.dtype) for blob, tensor in stored.items()}
        tasks = [
            (stored[blob], number, out[region])
            for blob, out in decoded.items()
            for number, region in stored[blob].header.regions()
        ]
        pool.run(lambda task: task[0]._fill(task[1], task[2]), tasks, len(tasks), self.options.threads)
        for number in sorted(set(range(len(self.index.blobs))) - stored.keys()):
            self.blob(number, "the bytes between the tensors").check()
        found, handed_out = {}, set()
        for name, (blob, is_transposed) in entries.items():
            array = decoded[blob]
            if blob in handed_out:
                array = dtypes.opaque(array).copy().view(array.dtype) if array.nbytes else array.view()
            handed_out.add(blob)
            found[name] = stored[blob]._kind.restore(array.T if is_transposed else array)
        return found


class StoredTensor(Chunked):
    """A tensor in an open archive. Indexing it reads only the chunks needed; `[...]` or `.decompress()` reads all."""

    archive: Any  # The handle that gave it out, which keeps the file open.
    name: str

    def __init__(self, reader: Reader, blob: Blob, start: int, subject: str) -> None:
        self._reader, self._blob, self._subject = reader, blob, subject
        self._bounds = list(itertools.accumulate(blob.sizes, initial=start))
        self._threads, self._max_bytes = reader.options.threads, reader.options.max_bytes
        self._backend = reader.options.backend
        with self.naming_itself():
            packed = reader.file.read(start, frame.check_header_size(blob.sizes[0]))
            self._header = self.header = header = frame.read_header(packed)
            if len(header.packed) != blob.sizes[0] or header.chunk_count != len(blob.sizes) - 1:
                raise CorruptDataError("its header does not agree with the index")
            memory.check_claim(
                math.prod(header.chunk_shape) * header.stored_dtype.itemsize * (header.nbytes > 0), self._max_bytes
            )
            self._base = self._find_base()
        self._kind = arrays.kind_for(reader.options.framework, header.attributes)

    @property
    def compressed_nbytes(self) -> int:
        return self._bounds[-1] - self._bounds[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self.archive, self.name)

    @contextmanager
    def naming_itself(self) -> Iterator[None]:
        try:
            yield
        except TensorzipError as error:
            if not self._subject:
                raise
            raise type(error)(f"{self._subject}: {error}") from error

    def _find_base(self) -> Source | None:
        base = self._reader.options.base
        if base is None or self._blob.base is None:
            return None
        if (found := base.find(self._blob.base, self._header)) is None:
            raise TensorzipError(
                f"the base has no {self._blob.base!r} of this dtype and shape, "
                f"so it is not {self._reader.index.base!r}, which this archive is a delta of"
            )
        return found

    def is_delta(self, number: int) -> bool:
        return self._blob.base is not None and self._blob.digests[number] is not None

    def read_chunk(self, number: int) -> Chunk:
        stored = memory.buffer(self._blob.sizes[number + 1])
        self._reader.file.read_into(self._bounds[number + 1], stored)
        return frame.open_chunk(self._header, number, stored.data)

    def _read(self, number: int) -> Chunk | None:
        with self.naming_itself():
            return None if self.is_delta(number) else self.read_chunk(number)

    def _fill(self, number: int, out: Array) -> None:
        with self.naming_itself():
            if not self.is_delta(number):
                chunks.decode(self._header, self.read_chunk(number), out)
            elif self._base is None:
                raise TensorzipError(f"it is a delta of {self._reader.index.base!r}; pass that checkpoint as the base")
            else:
                values = self.decode_stored(number)
                base = self._base[grid.region(self.shape, self._header.chunk_shape, number)]
                delta.apply(values, base, self._blob.digests[number], self._reader.index.base)
                dtypes.opaque(out)[...] = dtypes.opaque(values)

    def _new_chunk(self, number: int) -> Array:
        region = grid.region(self.shape, self._header.chunk_shape, number)
        return memory.array(grid.shape_of(region, self.shape), self._header.stored_dtype)

    def decode_stored(self, number: int) -> Array:
        """A chunk as it is stored, which in a delta is differences."""
        chunks.decode(self._header, self.read_chunk(number), out := self._new_chunk(number))
        return out

    def decode_chunk(self, number: int) -> Array:
        self._fill(number, out := self._new_chunk(number))
        return out

    def check(self) -> None:
        """Decode every chunk and keep none. Without its base, a delta's differences are still checked."""

        def check_chunk(number: int) -> None:
            if self._base is None:
                with self.naming_itself():
                    self.decode_stored(number)
            else:
                self.decode_chunk(number)

        pool.run(check_chunk, range(self._header.chunk_count), self._header.chunk_count, self._threads)

"""Reading a packed file by offset, without restoring it."""

import bisect
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorzip.archive import restore
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array
from tensorzip.io.ranges import RandomReader
from tensorzip.tensor import decoding
from tensorzip.tensor.decoding import Task
from tensorzip.tensor.frame import Frame


class PackedReader(RandomReader):
    """The bytes of some frames, end to end. A read decodes only the chunks that it touches."""

    def __init__(self, parts: list[Frame], threads: int | None) -> None:
        self._threads = threads
        self._runs = [run for part in parts for run in restore.runs(part)]
        self._starts = list(itertools.accumulate((run.nbytes for run in self._runs), initial=0))
        self._last: tuple[int, Array] | None = None  # A parser makes many small reads in one chunk.
        self.size = self._starts[-1]

    def frame_at(self, offset: int) -> Frame | None:
        """The frame whose bytes begin there."""
        number = bisect.bisect_left(self._starts, offset)
        is_first = number < len(self._runs) and self._starts[number] == offset and not self._runs[number].chunk
        return self._runs[number].frame if is_first else None

    def read_into(self, offset: int, buffer: Any) -> None:
        view = memoryview(buffer)
        self._check(offset, view.nbytes)
        if view.nbytes:
            tasks = list(self._tasks(offset, np.frombuffer(view.cast("B"), np.uint8)))
            decoding.run(tasks, len(tasks), self._threads)

    def _tasks(self, offset: int, out: Array) -> Iterator[Task]:
        first = bisect.bisect_right(self._starts, offset) - 1
        for number in range(first, bisect.bisect_left(self._starts, offset + len(out))):
            run, start = self._runs[number], self._starts[number]
            skipped, wanted = max(offset - start, 0), out[max(start - offset, 0) : start + run.nbytes - offset]
            if len(wanted) == run.nbytes and run.chunk is not None:
                header = run.frame.header
                yield Task(
                    run.frame, run.chunk, np.ndarray(header.shape_of_chunk(run.chunk), header.stored_dtype, wanted)
                )
                continue
            if (last := self._last) is None or last[0] != number:
                values = (
                    decoding.to_array(run.frame, self._threads)
                    if run.chunk is None
                    else decoding.perform(Task(run.frame, run.chunk))
                )
                self._last = last = number, dtypes.as_bytes(values)
            wanted[:] = last[1][skipped : skipped + len(wanted)]

"""A compressed matrix, and the threads and memory that its kernels work with."""

import threading
from typing import Any, NamedTuple, Self

import numpy as np

from tensorzip.backend import threads
from tensorzip.codecs.matrices import fixed_code, products
from tensorzip.common.dtypes import Array

# The fewest weights that repay waking a thread of OpenMP, and one of our pool.
_TEAM_SHARE, _POOL_SHARE = 1 << 15, 1 << 20
_CACHE_LINE = 64


class Team(NamedTuple):
    """A layer takes less time than our pool needs to wake, whereas the threads of the caller's OpenMP are spinning."""

    threads: int = 1
    launcher: int = 0  # The address of that runtime's `GOMP_parallel`. Without one, our pool serves.


def _aligned(nbytes: int) -> Array:
    """Uninitialised bytes that start a cache line, so that no vector straddles two."""
    block = np.empty(nbytes + _CACHE_LINE, np.uint8)
    return block[-block.ctypes.data % _CACHE_LINE :][:nbytes]


class _Scratch(threading.local):
    block = memoryview(b"")

    def of(self, nbytes: int) -> memoryview:
        if len(self.block) < nbytes:
            self.block = _aligned(nbytes).data
        return self.block


_scratch = _Scratch()


class Matrix(NamedTuple):
    """It never changes. Plain values are contiguous buffers of the bits of bfloat16 numbers."""

    rows: int
    columns: int
    data: Array

    @classmethod
    def encode(cls, words: Any, rows: int, columns: int) -> Self | None:
        """None if it would not shrink."""
        out = np.empty(max(2 * rows * columns - 1, 0), np.uint8)
        size = fixed_code.encode(words, out)
        return None if size < 0 else cls.copy_of(rows, columns, out[:size])

    @classmethod
    def copy_of(cls, rows: int, columns: int, encoded: Array) -> Self:
        data = _aligned(len(encoded))
        data[:] = encoded
        return cls(rows, columns, data)

    def decode(self, rows: Array, out: Any, team: Team) -> None:
        """Fill `out`, of bfloat16 or float32, with the rows of these numbers. The caller has checked them."""
        size = (team.launcher and min(team.threads, len(rows) * self.columns // _TEAM_SHARE)) or 1
        starts = rows.astype(np.int64) * self.columns
        products.decode(self.data, self.rows * self.columns, starts, self.columns, out, size, team.launcher)

    def multiply(self, count: int, vectors: int, bias: int, out: int, team: Team) -> None:
        """Fill `out` with `vectors @ matrix.T + bias`, summed in float32. The threads make no difference to it.

        The three are addresses, as making buffers of them takes as long as a small layer. No bias is 0.
        """
        rows, columns, data = self
        size, launcher = team
        size = min(size, rows * columns * count // (_TEAM_SHARE if launcher else _POOL_SHARE)) or 1
        if size == 1 or launcher:
            scratch = _scratch.of(products.scratch_bytes(columns, count, size))
            products.multiply(data, rows, columns, count, vectors, bias, out, scratch, 0, rows, size, launcher)
        else:
            self._multiply_in_pool(count, vectors, bias, out, size)

    def _multiply_in_pool(self, count: int, vectors: int, bias: int, out: int, size: int) -> None:
        rows, columns, data = self

        def multiply_share(share: int) -> None:
            scratch = _scratch.of(products.scratch_bytes(columns, count, 1))
            first, last = rows * share // size, rows * (share + 1) // size
            products.multiply(data, rows, columns, count, vectors, bias, out, scratch, first, last, 1, 0)

        threads.run(multiply_share, range(size), size, size)

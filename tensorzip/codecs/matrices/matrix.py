"""A compressed matrix, and the threads that its kernels work with."""

import itertools
from typing import Any, NamedTuple, Self

import numpy as np

from tensorzip.backend import threads
from tensorzip.codecs.matrices import fixed_code, products
from tensorzip.common.dtypes import Array

_POOL_SHARE = 1 << 20  # The fewest weights that repay waking a thread of our pool.
_CACHE_LINE = 64


class Team(NamedTuple):
    """A layer takes less time than our pool needs to wake, whereas the threads of the caller's OpenMP are spinning."""

    threads: int = 1
    launcher: int = 0  # The address of that runtime's `GOMP_parallel`. Without one, our pool serves.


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
        """It starts a cache line, so that no vector straddles two."""
        block = np.empty(len(encoded) + _CACHE_LINE, np.uint8)
        data = block[-block.ctypes.data % _CACHE_LINE :][: len(encoded)]
        data[:] = encoded
        return cls(rows, columns, data)

    def decode(self, rows: Array, out: Any, team: Team) -> None:
        """Fill `out`, of bfloat16 or float32, with the rows of these numbers. The caller has checked them."""
        size = (team.launcher and min(team.threads, len(rows) * self.columns // products.TEAM_SHARE)) or 1
        starts = rows.astype(np.int64) * self.columns
        products.decode(self.data, self.rows * self.columns, starts, self.columns, out, size, team.launcher)

    def multiply(self, count: int, vectors: int, bias: int, out: int, team: Team) -> None:
        """Fill `out` with `vectors @ matrix.T + bias`, summed in float32. The threads make no difference to it.

        The three are addresses, as making buffers of them takes as long as a small layer. No bias is 0.
        The caller keeps within MOST_VECTORS and MOST_VALUES.
        """
        (rows, columns, data), (size, launcher) = self, team
        if launcher or size == 1:
            products.multiply(data, rows, columns, count, vectors, bias, out, 0, rows, size, launcher)
        else:
            self._multiply_in_pool((count, vectors, bias, out), size)

    def _multiply_in_pool(self, operands: tuple[int, int, int, int], most: int) -> None:
        rows, columns, data = self
        size = min(most, rows * columns * operands[0] // _POOL_SHARE) or 1
        shares = itertools.pairwise(rows * share // size for share in range(size + 1))
        threads.run(lambda share: products.multiply(data, rows, columns, *operands, *share, 1, 0), shares, size, size)

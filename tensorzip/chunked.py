"""What a compressed tensor in memory and one in an archive have in common: they decode only what is asked for."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from tensorzip import arrays, assembly, indexing, memory
from tensorzip import threads as pool
from tensorzip.arrays import Kind
from tensorzip.dtypes import Array
from tensorzip.frame import Chunk, Header
from tensorzip.grid import Shape


class Chunked(ABC):
    _header: Header
    _kind: Kind
    _backend: str
    _threads: int | None
    _max_bytes: int | None

    @abstractmethod
    def _read(self, number: int) -> Chunk | None:
        """One chunk, checked; or None if it does not decode by itself."""

    @abstractmethod
    def _fill(self, number: int, out: Array) -> None:
        """Decode one chunk."""

    @property
    @abstractmethod
    def compressed_nbytes(self) -> int: ...

    @property
    def shape(self) -> Shape:
        return self._header.shape

    @property
    def dtype(self) -> Any:
        """The dtype of what `decompress` returns: torch's for a torch tensor, and otherwise NumPy's."""
        return arrays.torch_dtype(self._header.dtype) if self._kind.framework == "torch" else self._header.dtype

    @property
    def ratio(self) -> float:
        """The tensor's bytes divided by the compressed bytes."""
        return self._header.nbytes / self.compressed_nbytes

    def decompress(self, *, out: Any = None, backend: str | None = None, threads: int | None = None) -> Any:
        """The whole tensor, as the kind of array that was given or asked for, or in `out`."""
        memory.check_claim(self._header.nbytes, self._max_bytes)
        backend, threads = self._backend if backend is None else backend, pool.check(threads) or self._threads
        return assembly.decode(self._header, self._read, self._fill, self._kind, out, backend, threads)

    def _as_numpy(self) -> Self:
        plain = object.__new__(type(self))
        vars(plain).update(vars(self), _kind=arrays.NUMPY)
        return plain

    def __getitem__(self, index: Any) -> Any:
        """Any NumPy index. Only the chunks that it touches are decoded. Part of a Pillow image is a NumPy array."""
        part = indexing.select(self._header, self._fill, index, self._threads, self._max_bytes)
        return self._kind.restore(np.asarray(part)) if self._kind.framework == "torch" or self._kind.place else part

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        # Indexing row by row would decode each chunk once for every row in it.
        starts = range(0, len(self), step := self._header.chunk_shape[0])
        return (row for start in starts for row in self[start : start + step])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a compressed tensor cannot become an array without being decoded into new memory")
        return np.asarray(self._as_numpy().decompress(), dtype)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype}, ratio={self.ratio:.2f})"

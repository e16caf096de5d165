"""What a compressed tensor in memory and one in an archive have in common: they decode only what is asked for."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorzip import arrays
from tensorzip.backend import threads as pool
from tensorzip.common import float_modes, memory
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.first_use import cached_property
from tensorzip.common.grid import Shape
from tensorzip.common.lazy import LazyTensor
from tensorzip.tensor import assembly, indexing
from tensorzip.tensor.frame import Frame


class FrameTensor(LazyTensor):
    """A frame's values, as NumPy arrays."""

    def __init__(self, frame: Frame, threads: int | None, max_bytes: int | None) -> None:
        self.frame, self.threads, self.max_bytes = frame, threads, max_bytes
        self.shape, self.attributes = frame.header.shape, frame.header.attributes

    @cached_property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.frame.header.dtype

    @float_modes.standard
    def __getitem__(self, index: Any) -> Any:
        return indexing.select(self.frame, index, self.threads, self.max_bytes)


class Chunked:
    """A frame's values, as the caller's kind of array."""

    def __init__(self, source: FrameTensor, kind: arrays.Kind, backend: str) -> None:
        self._source, self._kind, self._backend = source, kind, backend
        self._header = source.frame.header

    @property
    def compressed_nbytes(self) -> int:
        return self._source.frame.compressed_nbytes

    @property
    def shape(self) -> Shape:
        return self._header.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements, as in NumPy."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Once it is decoded."""
        return self._header.nbytes

    @property
    def chunks(self) -> Shape:
        """The shape of the parts that are decoded alone. Dask makes its blocks of whole ones."""
        return self._header.chunk_shape

    @property
    def dtype(self) -> Any:
        """The dtype of what `decompress` returns: torch's for a torch tensor, and otherwise NumPy's."""
        return arrays.torch_dtype(self._header.dtype) if self._kind.framework == "torch" else self._header.dtype

    @property
    def ratio(self) -> float:
        """The tensor's bytes divided by the compressed bytes."""
        return self._header.nbytes / self.compressed_nbytes

    @float_modes.standard
    def decompress(self, *, out: Any = None, backend: str | None = None, threads: int | None = None) -> Any:
        """The whole tensor, as the kind of array that was given or asked for, or in `out`."""
        memory.check_claim(self._header.nbytes, self._source.max_bytes)
        backend, threads = self._backend if backend is None else backend, pool.check(threads) or self._source.threads
        return assembly.decode(self._source.frame, self._kind, out, backend, threads)

    def __getitem__(self, index: Any) -> Any:
        """Any NumPy index. Only the chunks that it touches are decoded. Part of a Pillow image is a NumPy array."""
        part = self._source[index]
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
        return np.asarray(self._source[...], dtype)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype}, ratio={self.ratio:.2f})"


def source_of(tensor: Chunked) -> FrameTensor:
    """A function, since a method would be public."""
    return tensor._source

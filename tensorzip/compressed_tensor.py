"""A tensor that stays compressed in memory."""

import sys
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from tensorzip import arrays, chunks, indexing
from tensorzip import backend as backends
from tensorzip import threads as pool
from tensorzip.arrays import Kind
from tensorzip.codecs import Compressor
from tensorzip.dtypes import Array
from tensorzip.frame import Frame
from tensorzip.grid import Shape
from tensorzip.tensor import decode, encode


class CompressedTensor:
    """A compressed tensor that can be indexed like the original. The arguments are those of `compress`.

    Each image of a batch is compressed alone, so that it can be decoded alone.

    >>> stored = CompressedTensor(np.arange(12).reshape(3, 4))
    >>> stored[1, ::2]
    array([4, 6])
    """

    def __init__(
        self,
        tensor: Any,
        quality: int = 1,
        apply_sub_filter: bool = False,
        *,
        axis: int = -1,
        codec: str | Compressor = "auto",
        layout: str | None = None,
        backend: str = "auto",
        threads: int | None = None,
    ) -> None:
        array, kind = arrays.to_numpy(tensor)
        options = quality, apply_sub_filter, axis, codec, layout, backend, threads
        encoder = chunks.Encoder(array.dtype, array.shape, *options, attributes=kind.attributes, images_alone=True)
        self.__setstate__((encode(array, encoder), kind.framework, kind.device, backend, threads))

    @classmethod
    def from_bytes(
        cls,
        data: Any,
        *,
        framework: str = "numpy",
        max_bytes: int | None = None,
        backend: str = "auto",
        threads: int | None = None,
    ) -> Self:
        """Wrap what `compress` or `bytes(compressed_tensor)` gave. The arguments are those of `decompress`."""
        backends.choose(backend)
        view = arrays.byte_view(data)
        self = cls.__new__(cls)
        # Anything but `bytes` could change under us, so it is copied.
        self.__setstate__((data if type(data) is bytes else bytes(view), framework, "cpu", backend, threads), max_bytes)
        return self

    def __getstate__(self) -> tuple[Any, ...]:
        return self._data, self._kind.framework, self._kind.device, self._backend, self._threads

    def __setstate__(self, state: tuple[Any, ...], max_bytes: int | None = sys.maxsize) -> None:
        data, framework, device, backend, threads = state
        self._data: bytes = data
        self._backend: str = backend
        self._threads = pool.check(threads)
        self._frame = Frame(memoryview(data), max_bytes)
        self._kind = arrays.kind_for(framework, self._frame.header.attributes, device)

    @property
    def shape(self) -> Shape:
        return self._frame.header.shape

    @property
    def dtype(self) -> Any:
        """The dtype of what `decompress` returns: torch's for a torch tensor, and otherwise NumPy's."""
        dtype = self._frame.header.dtype
        return arrays.torch_dtype(dtype) if self._kind.framework == "torch" else dtype

    @property
    def compressed_nbytes(self) -> int:
        return len(self._data)

    @property
    def ratio(self) -> float:
        """The tensor's bytes divided by the compressed bytes."""
        return self._frame.header.nbytes / len(self._data)

    def decompress(self, *, out: Any = None, backend: str | None = None, threads: int | None = None) -> Any:
        """The whole tensor, as the kind of array that was given, or in `out`."""
        kernels = backends.choose(self._backend if backend is None else backend)
        return decode(self._frame, self._kind, out, kernels, pool.check(threads) or self._threads)

    def __getitem__(self, index: Any) -> Any:
        """Any NumPy index. Only the chunks that it touches are decoded. Part of a Pillow image is a NumPy array."""
        part = indexing.select(
            self._frame.header, self._frame.chunk, index, backends.choose(self._backend), self._threads
        )
        return self._kind.restore(np.asarray(part)) if self._kind.framework == "torch" else part

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        # Indexing row by row would decode each chunk once for every row in it.
        starts = range(0, len(self), step := self._frame.header.chunk_shape[0])
        return (row for start in starts for row in self[start : start + step])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a CompressedTensor cannot become an array without being decoded into new memory")
        return np.asarray(decode(self._frame, Kind(), None, backends.choose(self._backend), self._threads), dtype)

    def __bytes__(self) -> bytes:
        return self._data

    def __repr__(self) -> str:
        return f"CompressedTensor(shape={self.shape}, dtype={self.dtype}, ratio={self.ratio:.2f})"

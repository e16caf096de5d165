"""A tensor that stays compressed in memory."""

import sys
from functools import partial
from typing import Any, Self

from tensorzip import arrays, chunks
from tensorzip import backend as backends
from tensorzip import threads as pool
from tensorzip.chunked import Chunked
from tensorzip.codecs import Compressor
from tensorzip.dtypes import Array
from tensorzip.frame import Frame
from tensorzip.tensor import encode, fill_from


class CompressedTensor(Chunked):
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
        self._header, self._max_bytes = self._frame.header, sys.maxsize
        self._kind = arrays.kind_for(framework, self._header.attributes, device)

    @property
    def compressed_nbytes(self) -> int:
        return len(self._data)

    def decompress(self, *, out: Any = None, backend: str | None = None, threads: int | None = None) -> Any:
        """The whole tensor, as the kind of array that was given, or in `out`."""
        fill = partial(fill_from, self._frame, backends.choose(self._backend if backend is None else backend))
        return chunks.decode_tensor(self._header, fill, self._kind, out, pool.check(threads) or self._threads)

    def _fill(self, number: int, out: Array) -> None:
        fill_from(self._frame, backends.choose(self._backend), number, out)

    def __bytes__(self) -> bytes:
        return self._data

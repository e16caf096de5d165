"""A tensor that stays compressed in memory."""

import sys
from dataclasses import replace
from typing import Any, Self

from tensorzip import arrays, chunks
from tensorzip import backend as backends
from tensorzip import threads as pool
from tensorzip.chunked import Chunked
from tensorzip.codecs import Compressor
from tensorzip.dtypes import Array
from tensorzip.frame import Chunk, Frame
from tensorzip.gpu import Place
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
        place = kind.place and (kind.place.library, kind.place.number)  # Not its stream, which we may outlive.
        self.__setstate__((encode(array, encoder), kind.framework, kind.device, place, backend, threads))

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
        backends.check(backend)
        view = arrays.byte_view(data)
        self = cls.__new__(cls)
        # Anything but `bytes` could change under us, so it is copied.
        data = data if type(data) is bytes else bytes(view)
        self.__setstate__((data, framework, "cpu", None, backend, threads), max_bytes)
        return self

    def __getstate__(self) -> tuple[Any, ...]:
        kind, place = self._kind, self._kind.place and (self._kind.place.library, self._kind.place.number)
        return self._data, kind.framework, kind.device, place, self._backend, self._threads

    def __setstate__(self, state: tuple[Any, ...], max_bytes: int | None = sys.maxsize) -> None:
        data, framework, device, place, self._backend, threads = state
        self._data: bytes = data
        self._threads = pool.check(threads)
        self._frame = Frame(memoryview(data), max_bytes)
        self._header, self._max_bytes = self._frame.header, sys.maxsize
        kind = arrays.kind_for(framework, self._header.attributes)
        self._kind = replace(kind, device=device, place=place and Place(*place))

    @property
    def compressed_nbytes(self) -> int:
        return len(self._data)

    def _read(self, number: int) -> Chunk:
        return self._frame.chunk(number)

    def _fill(self, number: int, out: Array) -> None:
        fill_from(self._frame, number, out)

    def __bytes__(self) -> bytes:
        return self._data

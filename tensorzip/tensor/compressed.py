"""A tensor that stays compressed in memory."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from tensorzip import arrays
from tensorzip import backend as backends
from tensorzip.backend import threads as pool
from tensorzip.backend.gpu import Place
from tensorzip.codecs import Compressor
from tensorzip.common import float_modes
from tensorzip.tensor.chunked import Chunked, FrameTensor
from tensorzip.tensor.encoding import Encoder, Options, Purpose
from tensorzip.tensor.frame import MemoryFrame


class CompressedTensor(Chunked):
    """A compressed tensor that can be indexed like the original. The arguments are those of `compress`.

    Each image of a batch is compressed alone, so that it can be decoded alone.

    >>> stored = CompressedTensor(np.arange(12).reshape(3, 4))
    >>> stored[1, ::2]
    array([4, 6])
    """

    @float_modes.standard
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
        chunks: Sequence[int] | None = None,
        abs_error: float | None = None,
        rel_error: float | None = None,
        pointwise_error: float | None = None,
    ) -> None:
        array, kind = arrays.to_numpy(tensor)
        errors = abs_error, rel_error, pointwise_error
        given = quality, apply_sub_filter, axis, codec, layout, backend, threads, chunks, *errors
        encoder = Encoder(array, Options.checked(array, given, Purpose.INDEXING), kind.attributes)
        place = kind.place and (kind.place.library, kind.place.number)  # Not its stream, which we may outlive.
        self.__setstate__((encoder.to_bytes(array), kind.framework, kind.device, place, backend, threads))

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
        return self._data, kind.framework, kind.device, place, self._backend, self._source.threads

    def __setstate__(self, state: tuple[Any, ...], max_bytes: int | None = sys.maxsize) -> None:
        data, framework, device, place, backend, threads = state
        self._data: bytes = data
        source = FrameTensor(MemoryFrame(memoryview(data), max_bytes), pool.check(threads), sys.maxsize)
        kind = arrays.kind_for(framework, source.frame.header.attributes)
        super().__init__(source, replace(kind, device=device, place=place and Place(*place)), backend)

    def __bytes__(self) -> bytes:
        return self._data

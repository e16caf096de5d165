"""Tensors that report how much of them has been read, for a progress bar."""

import math
from collections.abc import Callable
from typing import Any

from tensorzip.common.dtypes import Array, DType
from tensorzip.common.first_use import cached_property
from tensorzip.common.lazy import LazyTensor, Source
from tensorzip.tensor.chunked import FrameTensor


class Meter:
    """Tells `progress` the bytes done and the bytes in all, over every tensor that it watches."""

    def __init__(self, progress: Callable[[int, int], None]) -> None:
        self._progress, self._total = progress, 0

    def watch(self, tensor: Source, nbytes: int) -> Source:
        """The same tensor, which counts for `nbytes`. Tensors are taken to be read in the order watched."""
        start, elements_read = self._total, 0
        self._total += nbytes

        def read(region: Any) -> Array:
            nonlocal elements_read
            part: Array = tensor[region]
            elements_read += part.size
            share = min(elements_read / max(math.prod(tensor.shape), 1), 1)  # A writer may read it twice.
            self._progress(start + int(share * nbytes), self._total)
            return part

        return _WatchedFrame(tensor, read) if isinstance(tensor, FrameTensor) else _Watched(tensor, read)


class _Watched(LazyTensor):
    def __init__(self, tensor: Source, read: Callable[[Any], Array]) -> None:
        self._tensor, self._read = tensor, read
        self.attributes = tensor.attributes if isinstance(tensor, LazyTensor) else {}

    @cached_property
    def dtype(self) -> DType:  # type: ignore[override]
        return self._tensor.dtype

    @cached_property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._tensor.shape

    def __getitem__(self, region: Any) -> Array:
        return self._read(region)


class _WatchedFrame(_Watched, FrameTensor):
    """It stays a frame's tensor, from which a writer copies the rounded chunks."""

    def __init__(self, tensor: FrameTensor, read: Callable[[Any], Array]) -> None:
        super().__init__(tensor, read)
        self.frame, self.threads, self.max_bytes = tensor.frame, tensor.threads, tensor.max_bytes

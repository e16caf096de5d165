"""Tensors that report how much of them has been read, for a progress bar."""

import math
from collections.abc import Callable
from typing import Any

from tensorzip.common.cached import cached_property
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.lazy import LazyTensor, Source


class Meter:
    """Tells `progress` the bytes done and the bytes in all, over every tensor that it watches."""

    def __init__(self, progress: Callable[[int, int], None]) -> None:
        self._progress, self._total = progress, 0

    def watch(self, tensor: Source, nbytes: int) -> Source:
        """The same tensor, which counts for `nbytes`. Tensors are taken to be read in the order watched."""
        start = self._total
        self._total += nbytes
        return _Watched(tensor, lambda share: self._progress(start + int(share * nbytes), self._total))


class _Watched(LazyTensor):
    def __init__(self, tensor: Source, report: Callable[[float], None]) -> None:
        self._tensor, self._report, self._elements_read = tensor, report, 0
        self.attributes = getattr(tensor, "attributes", {})
        self.frame = getattr(tensor, "frame", None)  # A writer copies rounded chunks from it.

    @cached_property
    def dtype(self) -> DType:  # type: ignore[override]
        return self._tensor.dtype

    @cached_property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._tensor.shape

    def __getitem__(self, region: Any) -> Array:
        part: Array = self._tensor[region]
        self._elements_read += part.size
        self._report(min(self._elements_read / max(math.prod(self.shape), 1), 1))  # a writer may read it twice
        return part

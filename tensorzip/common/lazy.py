"""What a tensor is to code that reads it a region at a time: an array, or a lazy tensor."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Generic, TypeAlias, TypeVar

from tensorzip.common import dtypes, grid
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.grid import Region, Shape

Value = TypeVar("Value")
_PIECE_BYTES = 32 << 20


class LazyTensor(ABC):
    """A tensor that is still in its file, or still compressed. Several threads may read it at once."""

    dtype: DType
    shape: Shape
    attributes: Mapping[str, Any] = MappingProxyType({})  # What the values alone do not say, such as a palette.
    # Another library's array. It is cut into the chunks that its NumPy copy would be, and only the caller's thread
    # reads it, as that thread may be holding the library's lock: h5py's is held throughout a loop over a group.
    is_foreign = False

    @abstractmethod
    def __getitem__(self, region: Region) -> Array:
        """The values, which are not kept."""


Source: TypeAlias = Array | LazyTensor


class Squeezed(LazyTensor):
    """A tensor with only these axes. The others have a length of one."""

    def __init__(self, source: Source, axes: Sequence[int]) -> None:
        self._source, self._axes = source, axes
        self.dtype, self.shape = source.dtype, tuple(source.shape[axis] for axis in axes)

    def __getitem__(self, region: Region) -> Array:
        cuts = dict(zip(self._axes, () if region is ... else region, strict=False))
        values = self._source[tuple(cuts.get(axis, slice(None)) for axis in range(len(self._source.shape)))]
        return values.reshape([values.shape[axis] for axis in self._axes])


def is_foreign(source: Source) -> bool:
    return isinstance(source, LazyTensor) and source.is_foreign


def nbytes(source: Source) -> int:
    return math.prod(source.shape) * source.dtype.itemsize


class LazyMapping(Mapping[str, Value], Generic[Value]):
    """The keys of another mapping, with values that are made each time they are asked for."""

    def __init__(self, keys: Mapping[str, Any], make: Callable[[str], Value]) -> None:
        self._keys, self._make = keys, make

    def __getitem__(self, name: str) -> Value:
        return self._make(name)

    def __contains__(self, name: object) -> bool:
        return name in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


def pieces(source: Source) -> Iterator[Array]:
    """Contiguous arrays whose bytes, one after another, are the tensor's in C order."""
    if not nbytes(source):
        return
    shape = tuple(source.shape)
    piece = grid.fit(shape, max(1, _PIECE_BYTES // source.dtype.itemsize))
    # Only a box with nothing but ones before its last cut axis is a run of the whole.
    cut = max((axis for axis in range(len(shape)) if piece[axis] < shape[axis]), default=0)
    for region in grid.regions(shape, (1,) * cut + piece[cut:]):
        yield dtypes.contiguous(source[region])

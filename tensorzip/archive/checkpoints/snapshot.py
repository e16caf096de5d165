"""A copy of a state's tensors in host memory, which the next copy uses again."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tensorzip.archive.reading import inputs
from tensorzip.arrays import kinds, torch_tensors
from tensorzip.backend import threads as pool
from tensorzip.backend.gpu import Resident
from tensorzip.common import dtypes, grid
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Region
from tensorzip.common.lazy import LazyTensor, Source
from tensorzip.tensor.chunked import Chunked

_PIECE_BYTES = 8 << 20


class _WithAttributes(LazyTensor):
    def __init__(self, values: Array, attributes: Mapping[str, Any]) -> None:
        self._values, self.dtype, self.shape, self.attributes = values, values.dtype, values.shape, attributes

    def __getitem__(self, region: Region) -> Array:
        return self._values[region]


def take(tensors: Mapping[str, Any], buffers: list[Array], threads: int | None) -> dict[str, Source]:
    """Tied tensors share one copy. `buffers` has those of the last snapshot, and is left with those of this one."""
    sources = {name: _where_it_is(tensor, name) for name, tensor in tensors.items()}
    keys = {name: _identity(source, tensors[name]) for name, source in sources.items()}
    distinct = {keys[name]: source for name, source in sources.items()}
    _refit(buffers, [source.dtype.itemsize * int(np.prod(source.shape)) for source in distinct.values()])
    copies: dict[Hashable, Source] = {}
    pieces = []
    for (key, source), buffer in zip(distinct.items(), buffers, strict=True):
        copies[key] = copy = np.ndarray(source.shape, source.dtype, buffer)
        if isinstance(source, np.ndarray):
            pieces += [(copy[region], source[region]) for region in _regions(copy)]
        elif isinstance(source, Resident):
            _download(source, copy)
        else:  # Another library's array may be read only by the caller's thread.
            for region in _regions(copy):
                _copy((copy[region], source[region]))
            if source.attributes:
                copies[key] = _WithAttributes(copy, source.attributes)
    pool.run(_copy, pieces, min(len(pieces), sum(map(len, buffers)) // _PIECE_BYTES), threads)
    return {name: copies[key] for name, key in keys.items()}


def _where_it_is(tensor: Any, name: str) -> Source | Resident:
    if isinstance(tensor, Chunked) or kinds.is_out_of_core(tensor):
        return inputs.as_source(inputs.in_flat_memory(tensor, name), name)[0]
    array = kinds.where_it_is(tensor, f"tensor {name!r}")[0]
    dtypes.to_text(array.dtype)  # Refuses one that cannot be stored.
    return array


def _identity(source: Source | Resident, tensor: Any) -> Hashable:
    if isinstance(source, np.ndarray):
        return source.ctypes.data, source.shape, source.strides, source.dtype
    if isinstance(source, Resident) and source.place.library == "torch":
        return source.place, source.value.data_ptr(), source.shape, source.value.stride(), source.dtype
    return id(tensor)


def _refit(buffers: list[Array], sizes: Iterable[int]) -> None:
    """Those that no longer fit are freed before any new one is made."""
    spare = defaultdict(list)
    while buffers:
        spare[len(buffers[-1])].append(buffers.pop())
    found = [(size, spare[size].pop() if spare[size] else None) for size in sizes]
    spare.clear()
    buffers += [np.empty(size, np.uint8) if buffer is None else buffer for size, buffer in found]


def _regions(array: Array) -> Iterator[Region]:
    if array.nbytes > _PIECE_BYTES and array.ndim:
        yield from grid.regions(array.shape, grid.fit(array.shape, max(1, _PIECE_BYTES // array.itemsize)))
    elif array.nbytes:
        yield ...


def _copy(pair: tuple[Array, Array]) -> None:
    target, values = pair
    np.copyto(dtypes.opaque(target), dtypes.opaque(np.asarray(values, target.dtype)))


def _download(source: Resident, target: Array) -> None:
    if target.nbytes and source.place.library == "torch":
        torch_tensors.to_torch(target).copy_(source.value)
    elif target.nbytes:
        _copy((target, source.download()))

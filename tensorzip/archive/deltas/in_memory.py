"""Checks that a delta can be loaded again: its base must outlast the save, and must not be the tensors themselves."""

import contextlib
import weakref
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from tensorzip.archive.reading import inputs
from tensorzip.common import dtypes
from tensorzip.common.lazy import Source
from tensorzip.errors import TensorzipError
from tensorzip.formats import streaming
from tensorzip.io.identity import FileId, OpenFiles, identify
from tensorzip.tensor.chunked import Chunked

_MOST_OVERLAP_WORK = 10_000  # Whether strided arrays overlap is a hard problem in general.


class _Origin(weakref.ref[Any]):
    """A tensor that was read, and the files that reading it again would take."""

    __slots__ = ("files",)
    files: set[FileId]


_origins: dict[int, _Origin] = {}
_dead: list[_Origin] = []  # Filled by a callback in C, in which Ctrl-C cannot get lost.


def note_origin(tensors: Iterable[Any], files: set[FileId]) -> None:
    """`load` returns a plain dict, which cannot say where it came from when it is passed back as a base."""
    if len(_dead) > len(_origins) // 2:
        _dead.clear()
        for key, origin in list(_origins.items()):
            if origin() is None and _origins.get(key) is origin:
                _origins.pop(key, None)
    for tensor in tensors if files else ():
        origin = _Origin(tensor, _dead.append)
        origin.files = files
        _origins[id(tensor)] = origin


def is_in_memory(base: Any) -> bool:
    """Whether a base is a mapping of the caller's, and not a file or an open archive."""
    return isinstance(base, Mapping) and not hasattr(base, "source_files")


def files_behind(base: Any) -> set[FileId]:
    """What a base that is a mapping was read from, down the whole chain of its own bases."""
    if hasattr(base, "source_files"):
        return set(base.source_files)
    found: set[FileId] = set()
    for tensor in base.values() if isinstance(base, MutableMapping) else ():
        if isinstance(tensor, Chunked):
            found |= files_behind(getattr(tensor, "archive", None))
        elif isinstance(tensor, np.memmap):
            found |= identify([tensor.filename])
        elif (origin := _origins.get(id(tensor))) and origin() is tensor:
            found |= origin.files
    return found


def files_needed_by(tensors: Any) -> set[FileId]:
    """The bases and shards of the open archives that these tensors have yet to be read from."""
    listed = tensors.values() if isinstance(tensors, dict) else ()
    archives = [tensors, *(getattr(tensor, "archive", None) for tensor in listed if isinstance(tensor, Chunked))]
    return {file for archive in archives for file in getattr(archive, "needed_files", ())}


def is_stored_in(base: Mapping[str, Source], file: Any) -> bool:
    """Whether a file holds just these tensors, and so may be the only lasting copy of them."""
    with contextlib.suppress(OSError, TensorzipError, TypeError, ImportError), OpenFiles() as stack:
        options = inputs.read_options(stack, "numpy", None, None, "cpu", None)
        stored = inputs.as_checkpoint(inputs.open_for_tensors(file, stack, options)).tensors
        return bool(base) and all(name in stored and _are_equal(stored[name], base[name]) for name in base)
    return False


def _are_equal(first: Source, second: Source) -> bool:
    if tuple(first.shape) != tuple(second.shape) or not dtypes.same(first.dtype, second.dtype):
        return False
    pairs = zip(streaming.pieces(first), streaming.pieces(second), strict=True)
    return all(np.array_equal(dtypes.as_bytes(one), dtypes.as_bytes(other)) for one, other in pairs)


class InMemory:
    """The caller's own tensors, as a base."""

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        self._tensors = tensors
        listed = tensors.values() if isinstance(tensors, dict) else ()  # Another mapping may load what it is asked for.
        placed = [(extent[1:], tensor) for tensor in listed if (extent := _extent(tensor))]
        self._starts, self._stops = np.array([extent for extent, _ in placed], np.uint64).reshape(-1, 2).T
        self._placed = [tensor for _, tensor in placed]

    def overlaps(self, name: str, tensor: Any) -> bool:
        """Whether a tensor shares memory with any here, since any may become its match."""
        if name in self._tensors and _share_memory(tensor, self._tensors[name]):
            return True
        if not self._placed or (extent := _extent(tensor)) is None:
            return False
        near = np.flatnonzero((self._starts < extent[2]) & (self._stops > extent[1]))
        return any(_share_memory(tensor, self._placed[number]) for number in near)


def _share_memory(first: Any, second: Any) -> bool:
    """Whether changing one of these tensors could change the other, on the host or on any device."""
    extents = _extent(first), _extent(second)
    if extents[0] is None or extents[1] is None:
        return first is second and not isinstance(first, Chunked)  # A compressed tensor cannot change.
    (device, start, stop), (other_device, other_start, other_stop) = extents[0], extents[1]
    if device != other_device or max(start, other_start) >= min(stop, other_stop):
        return False
    with contextlib.suppress(np.exceptions.TooHardError):
        if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
            return bool(np.shares_memory(first, second, _MOST_OVERLAP_WORK))  # type: ignore[arg-type]
    return True


def _extent(tensor: Any) -> tuple[str, int, int] | None:
    """The kind of device, and the addresses that the tensor's elements lie between."""
    if hasattr(tensor, "data_ptr"):  # torch's
        device, start, shape, itemsize = tensor.device.type, tensor.data_ptr(), tensor.shape, tensor.element_size()
        strides: Sequence[int] = [stride * itemsize for stride in tensor.stride()]
    elif isinstance(tensor, np.ndarray):
        device, start, shape, itemsize, strides = (
            "cpu",
            tensor.ctypes.data,
            tensor.shape,
            tensor.itemsize,
            tensor.strides,
        )
    elif hasattr(tensor, "__cuda_array_interface__"):
        device, interface = "cuda", tensor.__cuda_array_interface__
        start, shape, itemsize = interface["data"][0], interface["shape"], int(interface["typestr"][2:].split("[")[0])
        strides = interface.get("strides") or [itemsize * int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    else:
        return None
    reaches = [stride * (size - 1) for stride, size in zip(strides, shape, strict=True)]
    low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + itemsize
    return (device, start + low, start + high) if all(shape) else (device, 0, 0)

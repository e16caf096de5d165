"""A base that is a mapping: the files that its tensors came from, and the memory that they lie in."""

import contextlib
import weakref
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorzip.arrays.torch_tensors import with_memory
from tensorzip.io.identity import FileId, identify
from tensorzip.tensor.chunked import Chunked

_MOST_OVERLAP_WORK = 10_000  # Whether strided arrays overlap is a hard problem in general.


class OpenCheckpoint(Mapping[str, Any]):
    """A mapping whose tensors are still in their files."""

    name: str | None  # Its path or URL.
    source_files: set[FileId]  # With its shards, and the whole chain of its bases.
    links: int  # The checkpoints in that chain, itself included.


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


def files_behind(base: Any) -> set[FileId]:
    """What a base that is a mapping was read from, down the whole chain of its own bases."""
    if isinstance(base, OpenCheckpoint):
        return set(base.source_files)
    found: set[FileId] = set()
    for tensor in base.values() if isinstance(base, MutableMapping) else ():
        if isinstance(tensor, np.memmap):
            found |= identify([tensor.filename])
        elif (origin := _origins.get(id(tensor))) and origin() is tensor:
            found |= origin.files
    return found


class Extents:
    """Where in memory the caller's tensors lie."""

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        self._tensors = tensors
        # Another mapping may load what it is asked for.
        listed = map(with_memory, tensors.values()) if isinstance(tensors, dict) else ()
        placed = [(extent[1:], tensor) for tensor in listed if (extent := _extent(tensor))]
        self._starts, self._stops = np.array([extent for extent, _ in placed], np.uint64).reshape(-1, 2).T
        self._placed = [tensor for _, tensor in placed]

    def overlaps(self, name: str, tensor: Any) -> bool:
        """Whether a tensor shares memory with any here, since any may become its match."""
        if not self._placed or (extent := _extent(tensor)) is None:
            return name in self._tensors and share_memory(tensor, self._tensors[name])
        near = np.flatnonzero((self._starts < extent[2]) & (self._stops > extent[1]))
        return any(share_memory(tensor, self._placed[number]) for number in near)


def share_memory(first: Any, second: Any) -> bool:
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
    return (found.device, *found.span()) if (found := placement(tensor)) else None


class Placement(NamedTuple):
    """Where a tensor's elements are. Two tensors with the same placement are tied."""

    device: str  # Only its kind, since GPUs share one range of addresses.
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In bytes.
    itemsize: int

    def span(self) -> tuple[int, int]:
        """The addresses that the elements lie between."""
        start = stop = self.address
        for stride, size in zip(self.strides, self.shape, strict=True):
            if not size:
                return 0, 0
            if stride < 0:
                start += stride * (size - 1)
            else:
                stop += stride * (size - 1)
        return start, stop + self.itemsize


def placement(tensor: Any) -> Placement | None:
    if isinstance(tensor, np.ndarray):
        return Placement("cpu", tensor.ctypes.data, tensor.shape, tensor.strides, tensor.itemsize)
    if hasattr(tensor, "data_ptr"):  # torch's
        tensor = with_memory(tensor)
        device, start, shape, itemsize = tensor.device.type, tensor.data_ptr(), tensor.shape, tensor.element_size()
        strides: Sequence[int] = [stride * itemsize for stride in tensor.stride()]
    elif hasattr(tensor, "__cuda_array_interface__"):
        device, interface = "cuda", tensor.__cuda_array_interface__
        start, shape, itemsize = interface["data"][0], interface["shape"], int(interface["typestr"][2:].split("[")[0])
        strides = interface.get("strides") or [itemsize * int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    elif hasattr(tensor, "__cuda_ndarray__"):  # The simulator's, whose memory is the host's.
        return placement(np.asarray(tensor._ary))
    else:
        return None
    return Placement(device, start, tuple(shape), tuple(strides), itemsize)

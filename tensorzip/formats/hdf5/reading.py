"""The datasets of an HDF5 or NetCDF 4 file as tensors, with the values as they are stored. No other file is opened."""

import atexit
import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np

from tensorzip.arrays.out_of_core import OutOfCoreArray
from tensorzip.common import memory
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Region
from tensorzip.common.lazy import LazyTensor, Source
from tensorzip.errors import CorruptDataError, TensorzipError, warn
from tensorzip.formats.hdf5 import library
from tensorzip.formats.hdf5.filter import filters_of
from tensorzip.formats.hdf5.library import h5py
from tensorzip.formats.model import Checkpoint, fits_an_array, summary

_ONLY_A_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
_NAMED_AS_A_DIMENSION = "_nc4_non_coord_"
_BOOKKEEPING = re.compile(r"CLASS|NAME|DIMENSION_LIST|REFERENCE_LIST|_Netcdf4\w+|_NCProperties|_nc3_strict")


class Variable(LazyTensor):
    """A dataset, or anything that is indexed like one. `in_blocks` gives it as an `OutOfCoreArray`."""

    is_foreign = True

    def __init__(self, name: str, dataset: Any, in_blocks: Callable[["Variable"], Source]) -> None:
        self.name, self.dataset, self._in_blocks = name, dataset, in_blocks
        self.dtype = np.lib.format.drop_metadata(dataset.dtype.base)
        self.shape = (*dataset.shape, *dataset.dtype.shape)
        if not fits_an_array(self.shape, self.dtype.itemsize):
            raise CorruptDataError(f"the variable {name!r} has the impossible shape {self.shape}")

    def __getitem__(self, region: Region) -> Array:
        with blaming(f"the variable {self.name!r}"):
            if region is ... or not self.shape or not all(self.shape) or self.dataset.dtype.shape:
                return np.asarray(np.asarray(self.dataset[...]).view(self.dtype)[region])
            return self._in_blocks(self)[region].view(self.dtype)


def block_reader() -> Callable[[Variable], Source]:
    """For one file's variables. Only the latest keeps its blocks, or memory would grow with their number."""
    return functools.lru_cache(1)(lambda variable: OutOfCoreArray(variable.dataset, variable.name))


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """The libraries raise errors of many kinds for a damaged file. Those of the system have a number."""
    library.take_error()
    try:
        yield
    except (OSError, RuntimeError, LookupError, ValueError, TypeError, OverflowError) as error:
        if isinstance(error, TensorzipError) or getattr(error, "errno", None):
            raise
        if (cause := library.take_error()) and not isinstance(cause, CorruptDataError):
            raise cause from None  # Such as Ctrl-C, which HDF5 knows only as a filter's failure.
        raise CorruptDataError(f"{subject} cannot be read: {cause or error}") from error


def open_file(file: BinaryIO) -> Any:
    with suppress(ImportError):
        __import__("hdf5plugin")  # It registers other people's filters.
    return h5py.File(file, "r", rdcc_nbytes=0)  # Each open dataset would have a cache of its own.


def address(node: Any) -> int:
    """What tells an object from the others in its file, whatever its names."""
    return h5py.h5o.get_info(node.id).addr


def walk(root: Any) -> Iterator[tuple[str, Any]]:
    """Each path in the file's order, with its object or else its soft or external link. A group is entered once."""
    seen, open_groups = {address(root)}, [("", root, iter(root))]
    while open_groups:
        prefix, group, names = open_groups[-1]
        if (name := next(names, None)) is None:
            open_groups.pop()
            continue
        link = group.get(name, getlink=True)
        node = group[name] if isinstance(link, h5py.HardLink) else link
        yield prefix + name, node
        if isinstance(node, h5py.Group) and address(node) not in seen:
            seen.add(address(node))
            open_groups.append((f"{prefix}{name}/", node, iter(node)))


def obstacle(dataset: Any) -> str | None:
    """Why its values are out of reach, if they are."""
    properties = dataset.id.get_create_plist()
    if properties.get_external_count() or properties.get_layout() == h5py.h5d.VIRTUAL:
        return "is virtual or has its values in other files, which tensorzip does not open"
    if missing := [number for number in filters_of(properties) if not h5py.h5z.filter_avail(number)]:
        return f"needs the HDF5 filter {missing[0]}, which hdf5plugin may provide"
    return None


def check_chunk(dataset: Any, max_bytes: int | None) -> None:
    """A chunk is decoded whole, and may be far larger than its dataset."""
    memory.check_claim(math.prod(dataset.chunks or (0,)) * dataset.id.get_type().get_size(), max_bytes)


def read(file: BinaryIO, stack: ExitStack, max_bytes: int | None) -> Checkpoint:
    tensors, left_out, in_blocks = {}, [], block_reader()
    with blaming("this HDF5 file"):
        root = stack.enter_context(open_file(file))
        atexit.register(root.close)  # HDF5 would close it after Python has gone, and crash in calling `file`.
        stack.callback(atexit.unregister, root.close)
        attributes = {"/": root.attrs}
        for path, node in walk(root):
            if isinstance(node, h5py.ExternalLink):
                left_out.append(f"{path!r} is a link to another file, which tensorzip does not open")
            elif isinstance(node, h5py.Group):
                attributes[path] = node.attrs
            elif isinstance(node, h5py.Dataset) and not _is_only_a_dimension(node):
                if reason := obstacle(node) or _why_no_tensor(node):
                    left_out.append(f"{path!r} {reason}")
                    continue
                if max_bytes is not None:
                    check_chunk(node, max_bytes)
                name = plain if (plain := path.replace(_NAMED_AS_A_DIMENSION, "")) not in tensors else path
                tensors[name], attributes[name] = Variable(name, node, in_blocks), node.attrs
        metadata = as_metadata(attributes)
    if left_out:
        warn(f"left out of the HDF5 file: {summary(left_out)}")
    return Checkpoint("hdf5", tensors, metadata, left_out=left_out)


def _is_only_a_dimension(dataset: Any) -> bool:
    return isinstance(name := dataset.attrs.get("NAME"), bytes) and name.startswith(_ONLY_A_DIMENSION)


def _why_no_tensor(dataset: Any) -> str | None:
    try:
        if dataset.dtype.hasobject:
            return "holds references or values of variable length"
    except (TypeError, ValueError):
        return "has a type that NumPy lacks"
    return "has no shape" if dataset.shape is None else None


def as_metadata(attributes: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The attributes that are text or numbers, by the path of their owner."""
    found: dict[str, dict[str, Any]] = {}
    for path, owned in attributes.items():
        for key in owned:
            with suppress(TypeError, OSError):
                if not _BOOKKEEPING.fullmatch(key):
                    value = _as_json(owned[key])
                    found.setdefault(path, {})[key] = value
    return {"attributes": found} if found else {}


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else value.tolist()
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, str):  # h5py escapes the bytes that are not UTF-8.
        value = value.encode(errors="surrogateescape")
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, int | float):
        return value
    raise TypeError(f"JSON has no {type(value).__name__}")

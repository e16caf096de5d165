"""NetCDF 3 files, which SciPy reads: as tensors, and rewritten as NetCDF 4."""

import io
import mmap
import os
import shutil
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np

try:
    import h5netcdf
    from scipy.io import netcdf_file
except ImportError as error:
    raise ImportError("NetCDF 3 files need SciPy and h5netcdf: pip install 'tensorzip[hdf5]'") from error

from tensorzip.common import grid
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Region
from tensorzip.common.lazy import LazyTensor
from tensorzip.formats.hdf5 import reading
from tensorzip.formats.hdf5.library import h5py
from tensorzip.formats.model import Checkpoint
from tensorzip.io import streams
from tensorzip.tensor.encoding import CHUNK_BYTES

_ATTRIBUTE = "attribute "


class _File(netcdf_file):  # type: ignore[misc]
    """SciPy makes fields of the attributes, so that one named `data` or `mode` would replace its own."""

    def _read_att_array(self) -> dict[str, Any]:
        return {_ATTRIBUTE + key: value for key, value in super()._read_att_array().items()}


def _attributes(owner: Any) -> dict[str, Any]:
    fields = vars(owner).items()
    return {_decoded(key.removeprefix(_ATTRIBUTE)): value for key, value in fields if key.startswith(_ATTRIBUTE)}


class _Variable(LazyTensor):
    """In the machine's byte order. It holds no view of SciPy's memory map, which could then not be closed."""

    def __init__(self, data: Any, name: str) -> None:
        self._data, self._name = data, name
        stored = data.variables[name].data
        self.dtype, self.shape = stored.dtype.newbyteorder("="), stored.shape

    def __getitem__(self, region: Region) -> Array:
        values = np.array(self._data.variables[self._name].data[region], self.dtype, order="C")
        if hasattr(mmap, "MADV_DONTNEED"):  # Or the whole file would come to count as this process's memory.
            self._data._mm.madvise(mmap.MADV_DONTNEED)
        return values


def _open(file: BinaryIO, stack: ExitStack) -> Any:
    if not isinstance(getattr(file, "raw", file), io.FileIO):  # Unless it can map the file, SciPy reads all of it.
        file.seek(0)
        shutil.copyfileobj(file, file := stack.enter_context(streams.temporary()))
        file.flush()
    stack.callback(os.lseek, file.fileno(), os.lseek(file.fileno(), 0, os.SEEK_CUR), os.SEEK_SET)
    own = stack.enter_context(open(file.fileno(), "rb", closefd=False))  # noqa: SIM115  # SciPy closes what it is given.
    own.seek(0)
    with reading.blaming("this NetCDF 3 file"):
        return stack.enter_context(_File(own, mmap=True))


def read(file: BinaryIO, stack: ExitStack) -> Checkpoint:
    data = _open(file, stack)
    attributes = {"/": _attributes(data)} | {_decoded(name): _attributes(each) for name, each in data.variables.items()}
    tensors = {_decoded(name): _Variable(data, name) for name in data.variables}
    return Checkpoint("netcdf3", tensors, reading.as_metadata(attributes))


def upgrade(file: BinaryIO, target: BinaryIO) -> None:
    """Write it as NetCDF 4, uncompressed."""
    with ExitStack() as stack, reading.blaming("this NetCDF 3 file"):
        data = _open(file, stack)
        new = stack.enter_context(h5netcdf.File(target, "w"))
        for name, length in data.dimensions.items():
            new.dimensions[_decoded(name)] = length
            if length is None:
                new.resize_dimension(_decoded(name), data._recs)
        _copy_attributes(_attributes(data), new)
        for name in data.variables:
            values, attributes = _Variable(data, name), _attributes(data.variables[name])
            chunks = grid.fit(values.shape, CHUNK_BYTES // values.dtype.itemsize)
            variable = new.create_variable(
                _decoded(name),
                tuple(map(_decoded, data.variables[name].dimensions)),
                values.dtype,
                fillvalue=attributes.pop("_FillValue", None),
                chunks=chunks or None,
            )
            _copy_attributes(attributes, variable)
            for region in grid.regions(values.shape, chunks):
                variable[region if region is ... else grid.clip(region, values.shape)] = values[region]


def _decoded(name: str) -> str:
    """NetCDF's names are UTF-8, and SciPy takes them for Latin-1."""
    return name.encode("latin-1").decode(errors="replace")


def _copy_attributes(attributes: dict[str, Any], owner: Any) -> None:
    for key, value in attributes.items():
        if not isinstance(value, bytes):
            owner.attrs[key] = value.astype(value.dtype.newbyteorder("="))
        elif value.isascii():
            owner.attrs[key] = np.bytes_(value)
        else:
            owner.attrs[key] = np.array(value, h5py.string_dtype("utf-8", len(value)))

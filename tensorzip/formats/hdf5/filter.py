"""The HDF5 filter, which importing this module registers. A stored chunk is one frame of the chunk's bytes."""

import atexit
import ctypes
import math
import struct
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import Any, NamedTuple, Self

import numpy as np

from tensorzip.codecs.bounded import bounds, floats
from tensorzip.common import arguments, dtypes, float_modes
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.grid import Shape
from tensorzip.errors import CorruptDataError
from tensorzip.formats.hdf5 import library
from tensorzip.formats.hdf5.library import Id, h5py
from tensorzip.tensor import compression
from tensorzip.tensor.encoding import Encoder, Options, Purpose

NUMBER = 411  # HDF5 leaves 256 to 511 for filters that are not registered.

_FIELDS = struct.Struct("<IIdd4s")
_FIELD_WORDS = _FIELDS.size // 4
_MAX_AXES = 16 - _FIELD_WORDS  # h5py reads no more than 16 of a filter's parameters.
_MAX_CHUNK_BYTES = (1 << 32) - 1
_BYTE = np.dtype(np.uint8)
_THREADS = 1  # h5py's lock is held, and another thread that came to need it would wait for ever.


class Parameters(NamedTuple):
    """What HDF5 keeps for the filter with each dataset, as 32-bit words. The caller chooses the first three."""

    quality: int = 1
    is_pointwise: bool = False
    error: float = 0.0
    fill_value: float = 0.0
    dtype: str = _BYTE.str
    shape: Shape = ()  # Empty if a chunk's size is not known beforehand.

    @classmethod
    def chosen(cls, quality: Any = 1, abs_error: Any = None, pointwise_error: Any = None) -> Self:
        _, error = bounds.chosen(abs_error=abs_error, pointwise_error=pointwise_error) or (None, 0.0)
        return cls(arguments.integer("quality", quality, 0, 2), pointwise_error is not None, error)

    @classmethod
    def from_words(cls, words: Sequence[int]) -> Self:
        if not words:
            return cls()
        if len(words) >= _FIELD_WORDS:
            packed = struct.pack(f"<{_FIELD_WORDS}I", *words[:_FIELD_WORDS])
            quality, is_pointwise, error, fill_value, dtype = _FIELDS.unpack(packed)
            if quality <= 2 and is_pointwise <= 1 and 0 <= error < math.inf:
                shape = tuple(words[_FIELD_WORDS:])
                return cls(quality, bool(is_pointwise), error, fill_value, dtype.rstrip(b"\0").decode(), shape)
        raise ValueError(f"the filter's options {tuple(words)} are not those of a Tensorzip()")

    def to_words(self) -> tuple[int, ...]:
        packed = _FIELDS.pack(self.quality, self.is_pointwise, self.error, self.fill_value, self.dtype.encode())
        return (*struct.unpack(f"<{_FIELD_WORDS}I", packed), *self.shape)

    @property
    def nbytes(self) -> int | None:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize if self.shape else None


def filters_of(properties: Any) -> list[int]:
    """The numbers of a dataset's filters, in the order that they are applied."""
    return [properties.get_filter(place)[0] for place in range(properties.get_nfilters())]


def _set_local(properties_id: int, type_id: int, space_id: int) -> int:
    """HDF5 calls this as a dataset is created."""
    properties = h5py.h5p.PropDCID(library.copy_properties(properties_id))
    in_front = (filters := filters_of(properties))[: filters.index(NUMBER)]
    chosen = Parameters.from_words(properties.get_filter(len(in_front))[2])
    if chosen.error and in_front:
        raise ValueError(
            f"an error bound cannot be kept behind the filter {properties.get_filter(0)[3].decode()!r}, "
            "which changes the values; leave out the filter or the bound"
        )
    dtype, shape = _layout(h5py.h5t.typewrap(library.copy_type(type_id)), properties.get_chunk(), in_front)
    if len(shape) > _MAX_AXES:
        shape = (math.prod(shape[: 1 - _MAX_AXES]), *shape[1 - _MAX_AXES :])
    fill_value = np.zeros(1, np.float64)
    if chosen.error and floats.precision(dtype) and properties.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED:
        properties.get_fill_value(fill_value)
        # Otherwise a chunk may be padded with zeros, which would count as its extremes.
        library.set_fill_time(properties_id, h5py.h5d.FILL_TIME_IFSET)
    words = chosen._replace(fill_value=fill_value[0], dtype=dtype.str, shape=shape).to_words()
    # h5py makes every filter optional, and HDF5 passes over the failure of such a filter in silence.
    flags = h5py.h5z.FLAG_MANDATORY
    return library.modify_filter(properties_id, NUMBER, flags, len(words), (c_uint * len(words))(*words))


def _layout(element: Any, chunk: Shape, in_front: list[int]) -> tuple[DType, Shape]:
    """The array that a chunk's bytes are when they reach the filter."""
    if in_front not in ([], [h5py.h5z.FILTER_SHUFFLE]):
        return _BYTE, ()
    try:
        dtype = element.dtype
    except (TypeError, ValueError):  # NumPy has nothing like it.
        return _BYTE, ()
    if dtype.hasobject:  # The chunk only points to the values.
        return _BYTE, ()
    if in_front:
        return _BYTE, (element.get_size(), *chunk)
    is_number = dtype.base.kind in "iufc" and dtype.base.char not in "gG" and dtype.itemsize == element.get_size()
    # h5py also gives a NumPy float for a float of another layout, which it converts on reading.
    if is_number and (dtype.base.kind != "f" or h5py.h5t.py_create(dtype) == element):
        return np.dtype(dtype.base.str), (*chunk, *dtype.shape)
    return _BYTE, (*chunk, element.get_size())


@float_modes.standard
def _filter(flags: int, count: int, words: Any, nbytes: int, capacity: Any, buffer: Any) -> int:
    """HDF5 calls this for each chunk, to have `buffer` replaced by its encoded or decoded bytes."""
    parameters = Parameters.from_words(words[:count])
    given = np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(buffer[0])), _BYTE)
    result = (_decode if flags & h5py.h5z.FLAG_REVERSE else _encode)(given, parameters)
    if result.nbytes > capacity[0]:
        if not (larger := library.allocate(result.nbytes, False)):
            raise MemoryError(f"there is no memory for a chunk of {result.nbytes:,} bytes")
        smaller, buffer[0], capacity[0] = buffer[0], larger, result.nbytes
        library.free(smaller)
    ctypes.memmove(buffer[0], result.ctypes.data, result.nbytes)
    return result.nbytes


def _encode(data: Array, parameters: Parameters) -> Array:
    values = data.view(parameters.dtype).reshape(parameters.shape or -1)
    bound = None
    if parameters.error and floats.precision(values.dtype):
        bound = bounds.Bound(parameters.error, parameters.is_pointwise, True, parameters.fill_value)
    options = Options(parameters.quality, bound=bound, purpose=Purpose.NESTING, threads=_THREADS)
    return np.frombuffer(Encoder(values, options).to_bytes(values), _BYTE)


def _decode(data: Array, parameters: Parameters) -> Array:
    expected = parameters.nbytes
    values = compression.decompress(data, max_bytes=expected or _MAX_CHUNK_BYTES, backend="cpu", threads=_THREADS)
    if expected not in (None, values.nbytes):  # HDF5 would read past the end.
        raise CorruptDataError(f"a chunk holds {values.nbytes:,} bytes, but the dataset's hold {expected:,}")
    return dtypes.as_bytes(dtypes.contiguous(values))


class _FilterClass(ctypes.Structure):
    """H5Z_class2_t."""

    _fields_ = (
        ("version", c_int),
        ("id", c_int),
        ("encoder_present", c_uint),
        ("decoder_present", c_uint),
        ("name", c_char_p),
        ("can_apply", c_void_p),
        ("set_local", c_void_p),
        ("filter", c_void_p),
    )


class _LastFlush:
    """Writes the chunks that files which were left open still cache, while Python can still encode them.

    `atexit` drops its arguments once every handler has run, so this comes after those that write, too.
    """

    def __del__(self) -> None:
        for dataset in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_DATASET):
            if NUMBER in filters_of(dataset.get_create_plist()) and h5py.h5i.get_file_id(dataset).get_intent():
                dataset.flush()


_CLASS = _FilterClass(
    version=h5py.h5z.CLASS_T_VERS,
    id=NUMBER,
    encoder_present=True,
    decoder_present=True,
    name=b"tensorzip",
    set_local=library.callback(_set_local, -1, c_int, Id, Id, Id),
    filter=library.callback(
        _filter, 0, c_size_t, c_uint, c_size_t, POINTER(c_uint), c_size_t, POINTER(c_size_t), POINTER(c_void_p)
    ),
)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_CLASS))  # HDF5 keeps the name's address.
h5py.h5z.register_filter(ctypes.addressof(_CLASS))
atexit.register(id, _LastFlush())

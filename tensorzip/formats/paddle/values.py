"""A parameter's values as they are stored: a header of 16 bytes, then little-endian floats."""

import struct
from collections.abc import Callable

import numpy as np

from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array, DType
from tensorzip.errors import CorruptDataError, TensorzipError

HEADER = struct.Struct("<IIQ")  # format, bytes per value, count
_READ_BYTES = 1 << 20


def starts_a_parameter(data: bytes) -> bool:
    if len(data) < HEADER.size:
        return False
    layout, width, _ = HEADER.unpack_from(data)
    return layout <= 1 and width in (4, 8)


def parse_header(data: bytes, part: str) -> tuple[DType, int]:
    """The type of the values, and their count."""
    if len(data) < HEADER.size:
        raise CorruptDataError(f"{part} is cut short inside its header")
    layout, width, count = HEADER.unpack(data)
    if not starts_a_parameter(data):
        raise CorruptDataError(f"{part} is not a Paddle parameter (it starts with {data!r})")
    if layout:
        raise TensorzipError(f"{part} is in MKL-DNN's layout, which tensorzip does not read")
    return np.dtype(f"<f{width}"), count


def read(read_bytes: Callable[[int], bytes], dtype: DType, count: int, part: str) -> Array:
    values = np.empty(count, dtype)
    rest = dtypes.as_bytes(values).data
    while rest:
        if not (piece := read_bytes(min(len(rest), _READ_BYTES))):
            raise CorruptDataError(f"{part} is cut short: it lacks {len(rest):,} bytes")
        rest[: len(piece)] = piece
        rest = rest[len(piece) :]
    return values


def as_float32(name: str, values: Array) -> Array:
    """The same values, or a `ValueError`."""
    if values.dtype == np.float32:
        return values
    if np.can_cast(values.dtype, np.float64):
        with np.errstate(over="ignore", invalid="ignore"):
            cast = values.astype(np.float32)
            if ((cast.astype(values.dtype) == values) | np.isnan(cast)).all():
                return cast
    raise ValueError(
        f"tensor {name!r} is {values.dtype}, and Paddle's float32 cannot hold its values exactly; "
        "to round them, cast it to float32 first"
    )


def to_bytes(values: Array) -> bytes:
    return HEADER.pack(0, values.itemsize, values.size) + dtypes.as_bytes(dtypes.little_endian(values)).data

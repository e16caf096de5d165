"""The NumPy arrays and scalars in a pickle, where their elements are plain numbers or fixed-width text."""

import re
from typing import Any

import numpy as np

from tensorzip.common.dtypes import Array
from tensorzip.errors import CorruptDataError
from tensorzip.formats.torch.pickles import Call, Global

_BUILDER = re.compile(r"numpy\._?core\.(?:multiarray|numeric)\.(scalar|_reconstruct|_frombuffer)")
_PLAIN_DTYPE = re.compile(r"[biufcSU][1-9]\d{0,6}", re.ASCII)


def kind_of(call: Call) -> str | None:
    """Whether it is a "scalar" or an "array", if it is of NumPy."""
    found = _BUILDER.fullmatch(call.name)
    return found and ("scalar" if found[1] == "scalar" else "array")


def to_array(call: Call) -> Array | None:
    """None if it is of another dtype."""
    axes: Any = None
    order: Any = "C"
    match call.state or call.arguments:
        case (dtype, data):
            shape: Any = ()
        case (1, tuple(shape), dtype, is_fortran, data):
            order = "F" if is_fortran else "C"
        case (data, dtype, tuple(shape), "C" | "F" as order) | (data, dtype, tuple(shape), "C" | "F" as order, None):
            pass
        case (data, dtype, tuple(shape), "K", tuple(axes)):
            pass
        case _:
            return None
    if (code := plain_dtype(dtype)) is None:
        return None
    try:
        array: Array = np.frombuffer(to_bytes(data), code).reshape(shape, order=order)
        return (array if axes is None else array.transpose(axes)).copy()
    except (TypeError, ValueError, OverflowError) as error:
        raise CorruptDataError("this torch checkpoint is damaged: its pickle has a malformed NumPy array") from error


def to_scalar(array: Array) -> Any:
    """Python's own number or string, or else the 0-d array."""
    if array.dtype.kind == "U":  # NumPy does not check that these are characters.
        return array.astype(array.dtype.newbyteorder("<")).tobytes().decode("utf-32-le", "replace").rstrip("\0")
    return array.item() if array.dtype.kind in "biuf" and array.itemsize <= 8 else array


def plain_dtype(value: Any) -> str | None:
    match value:
        case Call(Global("numpy.dtype"), (str(code), *_), _, (_, "<" | ">" | "|" as order, *_)):
            if _PLAIN_DTYPE.fullmatch(code):
                return f"{order}{code}"
    return None


def to_bytes(value: Any) -> bytes:
    match value:
        case bytes():
            return value
        case str():  # Python 2's, which happened to be UTF-8.
            return value.encode()
        case Call(Global("_codecs.encode"), (str(text), "latin1")):  # Protocol 2 has no opcode for bytes.
            return text.encode("latin1")
        case Call(Global("builtins.bytearray"), (bytes() as data,)):
            return data
        case Call(Global("__builtin__.bytes" | "builtins.bytes"), ()):
            return b""
    raise TypeError

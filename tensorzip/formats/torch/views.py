"""A torch tensor is a view of a storage: an offset, a shape and strides, and perhaps a pending change of sign."""

import functools
import math
import re
import sys
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array, DType
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.formats.model import fits_an_array
from tensorzip.formats.torch.pickles import Global, Reference

# A pickle names the older dtypes by a class of storage. The newer ones follow a storage that has no type.
_STORAGE_CLASS = re.compile(r"torch\.(?:cuda\.|storage\.)?(\w+)Storage")
_STORAGE_DTYPES = {
    "Untyped": "|u1",
    "Bool": "|b1",
    "Byte": "|u1",
    "Char": "|i1",
    "Short": "<i2",
    "Int": "<i4",
    "Long": "<i8",
    "Half": "<f2",
    "Float": "<f4",
    "Double": "<f8",
    "BFloat16": "bfloat16",
    "ComplexFloat": "<c8",
    "ComplexDouble": "<c16",
    "QInt8": "|i1",
    "QInt32": "<i4",
    "QUInt8": "|u1",
    "QUInt4x2": "|u1",
    "QUInt2x4": "|u1",
}
DTYPE_NAME = re.compile(r"torch\.((?:q?u?int|b?float|b?complex|bits)\d\w*|bool)")


class Storage(NamedTuple):
    key: str
    dtype: DType
    length: int
    offset: int  # Not 0 only before torch 0.4, when a storage could be a view of another.

    @property
    def nbytes(self) -> int:
        return self.length * self.dtype.itemsize


def _are_counts(values: Any) -> bool:
    return isinstance(values, tuple | list) and all(type(each) is int and 0 <= each <= sys.maxsize for each in values)


def storage_of(reference: Reference) -> Storage | None:
    """None for the other kind of reference, which is to the source code of a module's class."""
    match reference.fields[:6]:
        case ("module", *_):
            return None
        case ("storage", Global(name), str(key), _, length, *window):
            kind = _STORAGE_CLASS.fullmatch(name)
            if not kind or kind[1] not in _STORAGE_DTYPES:
                raise TensorzipError(f"this torch checkpoint has a storage of the unknown type {name[:80]!r}")
            offset = window[0][1] if window and isinstance(window[0], tuple) and len(window[0]) == 3 else 0
            if _are_counts((length, offset)):
                return Storage(key, dtypes.from_text(_STORAGE_DTYPES[kind[1]]), length, offset)
    raise CorruptDataError("this torch checkpoint is damaged: its pickle has a malformed storage")


@functools.lru_cache(maxsize=64)
def dtype_named(name: str) -> DType | None:
    """None for those that NumPy has no match for, such as torch.bits8."""
    if not (found := DTYPE_NAME.fullmatch(name)):
        return None
    stand_in = dtypes.stand_in(found[1])
    return dtypes.by_name(found[1]) if stand_in is None else stand_in


@dataclass(frozen=True)
class View:
    key: str  # of its storage
    dtype: DType
    start: int  # in bytes
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    is_conjugated: bool
    is_negated: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def stop(self) -> int:
        """The end of the last byte that it takes from its storage."""
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self.start + (last + 1) * self.dtype.itemsize if self.nbytes else 0

    def lies_as_it_is(self) -> bool:
        """Whether the values are a run of the storage's bytes in C order."""
        expected = 1
        for size, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if size > 1 and stride != expected:
                return False
            expected *= size
        return not (self.is_conjugated or self.is_negated)

    def permuted(self, axes: tuple[int, ...]) -> "View":
        shape, strides = (tuple(values[axis] for axis in axes) for values in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def gather(self, storage: Array, is_big_endian: bool) -> Array:
        """A contiguous copy of the values, from the bytes of the whole storage."""
        size = self.dtype.itemsize
        strides = [stride * size * (length > 1) for length, stride in zip(self.shape, self.strides, strict=True)]
        elements = np.ndarray(self.shape, dtypes.UNSIGNED.get(size, f"V{size}"), storage.data, self.start, strides)
        array: Array = elements.copy().view(dtypes.resolve(self.dtype))
        words = dtypes.as_words(array)
        if is_big_endian:
            words.byteswap(inplace=True)
        sign = 1 << (8 * words.itemsize - 1)
        if self.is_conjugated and words.itemsize < size:
            words[1::2] ^= sign
        if self.is_negated and array.dtype.kind in "iu":
            np.negative(words, out=words)
        elif self.is_negated:
            words ^= sign
        return array


def view(storage: Storage, dtype: DType, offset: Any, shape: Any, strides: Any, flags: list[Any]) -> View:
    is_sound = _are_counts(shape) and fits_an_array(shape, dtype.itemsize) and _are_counts((offset,))
    if not (is_sound and _are_counts(strides) and len(shape) == len(strides)):
        raise CorruptDataError("this torch checkpoint is damaged: a tensor has an impossible shape or strides")
    start = (storage.offset + offset) * dtype.itemsize
    return View(storage.key, dtype, start, tuple(shape), tuple(strides), "conj" in flags, "neg" in flags)

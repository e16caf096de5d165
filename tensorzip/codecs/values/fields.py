"""Records and tables, with a tree for each field or column."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorzip.codecs import sampling
from tensorzip.codecs.tree import Encode, Fill, Node, Step, read_header, read_numbers, require
from tensorzip.codecs.values import scaled
from tensorzip.common import dtypes, memory, wire
from tensorzip.common.dtypes import UNSIGNED, Array, DType
from tensorzip.common.wire import Bytes

MAX_FIELDS = 256
_BIG_ENDIAN = 16
_FEW_COLUMNS = 16
_COLUMNS_OF_BYTES = 5, _FEW_COLUMNS  # Fewer may be a list of pixels, and more a picture.
MIN_ROWS = 64  # Fewer do not repay a tree for each field.


class Field(NamedTuple):
    dtype: DType
    shape: tuple[int, ...] = ()

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)


@functools.lru_cache(maxsize=64)
def of_record(dtype: DType) -> tuple[Field, ...]:
    """Fields that cover each byte once, in order. Padding is bytes, and so is whatever an overlap leaves."""
    found, end = [], 0
    for offset, field in sorted(_leaves(dtype, 0), key=lambda leaf: leaf[0]):
        if offset >= end and field.nbytes:
            found += [Field(UNSIGNED[1], (offset - end,)), field]
            end = offset + field.nbytes
    found.append(Field(UNSIGNED[1], (dtype.itemsize - end,)))
    return tuple(field for field in found if field.nbytes)


def _leaves(dtype: DType, offset: int) -> Iterator[tuple[int, Field]]:
    if dtype.fields is None or dtypes.exponent_bits(dtype):
        yield offset, Field(dtype.base, dtype.shape)
        return
    for name in dtype.names or ():
        yield from _leaves(dtype[name], offset + dtype.fields[name][1])


def is_table(array: Array, quality: int) -> bool:
    """Whether these are rows of numbers whose columns differ in kind, and do not predict each other."""
    if array.ndim < 2 or array.dtype.kind not in "iuf" or math.prod(array.shape[:-2]) > 1:
        return False
    rows, count = array.shape[-2:]
    fewest, most = (2, MAX_FIELDS if quality else _FEW_COLUMNS) if array.itemsize > 1 else _COLUMNS_OF_BYTES
    if not fewest <= count <= most or rows < 4 * max(MIN_ROWS, count):
        return False
    picked = array.reshape(rows, count)[:: (rows // 64) | 1].astype(np.float64)
    middles, spreads = _middles_and_spreads(picked)
    if spreads.max() <= 4 * spreads.min() and np.ptp(middles) <= spreads.max():
        return count <= _FEW_COLUMNS and _differ_in_detail(array.reshape(rows, count))
    are_close = _middles_and_spreads(np.diff(picked))[1] <= np.minimum(spreads[1:], spreads[:-1])
    return bool(count <= _FEW_COLUMNS or 4 * are_close.sum() < 3 * count)


def _differ_in_detail(table: Array) -> bool:
    """Whether columns of floats have unlike numbers of decimal places, or only some of them change slowly."""
    if table.dtype not in scaled.DTYPES:
        return False
    every = (len(table) // 64) | 1
    picked, below = table[:-1:every], table[1::every]
    places = {sampling.decimal_places(column, scaled.MAX_DECIMAL_PLACES) for column in picked.T.copy()}
    changes = _middles_and_spreads(below - picked)[1]
    return len(places) > 1 or bool(changes.max() > 8 * changes.min())


def _middles_and_spreads(rows: Array) -> tuple[Array, Array]:
    low, middle, high = np.sort(rows, axis=0)[[len(rows) // 8, len(rows) // 2, -len(rows) // 8]]
    return middle, high - low


def _column(rows: Array, start: int, nbytes: int) -> Array:
    """One item from each row of bytes, which NumPy copies faster than it does short rows."""
    return rows[:, start : start + nbytes].view(UNSIGNED.get(nbytes) or f"V{nbytes}")[:, 0]


def split(array: Array, fields: tuple[Field, ...], encode_child: Encode) -> Node:
    """The array's bytes as rows of these fields."""
    rows = dtypes.as_bytes(array).reshape(-1, sum(field.nbytes for field in fields))
    leading = array.shape[1:][-2:] if rows.shape[1] == array.itemsize else ()
    numbers, children, start = [len(fields)], [], 0
    for field in fields:
        column = dtypes.as_bytes(_column(rows, start, field.nbytes).copy()).view(field.dtype)
        width = dtypes.word_size(field.dtype)
        numbers += [width + _BIG_ENDIAN * dtypes.is_big_endian(field.dtype), field.nbytes // width]
        column = dtypes.little_endian(column)
        children.append(encode_child(column.reshape(-1, *leading, *field.shape[-3:])))
        start += field.nbytes
    return Node(FIELDS, wire.varints(*numbers), *children)


def count(parameters: Bytes) -> int:
    (found,), _ = read_header(parameters, 1)
    require(0 < found <= MAX_FIELDS)
    return found


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    numbers = read_numbers(parameters, 1 + 2 * count(parameters))
    fields = [(kind & ~_BIG_ENDIAN, words, kind) for kind, words in zip(numbers[1::2], numbers[2::2], strict=True)]
    require(all(width in UNSIGNED and words for width, words, _ in fields))
    stride, start = sum(width * words for width, words, _ in fields), 0
    require(out.nbytes % stride == 0)
    rows = dtypes.as_bytes(out).reshape(-1, stride)
    for width, words, kind in fields:
        fill(column := memory.array((len(rows) * words,), UNSIGNED[width]))
        if kind & _BIG_ENDIAN:
            column.byteswap(inplace=True)
        target = _column(rows, start, width * words)
        np.copyto(target, column.view(target.dtype))
        start += width * words


FIELDS = Step(32, "fields", decode, children=count)

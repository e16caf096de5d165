"""Records and tables, with a tree for each field or column."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorzip.codecs.tree import Encode, Fill, Node, Step, read_header, read_numbers, require
from tensorzip.common import dtypes, memory, wire
from tensorzip.common.dtypes import UNSIGNED, Array, DType
from tensorzip.common.wire import Bytes
from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import Pointer, cast, copy

MAX_FIELDS = 256
_BIG_ENDIAN = 16
_ALIGNMENT = 8
_BLOCK_BYTES = 16 << 10  # Rows that stay in the first-level cache while each field is put in them.
_SAMPLED_ROWS, _UNLIKE = 64, 4
_SAMPLED_ROWS, _FEW_COLUMNS, _UNLIKE = 64, 12, 4


class Field(NamedTuple):
    dtype: DType
    shape: tuple[int, ...] = ()

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)


@functools.lru_cache(maxsize=64)
def of_record(dtype: DType) -> tuple[Field, ...]:
    """Fields that cover each byte once, in order. Padding is bytes, and so is whatever an overlap leaves.

    There are none if splitting would gain nothing, or if they are too many.
    """
    found, end = [], 0
    for offset, field in sorted(_leaves(dtype, 0), key=lambda leaf: leaf[0]):
        if offset >= end and field.nbytes:
            found += [Field(UNSIGNED[1], (offset - end,)), field]
            end = offset + field.nbytes
    found.append(Field(UNSIGNED[1], (dtype.itemsize - end,)))
    found = [field for field in found if field.nbytes]
    is_split = len(found) > 1 or (found and found[0].dtype not in (dtype, np.uint8))
    return tuple(found) if is_split and len(found) <= MAX_FIELDS else ()


def _leaves(dtype: DType, offset: int) -> Iterator[tuple[int, Field]]:
    if dtype.fields is None or dtypes.exponent_bits(dtype):
        yield offset, Field(dtype.base, dtype.shape)
        return
    for name in dtype.names or ():
        yield from _leaves(dtype[name], offset + dtype.fields[name][1])


def may_be_table(array: Array) -> bool:
    """Whether these are many rows of numbers whose columns differ in level, spread, smoothness or variety.

    No axis is of one.
    """
    if array.ndim < 2 or array.dtype.kind not in "iuf":
        return False
    rows, count = array.reshape(-1, array.shape[-1]), array.shape[-1]
    is_long = (
        array.shape[-2] >= max(2 * count, 16)
        if array.ndim == 2
        else array.shape[-2] >= 64 * max(count, *array.shape[:-2])
    )
    if not is_long or count > MAX_FIELDS:
        return False
    step = (len(rows) // _SAMPLED_ROWS) | 1
    with np.errstate(all="ignore"):
        picked = rows[:-1:step].astype(np.float64)
        if count > _FEW_COLUMNS and _is_padded(picked):
            return False
        ranked, changes = np.sort(picked, axis=0), np.sort(abs(rows[1::step] - picked), axis=0)
        low, middle, high = ranked[[len(ranked) // 8, len(ranked) // 2, -len(ranked) // 8]]
        spreads, ties = high - low, (ranked[1:] == ranked[:-1]).sum(axis=0)
        are_alike = all(sizes.max() <= _UNLIKE * sizes.min() for sizes in (spreads, changes[-len(ranked) // 8]))
        differ_in_variety = ties.min() < 2 < len(ranked) / _UNLIKE < ties.max()
        return bool(differ_in_variety or not (are_alike and np.ptp(middle) <= spreads.max()))


def _is_padded(rows: Array) -> bool:
    """Whether rows end in runs of one value that begin at many places, as in a batch of sequences."""
    lengths = (rows[:, ::-1] != np.median(rows[:, -1])).argmax(axis=1)
    return bool(np.count_nonzero(np.bincount(lengths)) > _FEW_COLUMNS)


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
    sizes = [width * words for width, words, _ in fields]
    rows, extra = divmod(out.nbytes, sum(sizes))
    require(rows and not extra)
    columns, start = memory.buffer(out.nbytes + _ALIGNMENT * len(fields)), 0
    for width, words, kind in fields:
        fill(column := np.frombuffer(columns, UNSIGNED[width], rows * words, start))
        if kind & _BIG_ENDIAN:
            column.byteswap(inplace=True)
        start += -(-column.nbytes // _ALIGNMENT) * _ALIGNMENT
    _interleave(columns, np.array(sizes, np.int64), rows, dtypes.as_bytes(out))


FIELDS = Step(32, "fields", decode, children=count)


@kernel(columns="u8", sizes="i64", out="u8")
def _interleave(columns: Pointer, sizes: Pointer, rows: int, out: Pointer) -> None:
    """Columns of items of these sizes, each starting at a multiple of _ALIGNMENT, as rows."""
    stride = len(out) // rows
    block = 1 + _BLOCK_BYTES // stride
    for first in range(0, rows, block):
        taken, column, target = min(block, rows - first), columns, out + first * stride
        for field in range(len(sizes)):
            size = sizes[field]
            items = column[first * size : (first + taken) * size]
            if size == 1:
                _spread(items, stride, target)
            elif size == 2:
                _spread(cast(items, np.uint16), stride, target)
            elif size == 4:
                _spread(cast(items, np.uint32), stride, target)
            elif size == 8:
                _spread(cast(items, np.uint64), stride, target)
            else:
                for row in range(taken):
                    copy(items + row * size, target + row * stride, size)
            column, target = column + -(-rows * size // _ALIGNMENT) * _ALIGNMENT, target + size


@inline
def _spread(items: Pointer, stride: int, target: Pointer) -> None:
    for row in range(len(items)):
        cast(target + row * stride, items)[0] = items[row]

"""Parsing a Torch7 file into a graph of tables, tensors and plain values."""

import re
from collections.abc import Generator
from enum import IntEnum
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tensorzip.common.dtypes import DType
from tensorzip.common.grid import check_dimensions
from tensorzip.errors import CorruptDataError, LimitError, TensorzipError
from tensorzip.formats.model import fits_an_array
from tensorzip.formats.torch7.scanners import Ascii, Binary, Storage

MAX_DEPTH = 20_000  # nngraph saves each node inside the one before it, at about three levels a node.
_ELEMENTS = {"Byte": "u1", "Char": "i1", "Short": "i2", "Int": "i4", "Half": "f2", "Float": "f4", "Double": "f8"}
_ARRAY_CLASS = re.compile(rf"torch\.(?:Cuda|(?:Cuda)?(Long|{'|'.join(_ELEMENTS)}))(?:Tensor|Storage)")

# Reads one object. To have an inner one read, it yields the key that this lies under, or None.
_Steps = Generator[Any, Any, Any]


class _Tag(IntEnum):
    NIL, NUMBER, STRING, TABLE, INSTANCE, BOOLEAN, OLD_FUNCTION, LEGACY_FUNCTION, FUNCTION = range(9)


class Table:
    """A Lua table, a tds container, or the fields of an instance."""

    def __init__(self) -> None:
        self.class_name: str | None = None
        self.pairs: list[tuple[Any, Any]] = []


class Tensor(NamedTuple):
    """A view that is known to lie inside its storage. The strides and the offset count elements, from 0."""

    storage: Storage
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0


def dtype_of(class_name: str, long_bytes: int) -> DType | None:
    """The elements of a class of tensor or storage."""
    found = _ARRAY_CLASS.fullmatch(class_name)
    return np.dtype("<" + _ELEMENTS.get(found[1] or "Float", f"i{long_bytes}")) if found else None


def plain(value: Any) -> Any:
    """Lua has no integers, but a whole number is nearly always meant as one."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53 else value


def located(error: TensorzipError, name: str) -> TensorzipError:
    part = repr(name if len(name) <= 200 else f"...{name[-200:]}") if name else "the outermost object"
    return type(error)(f"{part} in this Torch7 file: {error}")


def parse(file: BinaryIO, max_bytes: int | None) -> tuple[Any, Binary]:
    """The file's one object, and the scanner that can read its storages."""
    file.seek(0)
    failures = []
    # The file does not say how wide its longs are. The wrong width soon fails, so the other one's error is the cause.
    for kind, long_bytes in [(Ascii, 8)] if file.read(1).isdigit() else [(Binary, 8), (Binary, 4)]:
        parser = _Parser(kind(file, max_bytes, long_bytes))
        try:
            return parser.run(), parser.scanner
        except TensorzipError as error:
            failures.append((len(parser.seen), error))
            if isinstance(error, LimitError) and len(parser.seen) >= MAX_DEPTH:  # The other width would change nothing.
                break
    raise max(failures, key=lambda failure: failure[0])[1]


class _Parser:
    def __init__(self, scanner: Binary) -> None:
        self.scanner = scanner
        self.seen: dict[int, Any] = {}

    def run(self) -> Any:
        """Keeps its own stack, as real networks are nested deeper than Python's may go."""
        stack: list[tuple[Any, _Steps]] = [(None, self._object())]
        value = None
        try:
            while stack:
                try:
                    key = stack[-1][1].send(value)
                except StopIteration as done:
                    stack.pop()
                    value = done.value
                    continue
                if len(stack) > MAX_DEPTH:
                    raise LimitError(f"objects are nested more than {MAX_DEPTH:,} deep")
                stack.append((key, self._object()))
                value = None
            if extra := self.scanner.size - self.scanner.file.tell():
                raise CorruptDataError(f"by its sizes it ends {extra:,} bytes before the file does")
        except TensorzipError as error:
            name = ".".join(str(plain(key)) for key, _ in stack if isinstance(key, str | float))
            raise located(error, name) from None
        return value

    def _object(self) -> _Steps:
        scanner = self.scanner
        match tag := scanner.integer():
            case _Tag.NIL:
                return None
            case _Tag.NUMBER:
                return scanner.number()
            case _Tag.STRING:
                return scanner.string()
            case _Tag.BOOLEAN:
                return scanner.integer() == 1
            case _Tag.OLD_FUNCTION:
                return (yield from self._function())
            case _Tag.TABLE | _Tag.INSTANCE | _Tag.LEGACY_FUNCTION | _Tag.FUNCTION:
                if (index := scanner.integer()) not in self.seen:
                    self.seen[index] = None
                    if tag == _Tag.TABLE:
                        self.seen[index] = Table()
                        yield from self._pairs(self.seen[index], self._count())
                    else:
                        yield from self._instance(index) if tag == _Tag.INSTANCE else self._function()
                return self.seen[index]
        raise CorruptDataError(f"{tag} is not the tag of any kind of object")

    def _function(self) -> _Steps:
        self.scanner.skip(np.dtype("u1"), self.scanner.integer())
        yield "upvalues"  # They are parsed all the same, as later objects may refer to them.

    def _count(self) -> int:
        if (count := self.scanner.integer()) < 0:
            raise CorruptDataError(f"its count is {count:,}")
        return count

    def _pairs(self, table: Table, count: int) -> _Steps:
        for _ in range(count):
            key = yield None
            table.pairs.append((key, (yield key)))

    def _instance(self, index: int) -> _Steps:
        scanner = self.scanner
        if (name := scanner.string()).startswith("V "):  # The oldest files have no version.
            name = scanner.string()
        if (dtype := dtype_of(name, scanner.long_bytes)) is None:
            yield from self._container(index, name) if name in ("tds.Vec", "tds.Hash") else self._fields(index, name)
        elif name.endswith("Storage"):
            self.seen[index] = scanner.skip(dtype, scanner.long())
        else:
            self.seen[index] = yield from self._tensor(dtype)

    def _fields(self, index: int, class_name: str) -> _Steps:
        if self.scanner.integer() != _Tag.TABLE:
            raise CorruptDataError(f"the class {class_name[:80]!r} is saved in a layout of its own, or is damaged")
        is_new = (inner := self.scanner.integer()) not in self.seen
        if not isinstance(table := self.seen.setdefault(inner, Table()), Table):
            raise CorruptDataError(f"the fields of the class {class_name[:80]!r} are not a table")
        self.seen[index], table.class_name = table, class_name
        if is_new:
            yield from self._pairs(table, self._count())

    def _container(self, index: int, class_name: str) -> _Steps:
        self.seen[index] = table = Table()
        count = self._count()
        after = self.scanner.file.tell()
        # What reads as a nil here is also the upper half of an 8-byte count, so other encodings may lack it.
        if after == self.scanner.size or self.scanner.integer() != _Tag.NIL:
            self.scanner.file.seek(after)
        if class_name == "tds.Hash":
            yield from self._pairs(table, count)
        else:
            for key in map(float, range(1, count + 1)):
                table.pairs.append((key, (yield key)))

    def _tensor(self, dtype: DType) -> _Steps:
        scanner = self.scanner
        ndim = check_dimensions(self._count())
        shape, strides, offset = scanner.longs(ndim), scanner.longs(ndim), scanner.long() - 1
        # Torch itself writes no size of 0, and that is how the upper half of an 8-byte long would look.
        if min(shape, default=1) < (1 if scanner.long_bytes == 4 else 0) or not fits_an_array(shape, dtype.itemsize):
            raise CorruptDataError(f"a tensor cannot have the shape {shape}")
        storage = yield None
        if not shape or 0 in shape:
            return Tensor(Storage(dtype, 0, 0, 0), shape or (0,), (0,) * max(ndim, 1))
        if not isinstance(storage, Storage) or storage.dtype != dtype:
            raise CorruptDataError(f"the tensor has no storage of {dtype}")
        steps = tuple(stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True))
        last = offset + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
        if min(offset, *steps) < 0 or last >= storage.length:
            raise CorruptDataError(
                f"the view of shape {shape}, strides {strides} and offset {offset + 1} "
                f"lies outside its storage of {storage.length:,} elements"
            )
        return Tensor(storage, shape, steps, offset)

"""Parsing a pickle into inert data. Nothing is imported or called, and nothing but a string is hashed."""

import struct
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from tensorzip.common import limits
from tensorzip.errors import CorruptDataError, LimitError

_MAX_LINE_BYTES = 1000
_MAX_INTEGER_BYTES = 1024  # Python refuses to print a much longer one.


@dataclass(slots=True, eq=False, repr=False)
class Global:
    """A class, function or constant, by its dotted name."""

    name: str


@dataclass(slots=True, eq=False, repr=False)
class Call:
    """An object that `pickle` would make by calling `function`, and then give its items and state."""

    function: Any
    arguments: tuple[Any, ...]
    items: list[Any]  # A mapping's keys and values take turns.
    state: Any = None

    @property
    def name(self) -> str:
        function = self.function
        if isinstance(function, Reference) and len(function.fields) > 1:  # The legacy layout's way to a module's class.
            function = function.fields[1]
        return function.name if isinstance(function, Global) else "object"


@dataclass(slots=True, eq=False, repr=False)
class Reference:
    """A persistent id: something that is stored outside the pickle."""

    fields: tuple[Any, ...]


class Pickle(NamedTuple):
    root: Any
    references: list[Reference]
    size: int


DICT, SET, _HUGE_INTEGER = Global("builtins.dict"), Global("builtins.set"), Global("builtins.int")
_FROZENSET, _BYTEARRAY = Global("builtins.frozenset"), Global("builtins.bytearray")

_U1, _U2, _I4, _U4, _U8, _F8 = map(struct.Struct, ("B", "<H", "<i", "<I", "<Q", ">d"))
_NUMBERS = {b"K": _U1, b"M": _U2, b"J": _I4, b"G": _F8}
_CONSTANTS = {b"N": None, b"\x88": True, b"\x89": False, b")": ()}
_PUTS, _GETS = {b"q": _U1, b"r": _U4}, {b"h": _U1, b"j": _U4}
_TUPLES = {b"\x85": 1, b"\x86": 2, b"\x87": 3}
_PASSED_OVER = {b"\x80": 1, b"\x95": 8}  # PROTO and FRAME


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def _old_string(data: bytes) -> str | bytes:
    """Python 2 had one type for both."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _integer(data: bytes) -> int | Call:
    is_huge = len(data) > _MAX_INTEGER_BYTES
    return Call(_HUGE_INTEGER, (), []) if is_huge else int.from_bytes(data, "little", signed=True)


_COUNTED: dict[bytes, tuple[struct.Struct, Any]] = {
    b"\x8c": (_U1, _text),
    b"X": (_U4, _text),
    b"\x8d": (_U8, _text),
    b"U": (_U1, _old_string),
    b"T": (_U4, _old_string),
    b"C": (_U1, bytes),
    b"B": (_U4, bytes),
    b"\x8e": (_U8, bytes),
    b"\x96": (_U8, lambda data: Call(_BYTEARRAY, (data,), [])),
    b"\x8a": (_U1, _integer),
    b"\x8b": (_U4, _integer),
}


def parse(file: IO[bytes], end: int, max_size: int, max_opcodes: int) -> Pickle:
    """The pickle of protocol 2 to 5 at the position of a file that ends at `end`. Dicts and sets are `Call`s."""
    try:
        return _Parser(file, end, max_size).run(max_opcodes)
    except (LookupError, ValueError) as error:
        raise CorruptDataError(f"this torch checkpoint's pickle is damaged before byte {file.tell():,}") from error


class _Parser:
    def __init__(self, file: IO[bytes], end: int, max_size: int) -> None:
        self._file, self._start, self._end, self._max_size = file, file.tell(), end, max_size
        self._stack: list[Any] = []
        self._marked: list[list[Any]] = []
        self._references: list[Reference] = []

    def run(self, max_opcodes: int) -> Pickle:
        memo: dict[int, Any] = {}
        read, number = self._file.read, self._number
        for _ in range(max_opcodes):
            code, stack = read(1), self._stack
            if code in _PUTS:
                memo[number(_PUTS[code])] = stack[-1]
            elif code in _GETS:
                stack.append(memo[number(_GETS[code])])
            elif code in _NUMBERS:
                stack.append(number(_NUMBERS[code]))
            elif code in _CONSTANTS:
                stack.append(_CONSTANTS[code])
            elif code in _COUNTED:
                length, convert = _COUNTED[code]
                stack.append(convert(self._counted(number(length))))
            elif code in _TUPLES:
                stack.append(tuple([stack.pop() for _ in range(_TUPLES[code])][::-1]))
            elif code == b"\x94":  # MEMOIZE
                memo[len(memo)] = stack[-1]
            elif code == b".":  # STOP
                return Pickle(stack.pop(), self._references, self._file.tell() - self._start)
            else:
                self._step(code, stack)
        raise LimitError(f"the checkpoint's pickle has more than {max_opcodes:,} opcodes, which is the limit")

    def _step(self, code: bytes, stack: list[Any]) -> None:
        match code:
            case b"(":  # MARK
                self._marked.append(stack)
                self._stack = []
            case b"t":  # TUPLE
                self._close_mark().append(tuple(stack))
            case b"R" | b"\x81":  # REDUCE, NEWOBJ
                arguments = _expect(stack.pop(), tuple)
                stack[-1] = Call(stack[-1], arguments, [])
            case b"Q":  # BINPERSID
                stack[-1] = Reference(_expect(stack[-1], tuple))
                self._references.append(stack[-1])
            case b"]":
                stack.append([])
            case b"}" | b"\x8f":
                stack.append(Call(DICT if code == b"}" else SET, (), []))
            case b"a":  # APPEND
                item = stack.pop()
                _items_of(stack[-1]).append(item)
            case b"s":  # SETITEM
                value, key = stack.pop(), stack.pop()
                _items_of(stack[-1]).extend((key, value))
            case b"e" | b"u" | b"\x90":  # APPENDS, SETITEMS, ADDITEMS
                _items_of(self._close_mark()[-1]).extend(stack)
            case b"b":  # BUILD
                state = stack.pop()
                _expect(stack[-1], Call).state = state
            case b"c":  # GLOBAL
                stack.append(Global(f"{self._line()}.{self._line()}"))
            case b"\x93":  # STACK_GLOBAL
                name, module = _expect(stack.pop(), str), _expect(stack.pop(), str)
                stack.append(Global(f"{module[:_MAX_LINE_BYTES]}.{name[:_MAX_LINE_BYTES]}"))
            case b"\x92":  # NEWOBJ_EX
                keywords, arguments = stack.pop(), stack.pop()
                stack[-1] = Call(stack[-1], (arguments, keywords), [])
            case b"\x91":  # FROZENSET
                self._close_mark().append(Call(_FROZENSET, (), stack))
            case b"o":  # OBJ, for Python 2's old-style classes
                self._close_mark().append(Call(stack[0], tuple(stack[1:]), []))
            case b"I":  # INT, for Python 2's integers of 64 bits
                stack.append(int(self._line()))
            case b"0" if stack:  # POP
                stack.pop()
            case b"0" | b"1":  # POP_MARK
                self._close_mark()
            case b"":
                raise _cut_short()
            case _:
                self._read(_PASSED_OVER[code])

    def _close_mark(self) -> list[Any]:
        self._stack = self._marked.pop()
        return self._stack

    def _read(self, size: int) -> bytes:
        if len(data := self._file.read(size)) < size:
            raise _cut_short()
        return data

    def _number(self, layout: struct.Struct) -> Any:
        return layout.unpack(self._read(layout.size))[0]

    def _counted(self, size: int) -> bytes:
        if (stop := self._file.tell() + size) > self._end:
            raise _cut_short()
        limits.check(stop - self._start, self._max_size, "bytes in the checkpoint's pickle")
        return self._read(size)

    def _line(self) -> str:
        if not (line := self._file.readline(_MAX_LINE_BYTES)).endswith(b"\n"):
            raise _cut_short()
        return line[:-1].decode()


def _cut_short() -> CorruptDataError:
    return CorruptDataError("this torch checkpoint is cut short or damaged: its pickle has no end")


def _expect(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise ValueError(kind)
    return value


def _items_of(target: Any) -> list[Any]:
    return target if isinstance(target, list) else _expect(target, Call).items

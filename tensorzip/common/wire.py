"""Varints, and byte strings that start with their length."""

from typing import TypeAlias

from tensorzip.errors import CorruptDataError

Bytes: TypeAlias = bytes | memoryview


def varints(*numbers: int) -> bytes:
    """Seven bits a byte, low bits first, with the top bit set on all but the last."""
    out = bytearray()
    for number in numbers:
        while number > 0x7F:
            out.append((number & 0x7F) | 0x80)
            number >>= 7
        out.append(number)
    return bytes(out)


def text(string: str) -> bytes:
    encoded = string.encode()
    return varints(len(encoded)) + encoded


def read_varint(data: Bytes, offset: int) -> tuple[int, int]:
    """The number and the offset after it. Raises IndexError if there is no whole number of up to 64 bits."""
    number = data[offset]
    if number < 0x80:
        return number, offset + 1
    number &= 0x7F
    for shift in (7, 14, 21, 28, 35, 42, 49, 56, 63):
        offset += 1
        byte = data[offset]
        number |= (byte & 0x7F) << shift
        if byte < 0x80 and number < 1 << 64:
            return number, offset + 1
    raise IndexError


def cut_short(subject: str, data: Bytes) -> CorruptDataError:
    return CorruptDataError(f"{subject} is cut short or damaged: it ends after {len(data):,} bytes")


class Reader:
    """Reads fields in order, and refuses to go past the end."""

    __slots__ = ("data", "offset", "subject")

    def __init__(self, data: Bytes, subject: str, offset: int = 0) -> None:
        self.data, self.subject, self.offset = data, subject, offset

    def varint(self) -> int:
        try:
            number, self.offset = read_varint(self.data, self.offset)
        except IndexError:
            raise cut_short(self.subject, self.data) from None
        return number

    def take(self, size: int) -> Bytes:
        start, self.offset = self.offset, self.offset + size
        if self.offset > len(self.data):
            raise cut_short(self.subject, self.data)
        return self.data[start : self.offset]

    def text(self) -> str:
        try:
            return str(self.take(self.varint()), "utf-8")
        except UnicodeDecodeError:
            raise CorruptDataError(f"{self.subject} is damaged: it has text that is not UTF-8") from None

    def expect_end(self) -> None:
        if extra := len(self.data) - self.offset:
            raise CorruptDataError(f"{self.subject} is damaged or has {extra:,} extra bytes at its end")

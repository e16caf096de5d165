"""Varints, and byte strings that start with their length."""

from typing import TypeAlias

from tensorzip.errors import CorruptDataError

Bytes: TypeAlias = bytes | memoryview


def varints(*numbers: int) -> bytes:
    """Seven bits a byte, low bits first, with the top bit set on all but the last."""
    out = bytearray()
    for number in numbers:
        while number > 0x7F:
            out.append(number & 0x7F | 0x80)
            number >>= 7
        out.append(number)
    return bytes(out)


def text(string: str) -> bytes:
    encoded = string.encode()
    return varints(len(encoded)) + encoded


class Reader:
    """Reads fields in order, and refuses to go past the end."""

    __slots__ = ("data", "position", "subject")

    def __init__(self, data: Bytes, subject: str, position: int = 0) -> None:
        self.data, self.subject, self.position = data, subject, position

    def cut_short(self) -> CorruptDataError:
        return CorruptDataError(f"{self.subject} is cut short or damaged: it ends after {len(self.data):,} bytes")

    def varint(self) -> int:
        number = shift = 0
        try:
            while (byte := self.data[self.position]) > 0x7F and shift < 63:
                number |= (byte & 0x7F) << shift
                self.position, shift = self.position + 1, shift + 7
        except IndexError:
            raise self.cut_short() from None
        self.position += 1
        if shift == 63 and byte > 1:
            raise CorruptDataError(f"{self.subject} is damaged: it has a number of more than 64 bits")
        return number | byte << shift

    def take(self, size: int) -> Bytes:
        start, self.position = self.position, self.position + size
        if self.position > len(self.data):
            raise self.cut_short()
        return self.data[start : self.position]

    def text(self) -> str:
        try:
            return str(self.take(self.varint()), "utf-8")
        except UnicodeDecodeError:
            raise CorruptDataError(f"{self.subject} is damaged: it has text that is not UTF-8") from None

    def expect_end(self) -> None:
        if extra := len(self.data) - self.position:
            raise CorruptDataError(f"{self.subject} is damaged or has {extra:,} extra bytes at its end")

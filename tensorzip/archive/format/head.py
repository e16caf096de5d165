"""The first bytes of an archive, which say where it ends. They are all that an addition ever rewrites."""

import enum
import struct
import zlib
from typing import NamedTuple, Self

from tensorzip.codecs import checksum
from tensorzip.errors import CorruptDataError
from tensorzip.tensor import frame

MAGIC = frame.ARCHIVE_MAGIC
VERSION = 5
SIGNATURE = MAGIC + bytes([VERSION])
_FIELDS = struct.Struct("<5sBQ")
SIZE = _FIELDS.size + 4


class State(enum.IntEnum):
    NEW = 0  # As first written, perhaps to a pipe, so it ends where the file does.
    GROWN = 1
    GROWING = 2  # A writer is at work, or was killed, so other bytes may follow the end.


class Head(NamedTuple):
    state: State = State.NEW
    end: int = 0

    def __bytes__(self) -> bytes:
        fields = _FIELDS.pack(SIGNATURE, *self)
        return fields + zlib.crc32(fields).to_bytes(4, "little")

    @classmethod
    def parse(cls, data: bytes) -> Self:
        if len(data) < SIZE:
            raise CorruptDataError("the archive is cut short")
        _, state, end = _FIELDS.unpack_from(data)
        if state > max(State) or bytes(head := cls(State(state), end)) != data:
            raise CorruptDataError("the archive's start is damaged")
        return head

    def end_in(self, file_size: int) -> int:
        if self.state == State.NEW:
            return file_size
        if file_size < self.end:
            raise CorruptDataError(f"the archive is cut short: it has {file_size:,} of its {self.end:,} bytes")
        if file_size > self.end and self.state == State.GROWN:
            raise CorruptDataError("the archive is followed by other bytes")
        return self.end


def is_sound_but_for_its_version(data: bytes) -> bool:
    return len(data) == SIZE and zlib.crc32(SIGNATURE + data[len(SIGNATURE) :]) == checksum.RESIDUE

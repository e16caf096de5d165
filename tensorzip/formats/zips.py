"""Zip files, which .npz files and torch checkpoints both are, and where their members' bytes lie."""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, BinaryIO

from zlib_ng import zlib_ng

from tensorzip.dtypes import Array, Source
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.grid import Region
from tensorzip.io.ranges import RandomReader

if TYPE_CHECKING:
    from zipfile import ZipInfo

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_LOCAL_MAGIC, _EMPTY_MAGIC = b"PK\3\4", b"PK\5\6"
_ENCRYPTED = 1
_STORED, _DEFLATED = 0, 8
_CHECK_BYTES = 4 << 20


def matches(head: bytes) -> bool:
    return head.startswith((_LOCAL_MAGIC, _EMPTY_MAGIC))


def is_stored(member: "ZipInfo") -> bool:
    """Whether a member's bytes lie in the file as they are."""
    is_plain = member.compress_type == _STORED and not member.flag_bits & _ENCRYPTED
    return is_plain and member.compress_size == member.file_size


@contextmanager
def _naming_damage(what: str) -> Iterator[None]:
    try:
        yield
    except (TensorzipError, MemoryError):
        raise
    except Exception as error:  # zipfile and its decompressors raise many unrelated types
        raise CorruptDataError(f"{what} is damaged or cut short: {error}") from error


class Zip:
    """The members of a seekable zip file, without its folders."""

    def __init__(self, file: BinaryIO) -> None:
        import zipfile  # slow to import

        self.file = file
        self.reader = RandomReader(file)
        with _naming_damage("the zip file"):
            self._zip = zipfile.ZipFile(file)
        self.members = [member for member in self._zip.infolist() if not member.filename.endswith("/")]

    def start_of(self, member: "ZipInfo") -> int:
        """Where a member's bytes begin. Only its own header says, as writers pad that to align them."""
        if 0 <= member.header_offset <= self.reader.size - _LOCAL_HEADER.size:
            magic, *lengths = _LOCAL_HEADER.unpack(self.reader.read(member.header_offset, _LOCAL_HEADER.size))
            start: int = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
            if magic == _LOCAL_MAGIC and start + member.compress_size <= self.reader.size:
                return start
        raise CorruptDataError(f"zip member {member.filename!r} is not where the directory says")

    @contextmanager
    def open(self, member: "ZipInfo") -> Iterator[IO[bytes]]:
        """A member's contents. Reading them to the end checks their CRC."""
        if member.compress_type not in (_STORED, _DEFLATED):  # zipfile inflates bzip2 and LZMA with no bound.
            raise CorruptDataError(f"zip member {member.filename!r} is damaged, or is neither stored nor deflated")
        with _naming_damage(f"zip member {member.filename!r}"), self._zip.open(member) as stream:
            yield stream


class Checked:
    """A lazy tensor inside a stored member, whose CRC is checked when it is first read."""

    def __init__(self, source: Source, archive: Zip, member: "ZipInfo") -> None:
        self.dtype, self.shape = source.dtype, source.shape
        self._source, self._archive, self._member = source, archive, member
        self._lock = threading.Lock()
        self._is_intact = False

    def __getitem__(self, region: Region) -> Array:
        with self._lock:
            self._is_intact = self._is_intact or self._checksum() == self._member.CRC
        if not self._is_intact:
            raise CorruptDataError(f"zip member {self._member.filename!r} is damaged: its CRC does not match")
        array: Array = self._source[region]
        return array

    def _checksum(self) -> int:
        start, size, crc = self._archive.start_of(self._member), self._member.file_size, 0
        for done in range(0, size, _CHECK_BYTES):
            crc = zlib_ng.crc32(self._archive.reader.read(start + done, min(_CHECK_BYTES, size - done)), crc)
        return crc

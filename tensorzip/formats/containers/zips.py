"""Zip files, which .npz files and torch checkpoints both are, and where their members' bytes lie."""

import errno
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, BinaryIO

import numpy as np
from zlib_ng import zlib_ng

from tensorzip.common import lazy
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.grid import Region, Shape
from tensorzip.common.lazy import LazyTensor
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.formats.foreign import ForeignFormatError
from tensorzip.io.ranges import FileTensor, RandomReader

if TYPE_CHECKING:
    from zipfile import ZipInfo

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_LOCAL_MAGIC, _EMPTY_MAGIC = b"PK\3\4", b"PK\5\6"
_ENCRYPTED = 1
_STORED, _DEFLATED = 0, 8
_OTHER_METHODS = {9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "Zstandard", 95: "xz"}
_CHECK_BYTES = 4 << 20


def matches(head: bytes) -> bool:
    return head.startswith((_LOCAL_MAGIC, _EMPTY_MAGIC))


def starts_as_tensors(head: bytes) -> bool:
    """Whether the first member is NumPy's or torch's. It is all that can be told of a zip file that has no end."""
    name = head[_LOCAL_HEADER.size :][: int.from_bytes(head[26:28], "little")]
    return head.startswith(_LOCAL_MAGIC) and name.endswith((b".npy", b"/data.pkl"))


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
        for cause in error, error.__context__:  # zipfile takes a failed read for a bad file.
            if isinstance(cause, OSError) and cause.errno not in (None, errno.EINVAL):
                raise cause from None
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
        # zipfile reads the last of several zip files that lie end to end.
        self.is_appended = min((member.header_offset for member in self._zip.infolist()), default=0) > 0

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
        if member.flag_bits & _ENCRYPTED:
            raise ForeignFormatError(f"zip member {member.filename!r} is encrypted; unpack it first")
        if method := _OTHER_METHODS.get(member.compress_type):
            raise ForeignFormatError(f"zip member {member.filename!r} is in {method}, neither stored nor deflated")
        if member.compress_type not in (_STORED, _DEFLATED):  # zipfile inflates bzip2 and LZMA with no bound.
            raise CorruptDataError(f"zip member {member.filename!r} is damaged, or is neither stored nor deflated")
        with _naming_damage(f"zip member {member.filename!r}"), self._zip.open(member) as stream:
            yield stream


class Stored:
    """Bytes that lie in a file as they are, and their CRC if they have one."""

    def __init__(self, reader: RandomReader, start: int, size: int, name: str, crc: int | None) -> None:
        self.reader, self.start, self.size = reader, start, size
        self._name, self._unchecked_crc = name, crc
        self._lock = threading.Lock()

    def read(self) -> Array:
        self.reader.read_into(self.start, data := np.empty(self.size, np.uint8))
        self._compare([data.data])
        return data

    def check(self) -> None:
        """Only the first call reads anything."""
        starts = range(0, self.size, _CHECK_BYTES)
        with self._lock:
            self._compare(self.reader.read(self.start + at, min(_CHECK_BYTES, self.size - at)) for at in starts)

    def _compare(self, pieces: Iterable[bytes | memoryview]) -> None:
        if (expected := self._unchecked_crc) is None:
            return
        crc = 0
        for piece in pieces:
            crc = zlib_ng.crc32(piece, crc)
        if crc != expected:
            raise CorruptDataError(f"zip member {self._name!r} is damaged: its CRC does not match")
        self._unchecked_crc = None


class Deflated:
    """A member that can only be read whole."""

    def __init__(self, archive: Zip, member: "ZipInfo") -> None:
        self._archive, self._member, self.size = archive, member, member.file_size

    def read(self) -> Array:
        data = bytearray()
        with self._archive.open(self._member) as stream:
            while piece := stream.read(_CHECK_BYTES):
                data += piece
        if len(data) != self.size:
            raise CorruptDataError(f"zip member {self._member.filename!r} is shorter than the directory says")
        return np.frombuffer(data, np.uint8)


class Checked(LazyTensor):
    """A lazy tensor inside a stored member, whose CRC is checked when it is first read."""

    def __init__(self, member: Stored, offset: int, dtype: DType, shape: Shape) -> None:
        self.dtype, self.shape, self._member = dtype, shape, member
        self._source = FileTensor(member.reader, member.start + offset, dtype, shape)

    def __getitem__(self, region: Region) -> Array:
        if region is ... and 0 < lazy.nbytes(self) == self._member.size:  # One pass both reads and checks.
            return self._member.read().view(self.dtype).reshape(self.shape)
        self._member.check()
        return self._source[region]

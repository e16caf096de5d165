"""Where the pickle and the storages lie: in a zip file, or one after another, as torch wrote them before 1.6."""

import io
import re
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from tensorzip.common import limits
from tensorzip.errors import CorruptDataError
from tensorzip.formats.containers import zips
from tensorzip.formats.torch import pickles, views
from tensorzip.io.ranges import RandomReader

if TYPE_CHECKING:
    from zipfile import ZipInfo

_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_LEGACY_VERSION = 1001
_PICKLE = re.compile(r"[^/]*/data\.pkl")
_STORAGE = re.compile(r"[^/]*/data/(.+)")
_SPARE_BYTES, _SPARE_OPCODES = 16 << 20, 1_000_000  # What a pickle may have however low `max_bytes` is.


class Layout(NamedTuple):
    pickle: pickles.Pickle
    storages: dict[str, zips.Stored | zips.Deflated]
    file_size: int
    is_big_endian: bool = False
    has_sequel: bool = False  # Whether another checkpoint follows in the same file.


def matches_legacy(head: bytes) -> bool:
    """Whether these bytes start a checkpoint in the format that torch wrote before 1.6."""
    return head.startswith(b"\x80") and _LEGACY_MAGIC in head[:32]


def is_in(archive: zips.Zip) -> bool:
    return any(_PICKLE.fullmatch(member.filename) for member in archive.members)


def _pickle_limits(file_size: int, max_bytes: int | None) -> tuple[int, int]:
    """The most bytes and opcodes."""
    size, opcodes = limits.allowance(file_size), _SPARE_OPCODES + 4 * file_size
    if max_bytes is None:
        return size, opcodes
    return min(size, _SPARE_BYTES + max_bytes), min(opcodes, _SPARE_OPCODES + max_bytes // 8)


def _contents(archive: zips.Zip, member: "ZipInfo") -> zips.Stored | zips.Deflated:
    if not zips.is_stored(member):
        return zips.Deflated(archive, member)
    crc = member.CRC or None  # torch writes 0 after set_crc32_options(False).
    return zips.Stored(archive.reader, archive.start_of(member), member.file_size, member.filename, crc)


def _zip_storages(archive: zips.Zip, folder: str) -> dict[str, zips.Stored | zips.Deflated]:
    members = (member for member in archive.members if member.filename.startswith(folder))
    return {key[1]: _contents(archive, member) for member in members if (key := _STORAGE.match(member.filename))}


def of_zip(archive: zips.Zip, max_bytes: int | None) -> Layout:
    members = {member.filename: member for member in archive.members}
    folder, *others = (
        member.filename[: -len("data.pkl")] for member in archive.members if _PICKLE.fullmatch(member.filename)
    )
    max_size, max_opcodes = _pickle_limits(archive.reader.size, max_bytes)
    described = sum(member.file_size for member in archive.members if not _STORAGE.match(member.filename))
    limits.check(described, max_size, "bytes beside the checkpoint's storages")
    order = members.get(f"{folder}byteorder")
    byte_order = _contents(archive, order).read().tobytes() if order else b"little"
    if byte_order not in (b"little", b"big"):
        raise CorruptDataError(f"this torch checkpoint has the unknown byte order {byte_order[:20]!r}")
    data = _contents(archive, members[f"{folder}data.pkl"]).read().tobytes()
    pickle = pickles.parse(io.BytesIO(data), len(data), max_size, max_opcodes)
    return Layout(pickle, _zip_storages(archive, folder), archive.reader.size, byte_order == b"big", bool(others))


def of_legacy(file: BinaryIO, max_bytes: int | None) -> Layout:
    """Five pickles, of which the last lists the storages that follow, each after its number of elements."""
    reader = RandomReader(file)
    file.seek(0)
    bounds = _pickle_limits(reader.size, max_bytes)
    _, version, _, pickle, keys = (pickles.parse(file, reader.size, *bounds) for _ in range(5))
    if version.root != _LEGACY_VERSION or not isinstance(keys.root, list):
        raise CorruptDataError("this torch checkpoint's header is damaged, or is of an unknown version")
    declared = {storage.key: storage for storage in map(views.storage_of, pickle.references) if storage}
    storages: dict[str, zips.Stored | zips.Deflated] = {}
    position = file.tell()
    for key in keys.root:
        if not isinstance(key, str) or key not in declared:
            raise CorruptDataError("this torch checkpoint is damaged: it lists a storage that its pickle lacks")
        length, size = int.from_bytes(reader.read(position, 8), "little"), declared[key].nbytes
        if length != declared[key].length or position + 8 + size > reader.size:
            raise CorruptDataError(f"this torch checkpoint is cut short or damaged in storage {key[:40]!r}")
        storages[key] = zips.Stored(reader, position + 8, size, key, None)
        position += 8 + size
    rest = reader.read(position, min(32, reader.size - position))
    return Layout(pickle, storages, reader.size, has_sequel=matches_legacy(rest) or zips.matches(rest))

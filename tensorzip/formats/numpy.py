"""NumPy's .npy and .npz files, read without ever unpickling, and written."""

import functools
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, BinaryIO, NamedTuple, NoReturn

import numpy as np
from numpy.lib import format as npy

from tensorzip.common import dtypes, lazy, limits, memory
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.lazy import LazyTensor, Source
from tensorzip.errors import CorruptDataError, LimitError, TensorzipError, warn
from tensorzip.formats import model
from tensorzip.formats.containers import zips
from tensorzip.formats.foreign import ForeignFormatError
from tensorzip.formats.model import UNNAMED, Checkpoint, Located, Span, fits_an_array
from tensorzip.io.ranges import FileTensor, RandomReader

if TYPE_CHECKING:
    from zipfile import ZipInfo

_SUFFIX = ".npy"
_STRING_OR_LONG_SUFFIX = re.compile(rb"""('(?:\\.|[^'\\])*+'?|"(?:\\.|[^"\\])*+"?)|(?<=\d)L""")
_VERSIONS = {1: (2, "latin-1"), 2: (4, "latin-1"), 3: (4, "utf-8")}  # bytes of the header's length, and its encoding
_MAX_HEADER_BYTES = 256 << 10  # It is Python source, which takes hundreds of times its size to parse.
_MAX_NAME_BYTES = 0xFFFF - len(_SUFFIX)
_READ_BYTES = 4 << 20
_NEVER_LOADED = "holds pickled Python objects, which tensorzip never loads"


class _Header(NamedTuple):
    stop: int
    text: bytes
    encoding: str

    def span(self, name: str) -> Span:
        return Span(name, self.stop, *_parse_header(self.text, self.encoding))


class Pickled(LazyTensor):
    """An object array in a .npz file. It is listed with the others, and raises when it is read."""

    dtype = dtypes.PICKLED

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        self._name, self.shape = name, shape if all(shape) else ()  # An empty tensor would be copied without a read.

    def __getitem__(self, region: object) -> NoReturn:
        raise TensorzipError(f"tensor {self._name!r} {_NEVER_LOADED}; the other tensors can be picked by name")


def matches(head: bytes) -> bool:
    """Whether a file that starts with these bytes is a .npy file."""
    return head.startswith(npy.MAGIC_PREFIX)


def read_npy(file: BinaryIO, max_bytes: int | None = None) -> Checkpoint:
    """The array in a seekable .npy file. It is lazy unless in Fortran order, where each row is spread over the file."""
    reader = RandomReader(file)
    file.seek(0)
    span = _npy_span(file)
    _check_size(span, reader.size)
    if not span.transposed:
        return Checkpoint("npy", {UNNAMED: FileTensor(reader, span.start, span.dtype, span.shape)})
    memory.check_claim(span.nbytes, max_bytes)
    return Checkpoint("npy", {UNNAMED: _read_array(file, span)})


def locate_npy(file: BinaryIO) -> Located:
    span = _npy_span(file)
    if span.stop > (size := file.seek(0, io.SEEK_END)):  # What follows an array may be another, and is no damage.
        _check_size(span, size)
    return Located([span], is_complete=span.stop == size)


def _npy_span(file: BinaryIO) -> Span:
    if (span := _read_header(file).span(UNNAMED)).dtype.hasobject:
        raise TensorzipError(f"this .npy file {_NEVER_LOADED}")
    return span


def read_npz(archive: zips.Zip, max_bytes: int | None = None) -> Checkpoint:
    """The arrays in a .npz file. Those that are compressed or in Fortran order are loaded now."""
    members = _array_members(archive)
    if others := [member.filename for member in archive.members if not member.orig_filename.endswith(_SUFFIX)]:
        if not members:
            raise ForeignFormatError(f"this is a zip file of {others[0]!r} and the like, not .npz or torch's")
        warn(f"left out of the .npz file, as they are not arrays: {str(others)[1:-1]}")

    headers, total = {}, 0
    for name, member in members.items():  # All are counted before any is parsed, which is far slower.
        headers[name] = _member_header(archive, member, name)
        total += headers[name].stop
        limits.check(total, limits.allowance(archive.reader.size), "bytes in the .npz file's headers")
    spans = {name: _member_span(headers[name], member, name) for name, member in members.items()}
    eager = {name for name, span in spans.items() if span.transposed or not zips.is_stored(members[name])}
    eager -= {name for name, span in spans.items() if span.dtype.hasobject}
    memory.check_claim(sum(spans[name].nbytes for name in eager), max_bytes)
    tensors: dict[str, Source] = {}
    for name, span in spans.items():
        member = members[name]
        if span.dtype.hasobject:
            tensors[name] = Pickled(name, span.shape[::-1] if span.transposed else span.shape)
        elif name in eager:
            with archive.open(member) as stream:
                stream.read(span.start)
                tensors[name] = _read_array(stream, span)
        else:
            stored = zips.Stored(
                archive.reader, archive.start_of(member), member.file_size, member.filename, member.CRC
            )
            tensors[name] = zips.Checked(stored, span.start, span.dtype, span.shape)
    pickled = [f"{name!r} {_NEVER_LOADED}" for name, tensor in tensors.items() if isinstance(tensor, Pickled)]
    return Checkpoint("npz", tensors, left_out=pickled)


def locate_npz(archive: zips.Zip) -> Located:
    members, spans = _array_members(archive), []
    for name, member in members.items():
        if zips.is_stored(member):
            with suppress(TensorzipError):
                span = _member_span(_member_header(archive, member, name), member, name)
                if not span.dtype.hasobject:
                    spans.append(span._replace(start=archive.start_of(member) + span.start))
    is_npz = bool(members) or not archive.members
    return Located(spans, is_complete=is_npz and len(spans) == len(members))


def _array_members(archive: zips.Zip) -> dict[str, "ZipInfo"]:
    members = {}
    for member in archive.members:
        if member.orig_filename.endswith(_SUFFIX):
            name = member.orig_filename.removesuffix(_SUFFIX)
            if name in members:
                raise CorruptDataError(f"tensor {name!r} appears twice in the .npz file")
            members[name] = member
    return members


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except TensorzipError as error:
        raise type(error)(f"tensor {name!r}: {error}") from error


def _member_header(archive: zips.Zip, member: "ZipInfo", name: str) -> _Header:
    with archive.open(member) as stream, _naming(name):
        return _read_header(stream)


def _member_span(header: _Header, member: "ZipInfo", name: str) -> Span:
    """The span of a member's array, counted from the start of the member."""
    with _naming(name):
        if not (span := header.span(name)).dtype.hasobject:
            _check_size(span, member.file_size)
    return span


def _check_header_size(size: int) -> int:
    return limits.check(size, _MAX_HEADER_BYTES, "bytes in a .npy header")


def _read_header(file: IO[bytes]) -> _Header:
    if not matches(magic := _read_exactly(file, npy.MAGIC_LEN)):
        raise CorruptDataError("not a .npy file")
    major, minor = magic[-2:]
    if major not in _VERSIONS:
        raise TensorzipError(f".npy version {major}.{minor} is not supported")
    width, encoding = _VERSIONS[major]
    length = _check_header_size(int.from_bytes(_read_exactly(file, width), "little"))
    return _Header(len(magic) + width + length, _read_exactly(file, length), encoding)


@functools.lru_cache(maxsize=64)  # The members of a large .npz file tend to be alike.
def _parse_header(data: bytes, encoding: str) -> tuple[DType, tuple[int, ...], bool]:
    try:
        # NumPy has no public parser for version 3, which is version 2 with its field names in UTF-8.
        text = data.decode(encoding).encode("latin-1", "backslashreplace")
        text = _STRING_OR_LONG_SUFFIX.sub(rb"\1", text)  # NumPy would warn of Python 2's long integers.
        header = io.BytesIO(len(text).to_bytes(4, "little") + text)
        shape, is_fortran, dtype = npy.read_array_header_2_0(header, max_header_size=len(text))
        if not dtype.hasobject:
            dtypes.to_text(dtype)  # Refuses what the rest of tensorzip cannot handle.
    except LimitError:
        raise
    except Exception as error:  # the header is Python source, and its parser fails in many ways
        raise CorruptDataError(f"damaged .npy header: {str(error)[:200]}") from error
    if dtype.subdtype or not all(type(n) is int and n >= 0 for n in shape) or not fits_an_array(shape, dtype.itemsize):
        raise CorruptDataError("damaged .npy header: no array has such a shape")
    transposed = is_fortran and len(shape) > 1
    return dtype, shape[::-1] if transposed else shape, transposed


def _read_exactly(file: IO[bytes], size: int) -> bytes:
    if len(data := file.read(size)) != size:
        raise CorruptDataError("the .npy file is cut short")
    return data


def _check_size(span: Span, size: int) -> None:
    if span.stop != size:
        cut = "it is cut short: " if size < span.stop else ""
        raise CorruptDataError(
            f"{cut}the .npy header describes {span.nbytes:,} bytes of data, but {size - span.start:,} follow it"
        )


def _read_array(file: IO[bytes], span: Span) -> Array:
    data = np.empty(span.nbytes, np.uint8)
    for start in range(0, data.size, _READ_BYTES):
        piece = data[start : start + _READ_BYTES]
        piece.data[:] = _read_exactly(file, piece.size)
    array: Array = np.ndarray(span.shape, span.dtype, data)
    return array.T if span.transposed else array


def write_npy(file: BinaryIO, source: Source, name: str = UNNAMED) -> None:
    """Write to a file or a pipe. `name` is only for errors."""
    _write_array(file, _header_for(name, source), source)


def write_npz(file: BinaryIO, tensors: Mapping[str, Source]) -> None:
    """Write to a file or a pipe, uncompressed as `numpy.savez` does."""
    import zipfile  # slow to import

    for name in tensors:
        if "\0" in name or not model.is_unicode(name) or len(name.encode()) > _MAX_NAME_BYTES:
            raise TensorzipError(f".npz cannot hold a tensor named {name[:200]!r}; rename it, or use .tzip")
    headers = {name: _header_for(name, source) for name, source in tensors.items()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, source in tensors.items():
            member = zipfile.ZipInfo()
            member.filename = name + _SUFFIX  # On Windows the constructor would turn backslashes round.
            member.file_size = len(headers[name]) + lazy.nbytes(source)  # This decides on Zip64.
            with archive.open(member, "w") as stream:
                _write_array(stream, headers[name], source)


def _write_array(file: IO[bytes], header: bytes, source: Source) -> None:
    file.write(header)
    for piece in lazy.pieces(source):
        file.write(dtypes.as_bytes(piece).data)


def _header_for(name: str, source: Source) -> bytes:
    dtype = dtypes.resolve(source.dtype)
    if not _survives(dtype):
        raise TensorzipError(
            f"tensor {name!r} has dtype {dtype}, which NumPy's files cannot name; use safetensors or .tzip"
        )
    text = ascii(
        {"descr": npy.dtype_to_descr(npy.drop_metadata(dtype)), "fortran_order": False, "shape": tuple(source.shape)}
    ).encode()
    major = 1 if len(text) < 0xFFFF - npy.ARRAY_ALIGN else 2
    width, _ = _VERSIONS[major]
    text += b" " * (-(npy.MAGIC_LEN + width + len(text) + 1) % npy.ARRAY_ALIGN) + b"\n"
    return npy.magic(major, 0) + _check_header_size(len(text)).to_bytes(width, "little") + text


def _survives(dtype: DType) -> bool:
    """Whether a dtype comes back from a header as itself; bfloat16 would come back as void."""
    try:
        return not dtype.hasobject and npy.descr_to_dtype(npy.dtype_to_descr(npy.drop_metadata(dtype))) == dtype
    except (TypeError, ValueError):
        return False

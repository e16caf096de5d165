"""The archive: a tar with the members NAME and NAME.protobuf for each parameter, read in one pass."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from tensorzip.common import limits, memory
from tensorzip.common.dtypes import Array
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.formats import foreign, model
from tensorzip.formats.paddle import config, values
from tensorzip.formats.signatures import GZIP_MAGIC

_SUFFIX = ".protobuf"
_MAX_PIECE_BYTES = 1 << 16  # of a config, or of a member's long name or extended header
_SEEN_BYTES = 1 << 20  # of a file, to tell whether it is Paddle's at all
_MAX_FRAMING_BYTES = 8 << 20  # of everything but the values. A parameter usually has about 2 KiB.
# `tarfile` converts the numbers of an extended header unchecked, and recurses on a chain of such headers.
_DAMAGE = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, RecursionError, ValueError, OverflowError)


class Parameter(NamedTuple):
    config: bytes  # as it was read, since serializing it anew might not give the same bytes
    values: Array


class _Stream:
    """What `tarfile` reads from: it only goes forward, and limits what lies around the values, which gzip can hide."""

    def __init__(self, file: Any) -> None:
        self._file, self._position, self._framing = file, 0, 0
        self.last_read = b""

    def read(self, size: int) -> bytes:
        if size < 0:
            raise tarfile.ReadError("a size is negative")
        self.last_read = self.read_values(_check_piece(size))
        self._framing = _check_framing(self._framing + len(self.last_read))
        return self.last_read

    def read_values(self, size: int) -> bytes:
        data: bytes = self._file.read(size)
        self._position += len(data)
        return data

    def seek(self, position: int) -> None:
        self.read(position - self._position)

    def tell(self) -> int:
        return self._position


def _check_piece(size: int) -> int:
    return limits.check(size, _MAX_PIECE_BYTES, "bytes in a config or a header of the tar file")


def _check_framing(size: int) -> int:
    return limits.check(size, _MAX_FRAMING_BYTES, "bytes of headers, configs and padding in the tar file")


def read(file: BinaryIO, max_bytes: int | None) -> dict[str, Parameter]:
    """The parameters of a seekable file, in the order of their configs."""
    is_gzipped = file.read(len(GZIP_MAGIC)) == GZIP_MAGIC
    file.seek(0)
    _refuse_other_files(file, is_gzipped)
    config.config_class()  # A missing extra is reported before any work is done.
    stream = _Stream(gzip.GzipFile(fileobj=file, mode="rb") if is_gzipped else file)
    configs: dict[str, bytes] = {}
    arrays: dict[str, Array] = {}
    place, total = "its start", 0
    try:
        for name, size in _members(stream):
            place = part = f"member {name!r}"
            if name in configs or name in arrays:
                raise CorruptDataError(f"{part} appears twice in the tar file")
            if name.endswith(_SUFFIX):
                configs[name] = _read_config(stream, size, part)
            else:
                memory.check_claim(total := total + max(size - values.HEADER.size, 0), max_bytes)
                arrays[name] = _read_values(stream, size, part)
    except _DAMAGE as error:
        raise CorruptDataError(f"the tar file is damaged or cut short at or after {place}: {error}") from error
    return _paired(configs, arrays)


def _refuse_other_files(file: BinaryIO, is_gzipped: bool) -> None:
    """Paddle's has a config near its start, or begins with values. Any doubt is for the reader, which names damage."""
    head = file.read(foreign.HEAD_BYTES)
    file.seek(0)
    with suppress(*_DAMAGE):
        start = (gzip.GzipFile(fileobj=file, mode="rb") if is_gzipped else file).read(_SEEN_BYTES)
        if _SUFFIX.encode() not in start and not _may_be_parameters(start) and (found := foreign.identify(head)):
            raise found.refusal()
    file.seek(0)


def _may_be_parameters(start: bytes) -> bool:
    if b"ustar" not in start[: tarfile.BLOCKSIZE]:
        return False
    with tarfile.TarFile(fileobj=io.BytesIO(start)) as archive:
        member = next((each for each in archive if each.isfile()), None)
    return member is None or member.size < 0 or values.starts_a_parameter(start[member.offset_data :][: member.size])


def _members(stream: _Stream) -> Iterator[tuple[str, int]]:
    """Each file's name and size, with the stream at its first byte."""
    source: Any = stream
    with tarfile.TarFile(fileobj=source, encoding="utf-8") as archive:
        while member := archive.next():
            if member.isdir():
                continue
            if not member.isfile() or member.issparse() or member.size < 0:
                raise CorruptDataError(f"member {member.name!r} is not a plain file, and so not a Paddle parameter")
            yield member.name.removeprefix("./"), member.size
    # `tarfile` takes a bad header for the end. Reading on also makes gzip test its checksum.
    while stream.last_read:
        if any(stream.last_read):
            raise tarfile.ReadError("what follows is neither a whole header nor padding")
        stream.read(tarfile.RECORDSIZE)


def _read_config(stream: _Stream, size: int, part: str) -> bytes:
    if len(data := stream.read(size)) < size:
        raise CorruptDataError(f"{part} is cut short")
    return data


def _read_values(stream: _Stream, size: int, part: str) -> Array:
    if size < values.HEADER.size:
        raise CorruptDataError(f"{part} is not a Paddle parameter: it has only {size} bytes")
    dtype, count = values.parse_header(stream.read(values.HEADER.size), part)
    if count * dtype.itemsize != (stored := size - values.HEADER.size):
        raise CorruptDataError(f"the header of {part} states {count:,} {dtype} values, but {stored:,} bytes follow it")
    return values.read(stream.read_values, dtype, count, part)


def _paired(configs: dict[str, bytes], arrays: dict[str, Array]) -> dict[str, Parameter]:
    parameters = {}
    for member, data in configs.items():
        parsed = config.parse(data, f"member {member!r}")
        name = parsed.name
        if name in parameters:
            raise CorruptDataError(f"parameter {name!r} appears twice: member {member!r} names it again")
        if (array := arrays.pop(name.removeprefix("./"), None)) is None:
            raise CorruptDataError(f"member {name!r} is missing: the tar file has only its config")
        if array.size != parsed.size:
            raise CorruptDataError(f"member {name!r} has {array.size:,} values, but its config states {parsed.size:,}")
        parameters[name] = Parameter(data, array.reshape(config.shape_of(parsed)))
    if arrays:
        raise CorruptDataError(f"member {next(iter(arrays)) + _SUFFIX!r} is missing: the tar file has only its values")
    return parameters


def write(file: Any, parameters: Mapping[str, Parameter]) -> None:
    """Write to a file or a pipe, with the headers and the order that Paddle gives its members."""
    for name in parameters:
        check_name(name)
    end_padding = 2 * tarfile.RECORDSIZE  # at most
    _check_framing(sum(_framing_of(*named) for named in parameters.items()) + end_padding)
    with tarfile.open(fileobj=file, mode="w|", format=tarfile.GNU_FORMAT, encoding="utf-8") as archive:
        for name, parameter in parameters.items():
            for member, data in (name, values.to_bytes(parameter.values)), (name + _SUFFIX, parameter.config):
                info = tarfile.TarInfo(member)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))


def _framing_of(name: str, parameter: Parameter) -> int:
    """What a reader will count against its limit."""
    _check_piece(max(len(parameter.config), len((name + _SUFFIX).encode()) + 1))
    headers = sum(len(tarfile.TarInfo(each).tobuf(tarfile.GNU_FORMAT, "utf-8")) for each in (name, name + _SUFFIX))
    sizes = values.HEADER.size + parameter.values.nbytes, len(parameter.config)
    return headers + sum(size + -size % tarfile.BLOCKSIZE for size in sizes) - parameter.values.nbytes


def check_name(name: str) -> None:
    """Refuse what would not be read back, or would land outside the folder of whoever unpacks the tar."""
    is_odd_path = not {"", ".", ".."}.isdisjoint(name.split("/"))
    if is_odd_path or name.endswith(_SUFFIX) or "\0" in name or not model.is_unicode(name):
        raise TensorzipError(f"a Paddle archive cannot hold a parameter named {name[:200]!r}")

"""Safetensors files, read strictly and written, bfloat16 and the floats of 4, 6 and 8 bits included.

A file is the header's length as a little-endian uint64, a JSON header, and then the tensors with no gaps.
"""

import io
import itertools
import json
import math
import operator
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

from tensorzip.common import dtypes, lazy, limits
from tensorzip.common.dtypes import DType
from tensorzip.common.grid import check_dimensions
from tensorzip.common.lazy import Source
from tensorzip.errors import CorruptDataError, LimitError, TensorzipError
from tensorzip.formats import model
from tensorzip.formats.model import Checkpoint, Located, Span, fits_an_array
from tensorzip.io.ranges import FileTensor, RandomReader

_METADATA = "__metadata__"
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # as in the reference implementation

_DTYPES = {
    "BOOL": "|b1",
    "U8": "|u1",
    "I8": "|i1",
    **{f"U{8 * size}": f"<u{size}" for size in (2, 4, 8)},
    **{f"I{8 * size}": f"<i{size}" for size in (2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    "C64": "<c8",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_CODES = {text: code for code, text in _DTYPES.items()}
_PACKED = {"F4": "float4_e2m1fn", "F6_E2M3": "float6_e2m3fn", "F6_E3M2": "float6_e3m2fn"}
_PACKED_CODES = {element: code for code, element in _PACKED.items()}


class _Entry(NamedTuple):
    start: int  # counted from the start of the file
    stop: int
    name: str
    code: str
    dtype: DType | None  # None if the code is unknown
    shape: tuple[int, ...]

    def span(self) -> Span:
        if self.dtype is None:
            raise TensorzipError(f"tensor {self.name!r} has the unsupported dtype {self.code!r}")
        return Span(self.name, self.start, self.dtype, self.shape)


class _Header(NamedTuple):
    entries: list[_Entry]
    metadata: dict[str, str]
    file_size: int


def matches(head: bytes) -> bool:
    """Whether a file that starts with these bytes looks like safetensors, which has no magic number."""
    text = head[_LENGTH_BYTES:]  # White space may come first, and may fill all that is in sight.
    return head[4:_LENGTH_BYTES] == bytes(4) and bool(text) and text.lstrip(b" \t\r\n")[:1] in (b"{", b"")


def read(file: BinaryIO) -> Checkpoint:
    """The lazy tensors of a seekable file, in the order of its header."""
    header = _read_header(file)
    reader = RandomReader(file)
    if damage := _wrong_size(header, reader.size):
        raise CorruptDataError(damage)
    spans = {entry.name: entry.span() for entry in header.entries}
    tensors = {name: FileTensor(reader, span.start, span.dtype, span.shape) for name, span in spans.items()}
    return Checkpoint("safetensors", tensors, header.metadata)


def locate(file: BinaryIO) -> Located:
    header = _read_header(file)
    spans = [entry.span() for entry in header.entries if entry.dtype is not None]
    damage = _wrong_size(header, file.seek(0, io.SEEK_END))
    return Located(spans, header.metadata, len(spans) == len(header.entries) and not damage, damage)


def _wrong_size(header: _Header, size: int) -> str | None:
    if size == header.file_size:
        return None
    cut = "it is cut short: " if size < header.file_size else ""
    return f"{cut}the safetensors header describes a file of {header.file_size:,} bytes, but it has {size:,}"


def write(file: BinaryIO, tensors: Mapping[str, Source], metadata: Mapping[str, Any] | None = None) -> None:
    """Write to a file or a pipe. The format holds only strings as metadata, so other values become JSON text."""
    fields: dict[str, Any] = {}
    if metadata:
        fields[_METADATA] = {key: v if isinstance(v, str) else json.dumps(v) for key, v in metadata.items()}
    fields |= {name: _describe(name, source) for name, source in tensors.items()}
    order, position = _aligned_order(tensors), 0
    for name in order:
        start, position = position, position + lazy.nbytes(tensors[name])
        fields[name]["data_offsets"] = (start, position)
    try:
        text = json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()
    except UnicodeEncodeError as error:
        raise TensorzipError("safetensors cannot hold metadata that is not valid Unicode") from error
    text += b" " * (-len(text) % 8)
    limits.check(len(text), _MAX_HEADER_BYTES, "bytes in the safetensors header")
    file.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
    for name in order:
        for piece in lazy.pieces(tensors[name]):
            file.write(dtypes.as_bytes(dtypes.little_endian(piece)).data)


def _describe(name: str, source: Source) -> dict[str, Any]:
    if name == _METADATA or not model.is_unicode(name):
        raise TensorzipError(f"safetensors cannot hold a tensor named {name!r}; rename it, or use .tzip")
    if packing := dtypes.packing(source.dtype):
        element, block = packing
        blocks = (1,) * (len(block) - len(source.shape)) + tuple(source.shape)
        shape = (*blocks[: -len(block)], *map(operator.mul, blocks[-len(block) :], block))
        if _in_blocks(element, shape) == (source.dtype, blocks):
            return {"dtype": _PACKED_CODES[element], "shape": shape}
    text = dtypes.to_text(source.dtype)
    code = _CODES.get(text.replace(">", "<")) or _CODES.get(text.removeprefix(">"))
    if code is None:
        raise TensorzipError(
            f"tensor {name!r} has dtype {dtypes.display_name(source.dtype)}, which safetensors lacks; use .tzip"
        )
    return {"dtype": code, "shape": source.shape}


def _in_blocks(element: str, shape: tuple[int, ...]) -> tuple[DType, tuple[int, ...]] | None:
    """Floats that share bytes, as an array of the shortest runs that fill whole ones; or None if there are none."""
    lacking = 8 // math.gcd(8, dtypes.PACKED_BITS[element])
    for axis in reversed(range(len(shape))):
        if shape[axis] % lacking == 0:
            rest = shape[axis + 1 :]
            return dtypes.packed(element, (lacking, *rest)), (*shape[:axis], shape[axis] // lacking, *[1] * len(rest))
        lacking //= math.gcd(lacking, shape[axis])
    return None


def _aligned_order(tensors: Mapping[str, Source]) -> list[str]:
    """Readers map tensors in place and the format forbids padding, so the widest go first if any would be askew."""
    starts = itertools.accumulate(map(lazy.nbytes, tensors.values()), initial=0)
    alignments = {name: math.gcd(source.dtype.itemsize, 8) for name, source in tensors.items()}
    if any(map(operator.mod, starts, alignments.values())):
        return sorted(tensors, key=lambda name: -alignments[name])
    return list(tensors)


def _read_header(file: BinaryIO) -> _Header:
    file.seek(0)
    length = int.from_bytes(_read_exactly(file, _LENGTH_BYTES), "little")
    if length > _MAX_HEADER_BYTES:
        raise LimitError(f"the safetensors header claims {length:,} bytes; the limit is {_MAX_HEADER_BYTES:,}")
    fields = _parse_json(_read_exactly(file, length))
    metadata = fields.pop(_METADATA, None)
    if metadata is None:
        metadata = {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise CorruptDataError("safetensors metadata must map strings to strings")

    position = _LENGTH_BYTES + length
    entries = [_parse_entry(name, value, position) for name, value in fields.items()]
    for entry in sorted(entries):
        if entry.start != position:
            fault = "overlaps the one before it" if entry.start < position else "has a gap before it"
            raise CorruptDataError(f"tensor {entry.name!r} {fault}")
        position = entry.stop
    return _Header(entries, metadata, position)


def _read_exactly(file: BinaryIO, size: int) -> bytes:
    data = file.read(size)
    if len(data) != size:
        raise CorruptDataError("it is cut short: the file ends inside its safetensors header")
    return data


def _parse_json(text: bytes) -> dict[str, Any]:
    try:
        fields = limits.parse_json(text.decode(), "the safetensors header", object_pairs_hook=_without_duplicates)
    except ValueError as error:
        raise CorruptDataError(f"the safetensors header is not valid JSON: {error}") from error
    if not isinstance(fields, dict):
        raise CorruptDataError("the safetensors header is not a JSON object")
    return fields


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"{key!r} appears twice")
        fields[key] = value
    return fields


def _parse_entry(name: str, fields: object, data_start: int) -> _Entry:
    match fields:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [start, stop]}:
            if not all(type(n) is int and 0 <= n < 2**64 for n in (*shape, start, stop)):
                raise CorruptDataError(f"tensor {name!r} has a size or an offset that is not a 64-bit natural number")
        case _:
            raise CorruptDataError(f"tensor {name!r} needs a dtype, a shape and two data_offsets")
    dtype, sizes = dtypes.from_text(_DTYPES[code]) if code in _DTYPES else None, tuple(shape)
    if code in _PACKED:
        check_dimensions(len(sizes))
        if not (blocks := _in_blocks(_PACKED[code], sizes)):
            raise CorruptDataError(f"tensor {name!r} of dtype {code} and shape {shape} does not fill whole bytes")
        dtype, sizes = blocks
    if dtype is not None:
        if not fits_an_array(sizes, dtype.itemsize):
            raise LimitError(f"tensor {name!r} has a shape too large for an array")
        if (needed := math.prod(sizes) * dtype.itemsize) != stop - start:
            raise CorruptDataError(f"tensor {name!r} needs {needed:,} bytes, but its offsets span {stop - start:,}")
    return _Entry(data_start + start, data_start + stop, name, code, dtype, sizes)

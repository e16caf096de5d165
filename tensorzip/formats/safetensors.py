"""A strict reader of safetensors files, bfloat16 and float8 included.

A file is the header's length as a little-endian uint64, a JSON header, and then the tensors with no gaps.
"""

import io
import json
import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tensorzip import dtypes
from tensorzip.errors import CorruptDataError, LimitError, TensorzipError

_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # as in the reference implementation
_MAX_DIMENSIONS = 64  # as in NumPy

_DTYPES = {
    "BOOL": "|b1",
    **{f"U{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"I{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    "C64": "<c8",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


@dataclass(frozen=True)
class Entry:
    """What a tensor is, and where its bytes lie, counted from the start of the file."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    start: int
    stop: int


@dataclass(frozen=True)
class Header:
    """A checked header. The entries are in the order of their data."""

    entries: dict[str, Entry]
    metadata: dict[str, str]
    file_size: int


class Reader(Mapping[str, NDArray[Any]]):
    """The tensors of a seekable file, each read into a new array when it is asked for."""

    def __init__(self, file: BinaryIO) -> None:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        self._file = file
        self.header = read_header(file)
        if size != self.header.file_size:
            raise CorruptDataError(
                f"the safetensors header describes a file of {self.header.file_size:,} bytes, but it has {size:,}"
            )

    def __getitem__(self, name: str) -> NDArray[Any]:
        entry = self.header.entries[name]
        data = np.empty(entry.stop - entry.start, np.uint8)
        self._file.seek(entry.start)
        if self._file.readinto(data) != data.size:  # type: ignore[attr-defined]
            raise CorruptDataError(f"the file ends inside tensor {name!r}")
        return data.view(entry.dtype).reshape(entry.shape)

    def __contains__(self, name: object) -> bool:
        return name in self.header.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.header.entries)

    def __len__(self) -> int:
        return len(self.header.entries)


def matches(head: bytes) -> bool:
    """Whether a file that starts with these bytes looks like safetensors, which has no magic number."""
    return head[4:9] == b"\0\0\0\0{"


def read_header(file: BinaryIO) -> Header:
    """Read and check the header, leaving `file` at the first tensor. It never seeks, so a pipe will do."""
    length = int.from_bytes(_read_exactly(file, _LENGTH_BYTES), "little")
    if length > _MAX_HEADER_BYTES:
        raise LimitError(f"the safetensors header claims {length:,} bytes; the limit is {_MAX_HEADER_BYTES:,}")
    fields = _parse_json(_read_exactly(file, length))
    metadata = fields.pop("__metadata__", None)
    if metadata is None:
        metadata = {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise CorruptDataError("safetensors metadata must map strings to strings")

    position = _LENGTH_BYTES + length
    listed = [(name, _parse_entry(name, value, position)) for name, value in fields.items()]
    entries = dict(sorted(listed, key=lambda item: (item[1].start, item[1].stop)))
    for name, entry in entries.items():
        if entry.start != position:
            fault = "overlaps the one before it" if entry.start < position else "has a gap before it"
            raise CorruptDataError(f"tensor {name!r} {fault}")
        position = entry.stop
    return Header(entries, metadata, position)


def _read_exactly(file: BinaryIO, size: int) -> bytes:
    data = file.read(size)
    if len(data) != size:
        raise CorruptDataError("the file ends inside its safetensors header")
    return data


def _parse_json(text: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(text.decode(), object_pairs_hook=_without_duplicates)
    except (ValueError, RecursionError) as error:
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


def _parse_entry(name: str, fields: object, data_start: int) -> Entry:
    match fields:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [start, stop]}:
            if not all(type(n) is int and 0 <= n < 2**64 for n in (*shape, start, stop)):
                raise CorruptDataError(f"tensor {name!r} has a size or an offset that is not a 64-bit natural number")
        case _:
            raise CorruptDataError(f"tensor {name!r} needs a dtype, a shape and two data_offsets")
    if code not in _DTYPES:
        raise TensorzipError(f"tensor {name!r} has the unsupported dtype {code!r}")
    dtype = dtypes.from_text(_DTYPES[code])
    # NumPy holds even an empty array to the product of its other sizes.
    if len(shape) > _MAX_DIMENSIONS or math.prod(filter(None, shape)) * dtype.itemsize > sys.maxsize:
        raise LimitError(f"tensor {name!r} has a shape too large for an array")
    if (needed := math.prod(shape) * dtype.itemsize) != stop - start:
        raise CorruptDataError(f"tensor {name!r} needs {needed:,} bytes, but its offsets span {stop - start:,}")
    return Entry(dtype, tuple(shape), data_start + start, data_start + stop)

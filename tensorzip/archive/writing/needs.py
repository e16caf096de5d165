"""What a file in a searched folder needs, even if it is damaged or packed."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tensorzip.archive.deltas.bases import Base
from tensorzip.archive.format.index import SUFFIX
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.reading import inputs
from tensorzip.archive.reading.inputs import Opener
from tensorzip.common import float_modes
from tensorzip.errors import TensorzipError
from tensorzip.io.identity import OpenFiles
from tensorzip.io.ranges import RandomReader
from tensorzip.io.urls import Url
from tensorzip.tensor import decoding
from tensorzip.tensor.frame import ARCHIVE_MAGIC


class Needs(NamedTuple):
    is_archive: bool
    base_path: str | None = None


def starts_as_archive(file: BinaryIO) -> bool:
    return file.read(len(ARCHIVE_MAGIC)) == ARCHIVE_MAGIC


def may_be_archive(file: BinaryIO, name: str) -> bool:
    """One that has lost its start is known only by its name."""
    return name.endswith(SUFFIX) or starts_as_archive(file)


def of(file: BinaryIO, name: str) -> Needs:
    if not may_be_archive(file, name):
        return Needs(False)
    with suppress(TensorzipError):
        return Needs(True, inputs.innermost(file).index.base_path)
    from tensorzip.archive.salvaging import inventory

    with suppress(TensorzipError):
        return Needs(True, inventory.of(RandomReader(file)).properties.base_path)
    return Needs(True)


def of_path(path: Path) -> Needs:
    with suppress(OSError), path.open("rb", 0) as file:
        return of(file, path.name)
    return Needs(False)


@float_modes.standard
def may_take_values(delta: Path | Url, file: Path | Url) -> bool:
    """Whether a folder's delta uses this one file of it, which the digests tell without the rest of the folder."""
    with OpenFiles() as stack:
        options, reader = Options(backend="cpu"), None
        with suppress(TensorzipError):
            reader = Opener(stack, options).open_archive(delta)
        if reader is None or reader.index.base is None:  # Damaged or packed, so it cannot be asked.
            return True
        with suppress(TensorzipError):
            if base := Opener(stack, options, file).base:
                return any(_decodes_against(base, reader, number) for number in range(len(reader.index.frames)))
    return False


def _decodes_against(base: Base, reader: Reader, number: int) -> bool:
    record = reader.index.frames[number]
    if record.base is None or not any(record.digests):
        return False
    parts = record.base.split("/")  # A folder may put the file's path in front of a tensor's name.
    for name in filter(base.tensors.__contains__, ("/".join(parts[start:]) for start in range(len(parts)))):
        with suppress(TensorzipError):
            reader.base = replace(base, tensors={record.base: base.tensors[name]})
            decoding.check(reader.frame(number), None)
            return True
    return False

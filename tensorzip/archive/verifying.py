"""Checking that an archive can be read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from tensorzip.archive.deltas import bases
from tensorzip.archive.format import layout
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.packed import PackedReader
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.reading import inputs
from tensorzip.archive.reading.inputs import Opener
from tensorzip.common import limits, memory
from tensorzip.errors import CorruptDataError
from tensorzip.formats import detect
from tensorzip.io import views
from tensorzip.io.identity import OpenFiles
from tensorzip.io.streams import File
from tensorzip.io.urls import Url
from tensorzip.tensor import decoding


class Verdict(NamedTuple):
    faults: dict[str, str]  # By the name of each damaged tensor, or of a packed file that was not whole.
    missing_base: str | None  # Why a delta was checked without it, and cannot be loaded.


def verify(file: File, *, base: Any = None, max_bytes: int | None = None, threads: int | None = None) -> Verdict:
    """Decode everything, and keep nothing. A damaged index raises."""
    with OpenFiles() as stack:
        opener = Opener(stack, Options(threads=threads, max_bytes=max_bytes), base, file)
        return _verify(opener, opener.open_archive(file), inputs.path_behind(file), 0)


def _verify(opener: Opener, reader: Reader, path: Path | Url | None, depth: int) -> Verdict:
    for page in reader.layout.pages:  # Only a writer needs these, so no load checks them.
        layout.read_hashes(reader.file, page)
    try:
        opener.follow_bases(reader, path)
    except bases.MissingBaseError as error:
        return Verdict(_damaged(reader), str(error))
    if (damaged := _damaged(reader)) or reader.index.names_all:
        return Verdict(damaged, None)
    for label, file_in_it in _packed_files(reader):
        if reader.index.folder is None and detect.is_ours(file_in_it):  # `load` reads on into it.
            limits.check(depth + 1, inputs.MAX_NESTING, "archives inside each other")
            return _verify(opener, opener.open_archive(file_in_it), path, depth + 1)
        if damage := detect.locate(file_in_it).damage:
            damaged[label] = f"`decompress` restores it as it was given, but it cannot be loaded: {damage}"
    return Verdict(damaged, None)


def _damaged(reader: Reader) -> dict[str, str]:
    faults, claimed, max_bytes = {}, 0, reader.options.max_bytes
    for number in range(len(reader.index.frames)):
        try:
            stored = reader.frame(number)
            if max_bytes is not None:  # Nothing is kept, so the machine's memory is no limit.
                memory.check_claim(claimed := claimed + stored.header.nbytes, max_bytes)
            decoding.check(stored, reader.options.threads)
        except CorruptDataError as error:
            faults[number] = str(error)
    damaged = {name: faults[entry.frame] for name, entry in reader.index.tensors.items() if entry.frame in faults}
    unnamed = faults.keys() - {entry.frame for entry in reader.index.tensors.values()}
    paths = {number: repr(member.path) for member in reader.index.folder or () for number in member.frames or ()}
    return damaged | {f"(part {n} of {paths.get(n, 'the file')})": faults[n] for n in sorted(unnamed)}


def _packed_files(reader: Reader) -> Iterator[tuple[str, BinaryIO]]:
    """Those that `load` would look into."""
    members = {f"({member.path!r})": member for member in reader.index.folder or () if member.has_tensors}
    for label, member in members.items() if reader.index.folder is not None else [("(the file in it)", None)]:
        yield label, views.as_file(PackedReader.of(reader, member))

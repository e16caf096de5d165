"""Checking an archive for damage."""

from contextlib import ExitStack
from typing import Any, NamedTuple

from tensorzip.common import memory
from tensorzip.errors import CorruptDataError
from tensorzip.files import inputs, links
from tensorzip.io.streams import File
from tensorzip.tensor import decoding


class Verdict(NamedTuple):
    faults: dict[str, str]  # By the name of each damaged tensor.
    missing_base: str | None  # Why a delta was checked without it.


def verify(file: File, *, base: Any = None, max_bytes: int | None = None, threads: int | None = None) -> Verdict:
    """Decode everything, and keep nothing. A damaged index raises."""
    with ExitStack() as stack:
        reader, faults = inputs.open_ours(file, stack, base, threads, max_bytes), {}
        missing_base, claimed = None, 0
        try:
            inputs.follow_bases(reader, inputs.path_behind(file), stack)
        except links.MissingBaseError as error:
            missing_base = str(error)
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
        damaged |= {f"(part {number} of {paths.get(number, 'the file')})": faults[number] for number in sorted(unnamed)}
        return Verdict(damaged, missing_base)

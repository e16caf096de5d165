"""Every write starts here: the base is opened and checked against the file, and the file gets its writer."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tensorzip.archive.deltas.bases import Base
from tensorzip.archive.format.options import Options
from tensorzip.archive.format.writer import Writer
from tensorzip.archive.reading import inputs
from tensorzip.archive.reading.inputs import Opener
from tensorzip.archive.writing import local_listings, outputs, standalone
from tensorzip.common import dtypes, lazy
from tensorzip.common.lazy import Source
from tensorzip.errors import TensorzipError, warn
from tensorzip.io import streams
from tensorzip.io.identity import OpenFiles, identify


def open_writer(
    file: Any, options: Options, base: Any, stack: OpenFiles, *, append: bool = False, **packing: Any
) -> Writer:
    """The file changes for good when `stack` closes without an error. `packing` has the keywords of `Writer`."""
    opened = Opener(stack, options, base).base
    is_in_chain = bool(identify([file]) & stack.ids)
    if is_in_chain and (append or not standalone.is_earlier_link(file, opened and opened.path, stack.ids)):
        raise ValueError(
            "file is the base itself, or a file that the base needs; a delta written over it could never be loaded"
        )
    if append:
        from tensorzip.archive.writing import appending

        if opened and isinstance(path := inputs.path_behind(file), Path):
            stack.callback(local_listings.announce, path.absolute())  # Once the addition has ended.
        if addition := appending.begin(file, options, opened, stack):
            return addition
    outputs.check_archive_name(file)
    if opened and _is_copy_of(file, opened):
        warn("the base is what the file held until now, so the tensors are stored whole")
        opened = None
    opened = opened and opened.for_delta_at(inputs.path_behind(file))
    draft = stack.enter_context(standalone.replacing(file, streams.for_writing(file), is_in_chain=is_in_chain))
    if append:
        appending.check_still_empty(file)
    return Writer(draft, options, opened, **packing)


def _is_copy_of(file: Any, base: Base) -> bool:
    """Whether a file holds the tensors of a base in memory, and so may be the only lasting copy of them."""
    if base.in_memory is None or not streams.path_of(file) or not identify([file]):
        return False
    with suppress(FileNotFoundError, PermissionError, TensorzipError, TypeError, ImportError), OpenFiles() as stack:
        stored, tensors = Opener(stack, Options(backend="cpu")).open_tensors(file).tensors, base.tensors
        return bool(tensors) and all(name in stored and _are_equal(stored[name], tensors[name]) for name in tensors)
    return False


def _are_equal(first: Source, second: Source) -> bool:
    if tuple(first.shape) != tuple(second.shape) or not dtypes.same(first.dtype, second.dtype):
        return False
    pairs = zip(lazy.pieces(first), lazy.pieces(second), strict=True)
    return all(np.array_equal(dtypes.as_bytes(one), dtypes.as_bytes(other)) for one, other in pairs)

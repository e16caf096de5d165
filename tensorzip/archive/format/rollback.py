"""Mending an archive after a tensor has failed part way."""

import functools
import io
import itertools
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tensorzip.archive.format.frame_writer import FrameWriter
from tensorzip.archive.format.index import FrameRecord, Index
from tensorzip.errors import TensorzipError
from tensorzip.tensor.encoding import Encoder


class Attempt(NamedTuple):
    """A tensor that has been begun, and the state of the archive before it."""

    name: str | None
    encoder: Encoder
    frames: int
    offset: int


def roll_back(attempt: Attempt, out: FrameWriter, index: Index) -> None:
    if attempt.name in index.tensors:
        return
    frames = index.frames
    if out.offset == attempt.offset or _truncate(out, attempt.offset):
        del frames[attempt.frames :]
        out.offset, out.last_written = attempt.offset, frames[-1] if frames else FrameRecord()
        if frames:
            frames[-1].label_bytes -= max(frames[-1].end - attempt.offset, 0)
    elif out.offset == frames[-1].end:
        _pad(out, frames[-1], attempt.encoder)
    else:
        raise TensorzipError(
            f"writing {attempt.name!r} failed part way, and this stream cannot be rewound to mend the archive"
        )


def _truncate(out: FrameWriter, offset: int) -> bool:
    """Only a file that ends with what we wrote. Some, such as a gzip file, can tell but not seek."""
    file, origin = out.file, out.origin
    if origin is None:
        return False
    file.flush()
    with suppress(OSError, ValueError):
        here = file.tell()
        if offset <= file.seek(0, io.SEEK_END) - origin <= out.offset:
            file.truncate(origin + offset)
            file.seek(origin + offset)
            return True
        file.seek(here)
    return False


def _pad(out: FrameWriter, record: FrameRecord, encoder: Encoder) -> None:
    """Finish with zeros a frame that cannot be taken back. No name will refer to it."""
    header, written = encoder.header, max(len(record.sizes) - 1, 0)
    record.digests[written:] = [None] * len(record.digests[written:])
    zeros = functools.cache(lambda shape: encoder.encode(np.zeros(shape, header.dtype)))
    tasks = out.tasks(record, header, lambda number, region: zeros(header.shape_of_chunk(number)), {})
    for task in itertools.islice(tasks, len(record.sizes), None):
        task()()

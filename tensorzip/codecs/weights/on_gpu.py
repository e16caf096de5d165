"""Decoding the planes and exponents codecs on a GPU, which checks and parses the chunks too."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from zlib_ng import zlib_ng

from tensorzip import backend as backends
from tensorzip.backend.gpu import Gpu, Resident, stage
from tensorzip.codecs.weights import exponents, planes
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array

WIDTHS = {
    planes.PLANES.number: (1, 2, 4, 8),
    exponents.EXPONENTS.number: (2, 4),
}  # Of the words that each codec's kernels take.


class Staged(NamedTuple):
    """A chunk among the bytes of a batch. See `cuda_chunks`."""

    codec: int
    width: int
    start: int
    data: int
    end: int
    seed: int
    words: int
    address: int  # Of its first word, in the GPU's memory.


class Batch:
    """Chunks, of any tensors, on their way: one copy, and a few launches for each codec and width among them."""

    def __init__(self, gpu: Gpu, on: stage.Stage, stored: Array, chunks: Sequence[Staged], owner: Resident) -> None:
        """`stored` and the stage are in use until `refused` returns. `owner` is any of the arrays to be filled."""
        from tensorzip.codecs.weights.cuda import crc
        from tensorzip.codecs.weights.cuda import exponents as cuda_exponents
        from tensorzip.codecs.weights.cuda import planes as cuda_planes

        self._gpu, self._stage, self._chunks = gpu, on, sorted(chunks)
        rows: list[tuple[int, ...]] = []
        groups = []
        for (codec, width), members in itertools.groupby(self._chunks, lambda chunk: chunk[:2]):
            group = list(members)
            low = min(chunk.address for chunk in group)
            high = max(chunk.address + width * chunk.words for chunk in group)
            out = owner.span(low, high - low, dtypes.UNSIGNED[width])
            groups.append((codec, len(rows), [chunk.words for chunk in group], out))
            rows += [(*chunk[2:7], (chunk.address - low) // width, 0, 0) for chunk in group]
        self._rows = np.array(rows, np.int64)
        on.send(gpu, stored, self._rows)
        crc.check(gpu, on.source, on.table, len(rows), max(chunk.end - chunk.start for chunk in chunks))
        for codec, first, words, out in groups:
            twin = cuda_exponents if codec == exponents.EXPONENTS.number else cuda_planes
            twin.decode(gpu, on.source, on.table, first, words, out)

    def refused(self) -> list[Staged]:
        """Wait, and give the chunks that are damaged, malformed or unlike any that we write."""
        from tensorzip.codecs.weights.cuda import chunks as cuda_chunks

        self._stage.fetch(self._gpu, self._rows)
        verdicts = self._rows[:, cuda_chunks.CHECKSUM] | self._rows[:, cuda_chunks.FAULT]
        return [self._chunks[row] for row in verdicts.nonzero()[0]]


def _decodes(gpu: Gpu, codec: int, encoded: Array | None, words: Array) -> bool:
    """And whether the same bytes are refused with another starting value for their CRC."""
    if encoded is None:
        return False
    stored = np.frombuffer(encoded.tobytes() + zlib_ng.crc32(encoded, 1).to_bytes(4, "little"), np.uint8)
    out = gpu.result((2, len(words)), words.dtype)
    sound = Staged(codec, words.itemsize, 0, 0, len(encoded), 1, len(words), out.address)
    damaged = sound._replace(seed=2, address=out.address + words.nbytes)
    with stage.borrow(gpu) as on:
        refused = Batch(gpu, on, stored, [sound, damaged], out).refused()
    return refused == [damaged] and np.array_equal(out.download()[0], words)


def _agrees(gpu: Gpu) -> bool:
    """The four planes of the first words take the four modes."""
    random, count = np.random.default_rng(0), 1501
    columns = [random.integers(0, 256, count), random.integers(0, 2, count)]
    columns += [random.geometric(0.5, count), random.geometric(0.93, count) * 37]
    words = np.stack(columns, 1).astype(np.uint8).view(np.uint32).ravel()
    weights = (random.standard_normal(2051, np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return _decodes(gpu, planes.PLANES.number, planes.encode(words, 2), words) and _decodes(
        gpu, exponents.EXPONENTS.number, exponents.encode(weights, 0), weights
    )


JOB = backends.Job("weights decoding", _agrees)

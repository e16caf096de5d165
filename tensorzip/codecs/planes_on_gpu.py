"""Decoding the planes codec on a GPU. The host finds each plane in the compressed bytes, and the GPU does the rest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorzip import backend as backends
from tensorzip.backend.gpu import DeviceArray, Gpu
from tensorzip.codecs import planes
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.wire import Bytes
from tensorzip.errors import CorruptDataError
from tensorzip.kernels import cpu, cuda

BATCH_CHUNKS = 512  # Enough streams to fill a large GPU, in under a gigabyte of work space.
_LARGEST_CHUNK = 1 << 30  # Details are 32-bit.


class Located(NamedTuple):
    """A chunk, and its descriptor as `cpu.descriptor` describes it."""

    source: Array
    words: int
    rows: Array
    details: Array


def locate(data: Bytes, words: int, word: DType) -> Located | None:
    """None if the chunk is malformed, or is cut into other words than these. The CPU then deals with it."""
    source, descriptor, width = np.frombuffer(data, np.uint8), cpu.descriptor, word.itemsize
    rows, details = (
        np.zeros((width, descriptor.COLUMNS), np.int64),
        np.empty(descriptor.most_details(words, width), np.int32),
    )
    used = descriptor.describe(source, words, width, rows, details) if len(source) < _LARGEST_CHUNK else -1
    return Located(source, words, rows, details[:used]) if used >= 0 else None


class Decoder:
    """Fills an array of words from its start, with chunks that are located or already decoded."""

    def __init__(self, gpu: Gpu, out: DeviceArray) -> None:
        self._gpu, self._out, self._filled = gpu, out, 0
        self._faults = gpu.upload(np.zeros(1, np.int32))

    def append(self, chunks: Sequence[Located | Array]) -> None:
        located = []
        for chunk in chunks:
            if isinstance(chunk, Located):
                chunk.rows[:, cpu.descriptor.OUT] = self._filled
                located.append(chunk)
                self._filled += chunk.words
            else:
                self._gpu.copy(chunk, self._out[self._filled : self._filled + len(chunk)])
                self._filled += len(chunk)
        if located:
            self._decode(located)

    def _decode(self, chunks: Sequence[Located]) -> None:
        size = sum(len(chunk.source) for chunk in chunks)
        source, sent, described = self._gpu.empty(size + -size % cuda.planes.SECTOR, np.uint8), 0, 0
        for chunk in chunks:
            self._gpu.copy(chunk.source, source[sent : sent + len(chunk.source)])
            chunk.rows[:, cpu.descriptor.CHUNK] = sent
            chunk.rows[:, cpu.descriptor.DETAILS] += described
            sent, described = sent + len(chunk.source), described + len(chunk.details)
        rows, details = (
            np.concatenate([each.rows for each in chunks]),
            np.concatenate([each.details for each in chunks]),
        )
        cuda.planes.decode(self._gpu, source, rows, details, self._out, self._faults)

    def finish(self) -> None:
        if self._gpu.download(self._faults)[0]:
            raise CorruptDataError("a chunk of the planes codec is malformed")


def _agrees(gpu: Gpu) -> bool:
    """The four planes of these words take the four modes."""
    random, count = np.random.default_rng(0), 1501
    columns = [random.integers(0, 256, count), random.integers(0, 2, count)]
    columns += [random.geometric(0.5, count), random.geometric(0.93, count) * 37]
    words = dtypes.as_words(np.stack(columns, 1).astype(np.uint8).view(np.uint32))
    out, found = gpu.empty(len(words), words.dtype), locate(planes.encode(words, 2).data, len(words), words.dtype)
    decoder = Decoder(gpu, out)
    decoder.append([found] if found else [])
    decoder.finish()
    return bool(np.array_equal(gpu.download(out), words))


JOB = backends.Job("weights decoding", _agrees)

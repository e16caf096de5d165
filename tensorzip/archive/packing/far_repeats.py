"""Finding the parts of a file that repeat from one chunk to another, and so are smaller as one large chunk of zstd."""

import math
from collections.abc import Iterator

import numpy as np
import zstandard

from tensorzip.codecs.words import GOLDEN
from tensorzip.common.dtypes import Array
from tensorzip.formats.model import Span
from tensorzip.io.ranges import RandomReader
from tensorzip.tensor import compression
from tensorzip.tensor.encoding import CHUNK_BYTES

_MOST_BYTES = 16 << 20  # Of such a part, which is held in memory.
_WINDOW = 16
_SAMPLING = 16  # This many times sqrt(n) windows meet in 256 pairs if everything repeats, by the birthday effect.
_FEWEST_PAIRS, _MOST_CHUNKS = 2, 1 << 13
_MUST_SAVE = 0.03  # A large chunk is slower to read from.


def find(reader: RandomReader, start: int, stop: int, numbers: list[Span]) -> Iterator[tuple[int, int]]:
    """Where each such part starts and stops. `numbers` are the spans that would otherwise be stored as tensors."""
    if stop - start <= (_WINDOW if numbers else CHUNK_BYTES):
        return
    size = math.ceil((stop - start) / math.ceil((stop - start) / _MOST_BYTES))
    room = np.empty(size, np.uint8)
    for low in range(start, stop, size):
        reader.read_into(low, data := room[: stop - low])
        pieces = list(_pieces(data, low, within(numbers, low, low + len(data))))
        if _repeats_across(data, pieces):
            as_one = len(zstandard.compress(data.data, 3))
            if as_one < (1 - _MUST_SAVE) * sum(map(_estimated_size, pieces)):
                yield low, low + len(data)


def within(spans: list[Span], start: int, stop: int) -> Iterator[Span]:
    """The spans' whole rows between two offsets."""
    for span in spans:
        row = span.nbytes // span.shape[0]
        first, last = max(0, -((span.start - start) // row)), min(span.shape[0], (stop - span.start) // row)
        if first < last:
            yield span._replace(start=span.start + first * row, shape=(last - first, *span.shape[1:]))


def _pieces(data: Array, offset: int, numbers: Iterator[Span]) -> Iterator[Array]:
    position = 0
    for span in numbers:
        yield data[position : span.start - offset]
        yield np.ndarray(span.shape, span.dtype, data, span.start - offset)
        position = span.stop - offset
    yield data[position:]


def _repeats_across(data: Array, pieces: list[Array]) -> bool:
    """Whether sampled windows occur in more than one chunk."""
    ends = np.cumsum([min(piece.nbytes - at, CHUNK_BYTES) for piece in pieces for at in _chunk_starts(piece)])
    step = max(math.isqrt(len(data)) // _SAMPLING, 1)
    places = np.arange(0, len(data) - _WINDOW - step, step)
    places += np.random.default_rng(0).integers(step, size=len(places))
    words = np.ndarray(len(data) - 7, np.int64, data, strides=(1,))
    digests = (words[places] * GOLDEN + words[places + 8]) * GOLDEN
    # Each chunk's number takes the place of the lowest bits, so that one sort brings the pairs together.
    steps = np.diff(np.sort((digests & -_MOST_CHUNKS) | np.searchsorted(ends, places)))
    return bool(np.count_nonzero((steps > 0) & (steps < _MOST_CHUNKS)) >= _FEWEST_PAIRS)


def _chunk_starts(piece: Array) -> range:
    return range(0, piece.nbytes, CHUNK_BYTES)


def _estimated_size(piece: Array) -> float:
    """From every fourth chunk."""
    if not piece.size:
        return 0
    tried = np.array_split(piece, len(_chunk_starts(piece)))[::4]
    return sum(len(compression.compress(part, threads=1)) for part in tried) * len(piece) / sum(map(len, tried))

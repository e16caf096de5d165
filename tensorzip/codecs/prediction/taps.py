"""Prediction by fitted weights: from the samples before in a signal, and from around a word in a field or a volume."""

import functools
from typing import NamedTuple

import numpy as np

from tensorzip.codecs.prediction import linear_filter, tap_fitting
from tensorzip.codecs.tree import Encode, Fill, Node, Step, read_header, require
from tensorzip.common import dtypes, memory, wire
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes

MIN_WORDS = 4096  # Fewer do not repay the weights.
_MIN_SPAN = 256
_SIGNAL_SPAN, _PLANE_SPAN = 4096, 16384
_FOR_PLANES, _FOR_SIGNALS = 2, 8  # Near taps.
_NEAREST_FAR, _MAX_FAR = 16, 32
# Places as (planes back, rows up, columns left). Each pair's difference is a feature.
_HERE, _BEFORE = (0, 0, 1), (1, 0, 0)
_AROUND = [(0, 0, 2), (0, 1, 0), (0, 1, 1), (0, 1, -1), (0, 2, 0), (0, 1, 2), (0, 2, 1), (0, 2, 2)]
_FARTHER = [(0, 1, -2), (0, 2, -1), (0, 3, 0)]
_AROUND_BEFORE = [(1, 0, 1), (1, 1, 0), (1, 1, 1)]
_FARTHER_BEFORE = [(1, 0, -1), (1, -1, 0), (1, 1, -1), (1, 0, 2), (1, 2, 0)]
_TWO_BEFORE = [(2, 0, 1), (2, 1, 0), (2, 1, 1)]


class Stencil(NamedTuple):
    near: int
    offsets: Array  # Of the near taps, and then of the far ones.
    pairs: Array
    span: int
    north: int  # The stride of rows, or 0.


@functools.lru_cache(maxsize=256)
def stencil(planes: int, height: int, width: int, is_thorough: bool) -> Stencil:
    """For words of this shape. Signals have a height of 1."""
    area, near = height * width, _FOR_SIGNALS if height == 1 else _FOR_PLANES
    if height == 1:
        groups = [((0, 0, left), [(0, 0, left + 1)]) for left in range(1, near)]
        groups += [((1, 0, left), [(1, 0, left + 1)]) for left in range(-1 - is_thorough, 3 + 4 * is_thorough)]
        span = _SIGNAL_SPAN
    else:
        groups = [(_HERE, _AROUND + _FARTHER * is_thorough), (_BEFORE, _AROUND_BEFORE + _FARTHER_BEFORE * is_thorough)]
        groups += [((2, 0, 0), _TWO_BEFORE * is_thorough)]
        span = area * -(-MIN_WORDS // area) if area < _PLANE_SPAN else -(-area // (area // _PLANE_SPAN))

    def offset(back: int, up: int, left: int) -> int:
        found = back * area + up * width + left
        is_allowed = 0 < found <= near or _NEAREST_FAR <= found < planes * area
        return found if is_allowed and back < planes else 0

    pairs = [(offset(*place), offset(*centre)) for centre, places in groups for place in places]
    pairs = sorted((pair for pair in pairs if all(pair)), key=max)
    offsets = sorted({*range(1, near + 1)}.union(*pairs))
    numbers = np.array([offsets.index(tap) for pair in pairs for tap in pair], np.int64)
    return Stencil(near, np.array(offsets, np.int64), numbers, span, width * (height > 1))


def _fit(words: Array, taps: Stencil, span: int, batches: int) -> Array:
    rows = np.empty((-(-words.size // span), 1 + len(taps.offsets)), np.int16)
    samples = memory.array((batches * tap_fitting.BATCH_FLOATS,), np.dtype(np.float32))
    tap_fitting.fit(dtypes.as_bytes(words), words.itemsize, span, taps.offsets, taps.pairs, samples, rows)
    return rows


def saving(words: Array, taps: Stencil) -> float:
    """Bits a word, over the plain predictors."""
    row = _fit(words, taps, (words.size + 1) // 2, 2)[-1]  # The second half is in reach of more taps.
    return float(tap_fitting.saving(dtypes.as_bytes(words), words.itemsize, taps.offsets, row, 1, taps.north))


def _sums(words: Array) -> Array:
    return np.empty(_NEAREST_FAR, np.int32 if words.itemsize <= 2 else np.int64)


def predict(words: Array, taps: Stencil, batches: int, encode_child: Encode) -> Node:
    """Residuals, zigzagged. Each span is fitted to `batches` of samples."""
    rows, far = _fit(words, taps, taps.span, batches), taps.offsets[taps.near :]
    residuals = memory.array(words.shape, words.dtype)
    linear_filter.forward(words, taps.span, taps.near, far, rows, _sums(words), residuals)
    return Node(TAPS, wire.varints(taps.span, taps.near, len(far), *far.tolist()) + rows.data, encode_child(residuals))


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    (span, near, count), rest = read_header(parameters, 3)
    require(span >= _MIN_SPAN and near in (_FOR_PLANES, _FOR_SIGNALS) and count <= _MAX_FAR)
    far, rows = read_header(rest, count)
    require(all(_NEAREST_FAR <= offset < out.size for offset in far))
    require(len(rows) == 2 * (1 + near + count) * -(-out.size // span))
    fill(out)
    linear_filter.inverse(
        out, min(span, out.size), near, np.array(far, np.int64), np.frombuffer(rows, np.int16), _sums(out)
    )


TAPS = Step(33, "taps", decode, children=1)

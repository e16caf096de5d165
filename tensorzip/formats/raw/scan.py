"""Finding stretches of numbers in bytes that no reader explains. A wrong guess costs size, never data.

A probe looks at a sample. The lags at which its bytes repeat give the period, and compressing it as each likely dtype
gives the type. The most telling columns of bytes are then followed both ways, until they stop looking as they did.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensorzip.common.dtypes import Array, DType
from tensorzip.formats.model import Span
from tensorzip.formats.raw import record_length
from tensorzip.io.ranges import RandomReader

_SAMPLE, _LONG_SAMPLE = 16 << 10, 64 << 10
_SHORT_LAGS, _LONG_LAGS = 48, 320  # GGUF's longest block has 292 bytes.
_MOST_SKIPPED = 128 << 10
_MOST_WAIT = 32  # Probes that may pass between two searches for a period, where those keep failing.
_REACH = 2 << 20  # A stretch is probed again after this, since bfloat16 would pass for more of a float32's.
_SPACING = 48  # Bytes between the records that are looked at,
_PATIENCE = 48  # and how many of those may look wrong before a stretch ends.
_KINDS_KEPT = 8
# Records with more collisions, as in a program's tables, may have repeats that lie too far apart for a sample.
_REPETITIVE, _TRIAL = 0.3, 256 << 10


class _Kind(NamedTuple):
    """What one probe learned, which later ones are likely to meet again."""

    dtype: DType  # Of a whole record; a subarray if that is a row of equal numbers.
    is_smooth: bool
    columns: list[int]
    scores: Array  # For each of those and each byte: above 0 where the byte speaks for this kind.
    gain: float  # The mean score of a record.
    collisions: float

    def score(self, records: Array, step: int = 1) -> Array:
        """Of every `step`th record."""
        total = np.zeros(len(records[::step]), np.float32)
        for at, table in zip(self.columns, self.scores, strict=True):
            total += table.take(record_length.view(records[:, at], self.is_smooth)[::step])
        return total


def find(reader: RandomReader, start: int, stop: int) -> Iterator[Span]:
    """Unnamed spans between two offsets, in order."""
    last: Span | None = None
    for span in _Scanner(reader, stop).stretches(start):
        if last and _continues(last, span):
            span = _span(last.start, span.stop, np.dtype((span.dtype, span.shape[1:])))
        elif last:
            yield last
        last = span
    if last:
        yield last


def _continues(last: Span, span: Span) -> bool:
    is_alike = (last.dtype, last.shape[1:]) == (span.dtype, span.shape[1:])
    gap = span.start - last.stop
    return is_alike and gap <= _LONG_SAMPLE and gap % (span.nbytes // span.shape[0]) == 0


def _span(start: int, stop: int, record: DType) -> Span:
    return Span(None, start, record.base, ((stop - start) // record.itemsize, *record.shape))


class _Scanner:
    def __init__(self, reader: RandomReader, stop: int) -> None:
        self._reader, self._stop = reader, stop
        self._kinds: deque[_Kind] = deque(maxlen=_KINDS_KEPT)
        self._failures = self._wait = 0

    def stretches(self, start: int) -> Iterator[Span]:
        position = start
        while position + _SAMPLE <= self._stop:
            if found := self._probe(position):
                kind, first = found
                size = kind.dtype.itemsize
                middle = first + _SAMPLE // 2 // size * size
                low, high = self._follow(kind, middle, start), self._follow(kind, middle, self._stop)
                if high - low >= _SAMPLE // 2:
                    if kind.collisions < _REPETITIVE or self._pays(low, high, kind.dtype):
                        yield _span(low, high, kind.dtype)
                    start = position = high
                    self._failures = self._wait = 0
                    continue
            position += min(_MOST_SKIPPED, _SAMPLE // 2 + (position - start) // 4)

    def _pays(self, low: int, high: int, record: DType) -> bool:
        size = min(high - low, _TRIAL // record.itemsize * record.itemsize)
        return record_length.pays(self._read(low, size), record)

    def _read(self, start: int, size: int) -> Array:
        self._reader.read_into(start, data := np.empty(min(size, self._stop - start), np.uint8))
        return data

    def _probe(self, position: int) -> tuple[_Kind, int] | None:
        """What lies here, and where its first whole record starts."""
        sample = self._read(position, _SAMPLE)
        if record_length.is_text_or_noise(sample):
            return None
        for kind in self._kinds:
            if (shift := _recognise(kind, sample)) is not None:
                return kind, position + shift
        if self._wait:
            self._wait -= 1
            return None
        period = record_length.find(sample, _SHORT_LAGS)
        if period is None or period > 8:  # Long records need a long sample.
            sample = self._read(position, _LONG_SAMPLE)
            period = period or record_length.find(sample, _LONG_LAGS)
        if period:
            is_smooth = record_length.is_smooth(sample, period)
            is_uniform = record_length.is_uniform(record_length.view(record_length.rows(sample, period), is_smooth))
            if is_uniform and (choice := record_length.best_dtype(sample, period, is_smooth)):
                record, shift = choice
                self._kinds.appendleft(kind := _learn(record, record_length.rows(sample[shift:], period), is_smooth))
                return kind, position + shift
        self._failures += 1
        self._wait = min(_MOST_WAIT, self._failures // 3)
        return None

    def _follow(self, kind: _Kind, origin: int, limit: int) -> int:
        """Where the records that run from `origin` towards `limit` end."""
        size, direction = kind.dtype.itemsize, 1 if limit > origin else -1
        step, most = math.ceil(_SPACING / size) | 1, min(abs(limit - origin), _REACH) // size
        done, count = 0, _LONG_SAMPLE // size
        while done < most:
            count = min(count, most - done)
            first = origin + (done if direction > 0 else -done - count) * size
            records = record_length.rows(self._read(first, count * size), size)
            totals = np.concatenate([[0], (kind.score(records, step)[::direction] - kind.gain / 3).cumsum()])
            is_lost = np.maximum.accumulate(totals) - totals > _PATIENCE * kind.gain
            is_lost[-1] |= done + count == most  # A few bytes of a header would spoil a chunk of small integers.
            if is_lost.any():
                near = max(0, int(totals[: is_lost.argmax() + 1].argmax()) - _PATIENCE) * step
                close = records[::direction][near : near + 2 * _PATIENCE * step][::direction]
                scores = kind.score(close)[::direction] - kind.gain / 3
                return origin + direction * size * (done + near + int(np.concatenate([[0], scores.cumsum()]).argmax()))
            done, count = done + count, 2 * count
        return origin


def _learn(record: DType, records: Array, is_smooth: bool) -> _Kind:
    counts = record_length.column_counts(record_length.view(records, is_smooth))
    shares, pooled = counts / len(records), (counts.sum(axis=0) + 1) / (records.size + 256)
    scores = np.log2(0.95 * shares / pooled + 0.05)
    gains = (shares * scores).sum(axis=1)
    columns = [int(at) for at in np.argsort(-gains, kind="stable")[:4] if gains[at] >= 0.6 * gains.max()]
    return _Kind(
        record,
        is_smooth,
        columns,
        scores[columns].astype(np.float32),
        gains[columns].sum(),
        record_length.collisions(counts),
    )


def _recognise(kind: _Kind, sample: Array) -> int | None:
    """Where the first record starts, if both halves of the sample are of this kind."""
    size = kind.dtype.itemsize
    counts = record_length.column_counts(record_length.view(record_length.rows(sample, size), kind.is_smooth))
    if not 0.75 < record_length.collisions(counts) / kind.collisions < 1.33:
        return None
    by_shift = sum(
        np.roll((counts * table).sum(axis=1), -at) for at, table in zip(kind.columns, kind.scores, strict=True)
    )
    shift = int(np.argmax(by_shift))
    halves = np.array_split(kind.score(record_length.rows(sample[shift:], size)), 2)
    return shift if min(half.mean() for half in halves) > 0.7 * kind.gain else None

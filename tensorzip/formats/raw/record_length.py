"""What a sample of unexplained bytes is made of: the length of its records, and their dtype."""

from collections.abc import Iterator

import numpy as np

from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array, DType
from tensorzip.tensor import compression

_GLANCE = 4096
_NOISE_COLLISIONS = 1.15 / 256
_SIGMAS = 5
_TO_BEAT = {"bfloat16": 0.93, "float32": 0.95, "float64": 0.95, "float16": 0.975}
_FLOATS = {2: ("bfloat16", "<f2", ">f2"), 4: ("<f4", ">f4"), 8: ("<f8", ">f8")}


def rows(data: Array, period: int) -> Array:
    return data[: len(data) // period * period].reshape(-1, period)


def view(records: Array, is_smooth: bool) -> Array:
    """A signal's bytes drift as it goes, but their differences from the record before do not."""
    return np.diff(records, axis=0, prepend=records[:1]) if is_smooth else records


def is_smooth(sample: Array, period: int) -> bool:
    plain, differences = (collisions(column_counts(view(rows(sample, period), each))) for each in (False, True))
    return differences > 1.1 * plain


def column_counts(records: Array) -> Array:
    """How often each byte occurs in each column."""
    period = records.shape[1]
    return np.bincount((records + np.arange(0, 256 * period, 256)).ravel(), minlength=256 * period).reshape(period, 256)


def collisions(counts: Array) -> float:
    """The chance that two bytes of a column are equal. Unlike entropy, a small sample does not bias it."""
    total = int(counts[0].sum())
    return float((counts * (counts - 1)).sum() / (len(counts) * total * (total - 1)))


def is_text_or_noise(sample: Array) -> bool:
    """Or one byte over and over. These are most files, so the test is quick."""
    glance = sample[:_GLANCE]
    if glance.min() >= ord("\t") and len(glance.tobytes().decode(errors="ignore").encode()) > _GLANCE - 8:
        return True
    return not _NOISE_COLLISIONS < collisions(np.bincount(glance)[None]) < 1


def find(sample: Array, lags: int) -> int | None:
    """The shortest period at whose multiples clearly more bytes repeat than at other lags."""
    count = len(sample) - lags
    matches = np.array([np.count_nonzero(sample[:count] == sample[lag : lag + count]) for lag in range(1, lags + 1)])
    total, excess = matches.sum(), np.zeros(lags + 1)
    for period in range(2, lags + 1):
        multiples, at_multiples = lags // period, matches[period - 1 :: period].sum()
        elsewhere = (total - at_multiples) / (lags - multiples)
        if (found := at_multiples / multiples - elsewhere) > _SIGMAS * (max(elsewhere, 1) / multiples) ** 0.5:
            excess[period] = found
    best = int(excess.argmax())
    return next((each for each in range(2, best + 1) if best % each == 0 and excess[each] >= 0.7 * excess[best]), None)


def is_uniform(records: Array) -> bool:
    """Whether its halves are alike, as they are not where one stretch ends and another begins."""
    half, period = len(records) // 2, records.shape[1]
    first, second = column_counts(records[:half]), column_counts(records[-half:])
    across = (first * second).sum() / (period * half * half)
    pooled = collisions((first + second).sum(axis=0, keepdims=True))
    return bool(across - pooled > 0.6 * (max(collisions(first), collisions(second)) - pooled))


def best_dtype(sample: Array, period: int, is_smooth: bool) -> tuple[DType, int] | None:
    """The record that compresses the sample best and where the first starts, unless plain bytes do as well."""

    def size(record: DType, shift: int) -> float:
        values = np.frombuffer(sample[shift:].tobytes(), record, len(sample) // period - 1)
        return len(compression.compress(values, threads=1))

    best, least = None, 0.99 * len(compression.compress(sample[:-period], threads=1))
    for record, shift in _candidates(sample, period, is_smooth):
        if (found := size(record, shift)) < least:
            # The likelier come first, and win a near tie: a sample is too small to repay a float's tables.
            best, least = (record, shift), _TO_BEAT.get(record.base.name, 0.995) * found
    return best


def pays(data: Array, record: DType) -> bool:
    """Whether these whole records are smaller as such than as bytes."""
    as_records, as_bytes = (compression.compress(each, threads=1) for each in (np.frombuffer(data, record), data))
    return len(as_records) < len(as_bytes)


def _candidates(sample: Array, period: int, is_smooth: bool) -> Iterator[tuple[DType, int]]:
    def row_of(dtype: DType) -> DType:
        return dtype if dtype.itemsize == period else np.dtype((dtype, (period // dtype.itemsize,)))

    middle = sample[_GLANCE:]  # The start may have the end of a header.
    widths = [width for width in (8, 4, 2) if period % width == 0]
    for width in [period] if period in widths else widths:
        for name in _FLOATS[width]:
            dtype = dtypes.resolve(dtypes.from_text(name))
            shifts = [shift for shift in range(width) if _is_likely(np.frombuffer(middle, dtype, 512, shift))]
            yield from ((row_of(dtype), shift) for shift in shifts[:3])
        # An integer's bytes grow more predictable from its low end to its high end.
        counts = column_counts(view(rows(sample, period), is_smooth).reshape(-1, width))
        peaks = np.log([collisions(column[None]) for column in counts])
        drops = np.roll(peaks, 1) - peaks
        if drops.max() > 0.5:
            yield row_of(np.dtype(f"<i{width}")), int(drops.argmax())
            yield row_of(np.dtype(f">i{width}")), int(drops.argmin())
    if period not in widths:
        yield from _fields(view(rows(sample, period), is_smooth))
        yield row_of(np.dtype(np.uint8)), 0


def _is_likely(floats: Array) -> bool:
    """Other bytes, when read as floats, are NaN or of absurd sizes."""
    with np.errstate(invalid="ignore"):
        sizes = np.abs(floats.astype(np.float64))
    sizes = sizes[sizes != 0]
    return bool(np.count_nonzero((sizes > 1e-9) & (sizes < 1e12)) > 0.985 * len(sizes))


def _fields(records: Array) -> Iterator[tuple[DType, int]]:
    """A field of bytes for each run of columns that look alike, such as a block's weights after its scale."""
    counts, total = column_counts(records).astype(np.float64), len(records)
    before = np.roll(counts, 1, axis=0)
    seen = counts + before > 0
    chi_squared = ((counts - before) ** 2 / np.maximum(counts + before, 1)).sum(axis=1)
    freedom = seen.sum(axis=1)
    starts = np.flatnonzero(chi_squared > freedom + _SIGMAS * np.sqrt(2 * freedom) + total / 8).tolist() or [0]
    lengths = np.diff(starts, append=starts[0] + len(counts)).tolist()
    first = (lengths.index(max(lengths)) + 1) % len(starts)  # So that the longest is last, as it usually is.
    lengths = lengths[first:] + lengths[:first]
    as_bytes = [np.dtype(("u1", (length,) if length > 1 else ())) for length in lengths]
    paired: list[DType] = []  # A block's scales have 16 bits.
    for field in as_bytes:
        if paired and paired[-1].itemsize == field.itemsize == 1:
            paired[-1] = np.dtype("<u2")
        else:
            paired.append(field)
    for fields in dict.fromkeys([tuple(paired), tuple(as_bytes)]):
        yield np.dtype([("", field) for field in fields]), starts[first]

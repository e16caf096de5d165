"""Timing each method on a file, and checking that it gives back the same bits, or how near it comes."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tensorzip.common.dtypes import opaque
from tensorzip.compare.inputs import Source
from tensorzip.compare.lossy import lossy_methods_for
from tensorzip.compare.methods import INPUT, Method, methods_for
from tensorzip.errors import CompressionError, TensorzipError

T = TypeVar("T")

_ROUNDS = 5
_PATIENCE = 0.25  # seconds that one cell of a file's table may take before its rounds are cut short


@dataclass(frozen=True)
class Row:
    """What one method made of some data. Speeds are megabytes (10**6) of raw data a second."""

    method: str
    raw_bytes: int
    compressed_bytes: int
    compress_seconds: float | None  # None for the input file, which came compressed
    decompress_seconds: float | None
    squared_error: int | None = None  # summed over the 8-bit samples; None for a lossless method
    max_error: float | None = None  # for a method with an error bound
    is_pointwise: bool = False  # then `max_error` is a share of a value's own magnitude

    @property
    def is_lossy(self) -> bool:
        return self.squared_error is not None or self.max_error is not None

    @property
    def psnr(self) -> float | None:
        """In dB, or None if nothing was lost."""
        return 10 * math.log10(255**2 * self.raw_bytes / self.squared_error) if self.squared_error else None

    @property
    def ratio(self) -> float:
        return self.raw_bytes / self.compressed_bytes

    @property
    def compress_speed(self) -> float | None:
        return self.compress_seconds and self.raw_bytes / self.compress_seconds / 1e6

    @property
    def decompress_speed(self) -> float | None:
        return self.decompress_seconds and self.raw_bytes / self.decompress_seconds / 1e6


@dataclass(frozen=True)
class Report:
    """The rows for a file or for the total of several, and whatever a reader needs to judge them."""

    name: str
    description: str
    threads: int
    rows: list[Row]
    notes: list[str]


def measure(
    name: str, source: Source, *, threads: int = 1, lossy: bool = False, bounds: Mapping[str, float] | None = None
) -> Report:
    """Run every method on each tensor of a file, and add up the results."""
    count = len(source.tensors)
    rows, dtypes = [], set()
    notes: list[str] = []
    bounds = bounds or {}
    if bounds and source.spared:
        notes.append("the bounded rows leave an optimizer's tensors exact, as `convert` does")
    for key, tensor in source.tensors.items():
        dtypes.add(str(tensor.dtype))
        description = f"{tensor.dtype} {tensor.shape}{' indices of a palette' * source.is_indices}"
        if tensor.nbytes == 0:
            continue
        array = np.asarray(tensor, order="C")
        its_bounds = dict.fromkeys(bounds) if key in source.spared else bounds
        methods = methods_for(array, is_image=source.is_image, threads=threads, bounds=its_bounds)
        if lossy and source.is_indices:
            notes.append("the lossy methods do not take a palette's indices")
        elif lossy:
            more, remarks = lossy_methods_for(array, is_image=source.is_image, threads=threads)
            methods += more
            notes += [remark for remark in remarks if remark not in notes]
        rows += [_run(method, array, _PATIENCE / count, "pointwise_error" in bounds) for method in methods]
    if not rows:
        raise TensorzipError("the file holds no data to compress")
    if count > 1:
        description = f"{count:,} tensors of {', '.join(sorted(dtypes))}"
    rows = _add_up(rows)
    whole = max(row.raw_bytes for row in rows)
    notes += [f"{row.method} is left out, as it cannot hold every tensor" for row in rows if row.raw_bytes < whole]
    if source.stored_bytes:
        seconds = _best_time(source.read_stored, False, _PATIENCE)[1] if source.read_stored else None
        rows.insert(1, Row(INPUT, whole, source.stored_bytes, None, seconds))
    return Report(name, description, threads, [row for row in rows if row.raw_bytes == whole], notes)


def total(reports: Sequence[Report]) -> Report:
    """The sum of several reports, over the methods that ran on all of them."""
    names = [{row.method for row in report.rows} for report in reports]
    common = set.intersection(*names)
    rows = _add_up(row for report in reports for row in report.rows if row.method in common)
    notes = sorted({note for report in reports for note in report.notes})
    if partial_methods := sorted(set.union(*names) - common):
        notes.append(f"left out, as not measured on every file: {', '.join(partial_methods)}")
    return Report("total", f"{len(reports):,} files", reports[0].threads, rows, notes)


def _run(method: Method, array: NDArray[Any], patience: float, is_pointwise: bool) -> Row:
    data, compress_seconds = _best_time(method.compress, method.warm_up, patience)
    result, decompress_seconds = _best_time(partial(method.decompress, data), method.warm_up, patience)
    is_alike = (result.dtype, result.shape) == (array.dtype, array.shape)
    is_exact = result.tobytes() == array.tobytes()
    if not is_alike or not (method.is_lossy or method.is_bounded or is_exact):
        raise CompressionError(f"{method.name} did not give back the data that it was given")
    error = int(np.square(result.astype(np.int32) - array).sum(dtype=np.int64)) if method.is_lossy else None
    max_error = None if not method.is_bounded else 0.0 if is_exact else _max_error(array, result, is_pointwise)
    seconds = compress_seconds, decompress_seconds
    return Row(method.name, array.nbytes, len(data), *seconds, error, max_error, is_pointwise and method.is_bounded)


def _max_error(array: NDArray[Any], result: NDArray[Any], is_pointwise: bool) -> float:
    """Over the values that changed, which leaves out NaNs, infinities, markers and zeros."""
    differs = opaque(array) != opaque(result)
    before, after = array[differs].astype(np.float64), result[differs].astype(np.float64)
    errors = np.abs(before - after)
    return float(np.divide(errors, np.abs(before), out=errors, where=is_pointwise & (errors != 0)).max())


def _best_time(job: Callable[[], T], warm_up: bool, patience: float) -> tuple[T, float]:
    if warm_up:
        job()
    seconds: list[float] = []
    while True:
        start = time.perf_counter()
        result = job()
        seconds.append(max(time.perf_counter() - start, 1e-9))  # a coarse clock may not have moved
        if len(seconds) == _ROUNDS or sum(seconds) > patience:
            return result, min(seconds)
        del result  # so that freeing it is not timed, and two are never held


def _add_up(rows: Iterable[Row]) -> list[Row]:
    by_method = defaultdict(list)
    for row in rows:
        by_method[row.method].append(row)
    return [
        Row(
            method,
            sum(row.raw_bytes for row in parts),
            sum(row.compressed_bytes for row in parts),
            _sum_of_all([row.compress_seconds for row in parts]),
            _sum_of_all([row.decompress_seconds for row in parts]),
            sum(row.squared_error or 0 for row in parts) if parts[0].squared_error is not None else None,
            max(row.max_error or 0.0 for row in parts) if parts[0].max_error is not None else None,
            parts[0].is_pointwise,
        )
        for method, parts in by_method.items()
    ]


def _sum_of_all(seconds: list[float | None]) -> float | None:
    return None if None in seconds else sum(filter(None, seconds))

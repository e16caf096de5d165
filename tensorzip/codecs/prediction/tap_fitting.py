"""Fitting the weights of `taps` by least squares, and estimating what they save. The estimators are our own.

A cost is the mean logarithm of a sample's errors, which follows a coder that adapts to their size. Rivals are measured
on the same sample, so a few hundred words tell them apart. One compiled loop serves every width.
"""

import numpy as np

from tensorzip.codecs.prediction import least_squares
from tensorzip.codecs.prediction.least_squares import BATCH, SIZE
from tensorzip.codecs.prediction.linear_filter import MAX_TAPS, PRECISION
from tensorzip.codecs.words import read_item, scattered
from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import Pointer, cast, fill, stack

BATCH_FLOATS = SIZE * BATCH
_SAMPLES = 384
_RIDGE = 1e-7
_MAX_WEIGHT = 500.0


@inline
def _cost(error: float, scratch: Pointer) -> float:
    """About log2(1 + 2|error|), from a float's own bits."""
    scratch[0] = 1 + 2 * abs(float(error))
    return cast(scratch, np.int32)[0] * 2.0**-23 - 127


@inline
def _median_error(here: int, west: int, north: int, northwest: int) -> int:
    return here - (west + north - min(max(northwest, min(west, north)), max(west, north)))


@kernel(data="u8", offsets="i64", pairs="i64", samples="f32", rows="i16")
def fit(
    data: Pointer, width: int, span: int, offsets: Pointer, pairs: Pointer, samples: Pointer, rows: Pointer
) -> None:
    """Fill a row of weights for each span. A feature is the difference of a pair of taps, so they add up to 1.

    Pairs are in order of their reach. `samples` is a whole number of batches.
    """
    count, solution, weights = len(data) // width, stack(SIZE, np.float32), stack(MAX_TAPS, np.int64)
    taken, values = len(samples) // SIZE, stack(MAX_TAPS, np.int64)
    for start in range(0, count, span):
        end, unknowns, reach, taps = min(start + span, count), 0, 1, 1
        while 2 * unknowns < len(pairs) and end - start >= 32:
            farther = max(offsets[pairs[2 * unknowns]], offsets[pairs[2 * unknowns + 1]])
            if farther > start + (end - start) // 3:
                break
            taps = max(taps, pairs[2 * unknowns] + 1, pairs[2 * unknowns + 1] + 1)
            unknowns, reach = unknowns + 1, max(reach, farther)
        first = max(start, reach)
        fill(solution, 0)
        for sample in range(taken if unknowns else 0):
            step = (end - first) // taken
            i = first + (scattered(sample, step) if step > 3 else sample * (end - first) // taken)
            column = samples + (sample // BATCH * BATCH_FLOATS + sample % BATCH)
            for tap in range(taps):
                values[tap] = read_item(data, i - offsets[tap], width)
            for row in range(unknowns):
                column[row * BATCH] = values[pairs[2 * row]] - values[pairs[2 * row + 1]]
            column[unknowns * BATCH] = read_item(data, i, width) - values[0]
        if unknowns:
            least_squares.fit_afresh(samples, unknowns, 3, _RIDGE, solution)
        _round(solution[:unknowns], pairs, weights[: len(offsets)], rows + start // span * (1 + len(offsets)))


@routine
def _round(solution: Pointer, pairs: Pointer, weights: Pointer, row: Pointer) -> None:
    """At the finest scale at which all fit in 16 bits."""
    for shift in range(PRECISION + 1):
        fill(weights, 0)
        weights[0], largest = 1 << (PRECISION - shift), 0
        for feature in range(len(solution)):
            is_sane = abs(solution[feature]) < _MAX_WEIGHT  # Nor is it NaN.
            weight = int(np.rint(solution[feature] * (1 << (PRECISION - shift)))) if is_sane else 0
            weights[pairs[2 * feature]] += weight
            weights[pairs[2 * feature + 1]] -= weight
        for tap in range(len(weights)):
            row[1 + tap], largest = weights[tap], max(largest, abs(weights[tap]))
        row[0] = shift
        if largest < 1 << 15:
            return


@kernel(data="u8", offsets="i64", row="i16")
def saving(data: Pointer, width: int, offsets: Pointer, row: Pointer, west: int, north: int) -> float:
    """The bits a word that one row of weights saves over the best of the plain predictors. `north` may be 0."""
    reach, scratch = west + north, stack(1, np.float32)
    for tap in range(len(offsets)):
        reach = max(reach, offsets[tap] if row[1 + tap] else 0)
    samples = min(_SAMPLES, len(data) // width - reach)
    fitted = plain = median = gradient = 0.0
    for sample in range(samples):
        i = reach + scattered(sample, (len(data) // width - reach) // samples)
        here, w, total = read_item(data, i, width), read_item(data, i - west, width), 0.0
        for tap in range(len(offsets)):
            if row[1 + tap]:
                total += row[1 + tap] * float(read_item(data, i - offsets[tap], width) - w)
        fitted += _cost(np.rint(here - w - total * (1 << row[0]) * 2.0**-PRECISION), scratch)
        n, nw = read_item(data, i - north, width), read_item(data, i - north - west, width)
        plain += _cost(here - w, scratch)
        median += _cost(_median_error(here, w, n, nw), scratch)
        gradient += _cost(here - w - n + nw, scratch)
    return ((min(plain, median, gradient) if north else plain) - fitted) / max(samples, 1)

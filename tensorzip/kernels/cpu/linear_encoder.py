"""Least-squares linear prediction of images: the encoder. See `linear_model` for the method and its source."""

import numpy as np

from tensorzip.kernels.cpu import least_squares, rans
from tensorzip.kernels.cpu import linear_model as model
from tensorzip.kernels.cpu.frequencies import normalise, write_frequencies
from tensorzip.kernels.cpu.least_squares import BATCH, SIZE
from tensorzip.kernels.cpu.linear_model import CONTEXTS, MAX_TAPS, NORTH, PRECISION, TAPS_PER_PLANE, TOKENS, WEIGHT_BITS
from tensorzip.kernels.cpu.signs import zigzag
from tensorzip.kernels.language import (
    Pointer,
    cast,
    copy,
    fill,
    inline,
    itemsize,
    kernel,
    multiply_high,
    pick,
    routine,
    shift_right,
    stack,
)

_BATCHES_FOR_VALUES, _BATCHES_FOR_ERRORS = 24, 8
_ROUNDS_FOR_VALUES, _ROUNDS_FOR_ERRORS = 6, 1
SAMPLE_FLOATS = _BATCHES_FOR_VALUES * SIZE * BATCH
_ENTRIES = CONTEXTS * TOKENS


def max_size(planes: int, area: int) -> int:
    return planes * (4 * MAX_TAPS + 3 * _ENTRIES + 4 * area + 64)


@kernel
def encode(
    planes: Pointer,
    channels: int,
    height: int,
    width: int,
    volumes: Pointer,
    samples: Pointer,
    work: Pointer,
    out: Pointer,
) -> int:
    """Return the size. `volumes` is two of uint16; `work` is an int32 for each sample of a plane and a padded row."""
    coded, sums = work[: height * width], work + height * width
    offsets, written = stack(MAX_TAPS, np.int64), 0
    for plane in range(len(planes) // (height * width)):
        taps = model.find_offsets(plane % channels, height, width, offsets)
        weights = cast(out + written, np.int16)
        weights, spreads = weights[: taps + 1], weights[taps + 1 : 2 * taps + 1]
        value = model.first_sample(volumes, plane, height, width)
        error = value + len(volumes) // 2
        _copy_in(planes + plane * height * width, height, width, value)
        _fit_values(value, height, width, offsets, samples, weights)
        _find_residuals(value, height, width, 8 * itemsize(planes), offsets, weights, sums, error, coded)
        _fit_errors(error, height, width, offsets, samples, spreads)
        _find_contexts(error, height, width, offsets, spreads, sums, coded)
        written += 4 * taps + 2
        written += _write(coded, out + written)
    return written


@inline
def _copy_in(plane: Pointer, height: int, width: int, value: Pointer) -> None:
    for y in range(height):
        row = value + y * model.pitch_of(width)
        for x in range(width):
            row[x] = plane[y * width + x]
        model.pad_row(row, y, height, width)


@inline
def _place(number: int, count: int, height: int, width: int) -> int:
    """The offset of one of `count` samples that are scattered over all but the first row."""
    y, x = divmod(
        ((number * 65536 + ((number * number * 40503) & 0xFFFF)) * ((height - 1) * width) // count) >> 16, width
    )
    return (y + 1) * model.pitch_of(width) + x


@inline
def _column(samples: Pointer, number: int) -> Pointer:
    return samples + (number // BATCH * SIZE * BATCH + number % BATCH)


@inline
def _quantise(weight: float) -> int:
    return round((min(max(weight, -3.0), 3.0) if weight == weight else 0.0) * (1 << WEIGHT_BITS))


@routine
def _fit_values(plane: Pointer, height: int, width: int, offsets: Pointer, samples: Pointer, weights: Pointer) -> None:
    """Taps count relative to their plane's level, so that a flat area is predicted exactly."""
    taps, batches = len(weights) - 1, min(_BATCHES_FOR_VALUES, height * width // BATCH + 1)
    for number in range(batches * BATCH):
        at, column = plane + _place(number, batches * BATCH, height, width), _column(samples, number)
        for first in range(0, taps, TAPS_PER_PLANE):
            for tap in range(first, first + TAPS_PER_PLANE):
                column[tap * BATCH] = at[offsets[tap]] - at[offsets[first or NORTH]]
        column[taps * BATCH] = model.median_step(at, at[-1], offsets[NORTH], model.earlier_offset(offsets, taps))
        column[(taps + 1) * BATCH] = at[0] - at[offsets[NORTH]]
    solution = stack(SIZE, np.float64)
    fill(solution, 0)
    solution[taps] = 1.0
    least_squares.fit(samples[: batches * SIZE * BATCH], taps + 1, _ROUNDS_FOR_VALUES, solution)

    weights[taps] = _quantise(solution[taps])
    for first in range(0, taps, TAPS_PER_PLANE):
        total = 0
        for tap in range(first, first + TAPS_PER_PLANE):
            weights[tap] = _quantise(solution[tap])
            total += weights[tap]
        weights[first or NORTH] += ((first == 0) << WEIGHT_BITS) - total


@routine
def _fit_errors(plane: Pointer, height: int, width: int, offsets: Pointer, samples: Pointer, spreads: Pointer) -> None:
    taps, batches = len(spreads), min(_BATCHES_FOR_ERRORS, height * width // BATCH + 1)
    for number in range(batches * BATCH):
        at, column = plane + _place(number, batches * BATCH, height, width), _column(samples, number)
        total = 0
        for tap in range(taps):
            total += at[offsets[tap]]
        scale = 1e-3 / (total / taps + 1)  # Large magnitudes count less, and no error is large enough to be reweighted.
        for tap in range(taps):
            column[tap * BATCH] = at[offsets[tap]] * scale
        column[taps * BATCH] = at[0] * scale
    solution = stack(SIZE, np.float64)
    fill(solution, 0)
    least_squares.fit(samples[: batches * SIZE * BATCH], taps, _ROUNDS_FOR_ERRORS, solution)
    for tap in range(taps):
        spreads[tap] = _quantise(max(solution[tap], 0.0))


@inline
def _sum_row(row: Pointer, y: int, width: int, offsets: Pointer, weights: Pointer, sums: Pointer) -> None:
    if y:
        model.sum_taps(row, width, offsets, weights, sums)
    else:  # With nothing above it, the first row is predicted from the west.
        for x in range(width):
            sums[x] = row[x - 1] << WEIGHT_BITS if x else 0


@routine
def _find_residuals(
    value: Pointer,
    height: int,
    width: int,
    bits: int,
    offsets: Pointer,
    weights: Pointer,
    sums: Pointer,
    error: Pointer,
    coded: Pointer,
) -> None:
    taps = len(weights) - 1
    for y in range(height):
        row, errors, residuals = value + y * model.pitch_of(width), error + y * model.pitch_of(width), coded + y * width
        _sum_row(row, y, width, offsets, weights[:taps], sums)
        median_weight, north, earlier = weights[taps] if y else 0, offsets[NORTH], model.earlier_offset(offsets, taps)
        for x in range(width):
            sums[x] += median_weight * model.median_step(row + x, row[x - 1], north, earlier)
        for x in range(width):
            predicted, mirror = model.predict(sums[x], (1 << bits) - 1)
            residuals[x] = zigzag(((row[x] - predicted) ^ mirror) - mirror, bits)
        for x in range(width):
            errors[x] = residuals[x]
        model.pad_row(errors, y, height, width)


@routine
def _find_contexts(
    error: Pointer, height: int, width: int, offsets: Pointer, spreads: Pointer, sums: Pointer, coded: Pointer
) -> None:
    """Put each residual's entry in the tables above its 16 bits."""
    for y in range(height):
        _sum_row(error + y * model.pitch_of(width), y, width, offsets, spreads, sums)
        row = coded + y * width
        for x in range(width):
            row[x] |= (model.context_of(sums[x]) * TOKENS + model.token_of(row[x])) << 16


@routine
def _write(coded: Pointer, out: Pointer) -> int:
    frequencies, starts = stack(_ENTRIES, np.int32), stack(_ENTRIES, np.int16)
    reciprocals, shifts = stack(_ENTRIES, np.int64), stack(_ENTRIES, np.uint8)
    fill(frequencies, 0)
    for i in range(len(coded)):
        frequencies[coded[i] >> 16] += 1
    used, written = 0, 8
    for context in range(CONTEXTS):
        table, start = frequencies[context * TOKENS : (context + 1) * TOKENS], 0
        for token in range(TOKENS):
            used |= (table[token] > 0) << context
        if used >> context:
            normalise(table, 1 << PRECISION)
            written += write_frequencies(table, out + written)
            for entry in range(context * TOKENS, (context + 1) * TOKENS):
                starts[entry], start = start, start + frequencies[entry]
                reciprocals[entry], shifts[entry] = rans.reciprocal(max(frequencies[entry], 1))
    cast(out, np.int64)[0] = used

    # rANS gives back the last thing first, so code backwards, from the far end of the room.
    words, at, state = cast(out + (written + 8), np.uint32), len(coded) + 1, model.LOWEST_STATE
    for i in range(len(coded) - 1, -1, -1):
        entry, bits = coded[i] >> 16, model.plain_bits(coded[i] & 0xFFFF)
        is_full = state >= frequencies[entry] << (62 - PRECISION - bits)
        words[at - 1] = state
        state, at = (pick(is_full, state >> 32, state) << bits) | (coded[i] & ((1 << bits) - 1)), at - is_full
        quotient = shift_right(multiply_high(2 * state, reciprocals[entry]), shifts[entry])
        state += starts[entry] + quotient * ((1 << PRECISION) - frequencies[entry])
    cast(out + written, np.int64)[0] = state
    copy(words + at, words, len(coded) + 1 - at)
    return written + 8 + 4 * (len(coded) + 1 - at)

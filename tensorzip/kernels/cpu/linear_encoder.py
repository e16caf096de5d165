"""The encoder of the linear image coder. See `linear_model`."""

import numpy as np

from tensorzip.kernels.cpu import least_squares
from tensorzip.kernels.cpu import linear_model as model
from tensorzip.kernels.cpu.frequencies import normalise, write_frequencies
from tensorzip.kernels.cpu.least_squares import SIZE
from tensorzip.kernels.cpu.linear_model import CONTEXTS, MAX_TAPS, NORTH, PRECISION, TAPS_PER_PLANE, TOKENS, WEIGHT_BITS
from tensorzip.kernels.cpu.signs import zigzag
from tensorzip.kernels.support.jit import inline, kernel, routine
from tensorzip.kernels.support.pointer import Pointer, cast, copy, fill, itemsize, stack

_SAMPLES_FOR_VALUES, _SAMPLES_FOR_ERRORS = 10_000, 3000
_SYSTEM = SIZE * SIZE
_COUNTS = CONTEXTS * TOKENS


def max_size(planes: int, samples: int) -> int:
    return 4 * MAX_TAPS * planes + 3 * _COUNTS + 4 * samples + 64


@kernel
def encode(
    planes: Pointer,
    channels: int,
    height: int,
    width: int,
    values: Pointer,
    errors: Pointer,
    work: Pointer,
    out: Pointer,
) -> int:
    """Return the size. `values` and `errors` are uint16 volumes; `work` is an int32 for each sample and for a padded row."""
    coded, sums = work[: len(planes)], work + len(planes)
    offsets, written = stack(MAX_TAPS, np.int64), 0
    for plane in range(len(planes) // (height * width)):
        taps = model.find_offsets(plane % channels, height, width, offsets)
        weights, spreads = cast(out + written, np.int16)[:taps], cast(out + (written + 2 * taps), np.int16)[:taps]
        written += 4 * taps
        value, error = (
            model.first_sample(values, plane, height, width),
            model.first_sample(errors, plane, height, width),
        )
        start = plane * height * width
        _copy_in(planes + start, height, width, value)
        _fit(value, height, width, offsets, True, weights)
        _find_residuals(value, height, width, 8 * itemsize(planes), offsets, weights, sums, error, coded + start)
        _fit(error, height, width, offsets, False, spreads)
        _find_contexts(error, height, width, offsets, spreads, sums, coded + start)
    return written + _write(coded, out + written)


@inline
def _copy_in(plane: Pointer, height: int, width: int, value: Pointer) -> None:
    for y in range(height):
        row = value + y * model.padded_shape(height, width)[0]
        for x in range(width):
            row[x] = plane[y * width + x]
        model.pad_row(row, y, height, width)


@routine
def _fit(plane: Pointer, height: int, width: int, offsets: Pointer, is_levelled: bool, weights: Pointer) -> None:
    """Fit the weights on a sample, trusting quiet places most, as a bit costs the same everywhere.

    If `is_levelled`, taps count relative to their plane's level, so that a flat area is predicted exactly.
    """
    system, sample, solution = stack(_SYSTEM, np.float64), stack(SIZE, np.float64), stack(SIZE, np.float64)
    fill(system, 0)
    fill(sample, 0)
    taps, pitch = len(weights), model.padded_shape(height, width)[0]
    step = height * width // (_SAMPLES_FOR_VALUES if is_levelled else _SAMPLES_FOR_ERRORS) + 1
    for number, start in enumerate(range(width, height * width - step + 1, step)):
        y, x = divmod(start + number * number % step, width)
        at, loudness = plane + (y * pitch + x), 0.0
        for first in range(0, taps, TAPS_PER_PLANE):
            level = at[offsets[first or NORTH]] if is_levelled else 0
            for tap in range(first, first + TAPS_PER_PLANE):
                sample[tap] = at[offsets[tap]] - level
                loudness += abs(sample[tap])
        sample[taps] = at[0] - at[offsets[NORTH]] * is_levelled
        least_squares.add_sample(system, sample, taps, 1 / (loudness / taps + abs(sample[taps]) / 4 + 1) ** 2)
    least_squares.solve(system, taps, solution)

    for first in range(0, taps, TAPS_PER_PLANE):
        total = 0
        for tap in range(first, first + TAPS_PER_PLANE):
            weights[tap] = round(min(max(solution[tap], -3.0), 3.0) * (1 << WEIGHT_BITS))
            total += weights[tap]
        if is_levelled:
            weights[first or NORTH] += ((first == 0) << WEIGHT_BITS) - total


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
    pitch = model.padded_shape(height, width)[0]
    for y in range(height):
        row, errors, residuals = value + y * pitch, error + y * pitch, coded + y * width
        if y:
            model.sum_taps(row, width, offsets, weights, sums)
        else:  # With nothing above it, the first row is predicted from the west.
            for x in range(width):
                sums[x] = row[x - 1] << WEIGHT_BITS if x else 0
        for x in range(width):
            predicted, mirror = model.predict(sums[x], (1 << bits) - 1)
            residuals[x] = zigzag((row[x] - predicted ^ mirror) - mirror, bits)
        for x in range(width):
            errors[x] = residuals[x]
        model.pad_row(errors, y, height, width)


@routine
def _find_contexts(
    error: Pointer, height: int, width: int, offsets: Pointer, spreads: Pointer, sums: Pointer, coded: Pointer
) -> None:
    """Put each residual's context above its 16 bits."""
    for y in range(height):
        row = error + y * model.padded_shape(height, width)[0]
        if y:
            model.sum_taps(row, width, offsets, spreads, sums)
        else:
            for x in range(width):
                sums[x] = row[x - 1] << WEIGHT_BITS if x else 0
        for x in range(width):
            coded[y * width + x] |= model.context_of(sums[x]) << 16


@routine
def _write(coded: Pointer, out: Pointer) -> int:
    frequencies, starts = stack(_COUNTS, np.int32), stack(_COUNTS, np.int32)
    fill(frequencies, 0)
    used = 0
    for i in range(len(coded)):
        frequencies[(coded[i] >> 16) * TOKENS + model.split_residual(coded[i] & 0xFFFF)[0]] += 1
        used |= 1 << (coded[i] >> 16)
    cast(out, np.int64)[0], written = used, 8
    for context in range(CONTEXTS):
        if used >> context & 1:
            table, start = frequencies[context * TOKENS : (context + 1) * TOKENS], 0
            normalise(table, 1 << PRECISION)
            written += write_frequencies(table, out + written)
            for token in range(TOKENS):
                starts[context * TOKENS + token] = start
                start += table[token]

    # rANS gives back the last thing first, so code backwards, from the far end of the room.
    words, at, state = cast(out + (written + 8), np.uint32), len(coded) + 1, model.LOWEST_STATE
    for i in range(len(coded) - 1, -1, -1):
        token, bits = model.split_residual(coded[i] & 0xFFFF)
        entry = (coded[i] >> 16) * TOKENS + token
        frequency = frequencies[entry]
        if state >> 63 - PRECISION - bits >= frequency:
            at -= 1
            words[at] = state
            state >>= 32
        state = state << bits | coded[i] & (1 << bits) - 1
        quotient = np.int64(np.uint64(state) // np.uint64(frequency))
        state += starts[entry] + quotient * ((1 << PRECISION) - frequency)
    cast(out + written, np.int64)[0] = state
    copy(words + at, words, len(coded) + 1 - at)
    return written + 8 + 4 * (len(coded) + 1 - at)

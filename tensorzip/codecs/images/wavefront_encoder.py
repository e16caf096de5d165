"""Adaptive linear prediction of images: the encoder. See `wavefront_model` for the method and its source."""

import numpy as np

from tensorzip.codecs.entropy import lane_rans
from tensorzip.codecs.entropy.lane_rans import ALPHABET, LANES, LOWEST_STATE
from tensorzip.codecs.images import wavefront_layout as layout
from tensorzip.codecs.images import wavefront_model as model
from tensorzip.codecs.images.wavefront_layout import NORTH, PITCH, ROWS, WEST
from tensorzip.codecs.images.wavefront_model import (
    DEPTH,
    ERROR_TAPS,
    FILTER_WORDS,
    KEPT,
    MAX_CONTEXTS,
    MAX_TAPS,
    PRECISION,
    TAPS,
)
from tensorzip.codecs.prediction import least_squares
from tensorzip.codecs.prediction.least_squares import BATCH, SIZE
from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import (
    Pointer,
    bit_length,
    cast,
    convert,
    fill,
    gather,
    load,
    maximum,
    reduce_max,
    reduce_or,
    splat,
    stack,
    store,
    where,
)

_SLOW_FIT, _QUICK_FIT = (24, 6), (2, 4)  # Batches of samples, and rounds.
_BATCHES_FOR_ERRORS = 8
_NORTH_TAP = 1
SAMPLE_FLOATS = _SLOW_FIT[0] * SIZE * BATCH
_ENTRIES = MAX_CONTEXTS * ALPHABET
_STEP_WORDS = 2 * ROWS  # A step's residuals, and then their entries in the table.


def max_size(planes: int, area: int) -> int:
    return planes * (4 * MAX_TAPS + 4 * area) + MAX_CONTEXTS * lane_rans.MAX_TABLE_BYTES + 16 * ROWS


@kernel(planes="u8", sheets="i16", schedule="i16", floats="f32", symbols="u16", out="u8")
def encode(
    planes: Pointer,
    channels: int,
    height: int,
    width: int,
    word_size: int,
    bits: int,
    rate: int,
    sheets: Pointer,
    schedule: Pointer,
    floats: Pointer,
    symbols: Pointer,
    out: Pointer,
) -> int:
    """Return the size. `planes` are bytes. `symbols` has two uint16 for each lane of each step of each plane."""
    area, size = height * width * word_size, len(sheets) // (1 + 2 * min(channels, DEPTH))
    taps, error_taps, table = stack(MAX_TAPS, np.int64), stack(MAX_TAPS, np.int64), stack(_ENTRIES, np.int32)
    per_plane, written, last_context = len(symbols) // (len(planes) // area), 1, 0
    fill(table, 0)
    layout.plan(height, width, schedule)
    for plane in range(len(planes) // area):
        values, depth = model.open_plane(sheets, size, plane % channels, taps, error_taps)
        source, coded = planes + plane * area, symbols[plane * per_plane : (plane + 1) * per_plane]
        if word_size == 1:
            is_relative = _copy_in(source, depth > 1, height, width, bits, values)
        else:
            is_relative = _copy_in(cast(source, np.uint16), depth > 1, height, width, bits, values)
        out[written], both = is_relative, cast(out + (written + 1), np.int16)
        weights, spreads = both[: TAPS[depth]], both[TAPS[depth] : TAPS[depth] + ERROR_TAPS[depth]]
        _fit_values(values, size, height, width, bits, taps, depth, rate, floats, weights)
        latest = layout.first_line(sheets)
        _find_residuals(values, size, width, bits, taps, depth, weights, -is_relative, rate, schedule, latest, coded)
        _fit_errors(values, size, height, width, bits, error_taps, floats, spreads)
        last_context = max(last_context, _count(values, error_taps, spreads, bits, schedule, coded, table))
        written += 1 + 2 * (len(weights) + len(spreads))
    out[0] = last_context + 1
    written += lane_rans.write_tables(table[: (last_context + 1) * ALPHABET], PRECISION, out + written)
    return written + _write(symbols, table, out + written)


@inline
def _scatter(number: int, count: int, height: int, width: int) -> tuple[int, int]:
    """One of `count` places, whose neighbours are in the same band of rows."""
    y, x = 2 + number * (height - 2) // count, (((number * 40503) & 0xFFFF) * width) >> 16
    return y - 2 if y % ROWS < 2 else y, x


@inline
def _copy_in(plane: Pointer, has_earlier: bool, height: int, width: int, bits: int, values: Pointer) -> int:
    """Return 1 if the values are relative to the plane before, which is so if that makes a sample smoother."""
    earlier, saved = plane + (-height * width if has_earlier else 0), 0
    for number in range(BATCH * has_earlier):
        y, x = _scatter(number, BATCH, height, width)
        at = y * width + max(x, 1)
        change = plane[at] - plane[at - 1]
        saved += bit_length(abs(change)) - bit_length(abs(change - earlier[at] + earlier[at - 1]))
    scale, keep, centre = model.scale_of(bits), -(saved > 0), 0 if saved > 0 else 1 << (bits - 1)
    for y in range(height):
        lane, row, under = values + layout.place(y, 0, width), plane + y * width, earlier + y * width
        for x in range(width):
            lane[x * PITCH] = (row[x] - (under[x] & keep) - centre) << scale
        if y >= 2:  # The fit needs the margins before the wave has made them.
            lane[-PITCH] = values[layout.place(y - 1, 0, width)]
            lane[-2 * PITCH] = values[layout.place(y - 2, 0, width)]
        else:
            lane[-PITCH] = lane[-2 * PITCH] = lane[0]
        lane[width * PITCH] = lane[(width - 1) * PITCH]
    return -keep


@inline
def _column(floats: Pointer, number: int) -> Pointer:
    return floats + (number // BATCH * SIZE * BATCH + number % BATCH)


@inline
def _quantise(weight: float, bits: int) -> int:
    return round((min(max(weight, -3.0), 3.0) if weight == weight else 0.0) * (1 << bits))


@inline
def _wrapped(number: int) -> int:
    return (number << 48) >> 48


@routine
def _fit_values(
    values: Pointer,
    size: int,
    height: int,
    width: int,
    bits: int,
    taps: Pointer,
    depth: int,
    rate: int,
    floats: Pointer,
    weights: Pointer,
) -> None:
    """The weights that every lane starts from. They count for more if they stay, or if samples are deep."""
    batches, rounds = _SLOW_FIT if bits > 8 or rate == 0 else _QUICK_FIT
    count, unit = min(batches, height * width // BATCH + 1) * BATCH, 1 / (1 << model.scale_of(bits))
    saved_by_north = 0
    for number in range(count):
        y, x = _scatter(number, count, height, width)
        at, column = values + layout.place(y, x, width), _column(floats, number)
        across, slope = _wrapped(at[WEST] - at[NORTH]), _wrapped(at[WEST] - at[NORTH + WEST])
        median = at[NORTH] + min(max(slope, min(across, 0)), max(across, 0))
        for back in range(depth):
            level = at[taps[TAPS[back]] - size] if back else median
            for tap in range(TAPS[back], TAPS[back + 1]):
                is_error = back > 0 and tap == TAPS[back]
                column[tap * BATCH] = _wrapped(at[taps[tap]] - (0 if is_error else level)) * unit
        column[len(weights) * BATCH] = _wrapped(at[0] - median) * unit
        saved_by_north += bit_length(abs(_wrapped(at[0] - median))) - bit_length(abs(_wrapped(at[0] - at[NORTH])))
    solution = stack(SIZE, np.float64)
    fill(solution, 0)
    from_north = saved_by_north > 0  # The fit stays near what it corrects, and a table's columns need the north.
    for number in range(count * from_north):
        column = _column(floats, number)
        column[len(weights) * BATCH] -= column[_NORTH_TAP * BATCH]
    least_squares.fit(floats[: count * SIZE], len(weights), rounds, solution)
    solution[_NORTH_TAP] += from_north
    for tap in range(len(weights)):
        weights[tap] = _quantise(solution[tap], model.WEIGHT_BITS - 3) << 3  # Coarse, so that nearly 0 or 1 is exact.


@routine
def _find_residuals(
    values: Pointer,
    size: int,
    width: int,
    bits: int,
    taps: Pointer,
    depth: int,
    weights: Pointer,
    relative: int,
    rate: int,
    schedule: Pointer,
    latest: Pointer,
    coded: Pointer,
) -> None:
    state = stack(FILTER_WORDS, np.int16)
    model.start_filter(weights, state)
    for step in range(len(coded) // _STEP_WORDS):
        line, duty = values + step * PITCH, layout.duties(schedule, step)
        under, own = load(latest + step * PITCH, ROWS) & relative, load(line, ROWS)
        model.fetch_ahead(line, size, taps, depth)
        expected = model.predict(line, size, taps, depth, state, under, bits)
        nearest, mirror = model.rounded(expected, bits)
        moved = (((convert(own + under, np.int32) >> model.scale_of(bits)) - nearest) ^ mirror) - mirror
        moved = (moved << (32 - bits)) >> (32 - bits)
        errors = model.errors_of(own + under, expected)
        store(coded + step * _STEP_WORDS, where(layout.is_busy(duty), (moved << 1) ^ (moved >> 31), 0))
        store(latest + step * PITCH, own + under)
        layout.write_line(line + size, errors, duty, step, width)
        layout.write_line(line, own, duty, step, width)
        model.learn(state, depth, errors, duty, rate, step)


@routine
def _fit_errors(
    values: Pointer, size: int, height: int, width: int, bits: int, taps: Pointer, floats: Pointer, spreads: Pointer
) -> None:
    count = min(_BATCHES_FOR_ERRORS, height * width // BATCH + 1) * BATCH
    for number in range(count):
        y, x = _scatter(number, count, height, width)
        at, column, total = values + layout.place(y, x, width), _column(floats, number), 0
        for tap in range(len(spreads)):
            total += abs(at[taps[tap]])
        # Large errors count less, and none is left large enough to be reweighted.
        weight = 1e-3 / (total / len(spreads) + 0.25 * (1 << model.scale_of(bits)))
        for tap in range(len(spreads)):
            column[tap * BATCH] = abs(at[taps[tap]]) * weight
        column[len(spreads) * BATCH] = abs(at[size]) * weight
    solution = stack(SIZE, np.float64)
    fill(solution, 0)
    least_squares.fit(floats[: count * SIZE], len(spreads), 1, solution)
    for tap in range(len(spreads)):
        spreads[tap] = _quantise(max(solution[tap], 0.0), model.SPREAD_BITS)


@routine
def _count(
    values: Pointer,
    taps: Pointer,
    spreads: Pointer,
    bits: int,
    schedule: Pointer,
    coded: Pointer,
    table: Pointer,
) -> int:
    """Put the entries in the table after each step's residuals, and count them. Return the largest context."""
    largest = splat(0, np.uint16, ROWS)
    for step in range(len(coded) // _STEP_WORDS):
        contexts = model.contexts_of(values + step * PITCH, taps, spreads, layout.duties(schedule, step), bits)
        residuals = coded + step * _STEP_WORDS
        entries = convert((contexts << 8) | lane_rans.split(convert(load(residuals, ROWS), np.int32), KEPT), np.uint16)
        store(residuals + ROWS, entries)
        largest = maximum(largest, entries)
        for lane in range(ROWS):
            table[residuals[ROWS + lane]] += 1
    return reduce_max(largest) >> 8


@routine
def _write(symbols: Pointer, table: Pointer, out: Pointer) -> int:
    states, words = stack(ROWS, np.int32), cast(out, np.uint16)
    store(states, splat(LOWEST_STATE, np.int32, ROWS))
    at = len(words)
    for start in range(len(symbols) - _STEP_WORDS, -1, -_STEP_WORDS):
        residuals, entries = symbols + start, symbols + (start + ROWS)
        if reduce_or(load(residuals, ROWS)) >> (KEPT + 1):
            for lane in range(ROWS - LANES, -1, -LANES):
                numbers = convert(load(residuals + lane, LANES), np.int32)
                count = lane_rans.raw_bits(convert(load(entries + lane, LANES), np.int32) & 0xFF, KEPT)
                state, at = lane_rans.push_bits(load(states + lane, LANES), numbers, count, words, at)
                store(states + lane, state)
        for lane in range(ROWS - LANES, -1, -LANES):
            found = gather(table, load(entries + lane, LANES))
            state, at = lane_rans.push_token(load(states + lane, LANES), found, PRECISION, words, at)
            store(states + lane, state)
    return lane_rans.finish(words, at, states, out)

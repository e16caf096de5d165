"""Adaptive linear prediction of images: the decoder. See `wavefront_model` for the method and its source."""

import numpy as np

from tensorzip.codecs.entropy import lane_rans
from tensorzip.codecs.entropy.lane_rans import LANES, MAX_RAW_BITS
from tensorzip.codecs.images import wavefront_layout as layout
from tensorzip.codecs.images import wavefront_model as model
from tensorzip.codecs.images.wavefront_layout import LAG, PITCH, ROWS
from tensorzip.codecs.images.wavefront_model import DEPTH, ERROR_TAPS, FILTER_WORDS, KEPT, MAX_TAPS, PRECISION, TAPS
from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import (
    Pointer,
    Vector,
    cast,
    convert,
    load,
    minimum,
    prefetch,
    reduce_or,
    stack,
    store,
    transpose_square,
)

_SQUARE, _TILE_WIDTH, _RUN = 8, 128, 16
_TILE_PITCH = _TILE_WIDTH + LAG * _SQUARE
_TILE_WORDS = _SQUARE * _TILE_PITCH


@kernel(source="u8", sheets="i16", schedule="i16", table="i32", planes="u8")
def decode(
    source: Pointer,
    channels: int,
    height: int,
    width: int,
    word_size: int,
    bits: int,
    rate: int,
    sheets: Pointer,
    schedule: Pointer,
    table: Pointer,
    planes: Pointer,
) -> bool:
    """Fill the bytes of `planes`, or return False if the source is malformed. `table` has room for its contexts."""
    area, size = height * width * word_size, len(sheets) // (1 + 2 * min(channels, DEPTH))
    read = 0
    for plane in range(len(planes) // area):
        depth = min(plane % channels + 1, DEPTH)
        read += 1 + 2 * (TAPS[depth] + ERROR_TAPS[depth])
    table_bytes = lane_rans.read_tables(source + read, PRECISION, table) if read < len(source) else -1
    if table_bytes < 0:
        return False
    states = stack(ROWS, np.int32)
    words, count = lane_rans.begin(source + (read + table_bytes), states)
    if count < 0:
        return False

    taps, error_taps, state = stack(MAX_TAPS, np.int64), stack(MAX_TAPS, np.int64), stack(FILTER_WORDS, np.int16)
    latest, scale, at = layout.first_line(sheets), model.scale_of(bits), 0
    layout.plan(height, width, schedule)
    for plane in range(len(planes) // area):
        values, depth = model.open_plane(sheets, size, plane % channels, taps, error_taps)
        if source[0] > (depth > 1):
            return False
        relative, weights = -source[0], cast(source + 1, np.int16)[: TAPS[depth]]
        spreads = cast(source + 1, np.int16)[TAPS[depth] : TAPS[depth] + ERROR_TAPS[depth]]
        source += 1 + 2 * (len(weights) + len(spreads))
        model.start_filter(weights, state)
        for step in range(layout.step_count(height, layout.period_of(width))):
            line, duty = values + step * PITCH, layout.duties(schedule, step)
            model.fetch_ahead(line, size, taps, depth)
            contexts = model.contexts_of(line, error_taps, spreads, duty, bits)
            prefetch(latest + (step * PITCH + model.AHEAD))
            under = load(latest + step * PITCH, ROWS) & relative
            expected = model.predict(line, size, taps, depth, state, under, bits)
            residuals, at = _read(minimum(contexts, (len(table) >> PRECISION) - 1), table, states, words, at, count)
            nearest, mirror = model.rounded(expected, bits)
            moved = ((residuals >> 1) ^ (0 - (residuals & 1)) ^ mirror) - mirror
            samples = convert(((nearest + moved) << (32 - bits)) >> (32 - bits), np.int16) << scale
            errors = model.errors_of(samples, expected)
            store(latest + step * PITCH, samples)
            layout.write_line(line + size, errors, duty, step, width)
            layout.write_line(line, samples - under, duty, step, width)
            model.learn(state, depth, errors, duty, rate, step)
        if word_size == 1:
            _copy_out(latest, height, width, bits, planes + plane * area)
        else:
            _copy_out(latest, height, width, bits, cast(planes + plane * area, np.uint16))
    return at == count and len(cast(words + count, np.uint8)) == 4 * ROWS


@inline
def _read(contexts: Vector, table: Pointer, states: Pointer, words: Pointer, at: int, count: int) -> tuple[Vector, int]:
    numbers = stack(ROWS, np.int32)
    store(numbers, contexts)
    for lane in range(0, ROWS, LANES):
        state, tokens = lane_rans.pop_token(load(states + lane, LANES), load(numbers + lane, LANES), table, PRECISION)
        state, at = lane_rans.refill(state, words, at, count)
        store(states + lane, state)
        store(numbers + lane, tokens)
    if reduce_or(load(numbers, ROWS)) >> (KEPT + 1):
        for lane in range(0, ROWS, LANES):
            tokens = load(numbers + lane, LANES)
            bits = minimum(lane_rans.raw_bits(tokens, KEPT), MAX_RAW_BITS)
            state, low = lane_rans.pop_bits(load(states + lane, LANES), bits)
            state, at = lane_rans.refill(state, words, at, count)
            store(states + lane, state)
            store(numbers + lane, lane_rans.lowest_number(tokens, bits, KEPT) | low)
    return load(numbers, ROWS), at


@inline
def _copy_out(samples: Pointer, height: int, width: int, bits: int, plane: Pointer) -> None:
    """Transposing eight lanes gives their rows, each still LAG behind the one before."""
    scale, centre, tile = model.scale_of(bits), 1 << (bits - 1), stack(_TILE_WORDS, np.int16)
    for top in range(0, height, _SQUARE):
        for left in range(0, width, _TILE_WIDTH):
            corner, columns = samples + layout.place(top, left, width), min(_TILE_WIDTH, width - left)
            for x in range(0, columns + LAG * (_SQUARE - 1), _SQUARE):
                transpose_square(corner + x * PITCH, PITCH, tile + x, _TILE_PITCH)
            for y in range(min(_SQUARE, height - top)):
                lane, row = tile + y * (_TILE_PITCH + LAG), plane + ((top + y) * width + left)
                for x in range(0, columns - _RUN + 1, _RUN):
                    store(row + x, (load(lane + x, _RUN) >> scale) + centre)
                for x in range(columns // _RUN * _RUN, columns):
                    row[x] = (lane[x] >> scale) + centre

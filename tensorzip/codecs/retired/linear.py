"""The decoder of the linear step, which predicted images by least squares. `linear_model` has the method."""

import numpy as np

from tensorzip.codecs.entropy.frequencies import read_frequencies
from tensorzip.codecs.retired import linear_model
from tensorzip.codecs.retired.linear_model import CONTEXTS, MAX_TAPS, NORTH, PRECISION, SERIAL_TAPS, TOKENS, WEIGHT_BITS
from tensorzip.codecs.tree import Fill, Step, read_header, require
from tensorzip.codecs.words import unzigzag
from tensorzip.common import memory
from tensorzip.common.dtypes import UNSIGNED, Array
from tensorzip.common.wire import Bytes
from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import Pointer, cast, fill, itemsize, stack

# Smaller planes would be mostly margin, which a forged chunk could use to claim far more memory than its size.
_MIN_LINEAR_SIDE = 8
_ROW_SLACK = 32  # The linear coder's sums go on to the end of a vector.
_INT32 = np.dtype(np.int32)
_OWNER_BYTES = CONTEXTS << PRECISION
TABLE_BYTES = _OWNER_BYTES + 4 * CONTEXTS * TOKENS


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    """A leaf that `wavefront` has replaced, so it is only read."""
    (channels, height, width), rest = read_header(parameters, 3)
    require(channels and min(height, width) >= _MIN_LINEAR_SIDE and out.itemsize <= 2)
    require(out.size % (channels * height * width) == 0)
    volumes = memory.array((2, linear_model.volume_size(out.size // (height * width), height, width)), UNSIGNED[2])
    sums = np.empty(2 * (width + _ROW_SLACK), _INT32)
    source, tables = np.frombuffer(rest, np.uint8), memory.buffer(TABLE_BYTES)
    require(_decode(source, channels, height, width, volumes, sums, tables, out))


LINEAR = Step(17, "linear", decode)


@kernel(source="u8", volumes="u16", sums="i32", tables="u8", planes="u8 u16")
def _decode(
    source: Pointer,
    channels: int,
    height: int,
    width: int,
    volumes: Pointer,
    sums: Pointer,
    tables: Pointer,
    planes: Pointer,
) -> bool:
    """Fill `planes`, or return False if the source is malformed. `sums` is an int32 for each of two padded rows."""
    offsets, spread_sums = stack(MAX_TAPS, np.int64), sums + len(sums) // 2
    for plane in range(len(planes) // (height * width)):
        taps = linear_model.find_offsets(plane % channels, height, width, offsets)
        read = _read_tables(source, 4 * taps + 2, tables)
        if read + 8 > len(source):
            return False
        weights, spreads = cast(source, np.int16), cast(source, np.int16) + (taps + 1)
        state, words = cast(source + read, np.int64)[0], cast(source + (read + 8), np.uint32)
        if state < 0:
            return False
        for y in range(height):
            row = linear_model.first_sample(volumes, plane, height, width) + y * linear_model.pitch_of(width)
            errors = row + len(volumes) // 2
            if y:
                linear_model.sum_taps(row, width, offsets + SERIAL_TAPS, weights[SERIAL_TAPS:taps], sums)
                linear_model.sum_taps(errors, width, offsets + SERIAL_TAPS, spreads[SERIAL_TAPS:taps], spread_sums)
                value_weights, error_weights = (weights[0], weights[1], weights[taps]), (spreads[0], spreads[1])
            else:  # With nothing above it, the first row is predicted from the west.
                fill(sums, 0)
                row[-1] = errors[-1] = 0
                value_weights, error_weights = (1 << WEIGHT_BITS, 0, 0), (1 << WEIGHT_BITS, 0)
            state, words = _read_residuals(state, words, tables, spread_sums, error_weights, errors[:width])
            near = offsets[NORTH], linear_model.earlier_offset(offsets, taps)
            _add_predictions(errors, sums, value_weights, near, (1 << (8 * itemsize(planes))) - 1, row[:width])
            linear_model.pad_row(row, y, height, width)
            linear_model.pad_row(errors, y, height, width)
            for x in range(width):
                planes[(plane * height + y) * width + x] = row[x]
        source = cast(words, np.uint8)
        if state != linear_model.LOWEST_STATE:
            return False
    return len(source) == 0


@routine
def _read_tables(source: Pointer, read: int, tables: Pointer) -> int:
    """Return the offset after the tables, which is at or past the source's end if they are malformed."""
    if read + 8 > len(source):
        return read
    used, read = cast(source + read, np.int64)[0], read + 8
    for context in range(CONTEXTS):
        owners, start = tables + (context << PRECISION), 0
        entries = cast(tables + _OWNER_BYTES, np.int32)[context * TOKENS : (context + 1) * TOKENS]
        fill(entries, 0)
        entries[0] = 1 << PRECISION
        if (used >> context) & 1:
            size = read_frequencies(source + read, 1 << PRECISION, entries)
            if size < 0:
                return len(source)
            read += size
        for token in range(TOKENS):
            frequency = entries[token]
            fill(owners[start : start + frequency], token)
            entries[token], start = (frequency << 16) | start, start + frequency
    return read


@inline
def _read_residuals(
    state: int, words: Pointer, tables: Pointer, sums: Pointer, weights: tuple[int, int], errors: Pointer
) -> tuple[int, Pointer]:
    entries, west, far_west = cast(tables + _OWNER_BYTES, np.int32), errors[-1], errors[-2]
    for x in range(len(errors)):
        context = linear_model.context_of(sums[x] + weights[1] * far_west + weights[0] * west)
        slot = state & ((1 << PRECISION) - 1)
        residual = tables[(context << PRECISION) | slot]
        entry = entries[context * TOKENS + residual]
        state = (entry >> 16) * (state >> PRECISION) + slot - (entry & 0xFFFF)
        if residual >= linear_model.DIRECT_TOKENS:
            bits = (residual - linear_model.DIRECT_TOKENS) // 4 + 3
            residual = ((4 + residual % 4) << bits) | (state & ((1 << bits) - 1))
            state >>= bits
        if state < linear_model.LOWEST_STATE:
            state = (state << 32) | (words[0] if len(words) > 0 else 0)
            words += 1
        errors[x], west, far_west = residual, residual, west
    return state, words


@inline
def _add_predictions(
    errors: Pointer, sums: Pointer, weights: tuple[int, int, int], near: tuple[int, int], top: int, row: Pointer
) -> None:
    west, far_west = row[-1], row[-2]
    for x in range(len(row)):
        step = linear_model.median_step(row + x, west, near[0], near[1])
        predicted, mirror = linear_model.predict(
            sums[x] + weights[1] * far_west + weights[0] * west + weights[2] * step, top
        )
        west, far_west = (predicted + (unzigzag(errors[x]) ^ mirror) - mirror) & top, west
        row[x] = west

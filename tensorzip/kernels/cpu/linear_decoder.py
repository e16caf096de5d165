"""The decoder of the linear image coder. See `linear_model`."""

import numpy as np

from tensorzip.kernels.cpu import linear_model as model
from tensorzip.kernels.cpu.frequencies import read_frequencies
from tensorzip.kernels.cpu.linear_model import (
    CONTEXTS,
    DIRECT_TOKENS,
    MAX_TAPS,
    PRECISION,
    SERIAL_TAPS,
    TAPS_PER_PLANE,
    TOKENS,
    WEIGHT_BITS,
)
from tensorzip.kernels.cpu.signs import unzigzag
from tensorzip.kernels.support.jit import kernel, routine
from tensorzip.kernels.support.pointer import Pointer, cast, fill, itemsize, stack

OWNER_BYTES = CONTEXTS << PRECISION
_ENTRIES = CONTEXTS * TOKENS


@kernel
def decode(
    source: Pointer,
    channels: int,
    height: int,
    width: int,
    values: Pointer,
    errors: Pointer,
    sums: Pointer,
    owners: Pointer,
    planes: Pointer,
) -> bool:
    """Fill `planes`, or return False if the source is malformed. `sums` is an int32 for each of two padded rows."""
    count, read = len(planes) // (height * width), 0
    for plane in range(count):
        read += 4 * TAPS_PER_PLANE * (1 + min(plane % channels, 2))
    entries = stack(_ENTRIES, np.int32)
    read = _read_tables(source, read, entries, owners)
    if read + 8 > len(source):
        return False
    state, words = cast(source + read, np.int64)[0], cast(source + (read + 8), np.uint32)

    offsets, weights, used = stack(MAX_TAPS, np.int64), cast(source, np.int16), 0
    spread_sums, top = sums + len(sums) // 2, (1 << 8 * itemsize(planes)) - 1
    for plane in range(count):
        taps = model.find_offsets(plane % channels, height, width, offsets)
        spreads = weights + taps
        for y in range(height):
            row = model.first_sample(values, plane, height, width) + y * model.padded_shape(height, width)[0]
            error_row = model.first_sample(errors, plane, height, width) + y * model.padded_shape(height, width)[0]
            if y:
                model.sum_taps(row, width, offsets + SERIAL_TAPS, weights[SERIAL_TAPS:taps], sums)
                model.sum_taps(error_row, width, offsets + SERIAL_TAPS, spreads[SERIAL_TAPS:taps], spread_sums)
                serial = weights[0], weights[1], spreads[0], spreads[1]
            else:  # With nothing above it, the first row is predicted from the west.
                fill(sums, 0)
                row[-1] = row[-2] = error_row[-1] = error_row[-2] = 0
                serial = 1 << WEIGHT_BITS, 0, 1 << WEIGHT_BITS, 0
            state, used = _read_row(state, words, used, entries, owners, sums, serial, top, row[:width], error_row)
            model.pad_row(row, y, height, width)
            model.pad_row(error_row, y, height, width)
            for x in range(width):
                planes[(plane * height + y) * width + x] = row[x]
        weights += 2 * taps
    return state == model.LOWEST_STATE and read + 8 + 4 * used == len(source)


@routine
def _read_tables(source: Pointer, read: int, entries: Pointer, owners: Pointer) -> int:
    """Return the position after the tables, or the source's end if they are malformed."""
    if read + 8 > len(source):
        return len(source)
    used, read = cast(source + read, np.int64)[0], read + 8
    for context in range(CONTEXTS):
        table, start = entries[context * TOKENS : (context + 1) * TOKENS], 0
        fill(table, 0)
        table[0] = 1 << PRECISION
        if used >> context & 1:
            size = read_frequencies(source + read, 1 << PRECISION, table)
            if size < 0:
                return len(source)
            read += size
        for token in range(TOKENS):
            frequency, slots = table[token], owners + (context << PRECISION)
            fill(slots[start : start + frequency], token)
            table[token] = frequency << 16 | start
            start += frequency
    return read


@routine
def _read_row(
    state: int,
    words: Pointer,
    used: int,
    entries: Pointer,
    owners: Pointer,
    sums: Pointer,
    serial: tuple[int, int, int, int],
    top: int,
    row: Pointer,
    error_row: Pointer,
) -> tuple[int, int]:
    spread_sums = sums + len(sums) // 2
    west, far_west, west_error, far_error = row[-1], row[-2], error_row[-1], error_row[-2]
    for x in range(len(row)):
        context = model.context_of(spread_sums[x] + serial[3] * far_error + serial[2] * west_error)
        slot = state & (1 << PRECISION) - 1
        residual = owners[context << PRECISION | slot]
        entry = entries[context * TOKENS + residual]
        state = (entry >> 16) * (state >> PRECISION) + slot - (entry & 0xFFFF)
        if residual >= DIRECT_TOKENS:
            bits = (residual - DIRECT_TOKENS) // 4 + 3
            residual = (4 + residual % 4) << bits | state & (1 << bits) - 1
            state >>= bits
        if state < model.LOWEST_STATE:
            state = state << 32 | (words[used] if used < len(words) else 0)
            used += 1
        predicted, mirror = model.predict(sums[x] + serial[1] * far_west + serial[0] * west, top)
        west, far_west = (predicted + (unzigzag(residual) ^ mirror) - mirror) & top, west
        west_error, far_error = residual, west_error
        row[x], error_row[x] = west, residual
    return state, used

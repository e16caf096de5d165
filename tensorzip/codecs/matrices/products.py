"""Kernels that read a matrix in `fixed_code`: times a few vectors, or into plain words.

The work is cut into as many shares as there are threads. Each thread takes shares until none is left.
"""

import numpy as np

from tensorzip.codecs.matrices.fixed_code import BLOCK, LANES, decode_highs
from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import (
    Pointer,
    Vector,
    bits_to_mask,
    cast,
    convert,
    copy,
    fill,
    halves,
    interleave,
    itemsize,
    load,
    multiply_add,
    prefetch,
    reinterpret,
    run_team,
    splat,
    stack,
    store,
    take_ticket,
    where,
)

_AHEAD = 2048


@inline
def padded(columns: int) -> int:
    return (columns + 63) // 64 * 64


@inline
def window_bytes(columns: int) -> int:
    """Room for the high bytes of the blocks that a row touches."""
    return (columns + 63) // 64 * 64 + 2 * BLOCK


@inline
def _floats(lows: Vector, highs: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """32 words as float32, in the order that costs least."""
    front, back = interleave(lows, highs)
    front_pairs, back_pairs = reinterpret(front, np.uint32), reinterpret(back, np.uint32)
    return (
        reinterpret(front_pairs << 16, np.float32),
        reinterpret(front_pairs & 0xFFFF_0000, np.float32),
        reinterpret(back_pairs << 16, np.float32),
        reinterpret(back_pairs & 0xFFFF_0000, np.float32),
    )


@kernel(data="u8", vectors="u16", bias="u16", out="u16", scratch="u8")
def multiply(
    data: Pointer,
    rows: int,
    columns: int,
    vectors: Pointer,
    bias: Pointer,
    out: Pointer,
    scratch: Pointer,
    first: int,
    last: int,
    threads: int,
    launcher: int,
) -> None:
    """Fill the columns `first:last` of `out` with `vectors @ matrix.T + bias`. The bias may be empty.

    The scratch holds each vector as `padded` floats, and `window_bytes` for each thread.
    """
    count, tickets = len(vectors) // columns, stack(1, np.int64)
    spread, windows = cast(scratch, np.float32)[: count * padded(columns)], scratch + 4 * count * padded(columns)
    for i in range(count):
        _spread(vectors[i * columns : (i + 1) * columns], spread + i * padded(columns))
    tickets[0] = 0
    arguments = data, rows, columns, spread, bias, out, windows, first, last, threads, tickets
    if threads > 1:
        run_team(launcher, threads, _multiply_shares, arguments)
    else:
        _multiply_shares(*arguments)


@routine
def _spread(vector: Pointer, out: Pointer) -> None:
    """As floats in the order that the weights will have, and with zeros after the end."""
    tail = stack(LANES, np.uint16)
    fill(tail, 0)
    copy(vector + len(vector) // LANES * LANES, tail, len(vector) % LANES)
    for i in range(0, len(vector), LANES):
        words = load(vector + i if i + LANES <= len(vector) else tail, LANES)
        floats = _floats(convert(words, np.uint8), convert(words >> 8, np.uint8))
        for part in range(4):
            store(out + (i + 8 * part), floats[part])


@routine
def _multiply_shares(
    data: Pointer,
    rows: int,
    columns: int,
    spread: Pointer,
    bias: Pointer,
    out: Pointer,
    windows: Pointer,
    first: int,
    last: int,
    shares: int,
    tickets: Pointer,
) -> None:
    count = len(spread) // padded(columns)
    while True:
        share = take_ticket(tickets)
        if share >= shares:
            return
        begin, end = first + (last - first) * share // shares, first + (last - first) * (share + 1) // shares
        window = windows + share * window_bytes(columns)
        origin = ready = begin * columns // BLOCK * BLOCK  # The window holds the high bytes between these.
        for row in range(begin, end):
            start = row * columns
            if origin < start <= ready < start + columns:
                copy(window + (start - origin), window, ready - start)
                origin = start
            while ready < start + columns:
                decode_highs(data, rows * columns, ready, window + (ready - origin))
                ready += BLOCK
            for i in range(count):
                total = _dot(data + start, window + (start - origin), spread + i * padded(columns), columns)
                if len(bias):
                    total += reinterpret(splat(bias[row] << 16, np.uint32, 1), np.float32)
                store(out + (i * rows + row), _to_bfloat16(total))


@inline
def _dot(lows: Pointer, highs: Pointer, vector: Pointer, columns: int) -> Vector:
    zero, whole = splat(0, np.float32, 8), columns // LANES * LANES
    sums = zero, zero, zero, zero
    for i in range(0, whole, LANES):
        prefetch(lows + (i + _AHEAD))
        sums = _accumulate(load(lows + i, LANES), load(highs + i, LANES), vector + i, sums)
    if whole < columns:  # The next row may start with an infinity, which times zero is not zero.
        is_own = bits_to_mask((1 << (columns - whole)) - 1, LANES)
        own_lows, own_highs = where(is_own, load(lows + whole, LANES), 0), where(is_own, load(highs + whole, LANES), 0)
        sums = _accumulate(own_lows, own_highs, vector + whole, sums)
    return _folded(_folded(_folded((sums[0] + sums[1]) + (sums[2] + sums[3]))))


@inline
def _accumulate(lows: Vector, highs: Vector, vector: Pointer, sums: tuple[Vector, ...]) -> tuple[Vector, ...]:
    weights = _floats(lows, highs)
    return (
        multiply_add(weights[0], load(vector, 8), sums[0]),
        multiply_add(weights[1], load(vector + 8, 8), sums[1]),
        multiply_add(weights[2], load(vector + 16, 8), sums[2]),
        multiply_add(weights[3], load(vector + 24, 8), sums[3]),
    )


@inline
def _folded(sums: Vector) -> Vector:
    front, back = halves(sums)
    return front + back


@inline
def _to_bfloat16(floats: Vector) -> Vector:
    """The nearest, with ties to even. A NaN that is made from bfloat16 has no low bits, so it stays one."""
    bits = reinterpret(floats, np.uint32)
    return (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16


@kernel(data="u8", starts="i64", out="u16 u32")
def decode(data: Pointer, count: int, starts: Pointer, length: int, out: Pointer, threads: int, launcher: int) -> None:
    """Fill `out`, as bfloat16 or as float32, with `length` of the `count` weights from each start in turn."""
    tickets = stack(1, np.int64)
    tickets[0] = 0
    arguments = data, count, starts, length, out, threads, tickets
    if threads > 1:
        run_team(launcher, threads, _decode_shares, arguments)
    else:
        _decode_shares(*arguments)


@routine
def _decode_shares(
    data: Pointer, count: int, starts: Pointer, length: int, out: Pointer, shares: int, tickets: Pointer
) -> None:
    highs, held = stack(BLOCK, np.uint8), -1
    while True:
        share = take_ticket(tickets)
        if share >= shares:
            return
        done, end = len(out) * share // shares, len(out) * (share + 1) // shares
        while done < end:
            start = starts[done // length] + done % length
            if held != start - start % BLOCK:
                held = start - start % BLOCK
                decode_highs(data, count, held, highs)
            run = min(end - done, length - done % length, held + BLOCK - start)
            _merge(data + start, highs + (start - held), out[done : done + run])
            done += run


@inline
def _merge(lows: Pointer, highs: Pointer, out: Pointer) -> None:
    whole, shift = len(out) // 16 * 16, 8 * itemsize(out) - 16
    for i in range(0, whole, 16):
        words = convert(load(lows + i, 16), np.uint16) | (convert(load(highs + i, 16), np.uint16) << 8)
        store(out + i, convert(words, out) << shift)
    for i in range(whole, len(out)):
        out[i] = (lows[i] | highs[i] << 8) << shift

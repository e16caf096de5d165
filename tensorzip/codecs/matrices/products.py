"""Kernels that read a matrix in `fixed_code`: times a few vectors, or into plain words.

The work is cut into as many shares as there are threads. Each thread takes shares until none is left.
"""

import numpy as np

from tensorzip.codecs.matrices.fixed_code import BLOCK, LANES, decode_highs
from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import (
    Pointer,
    Vector,
    at_address,
    bits_to_mask,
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

_AHEAD = 2048  # How far ahead the low bytes are fetched.
# What one call can multiply, in vectors and in their values together. Each thread has them on its stack.
MOST_VECTORS, MOST_VALUES = 8, 1 << 15
_SPREAD_ROOM, _WINDOW_ROOM = MOST_VALUES + MOST_VECTORS * LANES, 2 * (MOST_VALUES + BLOCK) + LANES
TEAM_SHARE = 1 << 15  # The fewest weights that repay another thread of a team.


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


@kernel(data="u8")
def multiply(
    data: Pointer,
    rows: int,
    columns: int,
    count: int,
    vectors_at: int,
    bias_at: int,
    out_at: int,
    first: int,
    last: int,
    threads: int,
    launcher: int,
) -> None:
    """Fill the columns `first:last` of the output with `vectors @ matrix.T + bias`. The bias may be at address 0."""
    vectors, out = at_address(vectors_at, count * columns, np.uint16), at_address(out_at, count * rows, np.uint16)
    bias, tickets = at_address(bias_at, rows if bias_at else 0, np.uint16), stack(1, np.int64)
    threads, tickets[0] = max(min(threads, rows * columns * count // TEAM_SHARE), 1), 0
    arguments = data, rows, columns, vectors, bias, out, first, last, threads, tickets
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
    vectors: Pointer,
    bias: Pointer,
    out: Pointer,
    first: int,
    last: int,
    shares: int,
    tickets: Pointer,
) -> None:
    spread, window = stack(_SPREAD_ROOM, np.float32), stack(_WINDOW_ROOM, np.uint8)
    count, padded = len(vectors) // columns, -(-columns // LANES) * LANES
    for i in range(count):
        _spread(vectors[i * columns : (i + 1) * columns], spread + i * padded)
    while True:
        share = take_ticket(tickets)
        if share >= shares:
            return
        begin, end = first + (last - first) * share // shares, first + (last - first) * (share + 1) // shares
        origin = ready = begin * columns // BLOCK * BLOCK  # The window holds the high bytes between these.
        for row in range(begin, end, 2):
            other = min(row + 1, end - 1)  # Two rows share each load of the vector. A last odd one is done twice.
            start, stop = row * columns, (other + 1) * columns
            if origin < start <= ready < stop:
                copy(window + (start - origin), window, ready - start)
                origin = start
            while ready < stop:
                decode_highs(data, rows * columns, ready, window + (ready - origin))
                ready += BLOCK
            for i in range(count):
                vector, step = spread + i * padded, (other - row) * columns
                totals = _dots(data + start, window + (start - origin), step, vector, columns)
                store(out + (i * rows + row), _to_bfloat16(_with_bias(totals[0], bias, row)))
                store(out + (i * rows + other), _to_bfloat16(_with_bias(totals[1], bias, other)))


@inline
def _dots(lows: Pointer, highs: Pointer, step: int, vector: Pointer, columns: int) -> tuple[Vector, Vector]:
    """The vector times a row, and times the row that starts `step` weights later."""
    zero, whole = splat(0, np.float32, 8), columns // LANES * LANES
    sums = others = zero, zero, zero
    other_lows, other_highs, ahead = lows + step, highs + step, lows + max(2 * columns, _AHEAD)
    for i in range(0, whole, LANES):
        prefetch(ahead + 2 * i)
        sums = _accumulate(load(lows + i, LANES), load(highs + i, LANES), vector + i, sums)
        others = _accumulate(load(other_lows + i, LANES), load(other_highs + i, LANES), vector + i, others)
    if whole < columns:
        rest, vector = columns - whole, vector + whole
        sums = _accumulate(_first(lows + whole, rest), _first(highs + whole, rest), vector, sums)
        others = _accumulate(_first(other_lows + whole, rest), _first(other_highs + whole, rest), vector, others)
    return _total(sums), _total(others)


@inline
def _first(source: Pointer, count: int) -> Vector:
    """With zeros after them: the next row may start with an infinity, which times zero is not zero."""
    return where(bits_to_mask((1 << count) - 1, LANES), load(source, LANES), 0)


@inline
def _total(sums: tuple[Vector, ...]) -> Vector:
    return _folded(_folded(_folded(sums[0] + sums[1] + sums[2])))


@inline
def _with_bias(total: Vector, bias: Pointer, row: int) -> Vector:
    return total + reinterpret(splat(bias[row] << 16, np.uint32, 1), np.float32) if len(bias) else total


@inline
def _accumulate(lows: Vector, highs: Vector, vector: Pointer, sums: tuple[Vector, ...]) -> tuple[Vector, ...]:
    """Three sums a row hide the latency, and still fit the registers."""
    weights = _floats(lows, highs)
    return (
        multiply_add(weights[1], load(vector + 8, 8), sums[1]),
        multiply_add(weights[2], load(vector + 16, 8), sums[2]),
        multiply_add(weights[3], load(vector + 24, 8), multiply_add(weights[0], load(vector, 8), sums[0])),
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
        out[i] = (lows[i] | (highs[i] << 8)) << shift

"""Block classification for entropy coding, after the activity classes of Chen and Smith (1977).

8 x 8 blocks are put in classes by magnitude, and each class is one run. The classifier and the layout are our own.
"""

import numpy as np

from tensorzip.codecs.entropy import runs, tuples
from tensorzip.codecs.tree import Fill, Node, Step, read_header, require
from tensorzip.codecs.words import read_varint, write_varint
from tensorzip.common import memory, wire
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes
from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import (
    Pointer,
    bit_length,
    cast,
    convert,
    copy,
    fill,
    interleave,
    join,
    load,
    prefetch,
    reduce_add,
    running_sum,
    splat,
    stack,
    store,
)

SIDE, _LANES = 8, 16
MAX_CLASSES = 32
_BOUNDS = MAX_CLASSES + 1
_TUPLES = 4  # A mode that only the classes have.
_MOST_HEADER_BYTES = 16
_SMALLEST_CLASS = 2048  # Symbols. Fewer do not repay a table.


def block_count(symbols: int, columns: int) -> int:
    return -(-symbols // (SIDE * columns)) * -(-columns // SIDE)


def encode(symbols: Array, quality: int) -> Node:
    """A leaf: bytes, entropy-coded with a table for each class of 8 x 8 blocks, by magnitude."""
    has_rows = symbols.ndim > 1 and SIDE <= symbols.shape[-1] <= symbols.size // SIDE
    columns = symbols.shape[-1] if has_rows else min(SIDE, symbols.size)
    classes, header = np.empty(block_count(symbols.size, columns), np.uint8), wire.varints(columns)
    out = memory.buffer(len(header) + symbols.size + len(classes) + MAX_CLASSES + 1)
    out.data[: len(header)] = header
    work = memory.buffer(4 * symbols.size + runs.WORK_BYTES)
    return Node(
        BLOCKS,
        out[: len(header) + _encode(symbols, columns, quality, classes, out[len(header) :], work)],
    )


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    (columns,), source = read_header(parameters, 1)
    require(0 < columns <= out.size and out.itemsize == 1)
    classes = np.empty(block_count(out.size, columns), np.uint8)
    require(_decode(source, columns, classes, out, memory.buffer(out.size)))


BLOCKS = Step(16, "blocks", decode)


@kernel(symbols="u8", classes="u8", out="u8", work="u8")
def _encode(symbols: Pointer, columns: int, quality: int, classes: Pointer, out: Pointer, work: Pointer) -> int:
    """Encode rows of `columns` symbols, the last of which may be short, and return the size.

    `classes` has a byte for each block. `out` needs room for both inputs and MAX_CLASSES + 1 modes.
    `work` needs four times the symbols' room and runs.WORK_BYTES.
    """
    _classify(symbols, columns, classes)
    bounds, grouped = stack(_BOUNDS, np.int64), work[: len(symbols)]
    _find_bounds(classes, len(symbols), columns, bounds)
    _move_blocks(symbols, columns, classes, bounds, grouped, True)
    for block in range(len(classes) - 1, 0, -1):
        classes[block] -= classes[block - 1]

    written = _write_run(classes, quality, 1, out, work + len(grouped))
    for number in range(MAX_CLASSES):
        if bounds[number + 1] > bounds[number]:
            written += _write_class(
                grouped[bounds[number] : bounds[number + 1]], quality, out + written, work + len(grouped)
            )
    return written


@kernel(source="u8", classes="u8", symbols="u8", grouped="u8")
def _decode(source: Pointer, columns: int, classes: Pointer, symbols: Pointer, grouped: Pointer) -> bool:
    """Fill `symbols`, or return False if the source is malformed. `grouped` is as long as they are."""
    read = _read_run(source, 0, classes)
    _add_up(classes)
    bounds = stack(_BOUNDS, np.int64)
    _find_bounds(classes, len(symbols), columns, bounds)
    for number in range(MAX_CLASSES):
        if bounds[number + 1] > bounds[number]:
            read = _read_class(source, read, grouped[bounds[number] : bounds[number + 1]], symbols)
    _move_blocks(symbols, columns, classes, bounds, grouped, False)
    return read == len(source)


@inline
def _add_up(classes: Pointer) -> None:
    sums, whole = splat(0, np.uint8, _LANES), len(classes) // _LANES * _LANES
    for block in range(0, whole, _LANES):
        sums = running_sum(load(classes + block, _LANES), sums, 1)
        store(classes + block, sums & (MAX_CLASSES - 1))
    for block in range(whole, len(classes)):
        classes[block] = (classes[block] + (classes[block - 1] if block else 0)) % MAX_CLASSES


@routine
def _write_class(symbols: Pointer, quality: int, out: Pointer, work: Pointer) -> int:
    bits = tuples.choose(symbols)
    if not bits:
        return _write_run(symbols, quality, 1, out, work)
    size = tuples.packed_size(len(symbols), bits)
    escapes = tuples.pack(symbols, bits, work, work + size)
    if size + escapes > len(symbols) - _MOST_HEADER_BYTES:  # The sample has misled.
        return _write_run(symbols, quality, 1, out, work)
    coded = work + (size + escapes)
    rest = coded + (size + escapes + _MOST_HEADER_BYTES)
    coded[0], coded[1] = _TUPLES, bits
    written = write_varint(coded, 2, escapes)
    written += _write_run(work[:size], quality, 8 // bits, coded + written, rest)
    written += _write_run(work[size : size + escapes], quality, 1, coded + written, rest) if escapes else 0
    plain = _write_run(symbols, quality, 1, out, rest) if quality == 2 else written + 1
    if plain <= written:
        return plain
    copy(coded, out, written)
    return written


@routine
def _read_class(source: Pointer, read: int, symbols: Pointer, work: Pointer) -> int:
    if read + 2 >= len(source) or source[read] != _TUPLES:
        return _read_run(source, read, symbols)
    bits = source[read + 1]
    escapes, read = read_varint(source, read + 2)
    size = tuples.packed_size(len(symbols), bits)
    if (bits != 1 and bits != 2 and bits != 4) or not size or not 0 <= escapes <= len(symbols) - size:
        return len(source) + 1
    read = _read_run(source, read, work[:size])
    read = _read_run(source, read, work[size : size + escapes]) if escapes else read
    return read if tuples.unpack(work, bits, work[size : size + escapes], symbols) else len(source) + 1


@routine
def _write_run(symbols: Pointer, quality: int, width: int, out: Pointer, work: Pointer) -> int:
    out[0], size = runs.encode(symbols, quality, width, work)
    copy(symbols if out[0] == runs.RAW else work, out + 1, size)
    return 1 + size


@routine
def _read_run(source: Pointer, read: int, symbols: Pointer) -> int:
    """Return the offset after the run. A fault is any offset past the end."""
    size = runs.decode(source[read], source + (read + 1), symbols) if read < len(source) else -1
    return read + 1 + size if size >= 0 else len(source) + 1


@inline
def _whole_blocks(top: int, count: int, columns: int) -> int:
    """In the row of blocks that starts here."""
    return max(0, min(columns, count - top - (SIDE - 1) * columns)) // SIDE


@inline
def _row_length(start: int, left: int, count: int, columns: int) -> int:
    return max(0, min(SIDE, columns - left, count - start))


@routine
def _classify(symbols: Pointer, columns: int, classes: Pointer) -> None:
    """Two levels for each doubling of a block's sum; then rare levels are joined to their neighbours."""
    merged = stack(MAX_CLASSES, np.int64)
    fill(merged, 0)
    block = 0
    for top in range(0, len(symbols), SIDE * columns):
        for left in range(0, columns, SIDE):
            total = 0
            if left < SIDE * _whole_blocks(top, len(symbols), columns):
                sums = splat(0, np.uint16, SIDE)
                for row in range(SIDE):
                    sums += convert(load(symbols + (top + left + row * columns), SIDE), np.uint16)
                total = reduce_add(sums)
            else:
                area = 0
                for start in range(top + left, top + left + SIDE * columns, columns):
                    for i in range(start, start + _row_length(start, left, len(symbols), columns)):
                        total, area = total + symbols[i], area + 1
                total = total * SIDE * SIDE // max(area, 1)
            classes[block] = bit_length(total * total)
            merged[classes[block]] += SIDE * SIDE
            block += 1

    number = size = 0
    left_over = SIDE * SIDE * len(classes)
    for level in range(MAX_CLASSES):
        size, left_over = size + merged[level], left_over - merged[level]
        merged[level] = number
        if (size >= _SMALLEST_CLASS or (level == 0 and size)) and left_over >= _SMALLEST_CLASS // 2:
            number, size = number + 1, 0
    for block in range(len(classes)):
        classes[block] = merged[classes[block]]


@routine
def _find_bounds(classes: Pointer, count: int, columns: int, bounds: Pointer) -> None:
    """Where each class starts, once the blocks are sorted by class."""
    fill(bounds, 0)
    block = 0
    for top in range(0, count, SIDE * columns):
        whole = _whole_blocks(top, count, columns)
        for _ in range(whole):
            bounds[classes[block] + 1] += SIDE * SIDE
            block += 1
        for left in range(SIDE * whole, columns, SIDE):
            for row in range(SIDE):
                bounds[classes[block] + 1] += _row_length(top + left + row * columns, left, count, columns)
            block += 1
    for number in range(MAX_CLASSES):
        bounds[number + 1] += bounds[number]


@inline
def _move_blocks(
    symbols: Pointer, columns: int, classes: Pointer, bounds: Pointer, grouped: Pointer, into_runs: bool
) -> None:
    ends = stack(MAX_CLASSES, np.int64)
    copy(bounds, ends, MAX_CLASSES)
    block = 0
    for top in range(0, len(symbols), SIDE * columns):
        whole = _whole_blocks(top, len(symbols), columns)
        in_fours = 0 if into_runs else whole // 4 * 4
        for left in range(0, SIDE * in_fours, 4 * SIDE):
            for line in range(4):
                prefetch(symbols + (top + SIDE * (columns + left + line * SIDE)))
            _place_four(grouped, classes + block, ends, symbols + (top + left), columns)
            block += 4
        for left in range(SIDE * in_fours, SIDE * whole, SIDE):
            queued, block = _next_block(grouped, ends, classes[block]), block + 1
            prefetch(symbols + (top + SIDE * (columns + left)))  # The next row of blocks, a line at a time.
            for row in range(SIDE):
                placed = cast(symbols + (top + left + row * columns), np.int64)
                if into_runs:
                    queued[row] = placed[0]
                else:
                    placed[0] = queued[row]
        for left in range(SIDE * whole, columns, SIDE):
            end = ends[classes[block]]
            for start in range(top + left, top + left + SIDE * columns, columns):
                for i in range(start, start + _row_length(start, left, len(symbols), columns)):
                    if into_runs:
                        grouped[end] = symbols[i]
                    else:
                        symbols[i] = grouped[end]
                    end += 1
            ends[classes[block]], block = end, block + 1


@inline
def _next_block(grouped: Pointer, ends: Pointer, number: int) -> Pointer:
    """The rows of the next whole block in a class."""
    end = ends[number]
    ends[number] = end + SIDE * SIDE
    return cast(grouped + end, np.int64)


@inline
def _place_four(grouped: Pointer, classes: Pointer, ends: Pointer, symbols: Pointer, columns: int) -> None:
    """Four blocks side by side, with one store for each row."""
    a, b = _next_block(grouped, ends, classes[0]), _next_block(grouped, ends, classes[1])
    c, d = _next_block(grouped, ends, classes[2]), _next_block(grouped, ends, classes[3])
    for row in range(0, SIDE, 2):
        even, odd = interleave(join(load(a + row, 2), load(c + row, 2)), join(load(b + row, 2), load(d + row, 2)))
        store(cast(symbols + row * columns, np.int64), even)
        store(cast(symbols + (row + 1) * columns, np.int64), odd)

"""The bins codec: a table of bins, each word's offset within its bin as plain bits, and its bin through rANS."""

import numpy as np

from tensorzip.kernels.cpu import binning, rans, varint
from tensorzip.kernels.cpu.binning import BIN_FIELDS, MAX_BINS, MAX_KEYS, MAX_OFFSET_BITS, TALLY_FIELDS, key_of
from tensorzip.kernels.support.bits import count_ones, shift_left, shift_right, trailing_zeros
from tensorzip.kernels.support.jit import inline, kernel, routine
from tensorzip.kernels.support.pointer import Pointer, cast, fill, stack

_TABLE_BYTES = 8 * (TALLY_FIELDS + BIN_FIELDS) * MAX_KEYS
_MORE_FOLLOWS = 0x80
# The columns of the table that the inner loops read.
_BASE, _SHIFT, _BITS, _MASK = 0, MAX_BINS, 2 * MAX_BINS, 3 * MAX_BINS
_TABLE = 4 * MAX_BINS


def max_size(count: int, width: int) -> int:
    return 32 + 12 * MAX_BINS + count * width + rans.max_size(count)


def work_size(count: int) -> int:
    return _TABLE_BYTES + MAX_KEYS + count


@kernel
def encode(data: Pointer, width: int, seen: int, unseen: int, out: Pointer, work: Pointer) -> int:
    """Encode words of `width` bytes and return the size. See `binning` for `seen` and `unseen`."""
    count = len(data) // width
    key_count = key_of(shift_right(-1, -8 * width), seen, unseen) + 1
    tallies = cast(work, np.int64)[: TALLY_FIELDS * key_count]
    bins = cast(work, np.int64) + len(tallies)
    bin_of_key, tokens = work + _TABLE_BYTES, work[_TABLE_BYTES + MAX_KEYS : _TABLE_BYTES + MAX_KEYS + count]
    fill(tallies, 0)
    if width == 1:
        _tally(data, seen, unseen, tallies)
    elif width == 2:
        _tally(cast(data, np.uint16), seen, unseen, tallies)
    elif width == 4:
        _tally(cast(data, np.uint32), seen, unseen, tallies)
    else:
        _tally(cast(data, np.int64), seen, unseen, tallies)

    bin_count, table = binning.choose(tallies, count, seen, unseen, bins), stack(_TABLE, np.int64)
    for token in range(bin_count):
        first_key, base, mask = bins[BIN_FIELDS * token], bins[BIN_FIELDS * token + 1], bins[BIN_FIELDS * token + 2]
        fill(bin_of_key[first_key : bins[BIN_FIELDS * (token + 1)] if token + 1 < bin_count else key_count], token)
        table[_BASE + token], table[_BITS + token] = base, count_ones(mask)
        table[_SHIFT + token] = trailing_zeros(mask) & 63
    out[0], out[1] = width, bin_count - 1
    size_at = _write_table(table, bin_count, out, 2)

    offsets = out + (size_at + 8)
    if width == 1:
        size = _write_offsets(data, seen, unseen, bin_of_key, table, tokens, offsets)
    elif width == 2:
        size = _write_offsets(cast(data, np.uint16), seen, unseen, bin_of_key, table, tokens, offsets)
    elif width == 4:
        size = _write_offsets(cast(data, np.uint32), seen, unseen, bin_of_key, table, tokens, offsets)
    else:
        size = _write_offsets(cast(data, np.int64), seen, unseen, bin_of_key, table, tokens, offsets)
    cast(out + size_at, np.int64)[0] = size
    return size_at + 8 + size + rans.encode(tokens, bin_count, offsets + size)


@kernel
def decode(source: Pointer, out: Pointer, work: Pointer) -> bool:
    """Fill `out`, or return False if the source is malformed. `work` needs a byte for each word."""
    if len(source) < 2 or count_ones(source[0]) != 1 or source[0] > 8 or len(out) % source[0]:
        return False
    width, bin_count, table = source[0], source[1] + 1, stack(_TABLE, np.int64)
    read = _read_table(source, 2, bin_count, table) + 8
    if read > len(source):
        return False
    size, tokens = cast(source + (read - 8), np.int64)[0], work[: len(out) // width]
    if not 0 <= size <= len(source) - read:
        return False
    if rans.decode(source + (read + size), bin_count, tokens) != len(source) - read - size:
        return False
    # The tokens come last and take over eight bytes, so whole words can be read at every offset.
    offsets = source + read
    if width == 1:
        return _read_offsets(offsets, size, tokens, table, out)
    if width == 2:
        return _read_offsets(offsets, size, tokens, table, cast(out, np.uint16))
    if width == 4:
        return _read_offsets(offsets, size, tokens, table, cast(out, np.uint32))
    return _read_offsets(offsets, size, tokens, table, cast(out, np.int64))


@routine
def _tally(words: Pointer, seen: int, unseen: int, tallies: Pointer) -> None:
    for i in range(len(words)):
        tally = tallies + TALLY_FIELDS * key_of(words[i], seen, unseen)
        word = words[i]
        tally[0] += 1
        tally[1] |= word


@routine
def _write_table(table: Pointer, bin_count: int, out: Pointer, written: int) -> int:
    end = shift = 0
    for token in range(bin_count):
        base, bits = table[_BASE + token], table[_BITS + token]
        own_shift = table[_SHIFT + token]
        if bits == 0:  # A bin of one value has no offsets, so any shift that divides it will do.
            is_near = trailing_zeros(base) >= shift and shift_right(base - end, shift + 14) == 0
            own_shift = shift if is_near else trailing_zeros(base) & 63
        gap = shift_right(base, own_shift + bits) - _round_up(end, own_shift + bits)
        if gap or own_shift != shift:
            out[written], out[written + 1] = bits | _MORE_FOLLOWS, own_shift
            written = varint.write(out, written + 2, gap)
        else:
            out[written] = bits
            written += 1
        shift, end = own_shift, base + shift_left(shift_left(1, bits) - 1, own_shift) + 1
    return written


@routine
def _read_table(source: Pointer, read: int, bin_count: int, table: Pointer) -> int:
    """Return the position after the table, which is past len(source) if the table is malformed."""
    end = shift = 0
    for token in range(bin_count):
        if read + 2 > len(source):
            return len(source) + 1
        bits, gap = source[read] & ~_MORE_FOLLOWS, 0
        if source[read] & _MORE_FOLLOWS:
            shift = source[read + 1]
            gap, read = varint.read(source, read + 2)
        else:
            read += 1
        if bits > MAX_OFFSET_BITS or shift + bits > 63:
            return len(source) + 1
        base = shift_left(_round_up(end, shift + bits) + gap, shift + bits)
        table[_BASE + token], table[_SHIFT + token], table[_BITS + token] = base, shift, bits
        table[_MASK + token] = shift_left(1, bits) - 1
        end = base + shift_left(table[_MASK + token], shift) + 1
    return read


@inline
def _round_up(value: int, shift: int) -> int:
    """`value` divided by 2**shift, rounded up."""
    return shift_right(value + shift_left(1, shift) - 1, shift)


@routine
def _write_offsets(
    words: Pointer, seen: int, unseen: int, bin_of_key: Pointer, table: Pointer, tokens: Pointer, out: Pointer
) -> int:
    pending = position = 0
    for i in range(len(words)):
        word = words[i]
        token = bin_of_key[key_of(word, seen, unseen)]
        pending |= shift_left(shift_right(word - table[_BASE + token], table[_SHIFT + token]), position & 7)
        byte = position >> 3
        position += table[_BITS + token]
        cast(out + byte, np.int64)[0] = pending
        pending = shift_right(pending, (position & ~7) - 8 * byte)
        tokens[i] = token
    return (position + 7) >> 3


@routine
def _read_offsets(source: Pointer, size: int, tokens: Pointer, table: Pointer, words: Pointer) -> bool:
    position = 0
    for i in range(len(words)):
        if position > 8 * size:
            return False
        token = tokens[i]
        offset = shift_right(cast(source + (position >> 3), np.int64)[0], position & 7) & table[_MASK + token]
        position += table[_BITS + token]
        words[i] = table[_BASE + token] + shift_left(offset, table[_SHIFT + token])
    return (position + 7) >> 3 == size

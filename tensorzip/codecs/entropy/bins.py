"""Bin and offset coding, as for Deflate's lengths and distances (RFC 1951) and in Pcodec (Loncaric, 2025).

Wide words as a one-byte token, which names a bin and is left for the entropy coder, and a plain offset.
"""

import numpy as np

from tensorzip.codecs.entropy import binning, bit_fields
from tensorzip.codecs.entropy.binning import MAX_BINS, MAX_KEYS, key_of
from tensorzip.codecs.entropy.bit_fields import FIELDS
from tensorzip.codecs.tree import Encode, Fill, Node, Step, require
from tensorzip.codecs.words import read_varint, write_varint
from tensorzip.common import memory
from tensorzip.common.dtypes import UNSIGNED, Array
from tensorzip.common.wire import Bytes
from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import (
    Pointer,
    Vector,
    add_saturating,
    cast,
    convert,
    count_ones,
    fill,
    itemsize,
    join,
    load,
    mask_to_bits,
    shift_left,
    shift_right,
    shuffle_bytes,
    splat,
    stack,
    store,
    trailing_zeros,
)

WORK_BYTES = (8 + 8 + 1 + 1) * MAX_KEYS
MAX_TABLE_BYTES = 32 + 11 * MAX_BINS
_BITS_PER_BYTE = 7  # At most; so the offsets of eight bytes' worth of words come with one load.
_GAP_FOLLOWS = 0x80
_PADDING = 8
_RUN = 32  # Words that are looked at together. Small residuals are their own tokens, and need no offsets.
_FEW = 6  # Of a run: other words that are then dealt with one by one.
_TINY, _SAMPLED_WORDS = 8, 32768
_TABLES, _TABLE_STRIDE = 4, 264  # For counting small words, as in `histogram`.
_ALL_TABLES = _TABLES * _TABLE_STRIDE
# The columns of the decoder's table.
_START, _BITS, _MASK, _TABLE = 0, MAX_BINS, 2 * MAX_BINS, 3 * MAX_BINS


def encode(words: Array, encode_tokens: Encode) -> Node:
    """Words of two bytes or more as one-byte tokens, and plain bits that stay in this node."""
    tokens, out = memory.array(words.shape, UNSIGNED[1]), memory.buffer(words.nbytes + MAX_TABLE_BYTES)
    size = _encode(words, tokens, out, memory.buffer(WORK_BYTES))
    return Node(BINS, out[:size], encode_tokens(tokens))


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    require(out.itemsize > 1)
    fill(tokens := memory.array(out.shape, UNSIGNED[1]))
    require(_decode(parameters, tokens, out))


BINS = Step(25, "bins", decode, children=1)


@kernel(words="u16 u32 u64", tokens="u8", out="u8", work="u8")
def _encode(words: Pointer, tokens: Pointer, out: Pointer, work: Pointer) -> int:
    """Fill `tokens`, write the bins and the offsets, and return their size. `out` needs MAX_TABLE_BYTES extra."""
    counts = cast(work, np.int64)[: key_of(shift_right(-1, -8 * itemsize(words))) + 1]
    starts, widths, token_of_key = cast(work, np.int64) + MAX_KEYS, work + 16 * MAX_KEYS, work + 17 * MAX_KEYS
    _count(words, counts)
    bin_count = binning.choose(counts, len(words), _BITS_PER_BYTE * itemsize(words), starts, widths)

    out[0], written, end, plain = bin_count - 1, 1, 0, 0
    for token in range(bin_count):
        start, bits = starts[token], widths[token]
        fill(token_of_key[key_of(start) : key_of(start + (1 << bits) - 1) + 1], token)
        gap = shift_right(start, bits) - _round_up(end, bits)
        out[written] = bits | _GAP_FOLLOWS if gap else bits
        written = write_varint(out, written + 1, gap) if gap else written + 1
        end = start + (1 << bits)
        plain += end == token + 1

    pending = used = 0
    group = 8 // itemsize(words)
    for run in range(0, len(words), _RUN):
        others = _from(words + run, plain)
        if count_ones(others) <= _FEW:
            store(tokens + run, load(words + run, _RUN))
            while others:
                i, others = run + trailing_zeros(others), others & (others - 1)
                tokens[i] = token = token_of_key[key_of(words[i])]
                pending, used = pending | shift_left(words[i] - starts[token], used), used + widths[token]
                cast(out + written, np.int64)[0] = pending
                pending, used, written = shift_right(pending, used & 56), used & 7, written + (used >> 3)
            continue
        for first in range(run, run + _RUN, group):
            for i in range(first, first + group):
                if i < len(words):
                    token = token_of_key[key_of(words[i])]
                    pending |= shift_left(words[i] - starts[token], used)
                    used += widths[token]
                    tokens[i] = token
            cast(out + written, np.int64)[0] = pending
            pending, used, written = shift_right(pending, used & 56), used & 7, written + (used >> 3)
    written += used > 0
    fill(out[written : written + _PADDING], 0)
    return written + _PADDING


@inline
def _from(words: Pointer, lowest: int) -> int:
    """A bit for each word of a run that is at least this. All are set if the run is not whole."""
    return mask_to_bits(load(words, _RUN) > lowest - 1) if lowest and len(words) >= _RUN else -1


@inline
def _count(words: Pointer, counts: Pointer) -> None:
    """Runs of tiny words are so many and so alike that only some are counted."""
    small, step, wait = stack(_ALL_TABLES, np.uint32), 1 + len(words) // _SAMPLED_WORDS, 0
    fill(small, 0)
    fill(counts, 0)
    for run in range(0, len(words), _RUN):
        weight = 1
        if not _from(words + run, _TINY):
            weight, wait = (0, wait - 1) if wait else (step, step - 1)
            if not weight:
                continue
        large = _from(words + run, 256)
        if count_ones(large) > _FEW:
            for i in range(run, min(run + _RUN, len(words))):
                counts[key_of(words[i])] += 1
            continue
        for i in range(_RUN):
            small[i % _TABLES * _TABLE_STRIDE + (words[run + i] & 0xFF)] += weight
        while large:
            word, large = words[run + trailing_zeros(large)], large & (large - 1)
            counts[word & 0xFF] -= 1
            counts[key_of(word)] += 1
    for table in range(_TABLES):
        for word in range(256):
            counts[word] += small[table * _TABLE_STRIDE + word]
    for word in range(_TINY if step > 1 else 0):  # Each needs a bin, though the sample may have missed it.
        counts[word] += 1


@kernel(source="u8", tokens="u8", words="u16 u32 u64")
def _decode(source: Pointer, tokens: Pointer, words: Pointer) -> bool:
    """Fill `words`, or return False if the source is malformed."""
    table = stack(_TABLE, np.int64)
    offsets = source + _read_bins(source, _BITS_PER_BYTE * itemsize(words), table)
    last_bit, bit_offset, group = 8 * (len(offsets) - _PADDING), 0, 8 // itemsize(words)
    whole, plain = len(words) // group * group, 0
    while plain < MAX_BINS and table[_START + plain] == plain and table[_BITS + plain] == 0:
        plain += 1
    # The bins again, as bytes for vectors to look up. One that does not fit has a width that they cannot read.
    widths, highs, bin_count = stack(MAX_BINS, np.uint8), stack(MAX_BINS, np.uint8), source[0] + 1 if len(source) else 0
    for token in range((bin_count + 15) & -16):
        high = shift_right(table[_START + token], table[_BITS + token])
        widths[token], highs[token] = 0xFF if shift_right(high, 8) else table[_BITS + token], high
    for run in range(0, whole, _RUN):
        others = _from(tokens + run, plain)
        if count_ones(others) <= _FEW:
            store(words + run, load(tokens + run, _RUN))
            while others and bit_offset <= last_bit:
                i, others = run + trailing_zeros(others), others & (others - 1)
                bit_offset = _read_group(offsets, bit_offset, tokens + i, table, words + i, 1)
            continue
        if run + _RUN <= whole and bit_offset + _RUN * bit_fields.MAX_WIDTH + 64 <= last_bit:
            run_widths, run_highs = _look_up(load(tokens + run, _RUN), bin_count, widths, highs)
            if not mask_to_bits(run_widths > bit_fields.MAX_WIDTH):
                bit_offset = _read_run(offsets, bit_offset, run_widths, run_highs, words + run)
                continue
        for first in range(run, min(run + _RUN, whole), group):
            if bit_offset > last_bit:
                return False
            bit_offset = _read_group(offsets, bit_offset, tokens + first, table, words + first, group)
    if bit_offset > last_bit:
        return False
    bit_offset = _read_group(offsets, bit_offset, tokens + whole, table, words + whole, len(words) - whole)
    return (bit_offset + 7) & -8 == last_bit


@inline
def _look_up(tokens: Vector, count: int, widths: Pointer, highs: Pointer) -> tuple[Vector, Vector]:
    """Sixteen bins at a time. A token that has no bin gets zeros."""
    found_widths = found_highs = splat(0, np.uint8, _RUN)
    for first in range(0, count, 16):
        indices = add_saturating(tokens - first, 0x70) & 0x8F  # From 128 up, unless it is one of the sixteen.
        found_widths |= shuffle_bytes(join(load(widths + first, 16), load(widths + first, 16)), indices)
        found_highs |= shuffle_bytes(join(load(highs + first, 16), load(highs + first, 16)), indices)
    return found_widths, found_highs


@inline
def _read_run(source: Pointer, bit_offset: int, run_widths: Vector, run_highs: Vector, words: Pointer) -> int:
    widths, highs = stack(_RUN, np.uint8), stack(_RUN, np.uint8)
    store(widths, run_widths)
    store(highs, run_highs)
    for i in range(0, _RUN, FIELDS):
        lows, bit_offset = bit_fields.read(source, bit_offset, widths + i)
        starts = convert(load(highs + i, FIELDS), np.uint32) << convert(load(widths + i, FIELDS), np.uint32)
        store(words + i, starts | lows)
    return bit_offset


@routine
def _read_bins(source: Pointer, max_bits: int, table: Pointer) -> int:
    """Return the offset after the bins, which leaves no room for offsets if they are malformed."""
    fill(table, 0)
    read, end = 1, 0
    for token in range(source[0] + 1 if len(source) else 0):
        if read >= len(source) or source[read] & ~_GAP_FOLLOWS > max_bits:
            return len(source)
        bits = source[read] & ~_GAP_FOLLOWS
        gap, read = read_varint(source, read + 1) if source[read] & _GAP_FOLLOWS else (0, read + 1)
        table[_START + token], table[_BITS + token] = (_round_up(end, bits) + gap) << bits, bits
        table[_MASK + token] = (1 << bits) - 1
        end = table[_START + token] + (1 << bits)
    return read


@inline
def _round_up(value: int, bits: int) -> int:
    """`value` divided by 2**bits, rounded up."""
    return shift_right(value + (1 << bits) - 1, bits)


@inline
def _read_group(source: Pointer, bit_offset: int, tokens: Pointer, table: Pointer, words: Pointer, count: int) -> int:
    bits = shift_right(cast(source + (bit_offset >> 3), np.int64)[0], bit_offset & 7)
    for i in range(count):
        row = table + tokens[i]
        length = row[_BITS]
        words[i] = row[_START] | (bits & row[_MASK])
        bits, bit_offset = shift_right(bits, length), bit_offset + length
    return bit_offset

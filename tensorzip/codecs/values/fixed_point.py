"""Floats that pass through zero. Their bits jump there, but as fixed-point numbers they are as smooth as the field.

Block floating point (Wilkinson, 1963), made lossless by keeping the bits that it drops.

A float's magnitude over the unit, rounded down, is m. Its integer is m, or -1 - m if its sign is set. The rest of its
mantissa follows in a stream of bits, or all of it and its exponent if m is 0.
"""

import numpy as np

from tensorzip.codecs import sampling
from tensorzip.codecs.entropy import bit_fields
from tensorzip.codecs.entropy.bit_fields import FIELDS
from tensorzip.codecs.sampling import Costs, Strides
from tensorzip.codecs.tree import Encode, Fill, Node, Step, read_header, require
from tensorzip.common import memory, wire
from tensorzip.common.dtypes import UNSIGNED, Array
from tensorzip.common.wire import Bytes
from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import (
    Pointer,
    bit_length,
    cast,
    convert,
    itemsize,
    load,
    mask_to_bits,
    reduce_or,
    reinterpret,
    shift_left,
    shift_right,
    stack,
    store,
    where,
)

_MIN_WORDS = 4096
_MANTISSA_BITS = {4: 23, 8: 52}
_KEPT_ERROR_BITS = 5  # Bits that are this far below what prediction misses by are noise to it.
_WIDTHS = (15, 31)  # Bits of magnitude that let the integers be narrowed.
PADDING = 16
_RUN = 64


def encode(floats: Array, encode_integers: Encode) -> Node | None:
    """None unless these float32 or float64 have both signs, use their last bit, and look no harder to predict so."""
    words, mantissa = floats.view(UNSIGNED[floats.itemsize]), _MANTISSA_BITS[floats.itemsize]
    picked = sampling.sample(floats)
    if floats.size < _MIN_WORDS or not 4 < np.count_nonzero(np.signbit(picked)) < len(picked) - 4:
        return None
    largest = np.maximum(floats.max(), -floats.min())
    if not np.isfinite(largest) or not (picked.view(words.dtype) & 1).any():
        return None
    highest = int(largest.view(words.dtype)) >> mantissa
    # A last place of the largest float is this many times one of the usual float, in bits.
    finer = highest - float(((np.abs(picked).view(words.dtype) >> mantissa).clip(highest - mantissa // 2)).mean())
    strides = Strides(1, floats.shape[-1] * (floats.ndim > 1))
    error = Costs.of(words, True, 256, strides).best - 2 - finer  # An entropy is two bits more than a usual error.
    kept = next((bits for bits in _WIDTHS if 0 <= mantissa + 1 - bits < error - _KEPT_ERROR_BITS), mantissa + 1)
    if (unit := highest + 1 - kept) < 1:
        return None
    integers, out = memory.array(words.shape, np.dtype(f"i{words.itemsize}")), memory.buffer(words.nbytes + 32)
    header = wire.varints(unit)
    out.data[: len(header)] = header
    end = len(header) + split(words, unit, integers, out[len(header) :])
    out[end : end + PADDING] = 0
    if 8 * end / words.size > mantissa + 1 - kept + mantissa / 4:  # Most are far below the largest.
        return None
    return Node(FIXED, out[: end + PADDING], encode_integers(integers))


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    (unit,), rest = read_header(parameters, 1)
    require(out.itemsize >= 4 and 0 < unit < 1 << (8 * out.itemsize - 1 - _MANTISSA_BITS[out.itemsize]))
    fill(out)
    require(join(rest, unit, out))


FIXED = Step(37, "fixed", decode, children=1)


@inline
def _mantissa_bits(words: Pointer) -> int:
    return 23 if itemsize(words) == 4 else 52


@inline
def _write(out: Pointer, at: int, pending: int, value: int, count: int) -> tuple[int, int]:
    pending |= shift_left(value & (shift_left(1, count) - 1), at & 7)
    cast(out + (at >> 3), np.int64)[0] = pending
    return at + count, shift_right(pending, ((at & 7) + count) & 56)


@inline
def _read(source: Pointer, at: int, count: int) -> int:
    return shift_right(cast(source + (at >> 3), np.int64)[0], at & 7) & (shift_left(1, count) - 1)


@kernel(words="u32 u64", integers="u32 u64", out="u8")
def split(words: Pointer, unit: int, integers: Pointer, out: Pointer) -> int:
    """`unit` is an exponent field from 1 up, and no word's is more than its mantissa's bits above. Return the bytes."""
    mantissa, top, at, pending = _mantissa_bits(words), 8 * itemsize(words) - 1, 0, 0
    for i in range(len(words)):
        word = words[i]
        above = ((word & shift_right(-1, -top)) >> mantissa) - unit
        count = mantissa - above if above >= 0 else top
        whole = shift_right((word & ((1 << mantissa) - 1)) | (1 << mantissa), count)
        integers[i] = whole ^ -((word >> top) & 1)
        if itemsize(words) == 8 and count == top:
            at, pending = _write(out, at, pending, word, 32)
            word, count = word >> 32, count - 32
        at, pending = _write(out, at, pending, word, count)
    return (at + 7) >> 3


@kernel(source="u8", words="u32 u64")
def join(source: Pointer, unit: int, words: Pointer) -> bool:
    """Turn the integers into floats in place, or return False if the source is malformed."""
    mantissa, top, at, last = _mantissa_bits(words), 8 * itemsize(words) - 1, 0, 8 * (len(source) - PADDING)
    done = 0
    while itemsize(words) == 4 and done + _RUN <= len(words) and 0 <= at <= last - 32 * _RUN:
        at, done = _join_singles(source, at, unit, cast(words + done, np.int32)), done + _RUN
    if at < 0:
        return False
    for i in range(done, len(words)):
        sign = (words[i] >> top) & 1
        whole = (words[i] ^ -sign) & shift_right(-1, -top)
        count = mantissa + 1 - bit_length(whole)
        if at > last or count < 0:
            return False
        if whole:
            word = shift_left(whole, count) + ((unit + mantissa - 1 - count) << mantissa) + _read(source, at, count)
            at += count
        else:
            word = _read(source, at, 16) | (_read(source, at + 16, top - 16) << 16)
            at += top
        words[i] = word | (sign << top)
    return (at + 7) & -8 == last


@inline
def _join_singles(source: Pointer, at: int, unit: int, words: Pointer) -> int:
    """Converting to float32 puts the integer's bits in their place. Return the next offset, or -1."""
    counts, integers = stack(_RUN, np.uint8), load(words, _RUN)
    signs = integers >> 31
    whole = integers ^ signs
    if reduce_or(whole) >> 24:
        return -1
    floats = reinterpret(convert(whole, np.float32), np.int32)
    store(counts, where(whole > 0, 150 - (floats >> 23), 31))
    store(words, where(whole > 0, floats + ((unit - 127) << 23), 0) ^ (signs << 31))
    if mask_to_bits(load(counts, _RUN) > bit_fields.MAX_WIDTH):
        for i in range(_RUN):
            words[i] |= _read(source, at, counts[i])
            at += counts[i]
        return at
    for i in range(0, _RUN, FIELDS):
        lows, at = bit_fields.read(source, at, counts + i)
        store(words + i, load(cast(words + i, np.uint32), FIELDS) | lows)
    return at

"""Byte transposition, the shuffle filter of HDF5 and Blosc. The bias is our own.

Between words and byte planes. Plane k holds byte k of every word, after `bias` is added to the word's top byte and the
word is rotated left. Words of one byte are left as they are.
"""

import numpy as np

from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import (
    Pointer,
    Vector,
    cast,
    copy,
    every,
    halves,
    interleave,
    load,
    load_once,
    prefetch,
    reduce_or,
    reinterpret,
    shift_left,
    shift_right,
    store,
)

_LANES = 32
_READ_AHEAD = 2048  # The processor's own prefetching stops at the end of each page.


@routine
def split(data: Pointer, width: int, bias: int, rotation: int, planes: Pointer) -> None:
    """Each word is read once, so `data` may change meanwhile."""
    count, bits = len(data) // width, 8 * width
    whole, added = count // _LANES * _LANES, bias << (bits - 8)
    if width == 1:
        copy(data, planes, whole)
    elif width == 2:
        for i in range(0, whole, _LANES):
            prefetch(data + (2 * i + _READ_AHEAD))
            _store_two(planes + i, count, _rotated(load_once(cast(data, np.uint16) + i, _LANES) + added, rotation, 16))
    elif width == 4:
        for i in range(0, whole, _LANES):
            prefetch(data + (4 * i + _READ_AHEAD))
            prefetch(data + (4 * i + _READ_AHEAD + 64))
            _store_four(planes + i, count, _rotated(load_once(cast(data, np.uint32) + i, _LANES) + added, rotation, 32))
    else:
        for i in range(0, whole, _LANES):
            parts = reinterpret(_rotated(load_once(cast(data, np.uint64) + i, _LANES) + added, rotation, 64), np.uint32)
            _store_four(planes + i, count, every(parts, 2, 0))
            _store_four(planes + (4 * count + i), count, every(parts, 2, 1))
    for i in range(whole, count):
        word = (_read_once(data + i * width, width) + added) & shift_right(-1, -bits)
        word = shift_left(word, rotation) | shift_right(word, -rotation & (bits - 1))
        for byte in range(width):
            planes[byte * count + i] = word >> (8 * byte)


@inline
def _read_once(word: Pointer, width: int) -> int:
    if width == 2:
        return reduce_or(load_once(cast(word, np.uint16), 1))
    if width == 4:
        return reduce_or(load_once(cast(word, np.uint32), 1))
    return reduce_or(load_once(cast(word, np.int64), 1)) if width == 8 else word[0]


@routine
def merge(source: Pointer, work: Pointer, offsets: Pointer, width: int, bias: int, rotation: int, out: Pointer) -> None:
    """Undo `split`, for a width above 1. Plane k is at offsets[k] in `source`, or if that is -1, in `work`."""
    count, bits = len(out) // width, 8 * width
    whole, added, back = count // _LANES * _LANES, bias << (bits - 8), -rotation & (bits - 1)
    a, b = _plane(source, work, offsets, count, 0), _plane(source, work, offsets, count, 1)
    c, d = _plane(source, work, offsets, count, 2 % width), _plane(source, work, offsets, count, 3 % width)
    if width == 2:
        for i in range(0, whole, _LANES):
            pairs = _widen(load(a + i, _LANES), load(b + i, _LANES), np.uint16)
            for part in range(2):
                _store_part(cast(out, np.uint16) + (i + 8 * part), _rotated(pairs[part], back, 16) - added)
    elif width == 4:
        for i in range(0, whole, _LANES):
            quads = _load_four(a + i, b + i, c + i, d + i)
            for part in range(4):
                _store_part(cast(out, np.uint32) + (i + 4 * part), _rotated(quads[part], back, 32) - added)
    else:
        e, f = _plane(source, work, offsets, count, 4), _plane(source, work, offsets, count, 5)
        g, h = _plane(source, work, offsets, count, 6), _plane(source, work, offsets, count, 7)
        for i in range(0, whole, _LANES):
            lows, highs = _load_four(a + i, b + i, c + i, d + i), _load_four(e + i, f + i, g + i, h + i)
            for part in range(4):
                first, second = _widen(lows[part], highs[part], np.uint64)
                _store_part(cast(out, np.uint64) + (i + 4 * part), _rotated(first, back, 64) - added)
                _store_part(cast(out, np.uint64) + (i + 4 * part + 2), _rotated(second, back, 64) - added)
    for i in range(whole, count):
        word = 0
        for byte in range(width):
            word |= _plane(source, work, offsets, count, byte)[i] << (8 * byte)
        word = (shift_left(word, back) | shift_right(word, rotation)) - added
        for byte in range(width):
            out[i * width + byte] = word >> (8 * byte)


@inline
def _plane(source: Pointer, work: Pointer, offsets: Pointer, count: int, index: int) -> Pointer:
    return work + index * count if offsets[index] < 0 else source + offsets[index]


@inline
def _rotated(words: Vector, left: int, bits: int) -> Vector:
    return (words << left) | (words >> (-left & (bits - 1)))


@inline
def _store_two(planes: Pointer, count: int, words: Vector) -> None:
    store(planes, words)
    store(planes + count, words >> 8)


@inline
def _store_four(planes: Pointer, count: int, words: Vector) -> None:
    parts = reinterpret(words, np.uint16)
    _store_two(planes, count, every(parts, 2, 0))
    _store_two(planes + 2 * count, count, every(parts, 2, 1))


@inline
def _widen(low: Vector, high: Vector, dtype: type) -> tuple[Vector, Vector]:
    first, second = interleave(low, high)
    return reinterpret(first, dtype), reinterpret(second, dtype)


@inline
def _load_four(a: Pointer, b: Pointer, c: Pointer, d: Pointer) -> tuple[Vector, ...]:
    lows, highs = (
        _widen(load(a, _LANES), load(b, _LANES), np.uint16),
        _widen(load(c, _LANES), load(d, _LANES), np.uint16),
    )
    return _widen(lows[0], highs[0], np.uint32) + _widen(lows[1], highs[1], np.uint32)


@inline
def _store_part(words: Pointer, vector: Vector) -> None:
    """Interleaving keeps the halves of a vector apart, so they belong 16 words from each other."""
    low, high = halves(vector)
    store(words, low)
    store(words + _LANES // 2, high)

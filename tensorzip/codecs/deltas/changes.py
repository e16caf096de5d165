"""The few words that differ from a prediction, as the gaps between them and how far each has moved.

Each number is an entropy-coded token and some raw bits, as the lengths of DEFLATE are. Unlike a bitmap, such a list
is decoded and applied in a time that goes with the changes, and not with the words.
"""

from typing import NamedTuple

import numpy as np

from tensorzip.codecs.entropy import runs
from tensorzip.codecs.words import read_item, unzigzag, zigzag
from tensorzip.common import memory, wire
from tensorzip.common.dtypes import UNSIGNED, Array, DType
from tensorzip.common.wire import Bytes
from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import (
    Pointer,
    bit_length,
    cast,
    constants,
    copy,
    itemsize,
    load_once,
    mask_to_bits,
    prefetch,
    shift_left,
    shift_right,
    stack,
    store,
    trailing_zeros,
)

_WORDS, _WIDEST, _MOST_WORDS = "u8 u16 u32", 4, 1 << 31
_GROUP = 64
_FEW = 32  # Up to one word in this many may have changed. Beyond that, the coder for floats is far smaller.
_HEAD_START = 1024  # Changes. Beyond these, the search ends as soon as a quarter of the words so far have changed.
_KEPT = 2  # The bits below a number's highest one that its token holds.
_TOKENS = np.minimum(np.arange(256, dtype=np.int64), (33 - _KEPT) << _KEPT)  # The last stands for too large a number.
_WIDTHS = np.maximum(0, (_TOKENS >> _KEPT) - 1)
_LOWEST, _MASKS = (_TOKENS - (_WIDTHS << _KEPT)) << _WIDTHS, (1 << _WIDTHS) - 1
_EXACT_COUNTS, _SELDOM_RANS = 2, 200  # As the quality and the width of a run: rANS must save 0.2 bits a token.
_LINE, _WORDS_AHEAD, _CHANGES_AHEAD = 64, 1024, 64  # For prefetching: the bytes in a cache line, and how far to look.


class Changes(NamedTuple):
    places: Array
    moves: Array  # What is added to the word at each place, wrapping.

    def add_to(self, words: Array) -> None:
        if len(self.places):
            _add(self.places, self.moves, words)


NONE = Changes(np.empty(0, np.uint32), np.empty(0, np.uint8))


def find(words: Array, predicted: Array, copied: Array) -> Changes | None:
    """None unless they are few. Otherwise `copied` gets the prediction. Each word of either input is read once."""
    if words.itemsize > _WIDEST or len(words) > _MOST_WORDS:
        return None
    room = len(words) // _FEW + _GROUP
    places, moves = memory.array((room,), UNSIGNED[4]), memory.array((room,), words.dtype)
    count = _find(words, predicted, copied, places, moves)
    return Changes(places[:count], moves[:count]) if 0 <= count <= len(words) // _FEW else None


def encode(changes: Changes) -> bytes:
    """There is at least one."""
    count = len(changes.places)
    out, work = memory.buffer(10 * count + 16), memory.buffer(11 * count + 16 + runs.WORK_BYTES)
    return wire.varints(count) + out.data[: _encode(changes.places, changes.moves, out, work)]


def decode(data: Bytes, size: int, dtype: DType) -> Changes | None:
    """The changes to `size` words, or None if the data is malformed."""
    try:
        count, start = wire.read_varint(data, 0)
    except IndexError:
        return None
    if dtype.itemsize > _WIDEST or not 0 < count <= size <= _MOST_WORDS:
        return None
    places, moves = np.empty(count, UNSIGNED[4]), np.empty(count, dtype)
    return Changes(places, moves) if _decode(data[start:], size, memory.buffer(2 * count), places, moves) else None


@kernel(words=_WORDS, predicted=_WORDS, copied=_WORDS, places="u32", moves=_WORDS)
def _find(words: Pointer, predicted: Pointer, copied: Pointer, places: Pointer, moves: Pointer) -> int:
    """Return the count, or -1 if there are too many."""
    count, moved, whole = 0, stack(_GROUP, words), len(words) // _GROUP * _GROUP
    for group in range(0, whole, _GROUP):
        for line in range(0, _GROUP, _LINE // itemsize(words)):
            prefetch(words + (group + line + _WORDS_AHEAD))
            prefetch(predicted + (group + line + _WORDS_AHEAD))
        old = load_once(predicted + group, _GROUP)
        differences = load_once(words + group, _GROUP) - old
        store(copied + group, old)
        store(moved, differences)
        bits = mask_to_bits(differences != 0)
        while bits:
            lane = trailing_zeros(bits)
            places[count], moves[count] = group + lane, moved[lane]
            bits, count = bits & (bits - 1), count + 1
        if count > min(len(places) - _GROUP, _HEAD_START + group // 4):
            return -1
    for i in range(whole, len(words)):
        old_word = load_once(predicted + i, 1)
        store(copied + i, old_word)
        store(moves + count, load_once(words + i, 1) - old_word)
        places[count] = i
        count += moves[count] != 0
    return count


@kernel(places="u32", moves=_WORDS, out="u8", work="u8")
def _encode(places: Pointer, moves: Pointer, out: Pointer, work: Pointer) -> int:
    count, bits, used = len(places), 8 * itemsize(moves), 0
    for i in range(count):
        used |= moves[i]
    dead, raw = trailing_zeros(used), work + 2 * count
    offset = start = pending = 0
    for i in range(count):
        work[i], pending, offset = _put(places[i] - start, raw, pending, offset)
        work[count + i], pending, offset = _put(zigzag(moves[i] >> dead, bits - dead) - 1, raw, pending, offset)
        start = places[i] + 1
    out[0], written, raw_bytes = dead, 1, (offset + 7) >> 3
    coded = raw + raw_bytes
    for first in range(0, 2 * count, count):
        tokens = work[first : first + count]
        out[written], size = runs.encode(tokens, _EXACT_COUNTS, _SELDOM_RANS, coded)
        copy(tokens if out[written] == runs.RAW else coded, out + (written + 1), size)
        written += 1 + size
    copy(raw, out + written, raw_bytes)
    return written + raw_bytes


@inline
def _put(number: int, raw: Pointer, pending: int, offset: int) -> tuple[int, int, int]:
    """Write a number's raw bits. Return its token, the bits in the unfinished byte, and the offset after them."""
    width = max(0, bit_length(number) - 1 - _KEPT)
    pending |= shift_left(number & (shift_left(1, width) - 1), offset & 7)
    cast(raw + (offset >> 3), np.int64)[0] = pending
    token = (width << _KEPT) + shift_right(number, width)
    return token, shift_right(pending, ((offset & 7) + width) & ~7), offset + width


@kernel(source="u8", tokens="u8", places="u32", moves=_WORDS)
def _decode(source: Pointer, size: int, tokens: Pointer, places: Pointer, moves: Pointer) -> bool:
    count, read = len(places), 1
    for first in range(0, 2 * count, count):
        if read >= len(source):
            return False
        length = runs.decode(source[read], source + (read + 1), tokens[first : first + count])
        if length < 0:
            return False
        read += 1 + length
    dead, raw = source[0], source + read
    if dead >= 8 * itemsize(moves):
        return False
    lowest, masks, widths = constants(_LOWEST), constants(_MASKS), constants(_WIDTHS)
    offset, place, used = 0, -1, 0
    for i in range(count):
        gap, move, window = tokens[i], tokens[count + i], _window(raw, offset)
        place += (lowest[gap] | (window & masks[gap])) + 1
        number = lowest[move] | (shift_right(window, widths[gap]) & masks[move])
        if place >= size:
            return False
        places[i], moves[i] = place, shift_left(unzigzag(number + 1), dead)
        offset, used = offset + widths[gap] + widths[move], used | number
    return used >> 32 == 0 and (offset + 7) >> 3 == len(raw)


@inline
def _window(raw: Pointer, offset: int) -> int:
    """At least 57 bits from this offset, which hold any change. Those past the end are 0."""
    left = len(raw) - (offset >> 3)
    if left >= 8:
        return shift_right(cast(raw + (offset >> 3), np.int64)[0], offset & 7)
    return shift_right(read_item(raw + (offset >> 3), 0, left), offset & 7) if left > 0 else 0


@kernel(places="u32", moves=_WORDS, words=_WORDS)
def _add(places: Pointer, moves: Pointer, words: Pointer) -> None:
    for i in range(-_CHANGES_AHEAD, len(places)):
        prefetch(words + places[min(i + _CHANGES_AHEAD, len(places) - 1)])
        if i >= 0:
            words[places[i]] += moves[i]

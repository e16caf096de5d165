"""Screenshots and drawings: each pixel as a copy of an earlier one that its surroundings point to, or as residuals.

No distance is stored. As in LZP (Bloom, 1996) a hash of the neighbours finds one, and it is handed on to the right and
downward for as long as it holds, so a letter that was seen before costs little more than its first pixels. Flat areas
go in runs, as in JPEG-LS. One syntax both writes and reads; docs/format/screen.md has it in words.
"""

import math

import numpy as np

from tensorzip.codecs.entropy import binary_coder
from tensorzip.codecs.entropy.binary_coder import STATE_SIZE, Coder, bit, bit_in_place
from tensorzip.codecs.images.channels import CHANNELS, combine
from tensorzip.codecs.tree import Fill, Node, Step, read_header, require
from tensorzip.codecs.words import GOLDEN
from tensorzip.common import memory, wire
from tensorzip.common.dtypes import UNSIGNED, Array
from tensorzip.common.wire import Bytes
from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import (
    Constant,
    Pointer,
    bit_length,
    cast,
    fill,
    load,
    mask_to_bits,
    pick,
    shift_right,
    splat,
    stack,
    store,
    trailing_zeros,
)

_MIN_SIDE, _MAX_CHANNELS, _MAX_PIXELS = 4, 4, 1 << 23
_MIN_PICTURE_SIDE = 16  # In less there is too little to learn from.
LANES = 32
_LONGEST_RUN, _MOST_TRUST, _BUSY = 255, 15, 6
PIXEL_BYTES = 512  # More than a run and a pixel can take.
_SLOTS, _NUMBER = 1 << 16, 32
_CANDIDATES = 6
_HISTORY = 2 * 256  # The cache has two ways for each green, each a place above a colour; and then its latest hits.
_CACHE_SIZE = _HISTORY + 1
# Where each kind of context starts.
_WHOLE_RUN = 0
_RUN_LENGTH = _WHOLE_RUN + 9 * 4 * 2
_TRUSTED = _RUN_LENGTH + 9 * _NUMBER
_COPY = _TRUSTED + 128
_CACHED = _COPY + _CANDIDATES * 32 * 4 * 4 * 3
_RESIDUAL = _CACHED + 2 * 4 * 3 * 4
_CONTEXTS = _RESIDUAL + 4 * 8 * 4 * _NUMBER
TABLE_WORDS = _CONTEXTS + 2 * _SLOTS  # And two for each column, and two more.


def _fits(words: Array, channels: int, width: int) -> bool:
    if words.itemsize > 1 or not 0 < channels <= _MAX_CHANNELS or width < _MIN_SIDE:
        return False
    height, rest = divmod(words.size, channels * width)
    return not rest and height >= _MIN_SIDE and height * width <= _MAX_PIXELS


def _work(pixels: int, width: int) -> tuple[Array, Array]:
    """Room for the pixels, with two rows and two pixels before them and a vector after; and for the model."""
    padded = memory.array((2 * width + 2 + pixels + LANES,), UNSIGNED[4])
    return padded, memory.array((TABLE_WORDS + 2 * width + 2,), np.dtype(np.int32))


def is_picture(words: Array, channel_axis: int | None) -> bool:
    """Whether `encode` takes it: pictures of bytes, but only one if its channels are planes."""
    if words.ndim < (3 if channel_axis else 2) or (channel_axis == -3 and words.size > math.prod(words.shape[-3:])):
        return False
    height, width = words.shape[-3:-1] if channel_axis == -1 else words.shape[-2:]
    channels = words.shape[channel_axis] if channel_axis else 1
    return min(height, width) >= _MIN_PICTURE_SIDE and _fits(words, channels, width)


def encode(words: Array, channel_axis: int | None, most: int) -> Node | None:
    """None if that would take over `most` bytes."""
    if channel_axis == -1:
        return leaf(words, words.shape[-1], words.shape[-2], most)
    if channel_axis is None:
        return leaf(words, 1, words.shape[-1], most)
    planes = words.reshape(words.shape[-3], -1)
    pixels = memory.array(planes.shape[::-1], words.dtype)
    combine(planes, len(planes), pixels)
    node = leaf(pixels, len(planes), words.shape[-1], most)
    return node and Node(CHANNELS, wire.varints(len(pixels)), node)


def leaf(words: Array, channels: int, width: int, most: int) -> Node | None:
    """Bytes as rows of `width` pixels, unless they take about `most` bytes or more."""
    out = memory.buffer(most + PIXEL_BYTES)
    size = _encode(words, channels, width, *_work(words.size // channels, width), out)
    return Node(SCREEN, wire.varints(channels, width) + out[:size].data) if size >= 0 else None


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    (channels, width), stream = read_header(parameters, 2)
    require(_fits(out, channels, width))
    work = _work(out.size // channels, width)
    require(_decode(stream, channels, width, *work, out))


SCREEN = Step(31, "screen", decode)


@inline
def _number(coder: Coder, context: int, value: int) -> int:
    """From 0 to 255: its length in unary, and then its lower bits. It uses 24 contexts."""
    length = 0
    while length < 8 and bit(coder, context + length, value >> length != 0):
        length += 1
    found = min(length, 1)
    for place in range(length - 2, -1, -1):
        found = (found << 1) | bit(coder, context + (7 if found == 1 else 15) + length, (value >> place) & 1)
    return found


@inline
def _count_equal(pixels: Pointer, colour: int, most: int) -> int:
    count = 0
    while count < most:
        others = mask_to_bits(load(pixels + count, LANES) != splat(colour, np.uint32, LANES))
        if others:
            return min(count + trailing_zeros(others), most)
        count += LANES
    return most


@inline
def _swap(table: Pointer, key: int, at: int) -> int:
    """Note this place under a hash. Return the distance to the last with the same, or 0."""
    slot, check = shift_right(key, 48), (key >> 40) & 0x7F
    last = table[slot]
    table[slot] = (check << 24) | at
    return pick((last >> 24 == check) & (last != 0), at - (last & 0xFF_FFFF), 0)


@inline
def _byte(pixel: int, channel: int) -> int:
    return (pixel >> (8 * channel)) & 0xFF


@inline
def _predict(w: int, n: int, nw: int, ne: int, is_busy: bool) -> tuple[int, int]:
    """A value, and how far the neighbours differ, from 0 to 7."""
    spread = min(bit_length(abs(w - nw) + abs(n - nw) + abs(n - ne)), 7)
    if is_busy and spread < 6:
        return (5 * w + 4 * n - 2 * nw + ne + 4) >> 3, spread
    return max(min(w, n), min(max(w, n), w + n - nw)), spread


@inline
def _new_colour(
    coder: Coder, near: tuple[int, int, int, int], channels: int, cache: Pointer, busy: int, pixel: int
) -> tuple[int, int]:
    """Green, and then one of the last two colours with that green or the other channels. Return it and which."""
    w, n, nw, ne = near
    first = 1 if channels >= 3 else 0
    found, surprise = 0, min(busy >> 1, 3)
    for turn in range(channels):
        channel = turn ^ first if turn < 2 else turn
        mask = 0xFF if first and (turn == 1 or turn == 2) else 0  # Red and blue are relative to green.
        guess, spread = _predict(
            _byte(w, channel) - ((w >> 8) & mask),
            _byte(n, channel) - ((n >> 8) & mask),
            _byte(nw, channel) - ((nw >> 8) & mask),
            _byte(ne, channel) - ((ne >> 8) & mask),
            busy >= _BUSY,
        )
        guess += (found >> 8) & mask
        error = ((_byte(pixel, channel) - guess + 128) & 0xFF) - 128
        context = _RESIDUAL + ((turn * 8 + spread) * 4 + surprise) * _NUMBER
        size = _number(coder, context, abs(error))
        if size and bit(coder, context + 24 + (((guess & 0xFF) + 64) >> 7), error < 0):
            guess -= 2 * size
        found |= ((guess + size) & 0xFF) << (8 * channel)
        surprise = min((bit_length(size) + 1) >> 1, 3)
        if turn == 0 and channels > 1:
            ways, history = cache + 2 * _byte(found, first), cache[_HISTORY]
            for way in range(2):
                if ways[way] < 0 or (busy >= _BUSY and way and not history & 7):
                    break
                colour = ways[way] & 0xFFFF_FFFF
                context = _CACHED + ((way * 4 + surprise) * 3 + min(busy // 3, 2)) * 4 + (history & 3)
                if colour != w and colour != n and bit(coder, context, pixel == colour):
                    cache[_HISTORY] = ((history << 1) | 1) & 7
                    return colour, way
            cache[_HISTORY] = (history << 1) & 7
    return found, 2


@inline
def _code(stream: Pointer, padded: Pointer, channels: int, width: int, tables: Pointer, is_reading: Constant) -> int:
    """Return the bytes of the stream that were used, or -1."""
    state, cache = stack(STATE_SIZE, np.int64), stack(_CACHE_SIZE, np.int64)
    coder = (state, stream, stream, tables[:_CONTEXTS])
    binary_coder.start(coder, is_reading != 0)
    fill(tables + _CONTEXTS, 0)
    fill(cache, 0xFF)
    cache[_HISTORY] = 0
    wide, narrow, matches = tables + _CONTEXTS, tables + _CONTEXTS + _SLOTS, tables + TABLE_WORDS
    distances, colours = stack(_CANDIDATES, np.int64), stack(_CANDIDATES, np.int64)
    misses = matches + width + 1
    # A match is its trust, above 24 bits of distance. `broke` has bit 0 just after a run ended early, and bit 1 until
    # one ends as foreseen.
    match = busy = broke = 0
    for row in range(2 * width + 2, len(padded) - LANES, width):
        x = 0
        while x < width:
            if binary_coder.offset(coder) > len(stream) + (4 if is_reading else -PIXEL_BYTES):
                return -1
            at = row + x
            w, n, nw, ne = padded[at - 1], padded[at - width], padded[at - width - 1], padded[at - width + 1]
            other = max(matches[x], matches[x + 1])
            match, other = max(match, other), min(match, other)
            trust, distance = match >> 24, match & 0xFF_FFFF
            if ((w ^ n) | (w ^ nw) | (w ^ ne)) == 0 and not broke & 1:
                span = _count_equal(padded + (at - width + 1), w, min(_LONGEST_RUN, width - 1 - x))
                kind = 0 if span == _LONGEST_RUN or span == width - 1 - x else 1
                if trust > 1:
                    reach = min(span, distance)
                    agreed = _count_equal(padded + (at - distance), w, reach)
                    span, kind = (agreed, 2) if agreed < reach else (span, 3)
                if span:
                    length = span if is_reading else _count_equal(padded + at, w, span)
                    context = _WHOLE_RUN + (bit_length(span) * 4 + kind) * 2 + (broke >> 1)
                    broke = 0
                    if not bit_in_place(coder, context, length == span, is_reading):
                        length, broke, match = _number(coder, _RUN_LENGTH + bit_length(span) * _NUMBER, length), 3, 0
                        if length >= span:
                            return -1
                    if is_reading:
                        for i in range(0, length, LANES):
                            store(padded + at + i, splat(w, np.uint32, LANES))
                    fill((matches + x)[:length], 0)
                    x, busy = x + length, 0
                    continue

            pixel, refused = padded[at], w if broke & 1 else -1
            if trust > 3:
                colour = padded[at - distance]
                context = (colour == w) + 2 * (colour == n) + 4 * (w == nw) + 8 * (n == nw)
                context += 16 * (padded[at - distance - width + 1] == ne) + 32 * (trust >> 2)
                if bit_in_place(coder, _TRUSTED + context, pixel == colour, is_reading):
                    if is_reading:
                        padded[at] = colour
                    match += (trust < _MOST_TRUST and (colour != w or colour != n)) << 24
                    matches[x], misses[x] = match, 0
                    x, busy, broke = x + 1, 0, broke & 2
                    continue
                refused = colour

            key = (w * GOLDEN + n) * GOLDEN
            distances[3] = _swap(narrow, key, at)
            key = ((key + ((nw << 32) | ne)) * GOLDEN + ((padded[at - 2] << 32) | padded[at - 2 * width])) * GOLDEN
            distances[1] = _swap(wide, key, at)
            distances[0], distances[2], distances[4], distances[5] = distance, other & 0xFF_FFFF, 1, width
            for i in range(_CANDIDATES):
                colours[i] = pick(distances[i] != 0, padded[at - distances[i]], -1 - i)
            busy = (busy + misses[x] + 1) >> 1
            chosen, tried = _CANDIDATES, 0
            for i in range(_CANDIDATES):
                tried |= (colours[i] == refused) << i
            mood = ((trust > 1) + (trust > 3) + (trust > 9)) * 4 + ((w == nw) + 2 * (n == nw))
            mood = mood * 3 + (busy > 1) + (busy >= _BUSY)
            for i in range(_CANDIDATES if busy < _BUSY else 3):
                if distances[i] and not (tried >> i) & 1:
                    same = 0
                    for j in range(_CANDIDATES):
                        same |= (colours[j] == colours[i]) << j
                    context = _COPY + (i * 32 + (same >> 1)) * 48 + mood
                    if bit_in_place(coder, context, pixel == colours[i], is_reading):
                        pixel, chosen = colours[i], i
                        break
                    tried |= same
            if chosen == _CANDIDATES:
                pixel, way = _new_colour(coder, (w, n, nw, ne), channels, cache, busy, pixel)
                ways = cache + 2 * _byte(pixel, 1 if channels >= 3 else 0)
                match = (1 << 24) | (at - (ways[way] >> 32)) if way < 2 else 0
                if way:
                    ways[1] = ways[0]
                ways[0] = (at << 32) | pixel
                busy = min(busy + (2 if way == 2 else 1), 9)
            else:
                if chosen == 0:
                    match += (trust < _MOST_TRUST and (pixel != w or pixel != n)) << 24
                elif chosen < 4 and pixel == colours[2]:
                    match = other
                else:
                    match = ((2 if chosen == 1 else 1) << 24) | distances[chosen] if chosen < 4 else 0
                busy = max(busy - (2 if chosen < 3 else 1), 0)
            if is_reading:
                padded[at] = pixel
            matches[x], misses[x] = match, busy
            x, broke = x + 1, broke & 2
    return binary_coder.offset(coder) if is_reading else binary_coder.finish(coder)[0]


@kernel(data="u8", padded="u32", tables="i32", out="u8")
def _encode(data: Pointer, channels: int, width: int, padded: Pointer, tables: Pointer, out: Pointer) -> int:
    """Return the size, or -1 if it is not well within `out`."""
    fill(padded[: 2 * width + 2], 0)
    pixels, count = padded + 2 * width + 2, len(data) // channels
    mask, whole = shift_right(-1, -8 * channels), max(count - 3, 0)
    for i in range(whole):
        pixels[i] = cast(data + i * channels, np.uint32)[0] & mask
    for i in range(whole, count):
        pixels[i] = 0
        for channel in range(channels):
            pixels[i] |= data[i * channels + channel] << (8 * channel)
    return _code(out, padded, channels, width, tables, 0)


@kernel(stream="u8", padded="u32", tables="i32", out="u8")
def _decode(stream: Pointer, channels: int, width: int, padded: Pointer, tables: Pointer, out: Pointer) -> bool:
    fill(padded[: 2 * width + 2], 0)
    if _code(stream, padded, channels, width, tables, 1) != len(stream) + 3:
        return False
    pixels, count = padded + 2 * width + 2, len(out) // channels
    if channels == 1:
        for i in range(count):
            out[i] = pixels[i]
        return True
    whole = max(count - 3, 0)  # Before these, four bytes always fit; the next pixel overwrites the excess.
    for i in range(whole):
        cast(out + i * channels, np.uint32)[0] = pixels[i]
    for i in range(whole * channels, len(out)):
        out[i] = _byte(pixels[i // channels], i % channels)
    return True

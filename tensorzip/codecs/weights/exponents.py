"""The fastest coder for bfloat16 and float32 weights. It declines other data, so it cannot be asked for by name.

The exponents are in `exponent_code` and the other bits stay as they are, which is ZipNN's split (Hershcovitch and
others, 2024). The layout is our own: blocks that fit the first-level cache, whose bits are so placed that a vector of
32 bytes reaches them with one shift.
"""

import numpy as np

from tensorzip.codecs.tree import Leaf
from tensorzip.codecs.weights import exponent_code
from tensorzip.codecs.weights.exponent_code import (
    CLASS_BITS,
    EXPONENTS_AT,
    HEADER_BYTES,
    LOW_BITS,
    MAX_LOW_BITMAPS,
    RANKS,
    SHORT,
    rank_step,
)
from tensorzip.common import dtypes, memory
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes
from tensorzip.errors import CorruptDataError
from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import (
    Pointer,
    Vector,
    add_saturating,
    bits_to_mask,
    cast,
    constants,
    convert,
    copy,
    count_ones,
    every,
    itemsize,
    join,
    load,
    load_once,
    mask_to_bits,
    minimum,
    prefetch,
    reduce_or,
    reinterpret,
    shift_left,
    shift_right,
    shuffle_bytes,
    splat,
    stack,
    store,
    trailing_zeros,
    weave,
    where,
)

MIN_WORDS = 2048
BLOCK, GROUP, LANES = 8192, 256, 32
MAX_UNARY_BYTES = BLOCK * 13 // 8
PATCH_BYTES = 3
SLACK = 32 + MAX_UNARY_BYTES + (4 + PATCH_BYTES) * BLOCK  # What `encode` may write past the size of its words.
_ROOM, _MASK_BYTES, _TWO_VECTORS = BLOCK + 4 * LANES, BLOCK // 8, 2 * LANES
_BITS = (np.arange(256)[:, None] >> np.arange(8)) & 1
_SET_FIRST = np.pad((1 - _BITS).argsort(1, kind="stable").astype("u1").ravel(), (0, 8))  # The set bits of each byte.
_LAST_OF_LOW_HALF = np.tile(np.repeat(np.array([128, 7], "u1"), 8), 2)


def room_for(count: int, width: int) -> int:
    return count * width + SLACK * min(count, BLOCK) // BLOCK + LANES


def encode(words: Array, quality: int) -> Array | None:
    """`words` are unsigned, and are at least MIN_WORDS floats with eight bits of exponent."""
    out = memory.buffer(room_for(len(words), words.itemsize))
    size = encode_words(words, quality, out)
    return out[:size] if size >= 0 else None


def decode(data: Bytes, out: Array) -> None:
    words = dtypes.as_words(out)
    if words.itemsize not in (2, 4) or not _decode(data, words):
        raise CorruptDataError("a chunk of the exponents codec is malformed")


EXPONENTS = Leaf(11, "exponents", encode, decode, only_writes=True)


@inline
def fixed_bytes(count: int, header: Pointer) -> int:
    """Of a block: a byte a word for the sign and the top of the mantissa, the classes, and the rest of the mantissa."""
    return count // 8 * (8 + header[CLASS_BITS] + header[LOW_BITS])


@kernel(words="u16 u32", out="u8")
def encode_words(words: Pointer, quality: int, out: Pointer) -> int:
    """Return the size, or -1 unless the words are like weights. There are at least MIN_WORDS.

    They may change meanwhile: a sample only chooses the code, and each word that is stored is read once.
    """
    top = exponent_code.choose(words, quality, out)
    if top < 0:
        return -1
    classes, lengths = stack(LANES, np.uint8), stack(LANES, np.uint8)  # For each distance below the top exponent.
    for rank in range(RANKS):
        late, distance = max(rank - out[SHORT], 0), top - out[EXPONENTS_AT + rank]
        classes[distance] = classes[distance + RANKS] = rank - late + late % rank_step(out)
        lengths[distance] = lengths[distance + RANKS] = (rank >= out[SHORT]) + late // rank_step(out)

    whole, sizes = len(words) // GROUP * GROUP, cast(out + HEADER_BYTES, np.uint16)
    written = HEADER_BYTES + 4 * -(-whole // BLOCK)
    exponents, unary = stack(_ROOM, np.uint8), stack(_ROOM, np.uint8)
    for first in range(0, whole, BLOCK):
        block, count = out + written, min(BLOCK, whole - first)
        lows = block + count // 8 * (8 + out[CLASS_BITS])
        if written > itemsize(words) * len(words) or not _split(
            words[first : first + count], out[LOW_BITS], block, lows, exponents
        ):
            return -1
        ahead = cast(words + (first + BLOCK), np.uint8)
        late, has_patches = _classify(
            exponents[:count], top, classes, lengths, out[CLASS_BITS], block + count, unary, ahead, itemsize(words)
        )
        written += fixed_bytes(count, out)
        sizes[0] = _write_unary(unary, late, out + written)
        sizes[1] = _write_patches(exponents[:count], top, out + (written + sizes[0])) if has_patches else 0
        written, sizes = written + sizes[0] + PATCH_BYTES * sizes[1], sizes + 2
    if written > itemsize(words) * whole:
        return -1
    for i in range(len(words) - whole):
        store(cast(out + written, words) + i, load_once(words + (whole + i), 1))
    return written + itemsize(words) * (len(words) - whole)


@inline
def _split(words: Pointer, low_bits: int, highs: Pointer, lows: Pointer, exponents: Pointer) -> bool:
    """False if a bit is set that the sample never had."""
    spare, used = stack(BLOCK, np.uint16), splat(0, np.uint16, LANES)
    halves = cast(lows, np.uint16) if low_bits == 16 else spare
    for i in range(0, len(words), LANES):
        if itemsize(words) == 4:
            both = load_once(cast(words + i, np.uint16), _TWO_VECTORS)
            tops, used = every(both, 2, 1), used | every(both, 2, 0)
            store(halves + i, every(both, 2, 0))
        else:
            tops = load_once(cast(words + i, np.uint16), LANES)
        store(exponents + i, tops >> 7)
        store(highs + i, (tops & 0x7F) | ((tops >> 8) & 0x80))
    if 0 < low_bits < 16:
        _write_bitmaps(spare[: len(words)], low_bits, lows)
    return reduce_or(used) & (0xFFFF >> low_bits) == 0


@routine
def _write_bitmaps(halves: Pointer, bits: int, out: Pointer) -> None:
    for i in range(0, len(halves), LANES):
        tops = convert(load(halves + i, LANES) >> 8, np.uint8)
        for bit in range(bits):
            cast(out + bit * (len(halves) >> 3), np.uint32)[i >> 5] = mask_to_bits(tops > 127)
            tops += tops


@routine
def _classify(
    exponents: Pointer,
    top: int,
    classes: Pointer,
    lengths: Pointer,
    class_bits: int,
    out: Pointer,
    unary: Pointer,
    ahead: Pointer,
    width: int,
) -> tuple[int, bool]:
    """Write the classes, and list the lengths of the unary numbers. Return how many, and if any needs a patch."""
    class_table, length_table, outside = load(classes, LANES), load(lengths, LANES), splat(0, np.uint8, LANES)
    every_length, masks = stack(_ROOM, np.uint8), stack(_MASK_BYTES, np.uint8)
    for group in range(0, len(exponents), GROUP):
        thirds = splat(0, np.uint8, LANES)
        for half in range(2):
            pairs = splat(0, np.uint8, LANES)
            for part in range(3, -1, -1):
                i = group + LANES * (4 * half + part)
                distances = add_saturating(top - load(exponents + i, LANES), 128 - RANKS)  # From 128 up: class 0.
                found = shuffle_bytes(class_table, distances & 0x8F)
                length = shuffle_bytes(length_table, distances & 0x8F)
                outside, pairs = outside | distances, _shifted(pairs, 2) | (found & 3)
                if class_bits == 3:
                    thirds |= _shifted(found & 4, 4 * half + part - 2)
                store(every_length + i, length)
                cast(masks, np.uint32)[i >> 5] = mask_to_bits(reinterpret(length, np.int8) > 0)
            store(out + ((group >> 2) + LANES * half), pairs)
        if class_bits == 3:
            store(out + ((len(exponents) >> 2) + (group >> 3)), thirds)
        for line in range(0, GROUP * width // 2, 64):
            prefetch(ahead + (group * width // 2 + line))

    count, rest = 0, ahead + len(exponents) * width // 2
    for first in range(0, len(exponents) >> 3, 8):
        prefetch(rest + 4 * width * first)
        prefetch(rest + (4 * width * first + 16 * width))
        for i in range(first, first + 8):
            mask = masks[i]
            store(
                unary + count, shuffle_bytes(load(every_length + 8 * i, 16), load(constants(_SET_FIRST) + 8 * mask, 16))
            )
            count += count_ones(mask)
    return count, reduce_or(outside) > 127


@inline
def _shifted(lanes: Vector, left: int) -> Vector:
    """Bytes that lose no bits by it, as processors shift only wider lanes."""
    pairs = reinterpret(lanes, np.uint16)
    return reinterpret(pairs << left if left >= 0 else pairs >> -left, np.uint8)


@routine
def _write_unary(lengths: Pointer, count: int, out: Pointer) -> int:
    """Each is zeros and then a one, from the low end of a byte. Eight at a time, where they fit in 31 bits."""
    store(lengths + count, splat(0, np.uint8, LANES))
    codes, totals = stack(_ROOM, np.uint8), stack(_ROOM, np.uint8)
    for i in range(0, count, LANES):
        ends = _sums_of_eight(load(lengths + i, LANES))
        quads = reinterpret(ends, np.uint32)
        ones = (
            (1 << (quads & 31)) | (1 << ((quads >> 8) & 31)) | (1 << ((quads >> 16) & 31)) | (1 << ((quads >> 24) & 31))
        )
        store(cast(codes + i, np.uint32), ones >> 1)
        store(totals + i, ends)
    pending = used = written = 0
    for i in range(0, count, 8):
        if totals[i + 7] < 32:
            code = cast(codes + i, np.uint32)
            pending, used, written = _append(out, pending, used, written, code[0] | code[1], totals[i + 7])
        else:
            for j in range(i, i + 8):
                pending, used, written = _append(out, pending, used, written, (1 << lengths[j]) >> 1, lengths[j])
    return written + (used > 0)


@inline
def _sums_of_eight(lanes: Vector) -> Vector:
    """Running sums of bytes, afresh for each eight."""
    sums = reinterpret(lanes, np.uint64)
    sums += sums << 8
    sums += sums << 16
    return reinterpret(sums + (sums << 32), np.uint8)


@inline
def _append(out: Pointer, pending: int, used: int, written: int, bits: int, length: int) -> tuple[int, int, int]:
    pending, used = pending | shift_left(bits, used), used + length
    cast(out + written, np.int64)[0] = pending
    return shift_right(pending, used & 56), used & 7, written + (used >> 3)


@routine
def _write_patches(exponents: Pointer, top: int, out: Pointer) -> int:
    count = 0
    for first in range(0, len(exponents), _TWO_VECTORS):
        outside = mask_to_bits(top - load(exponents + first, _TWO_VECTORS) > RANKS - 1)
        while outside:
            i = first + trailing_zeros(outside)
            cast(out + PATCH_BYTES * count, np.uint16)[0], out[PATCH_BYTES * count + 2] = i, exponents[i]
            outside, count = outside & (outside - 1), count + 1
    return count


@inline
def has_sound_sizes(source: Pointer, count: int, width: int) -> bool:
    """Whether the header is one that can be, and the blocks end where the source does."""
    whole = count // GROUP * GROUP
    blocks, sizes = -(-whole // BLOCK), cast(source + HEADER_BYTES, np.uint16)
    if len(source) < HEADER_BYTES + 4 * blocks or not 2 <= source[CLASS_BITS] <= 3 or not 1 <= rank_step(source) <= 2:
        return False
    if source[LOW_BITS] > (MAX_LOW_BITMAPS if width == 4 else 0) and source[LOW_BITS] != 8 * width - 16:
        return False
    size = HEADER_BYTES + 4 * blocks + fixed_bytes(whole, source) + width * (count - whole)
    for block in range(blocks):
        size += sizes[2 * block] + PATCH_BYTES * sizes[2 * block + 1]
    return size == len(source)


@kernel(source="u8", words="u16 u32")
def _decode(source: Pointer, words: Pointer) -> bool:
    """Fill `words`, or return False if the source is malformed."""
    if not has_sound_sizes(source, len(words), itemsize(words)):
        return False
    whole, sizes = len(words) // GROUP * GROUP, cast(source + HEADER_BYTES, np.uint16)
    block = source + (HEADER_BYTES + 4 * -(-whole // BLOCK))
    exponents, unary, spare = stack(_ROOM, np.uint8), stack(_ROOM, np.uint8), stack(BLOCK, np.uint16)
    for first in range(0, whole, BLOCK):
        count = min(BLOCK, whole - first)
        fixed = fixed_bytes(count, source)
        patches = block + (fixed + sizes[0])
        following = patches + PATCH_BYTES * sizes[1]
        late = _read_unary(block[fixed : fixed + sizes[0]], rank_step(source), unary)
        if late != _look_up(block + count, source, unary, exponents[:count], following, fixed + sizes[0]):
            return False
        for patch in range(0, PATCH_BYTES * sizes[1], PATCH_BYTES):
            if cast(patches + patch, np.uint16)[0] >= count:
                return False
            exponents[cast(patches + patch, np.uint16)[0]] = patches[patch + 2]
        lows = block + count // 8 * (8 + source[CLASS_BITS])
        if itemsize(words) == 4 and source[LOW_BITS] < 16:
            _read_bitmaps(lows, source[LOW_BITS], spare[:count])
        _merge(
            block, exponents, cast(lows, np.uint16) if source[LOW_BITS] == 16 else spare, words[first : first + count]
        )
        block, sizes = following, sizes + 2
    copy(cast(block, words), words + whole, len(words) - whole)
    return True


@routine
def _read_unary(source: Pointer, step: int, numbers: Pointer) -> int:
    """Return how many numbers there are, or -1 for too many. Each is multiplied by `step`."""
    places, count, base = stack(_ROOM, np.uint8), 1, 0  # Of the ones, mod 128.
    places[0] = 127
    for first in range(0, len(source), 8):
        if count > BLOCK + 1:
            return -1
        if first + 8 <= len(source):
            for i in range(8):
                count = _list_ones(source[first + i], base + i * 0x0808_0808_0808_0808, places, count)
        else:
            for i in range(len(source) - first):
                count = _list_ones(source[first + i], base + i * 0x0808_0808_0808_0808, places, count)
        base ^= 0x4040_4040_4040_4040
    for i in range(0, count - 1, LANES):
        zeros = minimum((load(places + (i + 1), LANES) - load(places + i, LANES) - 1) & 127, RANKS)
        store(numbers + i, zeros + zeros if step == 2 else zeros)
    return count - 1


@inline
def _list_ones(byte: int, base: int, places: Pointer, count: int) -> int:
    cast(places + count, np.int64)[0] = cast(constants(_SET_FIRST), np.int64)[byte] + base
    return count + count_ones(byte)


@routine
def _look_up(
    classes: Pointer, header: Pointer, numbers: Pointer, exponents: Pointer, ahead: Pointer, ahead_bytes: int
) -> int:
    """Return how many of the numbers were used."""
    table, last_short = join(load(header + EXPONENTS_AT, RANKS), load(header + EXPONENTS_AT, RANKS)), header[SHORT] - 1
    has_thirds, at, lines = header[CLASS_BITS] == 3, 0, -(-ahead_bytes * GROUP // (64 * len(exponents)))
    for group in range(0, len(exponents), GROUP):
        thirds = splat(0, np.uint8, LANES)
        if has_thirds:
            thirds = load(classes + ((len(exponents) >> 2) + (group >> 3)), LANES)
        for half in range(2):
            pairs = load(classes + ((group >> 2) + LANES * half), LANES)
            for part in range(4):
                ranks = _shifted(pairs, -2 * part) & 3
                if has_thirds:
                    ranks |= _shifted(thirds, 2 - 4 * half - part) & 4
                is_late = reinterpret(ranks, np.int8) > last_short
                mask, late = mask_to_bits(is_late), where(is_late, splat(1, np.uint8, LANES), 0)
                counts = _sums_of_eight(late)
                counts += shuffle_bytes(counts, load(constants(_LAST_OF_LOW_HALF), LANES))
                both = join(load(numbers + at, 16), load(numbers + (at + count_ones(mask & 0xFFFF)), 16))
                ranks += shuffle_bytes(both, where(is_late, counts, 0) - 1)
                store(exponents + (group + LANES * (4 * half + part)), shuffle_bytes(table, minimum(ranks, RANKS - 1)))
                at += count_ones(mask)
        for line in range(lines):
            prefetch(ahead + 64 * line)
        ahead += 64 * lines
    return at


@routine
def _read_bitmaps(source: Pointer, bits: int, halves: Pointer) -> None:
    for i in range(0, len(halves), LANES):
        tops = splat(0, np.uint8, LANES)
        for bit in range(bits):
            is_set = bits_to_mask(cast(source + bit * (len(halves) >> 3), np.uint32)[i >> 5], LANES)
            tops = where(is_set, tops + tops + 1, tops + tops)
        store(halves + i, convert(tops, np.uint16) << ((16 - bits) & 15))


@inline
def _merge(highs: Pointer, exponents: Pointer, halves: Pointer, words: Pointer) -> None:
    for i in range(0, len(words), 16):
        tops = ((convert(load(highs + i, 16), np.uint16) * 0x101) & 0x807F) | (
            convert(load(exponents + i, 16), np.uint16) << 7
        )
        if itemsize(words) == 2:
            store(words + i, tops)
        else:
            store(cast(words + i, np.uint16), weave((load(halves + i, 16), tops)))

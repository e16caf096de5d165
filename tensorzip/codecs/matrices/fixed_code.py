"""Eleven bits for a bfloat16 weight: its low byte as it is, and three bits that stand for its high byte.

A high byte is a sign and a magnitude, which is seven bits of the exponent. Each block has a window of four consecutive
magnitudes, of which the lowest may give way to zero. A weight in the next window down is coded as if it were in this
one, and listed by its gap from the last such weight. Any other is a patch, with its position and its high byte.

The sections are the low bytes, the codes, the offset of each block's exceptions, and the exceptions. Those are the
window, the number of gaps, the gaps and the patches. Pickles hold this layout, so a change needs a new VERSION.
"""

import numpy as np

from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import (
    Pointer,
    Vector,
    cast,
    constants,
    convert,
    copy,
    fill,
    load,
    mask_to_bits,
    prefetch,
    reinterpret,
    shuffle_bytes,
    stack,
    store,
    trailing_zeros,
    where,
)

VERSION = 1
BLOCK, GROUP, LANES = 4096, 256, 32
_GROUP_BYTES, _HEADER_BYTES, _PATCH_BYTES, _LONGEST_GAP = 96, 3, 3, 255
_BLOCK_BYTES = BLOCK // GROUP * _GROUP_BYTES
_MAGNITUDES, _HAS_ZERO = 128, 128
_SAMPLE_STEP = 5
_PATCH_ROOM = _PATCH_BYTES * BLOCK
_SIGNS_AND_SLOTS = np.tile(np.array([0, 1, 2, 3, 128, 129, 130, 131], "u1"), 4)


@inline
def _sections(count: int) -> tuple[int, int, int]:
    """Where the codes, the offsets and the exceptions start."""
    groups = -(-count // GROUP)
    offsets = groups * (GROUP + _GROUP_BYTES)
    return groups * GROUP, offsets, offsets + 8 * (-(-count // BLOCK) + 1)


@inline
def _shifted(lanes: Vector, left: int) -> Vector:
    """Processors shift only wider lanes, so bits cross between neighbouring bytes."""
    pairs = reinterpret(lanes, np.uint16)
    return reinterpret(pairs << left if left >= 0 else pairs >> -left, np.uint8)


@kernel(words="u16", out="u8")
def encode(words: Pointer, out: Pointer) -> int:
    """Return the size, or -1 if it does not fit."""
    codes_at, offsets_at, written = _sections(len(words))
    if written > len(out):
        return -1
    offsets, block = cast(out + offsets_at, np.int64), stack(BLOCK, np.uint16)
    codes, gaps, patches = stack(BLOCK, np.uint8), stack(BLOCK, np.uint8), stack(_PATCH_ROOM, np.uint8)
    for first in range(0, len(words), BLOCK):
        count = min(BLOCK, len(words) - first)
        padded = -(-count // GROUP) * GROUP
        copy(words + first, block, count)
        window = _choose_window(block[:count])
        for i in range(count, padded):
            block[i] = ((window & 127) + 1) << 8
        gap_count, patch_bytes = _classify(block[:padded], window, out + first, codes, gaps, patches)
        _pack(codes[:padded], out + (codes_at + first // GROUP * _GROUP_BYTES))

        offsets[first // BLOCK], header = written, out + written
        written += _HEADER_BYTES + gap_count + patch_bytes
        if written > len(out):
            return -1
        header[0], cast(header + 1, np.uint16)[0] = window, gap_count
        copy(gaps, header + _HEADER_BYTES, gap_count)
        copy(patches, header + (_HEADER_BYTES + gap_count), patch_bytes)
    offsets[-(-len(words) // BLOCK)] = written
    return written


@routine
def _choose_window(words: Pointer) -> int:
    """The lowest magnitude, plus _HAS_ZERO, that saves the most bytes on a sample."""
    counts = stack(_MAGNITUDES, np.int32)
    fill(counts, 0)
    for i in range(0, len(words), _SAMPLE_STEP):
        counts[(words[i] >> 8) & 127] += 1
    best, most = 4, -1
    for base in range(4, _MAGNITUDES - 3):
        upper = counts[base + 1] + counts[base + 2] + counts[base + 3]
        lower = counts[base - 1] + counts[base - 2]
        without_zero = 3 * (upper + counts[base]) + 2 * (lower + counts[base - 3] + counts[base - 4])
        with_zero = 3 * (upper + counts[0]) + 2 * (lower + counts[base])
        if max(without_zero, with_zero) > most:
            best, most = base + _HAS_ZERO * (with_zero > without_zero), max(without_zero, with_zero)
    return best


@routine
def _classify(
    words: Pointer, window: int, lows: Pointer, codes: Pointer, gaps: Pointer, patches: Pointer
) -> tuple[int, int]:
    """Return the number of gaps, and the bytes of the patches."""
    has_zero = window >> 7
    lowest, width = (window & 127) + has_zero, 4 - has_zero
    gap_count = patch_bytes = previous = 0
    for first in range(0, len(words), LANES):
        store(lows + first, load(words + first, LANES))
        highs = convert(load(words + first, LANES) >> 8, np.uint8)
        places = (highs & 127) - lowest
        is_inside, is_below = places < width, places + width < width
        slots = where(is_inside, places + has_zero, where(is_below, places + 4, 0))
        store(codes + first, slots | ((highs >> 5) & 4))

        below = mask_to_bits(is_below)
        outside = ~(mask_to_bits(is_inside) | below | (has_zero * mask_to_bits((highs & 127) == 0))) & 0xFFFF_FFFF
        while below:
            i, below = first + trailing_zeros(below), below & (below - 1)
            while i - previous > _LONGEST_GAP:  # A stepping stone, which a patch then puts right.
                gaps[gap_count], gap_count, previous = _LONGEST_GAP, gap_count + 1, previous + _LONGEST_GAP
                patch_bytes = _add_patch(words, previous, patches, patch_bytes)
            gaps[gap_count], gap_count, previous = i - previous, gap_count + 1, i
        while outside:
            patch_bytes = _add_patch(words, first + trailing_zeros(outside), patches, patch_bytes)
            outside &= outside - 1
    return gap_count, patch_bytes


@inline
def _add_patch(words: Pointer, position: int, patches: Pointer, written: int) -> int:
    cast(patches + written, np.uint16)[0], patches[written + 2] = position, words[position] >> 8
    return written + _PATCH_BYTES


@routine
def _pack(codes: Pointer, out: Pointer) -> None:
    """Eight vectors of codes go into three. Each takes two, and a third of the last two in its top bits."""
    for first in range(0, len(codes), GROUP):
        seventh, eighth = load(codes + (first + 6 * LANES), LANES), load(codes + (first + 7 * LANES), LANES)
        tops = (seventh & 3, eighth & 3, (seventh >> 2) | ((eighth >> 2) << 1))
        for part in range(3):
            pair = codes + (first + 2 * LANES * part)
            store(out + LANES * part, load(pair, LANES) | (load(pair + LANES, LANES) << 3) | (tops[part] << 6))
        out += _GROUP_BYTES


@routine
def decode_highs(data: Pointer, count: int, first: int, highs: Pointer) -> None:
    """The high bytes of the block that starts at weight `first` of `count`."""
    codes_at, offsets_at, _ = _sections(count)
    offsets, codes = (
        cast(data + offsets_at, np.int64) + first // BLOCK,
        data + (codes_at + first // GROUP * _GROUP_BYTES),
    )
    exceptions = data[offsets[0] : offsets[1]]
    window, gap_count = exceptions[0], cast(exceptions + 1, np.uint16)[0]
    slots = load(constants(_SIGNS_AND_SLOTS), LANES)
    table = where((slots & 3) < (window >> 7), slots, slots + (window & 127))
    for group in range(0, min(BLOCK, count - first), GROUP):
        parts = load(codes, LANES), load(codes + LANES, LANES), load(codes + 2 * LANES, LANES)
        for part in range(3):
            store(highs + (group + 2 * LANES * part), shuffle_bytes(table, parts[part] & 7))
            store(highs + (group + 2 * LANES * part + LANES), shuffle_bytes(table, _shifted(parts[part], -3) & 7))
        for part in range(2):
            last = (_shifted(parts[part], -6) & 3) | (_shifted(parts[2], -4 - part) & 4)
            store(highs + (group + (6 + part) * LANES), shuffle_bytes(table, last))
        prefetch(codes + _BLOCK_BYTES)
        prefetch(codes + (_BLOCK_BYTES + 64))
        codes += _GROUP_BYTES
    for line in range(0, 256, 64):
        prefetch(exceptions + (len(exceptions) + line))

    place, width = highs, 4 - (window >> 7)
    for i in range(_HEADER_BYTES, _HEADER_BYTES + gap_count):
        place += exceptions[i]
        place[0] -= width
    for i in range(_HEADER_BYTES + gap_count, len(exceptions), _PATCH_BYTES):
        highs[cast(exceptions + i, np.uint16)[0]] = exceptions[i + 2]

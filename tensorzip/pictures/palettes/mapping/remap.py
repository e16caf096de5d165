"""Palette mapping, plain or with ordered dithering (Bayer, 1973). The GPU shares the rules that are plain Python."""

import numpy as np

from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import Pointer, stack
from tensorzip.pictures.palettes.mapping import nearest, pixels

FAINT = 7  # The most alpha of a pixel that is all but clear.
# By a pixel's alpha, the most that its entry may have. Past double, clear is nearer; and a faint pixel must stay faint.
BOLDEST_ENTRY = np.array([2 * alpha if alpha > FAINT else max(alpha, min(2 * alpha, 5)) for alpha in range(256)])
MAX_REACH = 64  # How far ordered dithering looks for a second entry, in multiples of the error.
_SPECK = 3  # An entry that is this many of the palette's spacings from a pixel stands out.
MIXED = 32  # The entries that are mixed for one pixel, on a coarse palette.
BAYER = np.array([[0]])
for _ in range(3):
    BAYER = np.block([[4 * BAYER, 4 * BAYER + 2], [4 * BAYER + 3, 4 * BAYER + 1]])


@kernel(image="u8", finder="i32", indices="u8")
def plain(image: Pointer, channels: int, finder: Pointer, indices: Pointer) -> None:
    if channels == 3:  # The usual case gets a loop of its own, which knows that every pixel is opaque.
        for i in range(len(indices)):
            indices[i] = nearest.find(finder, pixels.read(image, i, 3))
    else:
        for i in range(len(indices)):
            indices[i] = nearest.find(finder, pixels.read(image, i, channels))


@kernel(image="u8", finder="i32", indices="u8")
def clear_halos(image: Pointer, channels: int, finder: Pointer, indices: Pointer) -> None:
    """A pixel takes the clear entry, if there is one and its own is too bold."""
    clear, alphas = nearest.find(finder, 0), finder + 3 * nearest.MAX_COLOURS
    for i in range(len(indices) if alphas[clear] == 0 else 0):
        if alphas[indices[i]] > BOLDEST_ENTRY[image[(i + 1) * channels - 1]]:
            indices[i] = clear


@inline
def beyond(colour: int, entry: int, reach: int) -> int:
    """Farther from the entry by so many times the error, and still of the same kind."""
    moved = 0
    for shift in range(0, 32, 8):
        own = (colour >> shift) & 0xFF
        low, high = (0, 255) if shift < 24 else (1, 254) if 0 < own < 255 else (own, own)
        moved |= min(max(own + reach * (own - ((entry >> shift) & 0xFF)), low), high) << shift
    return moved


@inline
def takes_second(colour: int, first: int, second: int, spacing: int, threshold: int) -> bool:
    """Two entries are mixed in the ratio that fits best, unless the second is so far off that it would be a speck."""
    along = length = error = farthest = rise = 0
    for shift in range(0, 32, 8):
        own, near, far = (colour >> shift) & 0xFF, (first >> shift) & 0xFF, (second >> shift) & 0xFF
        along, length = along + (own - near) * (far - near), length + (far - near) * (far - near)
        error, farthest, rise = max(error, abs(own - near)), max(farthest, abs(own - far)), rise + far - near
    if rise < 0:  # The brighter keeps its places whichever is nearer, or a seam would show halfway.
        threshold = 63 - threshold
    is_speck = farthest > _SPECK * max(spacing, error) or second >> 24 > BOLDEST_ENTRY[colour >> 24]
    return 128 * along > (2 * threshold + 1) * length and not is_speck


@inline
def needs_many(colour: int, entries: int, spacing: int) -> bool:
    """Whether entries are so far apart that the best two may mix to another hue, and that none can be a speck."""
    return entries > 2 and _SPECK * spacing > 255 and colour >> 24 == 255


@inline
def with_error(colour: int, wanted: int, entry: int) -> int:
    """An opaque colour, plus what the entry left of the colour that was wanted."""
    moved = (colour >> 24) << 24
    for shift in range(0, 24, 8):
        error = ((wanted >> shift) & 0xFF) - ((entry >> shift) & 0xFF)
        moved |= min(max(((colour >> shift) & 0xFF) + error, 0), 255) << shift
    return moved


@inline
def insert_by_brightness(mixture: Pointer, count: int, entry: int, colour: int) -> None:
    """Into a sorted list, whose items hold an entry's number in their low byte."""
    item = ((3 * (colour & 0xFF) + 6 * ((colour >> 8) & 0xFF) + ((colour >> 16) & 0xFF)) << 8) | entry
    place = count
    while place > 0 and mixture[place - 1] < item:
        mixture[place] = mixture[place - 1]
        place -= 1
    mixture[place] = item


@inline
def _one_of_many(palette: Pointer, finder: Pointer, colour: int, threshold: int) -> int:
    """Knoll's pattern dithering: each entry has the share that it gets as the pixel's error is passed on to itself."""
    mixture, wanted = stack(MIXED, np.int32), colour
    for count in range(MIXED):
        entry = nearest.find(finder, wanted)
        insert_by_brightness(mixture, count, entry, palette[entry])
        wanted = with_error(colour, wanted, palette[entry])
    return mixture[threshold * MIXED // 64] & 0xFF


@kernel(image="u8", palette="u32", finder="i32", indices="u8")
def ordered(
    image: Pointer, channels: int, width: int, top: int, palette: Pointer, finder: Pointer, indices: Pointer
) -> None:
    """Each pixel is its nearest entry or the next one beyond it, by a Bayer matrix.

    So the pattern is as strong as the palette is coarse just there, and a colour that the palette has is left alone.
    """
    spacing = nearest.spacing(finder)
    for y in range(len(indices) // width):
        for x in range(width):
            colour, reach = pixels.read(image, y * width + x, channels), 1
            first = second = nearest.find(finder, colour)
            threshold = BAYER[(top + y) & 7, x & 7]
            if needs_many(colour, len(palette), spacing) and colour != palette[first]:
                indices[y * width + x] = _one_of_many(palette, finder, colour, threshold)
                continue
            while second == first and reach < MAX_REACH and colour != palette[first]:
                second, reach = nearest.find(finder, beyond(colour, palette[first], reach)), 2 * reach + 1
            is_second = takes_second(colour, palette[first], palette[second], spacing, threshold)
            indices[y * width + x] = second if is_second else first

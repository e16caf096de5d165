"""Palette mapping: plain, with error diffusion (Floyd and Steinberg, 1976) or with ordered dithering (Bayer, 1973).

Alpha is never dithered.
"""

import numpy as np

from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import Pointer, fill
from tensorzip.pictures.palettes.mapping import nearest, pixels

# An error that the palette cannot make up would pile up and burst out as speckles, so it is capped and fades.
_MAX_CARRIED = 32
_KEPT = 13  # Sixteenths.
FAINT = 7  # The most alpha of a pixel that is all but clear.
# By a pixel's alpha, the most that its entry may have. Past double, clear is nearer; and a faint pixel must stay faint.
BOLDEST_ENTRY = np.array([2 * alpha if alpha > FAINT else max(alpha, min(2 * alpha, 5)) for alpha in range(256)])
MAX_REACH = 64  # How far ordered dithering looks for a second entry, in multiples of the error.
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
def _moved(colour: int, red: int, green: int, blue: int) -> int:
    r, g, b = _channels(colour)
    r, g, b = min(max(r + red, 0), 255), min(max(g + green, 0), 255), min(max(b + blue, 0), 255)
    return (colour & pixels.OPAQUE) | (b << 16) | (g << 8) | r


@inline
def _channels(colour: int) -> tuple[int, int, int]:
    return colour & 0xFF, (colour >> 8) & 0xFF, (colour >> 16) & 0xFF


@kernel(image="u8", finder="i32", errors="i32", indices="u8")
def floyd_steinberg(
    image: Pointer, channels: int, width: int, finder: Pointer, errors: Pointer, indices: Pointer
) -> None:
    """Rows go in alternate directions. `errors` holds 256ths, for three channels of two rows of width + 2."""
    fill(errors, 0)
    pitch = 3 * (width + 2)
    for y in range(len(indices) // width):
        here, below = errors[y % 2 * pitch : (y % 2 + 1) * pitch], errors + (1 - y % 2) * pitch
        ahead = 3 - y % 2 * 6
        for step in range(width):
            x = width - 1 - step if y % 2 else step
            colour, carried, spread = (
                pixels.read(image, y * width + x, channels),
                here + 3 * (x + 1),
                below + 3 * (x + 1),
            )
            colour = _moved(colour, (carried[0] + 128) >> 8, (carried[1] + 128) >> 8, (carried[2] + 128) >> 8)
            indices[y * width + x] = entry = nearest.find(finder, colour)
            if colour >> 24:
                wanted, given = _channels(colour), nearest.entry_at(finder, entry)
                for axis in range(3):
                    error = min(max(wanted[axis] - given[axis], -_MAX_CARRIED), _MAX_CARRIED) * _KEPT
                    carried[axis + ahead] += 7 * error
                    spread[axis - ahead] += 3 * error
                    spread[axis] += 5 * error
                    spread[axis + ahead] += error
        fill(here, 0)


@kernel(image="u8", finder="i32", indices="u8")
def ordered(image: Pointer, channels: int, width: int, top: int, finder: Pointer, indices: Pointer) -> None:
    """Each pixel is its nearest entry or the next one beyond it, mixed by a Bayer matrix in the ratio that fits best.

    So the pattern is as strong as the palette is coarse just there, and a colour that the palette has is left alone.
    """
    for y in range(len(indices) // width):
        for x in range(width):
            colour = pixels.read(image, y * width + x, channels)
            first = second = nearest.find(finder, colour)
            (red, green, blue), (r, g, b) = _channels(colour), nearest.entry_at(finder, first)
            dr, dg, db, reach = red - r, green - g, blue - b, 1
            while second == first and reach < MAX_REACH and (dr | dg | db) != 0:
                second, reach = nearest.find(finder, _moved(colour, reach * dr, reach * dg, reach * db)), 2 * reach + 1
            sr, sg, sb = nearest.entry_at(finder, second)
            along = dr * (sr - r) + dg * (sg - g) + db * (sb - b)
            length = (sr - r) * (sr - r) + (sg - g) * (sg - g) + (sb - b) * (sb - b)
            indices[y * width + x] = second if 128 * along > (2 * BAYER[(top + y) & 7, x & 7] + 1) * length else first

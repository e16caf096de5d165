"""Error diffusion (Floyd and Steinberg, 1976), in all four channels and only as strongly as it helps.

Where the picture itself varies by more than the error, at an edge or in noise, no band can form, and the error would
only add grain. So less of it is passed on there, by a rule of our own.
"""

from typing import Any

import numpy as np

from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import (
    Pointer,
    Vector,
    cast,
    constants,
    convert,
    fill,
    load,
    maximum,
    minimum,
    reduce_add,
    reduce_or,
    reinterpret,
    splat,
    stack,
    store,
)
from tensorzip.pictures.palettes.mapping import nearest, pixels
from tensorzip.pictures.palettes.mapping.remap import BOLDEST_ENTRY

# An error that the palette cannot make up would pile up and burst out as speckles, so it is capped and fades.
_MOST_CARRIED = 64  # Or the palette's spacing, if that is more.
_KEPT_WHEN_CALM, _KEPT_WHEN_BUSY = np.array([0.94, 0.94, 0.94, 1], np.float32), 0.125
_UNSEEN = np.array([2, 2, 2, 0.25], np.float32)  # The square of an error that is too small to show as a band.
_ACTIVITY_WEIGHT, _ACTIVITY_RATE, _ENERGY_RATE = 1.25, 0.125, 0.25
_COARSE = 48  # From about this spacing on, noise seldom reaches the next entry, and only the error keeps the tone.
_ENTRY_FLOATS = 4 * nearest.MAX_COLOURS
_BLOCK = 4
BANDS, _RUN_IN = 2, 32


@inline
def _integers(colours: Pointer) -> Vector:
    return convert(load(cast(colours, np.uint8), 4), np.int32)


@inline
def _floats(colours: Pointer) -> Vector:
    return convert(_integers(colours), np.float32)


@routine
def _read_row(image: Pointer, channels: int, y: int, row: Pointer) -> None:
    """With its first and its last pixel once more at either end."""
    width = len(row) - 2
    for x in range(width):
        row[x + 1] = pixels.read(image, y * width + x, channels)
    row[0], row[width + 1] = row[1], row[width]


@kernel(image="u8", palette="u32", finder="i32", rows="u32", errors="f32", indices="u8")
def floyd_steinberg(
    image: Pointer, channels: int, palette: Pointer, finder: Pointer, rows: Pointer, errors: Pointer, indices: Pointer
) -> None:
    """Rows go in alternate directions. For each band, `rows` has room for three and `errors` for two, with margins.

    Each pixel waits for the one before, so two bands take turns. The lower one runs in on rows that the upper replaces.
    """
    pitch, entries, spacing = len(rows) // (3 * BANDS), stack(_ENTRY_FLOATS, np.float32), nearest.spacing(finder)
    width, most, coarseness = pitch - 2, max(_MOST_CARRIED, spacing), spacing * spacing / _COARSE**2
    weight = splat(_ACTIVITY_WEIGHT / (1 + coarseness * coarseness * coarseness), np.float32, 4)
    height = len(indices) // width
    lower = max(height - _RUN_IN, 0) // 2
    for entry in range(len(palette)):
        store(entries + 4 * entry, _floats(palette + entry))
    fill(errors, 0)
    rules = palette, finder, entries, weight, splat(most, np.float32, 4)
    upper_state = lower_state = splat(0, np.float32, 4), splat(0, np.float32, 4), splat(0, np.float32, 4)
    for y in range(height - lower):
        upper_row = _start_row(image, channels, y, 0, rows[: 3 * pitch], errors, indices)
        lower_row = _start_row(image, channels, y, lower, rows + 3 * pitch, errors + 8 * pitch, indices)
        ahead = 1 - y % 2 * 2
        for x in range(width if y % 2 else 1, 0 if y % 2 else width + 1, ahead):
            lower_state = _diffuse(rules, lower_row, x, ahead, lower_state)
            upper_state = _diffuse(rules, upper_row, x, ahead, upper_state)


@inline
def _start_row(
    image: Pointer, channels: int, y: int, top: int, rows: Pointer, errors: Pointer, indices: Pointer
) -> tuple[Pointer, ...]:
    """For row `y` of the band at `top`: three rows of pixels, its errors and the next row's, and its indices."""
    pitch = len(rows) // 3
    above, row, below = rows + max(y - 1, 0) % 3 * pitch, rows + y % 3 * pitch, rows + (y + 1) % 3 * pitch
    if y == 0:
        _read_row(image, channels, top, row[:pitch])
    _read_row(image, channels, min(top + y + 1, len(indices) // (pitch - 2) - 1), below[:pitch])
    here, later = errors + y % 2 * 4 * pitch, errors + (1 - y % 2) * 4 * pitch
    fill(later[: 4 * pitch], 0)
    return above, row, below, here, later, indices + (top + y) * (pitch - 2)


@inline
def _diffuse(rules: Any, rows: Any, x: int, ahead: int, state: tuple[Vector, ...]) -> tuple[Vector, ...]:
    """The state is the error for the next pixel, and running means of the curvature and of the squared error."""
    (palette, finder, entries, weight, most), (above, row, below, here, later, indices) = rules, rows
    carried, activity, energy = state
    activity += (_curvature(above + x, row + x, below + x) - activity) * _ACTIVITY_RATE
    share = _kept(energy, activity, weight) / 16  # From the pixels before, so as not to wait for this one.
    wanted = minimum(maximum(_floats(row + x) + load(here + 4 * x, 4) + carried, 0), 255)
    indices[x - 1] = entry = _choose(palette, finder, row[x], wanted)
    error = minimum(maximum(wanted - load(entries + 4 * entry, 4), 0 - most), most)
    if palette[entry] >> 24 < 255:
        error = _as_seen(error, row[x] >> 24, palette[entry] >> 24)
    for step, sixteenths in (-ahead, 3), (0, 5), (ahead, 1):
        store(later + 4 * (x + step), load(later + 4 * (x + step), 4) + error * share * sixteenths)
    return error * (share * 7), activity, energy + (error * error - energy) * _ENERGY_RATE


@inline
def _curvature(above: Pointer, pixel: Pointer, below: Pointer) -> Vector:
    """It is zero in a gradient, however steep."""
    twice = _floats(pixel) * 2
    across, down = twice - _floats(pixel + -1) - _floats(pixel + 1), twice - _floats(above) - _floats(below)
    return maximum(across, 0 - across) + maximum(down, 0 - down)


@inline
def _kept(energy: Vector, activity: Vector, weight: Vector) -> Vector:
    masked = activity * activity * weight + load(constants(_UNSEEN), 4)
    calm = energy / (energy + masked)
    return _KEPT_WHEN_BUSY + (load(constants(_KEPT_WHEN_CALM), 4) - _KEPT_WHEN_BUSY) * calm


@inline
def _as_seen(error: Vector, alpha: int, entry_alpha: int) -> Vector:
    """No colour shows through a clear entry, and only a partly clear pixel passes on alpha."""
    weights = stack(4, np.float32)
    store(weights, splat(entry_alpha > 0, np.float32, 4))
    weights[3] = 0 < alpha < 255
    return error * load(weights, 4)


@inline
def _distance(wanted: Vector, colour: Pointer) -> int:
    steps = convert(wanted - _floats(colour), np.int32)
    return reduce_add(steps * steps)


@inline
def _choose(palette: Pointer, finder: Pointer, own: int, wanted: Vector) -> int:
    """A partly clear pixel may become clear or opaque, once the alpha that it wants is nearer to that."""
    colour = reduce_or(reinterpret(convert(convert(wanted + 0.5, np.int32), np.uint8), np.uint32))
    if not 0 < own >> 24 < 255:
        return nearest.find(finder, (colour & 0xFF_FFFF) | (own & pixels.OPAQUE))
    alpha = colour >> 24
    entry = nearest.find(finder, (colour & 0xFF_FFFF) | (min(max(alpha, 1), 254) << 24))
    if 2 * alpha > 255 + (palette[entry] >> 24):
        opaque = nearest.find(finder, colour | pixels.OPAQUE)
        return opaque if _distance(wanted, palette + opaque) < _distance(wanted, palette + entry) else entry
    is_too_bold = palette[entry] >> 24 > BOLDEST_ENTRY[alpha]
    return nearest.find(finder, 0) if is_too_bold and palette[nearest.find(finder, 0)] >> 24 == 0 else entry


@kernel(image="u8", palette="u32", indices="u8", sums="i64")
def tally_drift(image: Pointer, channels: int, width: int, palette: Pointer, indices: Pointer, sums: Pointer) -> None:
    """Add to each entry's five sums: the errors of the blocks that its pixels lie in, by channel, and their weight."""
    pixel = stack(1, np.uint32)
    for top in range(0, len(indices) // width - _BLOCK + 1, _BLOCK):
        for first in range(top * width, (top + 1) * width - _BLOCK + 1, _BLOCK):
            drift, least = splat(0, np.int32, 4), 255
            for row in range(first, first + _BLOCK * width, width):
                for i in range(row, row + _BLOCK):
                    pixel[0] = pixels.read(image, i, channels)
                    least = min(least, palette[indices[i]] >> 24)
                    drift += _integers(pixel) - _integers(palette + indices[i])
            for row in range(first, first + _BLOCK * width * (least > 0), width):
                for i in range(row, row + _BLOCK):
                    own = sums + 5 * indices[i]
                    store(own, load(own, 4) + convert(drift, np.int64))
                    own[4] += _BLOCK * _BLOCK

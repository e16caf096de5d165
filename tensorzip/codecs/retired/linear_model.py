"""Least-squares linear prediction with context modelling, after TMW (Meyer and Tischer, 1997). The format is our own.

The neighbourhood of the linear step, which is no longer written, and the sums over it.

Two weighted sums are taken for each sample. One, over the values nearby, predicts it. The other, over the sizes of the
residuals nearby, predicts how wrong that will be, and picks the table that the residual is coded with.
"""

import numpy as np

from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import Pointer, bit_length, convert, copy, load, splat, store

# A tap is (planes back, rows down, columns right). The first two are in the sample's own row, so a decoder must take
# them one sample at a time. The first tap of each earlier plane, and north in its own, stand for that plane's level.
_OWN = [(0, -1), (0, -2), (-1, 0), (-1, -1), (-1, 1), (-2, 0), (-2, 1), (-1, -2), (-1, 2), (-2, -1)]
_EARLIER = [(0, 0), (0, -1), (-1, 0), (-1, -1), (-1, 1), (0, 1), (1, 0), (0, -2), (-2, 0), (1, -1)]
TAPS = np.array([(0, *tap) for tap in _OWN] + [(back, *tap) for back in (1, 2) for tap in _EARLIER], np.int64)
TAPS_PER_PLANE, MAX_TAPS, SERIAL_TAPS, NORTH = 10, 30, 2, 2
WEIGHT_BITS = 10
CONTEXTS, TOKENS, PRECISION = 40, 76, 12
DIRECT_TOKENS = 32
LOWEST_STATE = 1 << 30
MARGIN = 2
_LANES = 32


@inline
def pitch_of(width: int) -> int:
    """The step between the rows of a volume: planes with a margin to the left, the right and above, and a row below."""
    return width + 2 * MARGIN


def volume_size(planes: int, height: int, width: int) -> int:
    return planes * (height + MARGIN + 1) * (width + 2 * MARGIN) + 2 * _LANES


@inline
def first_sample(volume: Pointer, plane: int, height: int, width: int) -> Pointer:
    return volume + ((plane * (height + MARGIN + 1) + MARGIN) * pitch_of(width) + MARGIN)


@routine
def find_offsets(channel: int, height: int, width: int, offsets: Pointer) -> int:
    """Set where each tap lies in a volume, and return the number of taps that this channel has."""
    for tap in range(MAX_TAPS):
        offsets[tap] = (TAPS[tap, 1] - TAPS[tap, 0] * (height + MARGIN + 1)) * pitch_of(width) + TAPS[tap, 2]
    return TAPS_PER_PLANE * (1 + min(channel, 2))


@inline
def earlier_offset(offsets: Pointer, taps: int) -> int:
    """Where the same sample of the channel before lies, or 0 for the first channel."""
    return offsets[TAPS_PER_PLANE] if taps > TAPS_PER_PLANE else 0


@inline
def median_step(at: Pointer, west: int, north: int, earlier: int) -> int:
    """The median predictor on the difference from the channel before, less north. It follows edges, as no sum can."""
    keep, before = -(earlier != 0), at + earlier
    w, n, nw = (
        west - (before[-1] & keep),
        at[north] - (before[north] & keep),
        at[north - 1] - (before[north - 1] & keep),
    )
    return min(max(w + n - nw, min(w, n)), max(w, n)) + (before[0] & keep) - at[north]


@routine
def pad_row(row: Pointer, y: int, height: int, width: int) -> None:
    """Fill the margins that follow from a finished row: its right, the next row's left, and above or below it."""
    pitch = pitch_of(width)
    row[width] = row[width + 1] = row[width - 1]
    row[pitch - 1] = row[pitch - 2] = row[0]
    if y == 0:
        row[-1] = row[-2] = row[0]
        copy(row + -MARGIN, row + (-MARGIN - pitch), pitch)
        copy(row + -MARGIN, row + (-MARGIN - 2 * pitch), pitch)
    if y == height - 1:
        copy(row + -MARGIN, row + (pitch - MARGIN), pitch)


@routine
def sum_taps(row: Pointer, width: int, offsets: Pointer, weights: Pointer, sums: Pointer) -> None:
    """For each sample of a row, the weighted sum over the given taps, wrapping in 32 bits."""
    for x in range(0, width, _LANES):
        total = splat(0, np.int32, _LANES)
        for tap in range(len(weights)):
            total += convert(load(row + (x + offsets[tap]), _LANES), np.int32) * weights[tap]
        store(sums + x, total)


@inline
def predict(total: int, top: int) -> tuple[int, int]:
    """The prediction, and -1 if it was rounded down or else 0. Residuals are mirrored by that, to lean one way."""
    total = ((total << 32) >> 32) + (1 << (WEIGHT_BITS - 1))
    return min(max(total >> WEIGHT_BITS, 0), top), -((total >> (WEIGHT_BITS - 1)) & 1)


@inline
def context_of(total: int) -> int:
    """Two contexts for each doubling of the expected residual."""
    level = min(max((total << 32) >> 37, 0), (1 << 21) - 3) + 2
    return bit_length(level * level) - 3

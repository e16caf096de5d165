"""What the encoder and decoder of the linear image coder share: the neighbourhood, and the sums over it.

Two weighted sums are taken for each sample. One, over the values nearby, predicts it. The other, over the sizes of the
residuals nearby, predicts how wrong that will be, and picks the table that the residual is coded with.
"""

import numpy as np

from tensorzip.kernels.support.bits import bit_length
from tensorzip.kernels.support.jit import inline, routine
from tensorzip.kernels.support.pointer import Pointer, copy
from tensorzip.kernels.support.vector import convert, load, splat, store

# A tap is (planes back, rows down, columns right). The first two are in the sample's own row, so a decoder must take
# them one sample at a time. The first tap of each earlier plane, and north in its own, stand for that plane's level.
_OWN = [(0, -1), (0, -2), (-1, 0), (-1, -1), (-1, 1), (-2, 0), (-2, 1), (-1, -2), (-1, 2), (-2, -1)]
_EARLIER = [(0, 0), (0, -1), (-1, 0), (-1, -1), (-1, 1), (0, 1), (1, 0), (0, -2), (-2, 0), (1, -1)]
TAPS = np.array([(0, *tap) for tap in _OWN] + [(back, *tap) for back in (1, 2) for tap in _EARLIER], np.int64)
TAPS_PER_PLANE, MAX_TAPS, SERIAL_TAPS, NORTH = 10, 30, 2, 2
WEIGHT_BITS = 10
CONTEXTS, TOKENS, PRECISION = 64, 76, 12
DIRECT_TOKENS = 32
LOWEST_STATE = 1 << 31
MARGIN = 2
_LANES = 32


@inline
def padded_shape(height: int, width: int) -> tuple[int, int]:
    """The steps between the rows and between the planes of a padded volume."""
    return width + 2 * MARGIN, (height + MARGIN + 1) * (width + 2 * MARGIN)


def volume_size(planes: int, height: int, width: int) -> int:
    return planes * (height + MARGIN + 1) * (width + 2 * MARGIN) + 2 * _LANES


@inline
def first_sample(volume: Pointer, plane: int, height: int, width: int) -> Pointer:
    pitch, depth = padded_shape(height, width)
    return volume + (plane * depth + MARGIN * pitch + MARGIN)


@routine
def find_offsets(channel: int, height: int, width: int, offsets: Pointer) -> int:
    """Set where each tap lies in a padded volume, and return the number of taps that this channel has."""
    pitch, depth = padded_shape(height, width)
    for tap in range(MAX_TAPS):
        offsets[tap] = TAPS[tap, 1] * pitch + TAPS[tap, 2] - TAPS[tap, 0] * depth
    return TAPS_PER_PLANE * (1 + min(channel, 2))


@routine
def pad_row(row: Pointer, y: int, height: int, width: int) -> None:
    """Fill the margins that follow from a finished row: its right, the next row's left, and above or below it."""
    pitch = width + 2 * MARGIN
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
    total = (total << 32 >> 32) + (1 << WEIGHT_BITS - 1)
    return min(max(total >> WEIGHT_BITS, 0), top), -(total >> WEIGHT_BITS - 1 & 1)


@inline
def context_of(total: int) -> int:
    """Three contexts, nearly, for each doubling of the expected residual."""
    level = min(max(total << 32 >> 37, 0), (1 << 21) - 3) + 2
    return bit_length(level * level * level) - 4


@inline
def split_residual(residual: int) -> tuple[int, int]:
    """The token, and the number of low bits that follow it plainly."""
    if residual < DIRECT_TOKENS:
        return residual, 0
    bits = bit_length(residual) - 3
    return DIRECT_TOKENS - 16 + 4 * bits + (residual >> bits), bits

"""A colour histogram on the cells of an octree (Gervautz and Purgathofer, 1988), in Z-order (Morton, 1966).

Colours as weighted points for clustering, in Morton order, so that neighbours in the list are near in space.

Points come in blocks of BLOCK: a row of float32 for each of four coordinates, and a row of weights. None is clear.
"""

import numpy as np

from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import Pointer, bit_length, fill, stack

BLOCK = 32
WEIGHT, BLOCK_FLOATS = 4 * BLOCK, 5 * BLOCK
# Opaque lies this far above the other alphas, further than any two colours are apart, so that no cluster mixes the two.
KIND_GAP = 520
_FAINTEST = 0.5  # The weight of a pixel that is all but clear: its colour hardly shows, but an error in its alpha does.


@inline
def _exchange(bits: int, mask: int, distance: int) -> int:
    swapped = ((bits >> distance) ^ bits) & mask
    return bits ^ swapped ^ (swapped << distance)


@inline
def _to_morton(colour: int) -> int:
    """Bit k of byte c goes to bit 4 k + c."""
    bits = _exchange(_exchange(colour, 0x00AA_00AA, 7), 0x0000_CCCC, 14)
    return _exchange(_exchange(bits, 0x00F0_00F0, 4), 0x0000_FF00, 8)


@inline
def _from_morton(code: int) -> int:
    bits = _exchange(_exchange(code, 0x0000_FF00, 8), 0x00F0_00F0, 4)
    return _exchange(_exchange(bits, 0x0000_CCCC, 14), 0x00AA_00AA, 7)


@kernel(colours="u32")
def to_codes(colours: Pointer) -> None:
    for i in range(len(colours)):
        colours[i] = _to_morton(colours[i])


@kernel(codes="u32", cells="i64")
def count_cells(codes: Pointer, cells: Pointer) -> None:
    """For sorted codes, how many cells they occupy when each number of low bits, 0 to 32, is ignored."""
    boundaries = stack(33, np.int64)
    fill(boundaries, 0)
    for i in range(1, len(codes)):
        boundaries[bit_length(codes[i] ^ codes[i - 1])] += 1
    total = 1
    for bits in range(32, -1, -1):
        cells[bits] = total
        total += boundaries[bits]


@inline
def place(points: Pointer, number: int) -> Pointer:
    return points + (number // BLOCK * BLOCK_FLOATS + number % BLOCK)


@kernel(codes="u32", counts="i64", totals="i64", points="f32")
def gather(codes: Pointer, counts: Pointer, ignored_bits: int, totals: Pointer, points: Pointer) -> None:
    """A point at the mean of each cell. `counts` has one for each code, or is empty if they are all 1.

    `totals` is work space: five int64 for each cell and five more. The last block is filled with weightless copies.
    """
    cells = red = green = blue = alpha = pixels = 0
    fill(totals[:5], 0)
    for i in range(len(codes)):  # Cells end unpredictably, so this writes every running total and never branches.
        colour, count = _from_morton(codes[i]), counts[i] if len(counts) else 1
        red, green, blue = (
            red + count * (colour & 0xFF),
            green + count * ((colour >> 8) & 0xFF),
            blue + count * ((colour >> 16) & 0xFF),
        )
        alpha, pixels = alpha + count * (colour >> 24), pixels + count
        cells += i == 0 or (codes[i] ^ codes[i - 1]) >> ignored_bits != 0
        row = totals + 5 * cells
        row[0], row[1], row[2], row[3], row[4] = red, green, blue, alpha, pixels

    for number in range(len(points) // BLOCK_FLOATS * BLOCK):
        point, before = place(points, number), totals + 5 * min(number, cells - 1)
        pixels = before[9] - before[4]
        for axis in range(4):
            point[axis * BLOCK] = (before[5 + axis] - before[axis]) / pixels
        point[WEIGHT] = pixels * max(point[3 * BLOCK] / 255, _FAINTEST) if number < cells else 0
        point[3 * BLOCK] += KIND_GAP * (point[3 * BLOCK] > 254)

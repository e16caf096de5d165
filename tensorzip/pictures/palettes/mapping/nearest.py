"""An inverse colour map with candidates for each cell, after the locally sorted search of Heckbert (1982).

The nearest palette entry, exactly: by Euclidean distance in RGBA, among the entries of the pixel's own kind.

The kinds are clear, partly clear and opaque; a kind that the palette lacks may take any entry. Colour space is a grid
of cells. The first time that a cell is met, the entries that could be nearest to a colour in it are listed. That is
seldom more than eight, which one vector compares at once.
"""

import numpy as np

from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import (
    Pointer,
    Vector,
    fill,
    load,
    mask_to_bits,
    minimum,
    multiply_pairs,
    reduce_min,
    splat,
    stack,
    store,
    trailing_zeros,
    where,
)

MAX_COLOURS = 256
_LANES = 8
_GROUP = 3 * _LANES  # Eight entries: a constant term that holds the entry's number; red with blue; green with alpha.
_LONGEST_LIST = MAX_COLOURS // _LANES * _GROUP
_CELLS_A_SLAB = 1 << 15
_SLABS = 10  # Opaque, clear, and eight of the alphas between.
_NEVER = 0x7FFF_FFFF
BARRED = 1 << 20  # More than any squared distance.

# The finder is one array of int32: the palette by channel; what each kind adds to each entry's distance;
# two counters; the cells; and then the groups.
_PENALTIES, _ENTRIES = 4 * MAX_COLOURS, 7 * MAX_COLOURS
_FREE, _CELLS = _ENTRIES + 1, _ENTRIES + 8
_GROUPS = _CELLS + _SLABS * _CELLS_A_SLAB
FINDER_SIZE = _GROUPS + _GROUP * 60_000


@inline
def _slab_of(alpha: int) -> int:
    return 0 if alpha == 255 else 1 if alpha == 0 else 2 + (alpha >> 5)


@kernel(palette="u32", finder="i32")
def prepare(palette: Pointer, has_alpha: bool, finder: Pointer) -> None:
    """Start a finder for packed colours. `has_alpha` says whether it will meet pixels that are not opaque."""
    fill(finder[: _CELLS + (_SLABS if has_alpha else 1) * _CELLS_A_SLAB], 0)
    finder[_ENTRIES], finder[_FREE] = len(palette), _GROUPS
    for entry in range(MAX_COLOURS):
        colour = palette[entry] if entry < len(palette) else 0
        for axis in range(4):
            finder[axis * MAX_COLOURS + entry] = (colour >> (8 * axis)) & 0xFF
        for kind in range(3):
            penalty = (min(_slab_of(colour >> 24), 2) != kind) + 2 * (entry >= len(palette))
            finder[_PENALTIES + kind * MAX_COLOURS + entry] = penalty * BARRED


@inline
def find(finder: Pointer, colour: int) -> int:
    """The number of the entry nearest to a packed colour; the first, if several are. All clear colours are alike."""
    slab = _slab_of(colour >> 24)
    colour = 0 if slab == 1 else colour
    cell = _CELLS + ((slab << 15) | ((colour >> 3) & 0x1F) | ((colour >> 6) & 0x3E0) | ((colour >> 9) & 0x7C00))
    listed = finder[cell] or _list_candidates(finder, cell, colour)  # Its first group, above six bits for how many.
    pixel, group = splat(colour, np.int32, _LANES), finder + (listed >> 6)
    red_blue, green_alpha = pixel & 0xFF_00FF, (pixel >> 8) & 0xFF_00FF
    best = _scores(group, red_blue, green_alpha)
    while listed & 63 > 1:
        group, listed = group + _GROUP, listed - 1
        best = minimum(best, _scores(group, red_blue, green_alpha))
    return reduce_min(best) & 0xFF


@inline
def _scores(group: Pointer, red_blue: Vector, green_alpha: Vector) -> Vector:
    """|pixel - entry|**2 less |pixel|**2, times 256, plus the entry's number."""
    product = multiply_pairs(red_blue, load(group + _LANES, _LANES))
    product += multiply_pairs(green_alpha, load(group + 2 * _LANES, _LANES))
    return load(group, _LANES) - (product << 9)


@routine
def _list_candidates(finder: Pointer, cell: int, colour: int) -> int:
    """An entry is a candidate unless the entry nearest to the cell's middle beats it all over the cell."""
    kind = min(_slab_of(colour >> 24), 2)
    low = colour & (0xE0F8_F8F8 if kind == 2 else 0xFFF8_F8F8)
    high = low | (0x1F07_0707 if kind == 2 else 0x0007_0707)
    penalties, best = finder + (_PENALTIES + kind * MAX_COLOURS), splat(_NEVER, np.int32, _LANES)
    numbers = stack(_LANES, np.int32)
    for lane in range(_LANES):
        numbers[lane] = lane
    for first in range(0, finder[_ENTRIES], _LANES):
        distance = load(penalties + first, _LANES)
        for axis in range(4):
            middle = (((low >> (8 * axis)) & 0xFF) + ((high >> (8 * axis)) & 0xFF)) >> 1
            step = load(finder + (axis * MAX_COLOURS + first), _LANES) - middle
            distance += step * step
        best = minimum(best, (distance << 8) | (load(numbers, _LANES) + first))
    favourite = reduce_min(best) & 0xFF

    # When there is no more room, the list is written at the end and used only this once.
    start, count = min(finder[_FREE], len(finder) - _LONGEST_LIST), 0
    for first in range(0, finder[_ENTRIES], _LANES):
        behind = load(penalties + first, _LANES) - penalties[favourite]  # At the corner that suits the entry best.
        for axis in range(4):
            own, other = load(finder + (axis * MAX_COLOURS + first), _LANES), finder[axis * MAX_COLOURS + favourite]
            corner = where(
                own > other, splat((high >> (8 * axis)) & 0xFF, np.int32, _LANES), (low >> (8 * axis)) & 0xFF
            )
            behind += (own - other) * (own + other - 2 * corner)
        chosen = mask_to_bits(behind < 1)
        while chosen:
            _put(finder, first + trailing_zeros(chosen), finder + (start + count // _LANES * _GROUP), count % _LANES)
            chosen, count = chosen & (chosen - 1), count + 1
    groups = (count + _LANES - 1) // _LANES
    if start + groups * _GROUP <= len(finder) - _LONGEST_LIST:
        finder[cell], finder[_FREE] = (start << 6) | groups, start + groups * _GROUP
    return (start << 6) | groups


@inline
def _put(finder: Pointer, entry: int, group: Pointer, lane: int) -> None:
    if lane == 0:
        fill(group[:_GROUP], 0)
        store(group, splat(_NEVER, np.int32, _LANES))
    red, green, blue, alpha = entry_at(finder, entry)
    group[lane] = ((red * red + green * green + blue * blue + alpha * alpha) << 8) | entry
    group[_LANES + lane], group[2 * _LANES + lane] = red | (blue << 16), green | (alpha << 16)


@inline
def entry_at(finder: Pointer, entry: int) -> tuple[int, int, int, int]:
    return finder[entry], finder[MAX_COLOURS + entry], finder[2 * MAX_COLOURS + entry], finder[3 * MAX_COLOURS + entry]


@routine
def spacing(finder: Pointer) -> int:
    """How far the distinct entries are from their nearest, on average and in the channel that differs most."""
    total = count = 0
    for entry in range(finder[_ENTRIES]):
        least, is_first = 255, True
        for other in range(finder[_ENTRIES]):
            apart = 0
            for axis in range(0, 4 * MAX_COLOURS, MAX_COLOURS):
                apart = max(apart, abs(finder[axis + entry] - finder[axis + other]))
            least, is_first = min(least, apart or 255), is_first & ((apart > 0) | (other >= entry))
        total, count = total + least * is_first, count + is_first
    return total // count

"""Quadtree fractal coding (Fisher, 1995): how a plane's quadtree, means and maps are written. The syntax is our own.

A range of level L is 2 << L pixels a side. It is its mean plus, unless it is flat, a map: a scaled and turned domain
of the plane halved, less that domain's own mean. Domains lie on a grid, and are named by their offset from the one
that is centred on the range, in one of six nested windows. Pixels have FRACTION_BITS below the point.
"""

import numpy as np

from tensorzip.codecs.entropy import binary_coder as bits
from tensorzip.codecs.entropy.binary_coder import STATE_SIZE, Coder
from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import Pointer, bit_length, splat, stack, store

LEVELS, WINDOWS, FRACTION_BITS = 5, 6, 4
WHITE = 255 << FRACTION_BITS
SPLIT, FLAT = -1, 0
X, Y, LEVEL, MEAN, MAP, LEAF = range(6)  # The columns of a list of leaves, and their number.
WINDOW_BITS = (0, 2, 3, 4, 5, 6)  # A window is 2**bits domains wide.
SCALE_BITS = (0, 2, 2, 3, 3)  # For each level.
_TILE_CELLS = 1 << (2 * (LEVELS - 1))  # A cell is 2 x 2 pixels.
_SPLITS, _MODES, _TURNS, _SCALES, _MEANS, _CONTEXTS = 0, 16, 256, 512, 1024, 2048


@inline
def pack(window: int, turn: int, scale: int, across: int, down: int) -> int:
    """A map. `scale` has its sign lowest; the offsets count from the widest window's corner."""
    return (window + 1) | (turn << 3) | (scale << 6) | (across << 10) | (down << 16)


@inline
def unpack(packed: int) -> tuple[int, int, int, int, int]:
    return (packed & 7) - 1, (packed >> 3) & 7, (packed >> 6) & 15, (packed >> 10) & 63, (packed >> 16) & 63


@inline
def scale_of(level: int, scale: int) -> int:
    """In 256ths. It is always under 1, so every map is contractive."""
    size = (((scale >> 1) + 1) * 252) >> SCALE_BITS[level]
    return -size if scale & 1 else size


@inline
def turned(row: int, column: int, turn: int, side: int) -> tuple[int, int]:
    """The domain's pixel that a range's pixel takes."""
    row, column = side - 1 - row if turn & 2 else row, side - 1 - column if turn & 1 else column
    return (column, row) if turn & 4 else (row, column)


@inline
def grid_step(level: int) -> int:
    """Between domains, in the plane halved."""
    return (1 << level) >> 1


@inline
def domain_place(start: int, level: int, offset: int) -> int:
    """Along one axis, the domain's number on the grid, for a range that starts at this pixel."""
    return (start >> level) - 1 + offset - 32


@inline
def grid_size(side: int, level: int) -> int:
    return max(0, (side // 2 - (2 << level)) // grid_step(level) + 1)


@inline
def node_of(x: int, y: int, level: int, width: int, starts: Pointer) -> int:
    """Every level's ranges are numbered in one sequence, in which level L starts at starts[L]."""
    return starts[level] + (y >> (level + 1)) * (width >> (level + 1)) + (x >> (level + 1))


@kernel(stream="u8", plain_stream="u8", starts="i32", choices="i32", means="i32", cells="u16", leaves="i32")
def code(
    stream: Pointer,
    plain_stream: Pointer,
    height: int,
    width: int,
    mean_step: int,
    starts: Pointer,
    choices: Pointer,
    means: Pointer,
    cells: Pointer,
    leaves: Pointer,
) -> tuple[int, int, int]:
    """Write `choices` (SPLIT, FLAT or a map) and `means` for every range; or, if they are empty, read.

    Either way, list the leaves, and note each cell's mean above its level and whether it has a map.
    Return the number of leaves, or -1 if a domain lies outside the plane; and the streams' sizes.
    """
    coder = stack(STATE_SIZE, np.int64), stream, plain_stream, stack(_CONTEXTS, np.int32)
    is_reading = len(choices) == 0
    bits.start(coder, is_reading)
    count, pitch = 0, width // 2
    for tile in range(-(-height // 32) * -(-width // 32)):
        cell = 0
        while cell < _TILE_CELLS:
            x = tile % -(-width // 32) * 32 + 2 * _every_other_bit(cell)
            y = tile // -(-width // 32) * 32 + 2 * _every_other_bit(cell >> 1)
            level = min((bit_length(cell & -cell) - 1) // 2, LEVELS - 1) if cell else LEVELS - 1
            if x < width and y < height:
                at = cells + (y // 2 * pitch + x // 2)
                left, above = at[-1] if x else at[-pitch] if y else 0, at[-pitch] if y else at[-1] if x else 0
                while level and (x + (2 << level) > width or y + (2 << level) > height):
                    level -= 1
                while level:
                    is_split = not is_reading and choices[node_of(x, y, level, width, starts)] == SPLIT
                    if not bits.bit(coder, _SPLITS + 3 * level + (left & 7 < level) + (above & 7 < level), is_split):
                        break
                    level -= 1

                node = 0 if is_reading else node_of(x, y, level, width, starts)
                packed = _code_map(coder, level, left, above, 0 if is_reading else choices[node]) if level else FLAT
                if packed and not _is_inside(packed, x, y, level, height, width):
                    return -1, 0, 0
                step = max(1, mean_step >> level)
                mean = _code_mean(coder, at, x, y, level, pitch, step, packed, 0 if is_reading else means[node])
                at[0] = (mean << 4) | ((packed != FLAT) << 3) | level
                for row in range(1 << level if level else 0):
                    for column in range(0, 1 << level, 2):
                        store(at + (row * pitch + column), splat(at[0], at, 2))
                leaf = leaves + count * LEAF
                leaf[X], leaf[Y], leaf[LEVEL], leaf[MEAN], leaf[MAP] = x, y, level, mean, packed
                count += 1
            cell += 1 << (2 * level)
    sizes = (0, 0) if is_reading else bits.finish(coder)
    return count, sizes[0], sizes[1]


@inline
def _every_other_bit(number: int) -> int:
    return (number & 1) | ((number >> 1) & 2) | ((number >> 2) & 4) | ((number >> 3) & 8)


@inline
def _is_inside(packed: int, x: int, y: int, level: int, height: int, width: int) -> bool:
    _, _, _, across, down = unpack(packed)
    column, row = domain_place(x, level, across), domain_place(y, level, down)
    return 0 <= column < grid_size(width, level) and 0 <= row < grid_size(height, level)


@inline
def _code_map(coder: Coder, level: int, left: int, above: int, packed: int) -> int:
    if not bits.bit(coder, _MODES + 32 * level + ((left >> 3) & 1) + ((above >> 3) & 1), packed != FLAT):
        return FLAT
    window, turn, scale, across, down = unpack(packed)
    window = min(bits.tree(coder, _MODES + 32 * level + 8, 3, window), WINDOWS - 1)
    nearness = 4 * level + min(window, 3)
    turn = bits.tree(coder, _TURNS + 8 * nearness, 3, turn) if window < 3 else bits.plain(coder, 3, turn)
    sign = bits.bit(coder, _SCALES + 16 * nearness + 8 + (turn == 0) + 2 * (turn == 3), scale & 1)
    scale = (bits.tree(coder, _SCALES + 16 * nearness, SCALE_BITS[level], scale >> 1) << 1) | sign
    corner = 32 - ((1 << WINDOW_BITS[window]) >> 1)
    across = corner + bits.plain(coder, WINDOW_BITS[window], across - corner)
    return pack(window, turn, scale, across, corner + bits.plain(coder, WINDOW_BITS[window], down - corner))


@inline
def _code_mean(
    coder: Coder, at: Pointer, x: int, y: int, level: int, pitch: int, step: int, packed: int, mean: int
) -> int:
    """It is predicted from the cells to the left and above, in a context of how much those disagree."""
    left = above = 0
    for i in range(1 << level):
        left += at[i * pitch - 1] >> 4 if x else 0
        above += at[i - pitch] >> 4 if y else 0
    left, above = left >> level, above >> level
    if x and y:
        corner = at[-pitch - 1] >> 4
        predicted, unrest = (5 * (left + above) - 2 * corner) >> 3, abs(left - corner) + abs(above - corner)
    else:
        predicted, unrest = left + above if x or y else WHITE // 2, 0
    context = _MEANS + 32 * ((min(bit_length(unrest // step), 5) * 2 + (packed != FLAT)) * 2 + (level > 2))
    size = bits.magnitude(coder, context, (8 * abs(mean - predicted) + 3 * step) // (8 * step))
    if size and bits.plain(coder, 1, mean < predicted):
        size = -size
    return min(max(predicted + size * step, 0), WHITE)

"""k-means by Lloyd's algorithm (Lloyd, 1982), with candidates filtered as by Kanungo and others (2002).

Points are weighted. Centres are a row of MAX_COLOURS float32 for each coordinate.

The points of a block lie close together, so only the few centres that can be nearest to its bounding box are tried.
"""

import numpy as np

from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import (
    Pointer,
    cast,
    convert,
    fill,
    load,
    mask_to_bits,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    reinterpret,
    splat,
    stack,
    store,
    trailing_zeros,
    transpose_square,
)
from tensorzip.pictures.palettes.mapping.nearest import MAX_COLOURS
from tensorzip.pictures.palettes.training.points import BLOCK, BLOCK_FLOATS, WEIGHT, place

FAR = 1e4  # Where unused centres lie.
MAX_REVIVALS = 64
_LANES = 8
_ALL_CENTRES = 4 * MAX_COLOURS
OVERSHOOT = 1.7  # Moving a centre past its mean reaches the same place in about half the rounds.


@kernel(points="f32", centres="f32", winners="i32")
def refine(points: Pointer, centres: Pointer, count: int, pinned: int, rounds: int, winners: Pointer) -> None:
    """Move all but the first `pinned` centres. `winners` is an int32 for each point."""
    sums, totals = stack(_ALL_CENTRES, np.float32), stack(MAX_COLOURS, np.float32)
    for round_number in range(rounds):
        _assign(points, centres, count, winners)
        _tally(points, winners, centres, sums, totals)
        reach = OVERSHOOT if round_number < rounds - 1 else 1.0
        for centre in range(pinned, count):
            for axis in range(4 if totals[centre] > 0 else 0):
                centres[axis * MAX_COLOURS + centre] += reach * sums[4 * centre + axis] / totals[centre]


@kernel(points="f32", centres="f32", winners="i32")
def use_every_centre(points: Pointer, centres: Pointer, count: int, pinned: int, winners: Pointer) -> None:
    """Move each centre that is nearest to no point onto the point that another centre serves worst."""
    losses, worst = stack(MAX_COLOURS, np.float32), stack(MAX_COLOURS, np.int64)
    for _ in range(MAX_REVIVALS):
        _assign(points, centres, count, winners)
        for centre in range(count):
            losses[centre] = -1
        for number in range(len(winners)):
            centre, weight = winners[number] & 0xFF, place(points, number)[WEIGHT]
            loss = weight * cast(winners, np.float32)[number] if winners[number] > 0xFF else 0.0
            if loss > losses[centre]:
                losses[centre], worst[centre] = loss, number
        moved = False
        for centre in range(pinned, count):
            if losses[centre] < 0:
                giver = 0
                for other in range(count):
                    giver = other if losses[other] > losses[giver] else giver
                for axis in range(4 if losses[giver] > 0 else 0):
                    centres[axis * MAX_COLOURS + centre] = np.rint(place(points, worst[giver])[axis * BLOCK])
                moved, losses[giver] = moved or losses[giver] > 0, min(losses[giver], 0)
        if not moved:
            break


@routine
def _assign(points: Pointer, centres: Pointer, count: int, winners: Pointer) -> None:
    """For each point, its squared distance from the nearest centre, with that centre's number in the low byte."""
    candidates = stack(MAX_COLOURS, np.uint8)
    for number in range(len(points) // BLOCK_FLOATS):
        block, best = points + number * BLOCK_FLOATS, splat(0x7FFF_FFFF, np.int32, BLOCK)
        for i in range(_list_candidates(block, centres, count, candidates)):
            distance = splat(0, np.float32, BLOCK)
            for axis in range(4):
                step = load(block + axis * BLOCK, BLOCK) - centres[axis * MAX_COLOURS + candidates[i]]
                distance += step * step
            best = minimum(
                best, (reinterpret(distance, np.int32) & -256) | candidates[i]
            )  # Positive floats sort as integers.
        store(winners + number * BLOCK, best)


@inline
def _tally(points: Pointer, winners: Pointer, centres: Pointer, sums: Pointer, totals: Pointer) -> None:
    """Each centre's weight, and the weighted sum of its points' offsets from it, which float32 holds well."""
    by_centre, by_point = stack(_ALL_CENTRES, np.float32), stack(WEIGHT, np.float32)
    for centre in range(0, MAX_COLOURS, 4):
        transpose_square(centres + centre, MAX_COLOURS, by_centre + 4 * centre, 4)
    fill(sums, 0)
    fill(totals, 0)
    for number in range(len(points) // BLOCK_FLOATS):
        block = points + number * BLOCK_FLOATS
        for i in range(0, BLOCK, 4):
            transpose_square(block + i, BLOCK, by_point + 4 * i, 4)
        for i in range(BLOCK):
            centre, weight = winners[number * BLOCK + i] & 0xFF, block[WEIGHT + i]
            offset = load(by_point + 4 * i, 4) - load(by_centre + 4 * centre, 4)
            store(sums + 4 * centre, load(sums + 4 * centre, 4) + offset * weight)
            totals[centre] += weight


@inline
def _list_candidates(block: Pointer, centres: Pointer, count: int, candidates: Pointer) -> int:
    box, nearest = stack(8, np.float32), stack(MAX_COLOURS, np.float32)
    for axis in range(4):  # Float minima reduce slowly, for the sake of NaN; those of whole numbers do not.
        whole = convert(load(block + axis * BLOCK, BLOCK) + FAR, np.int32)
        box[axis], box[4 + axis] = reduce_min(whole) - FAR, reduce_max(whole) + 1 - FAR
    bound = splat(np.inf, np.float32, _LANES)
    for first in range(0, count, _LANES):
        near = far = splat(0, np.float32, _LANES)
        for axis in range(4):
            row = load(centres + (axis * MAX_COLOURS + first), _LANES)
            below, above = box[axis] - row, row - box[4 + axis]
            outside, across = maximum(maximum(below, above), 0), minimum(below, above)
            near, far = near + outside * outside, far + across * across
        store(nearest + first, near)
        bound = minimum(bound, far)
    limit, listed = reduce_min(reinterpret(bound, np.int32)) + 1, 0
    for first in range(0, count, _LANES):
        chosen = mask_to_bits(load(cast(nearest, np.int32) + first, _LANES) < limit)
        while chosen:
            candidates[listed] = first + trailing_zeros(chosen)
            chosen, listed = chosen & (chosen - 1), listed + 1
    return listed

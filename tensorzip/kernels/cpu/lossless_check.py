"""Signs, in small samples, that exact floats could take less room than rounded ones. The tests are our own."""

import math

import numpy as np

from tensorzip.kernels.language import Pointer, kernel

_PARTS = 8
_ENOUGH_DISTINCT, _ENOUGH_CLOSE = 64, 3
_ONLY_ROUNDING = 2.0  # Bits. Differences this small are what an exact pattern leaves once it has been rounded.


@kernel
def merged_gap(ranked: Pointer, close: float, close_share: float) -> float:
    """The smallest gap between sorted samples; or 0, unless they come close in each part of their range."""
    size, smallest = (len(ranked) - 1) // _PARTS, math.inf
    all_distinct = all_close = recurring = 0
    for part in range(_PARTS):
        distinct = closes = 0
        for i in range(part * size, (part + 1) * size):
            gap = ranked[i + 1] - ranked[i]
            distinct += gap > 0
            closes += (gap > 0) & (gap < close + close_share * abs(ranked[i]))
            recurring += (gap > 0) & (ranked[min(i + 2, len(ranked) - 1)] == ranked[i + 1])
            smallest = min(smallest, gap if gap > 0 else math.inf)
        if closes < _ENOUGH_CLOSE and distinct > 8 * _ENOUGH_CLOSE:
            return 0.0
        all_distinct, all_close = all_distinct + distinct, all_close + closes
    is_by_chance = 4 * all_close <= all_distinct <= 32 * recurring
    return smallest if all_distinct >= _ENOUGH_DISTINCT and all_close and not is_by_chance else 0.0


@kernel
def has_a_pattern(cubes: Pointer, size: int, weights: Pointer, unit: float, precision: float) -> bool:
    """Whether some row of weights leaves only a few units of each cube of `size` neighbours."""
    for row in range(0, len(weights), size):
        bits, counted = 0.0, 0
        for cube in range(0, len(cubes), size):
            difference, lowest, highest = 0.0, math.inf, -math.inf
            for i in range(size):
                difference += weights[row + i] * cubes[cube + i]
                lowest, highest = min(lowest, cubes[cube + i]), max(highest, cubes[cube + i])
            if highest > lowest and abs(difference) < math.inf:  # Flat places and gaps are cheap either way.
                # The smallest gap lies near zero, where floats are finer than in most places.
                spacing = np.int64(np.float64(max(-lowest, highest)).view(np.int64) >> 52 << 52).view(np.float64)
                bits += math.log2(1 + 2 * abs(difference) / max(unit, spacing * precision))
                counted += 1
                if bits > _ONLY_ROUNDING * (len(cubes) // size):
                    break
        if bits <= _ONLY_ROUNDING * counted:
            return True
    return False

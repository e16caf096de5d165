"""The part of the reference decoder that reads the linear step, and the terms that it shares with others."""

import numpy as np
from reference_lanes import frequencies, pop

OWN_TAPS = [(0, -1), (0, -2), (-1, 0), (-1, -1), (-1, 1), (-2, 0), (-2, 1), (-1, -2), (-1, 2), (-2, -1)]
EARLIER_TAPS = [(0, 0), (0, -1), (-1, 0), (-1, -1), (-1, 1), (0, 1), (1, 0), (0, -2), (-2, 0), (1, -1)]
TAPS = [(0, *tap) for tap in OWN_TAPS] + [(back, *tap) for back in (1, 2) for tap in EARLIER_TAPS]
ONLY_ZERO = [(0, 2**12, offset) for offset in range(2**12)]


def unfold(number):
    return -(number + 1) // 2 if number % 2 else number // 2


def median(west, north, northwest):
    return sorted([west, north, west + north - northwest])[1]


def linear(source, n, modulus):
    channels, height, width = source.varints(3)
    values, residuals = np.zeros((2, n // (height * width), height, width), int).tolist()

    def at(planes, p, y, x):
        y = min(max(y, 0), height - 1)
        return planes[p][y][min(x, width - 1)] if x >= 0 else planes[p][max(y - 1, 0)][0]

    def weigh(planes, weights, p, y, x):
        if y == 0:
            return 1024 * planes[p][0][x - 1] if x else 0
        taps = zip(weights, TAPS, strict=False)
        return sum(weight * at(planes, p - back, y + down, x + right) for weight, (back, down, right) in taps)

    def edge(p, y, x):
        around = [(y, x - 1), (y - 1, x), (y - 1, x - 1), (y, x)]
        base = [at(values, p - 1, *place) if p % channels else 0 for place in around]
        return median(*(at(values, p, *around[i]) - base[i] for i in range(3))) + base[3] - values[p][y - 1][x]

    def wrapped(total):
        return (total + 2**31) % 2**32 - 2**31

    for p in range(len(values)):
        taps = 10 * (1 + min(p % channels, 2))
        *weights, edge_weight = [source.number(2, signed=True) for _ in range(taps + 1)]
        spreads, used = [source.number(2, signed=True) for _ in range(taps)], source.number(8)
        tables = [frequencies(source, 2**12) if used >> context & 1 else ONLY_ZERO for context in range(40)]
        state = source.number(8)
        for y, x in np.ndindex(height, width):
            level = min(max(wrapped(weigh(residuals, spreads, p, y, x)) // 32, 0), 2**21 - 3) + 2
            residual, state = pop(state, tables[(level * level).bit_length() - 3])
            if residual >= 32:
                bits = residual // 4 - 5
                residual, state = ((4 + residual % 4) << bits) + state % 2**bits, state >> bits
            state = state if state >= 2**30 else state << 32 | source.number(4)
            total = wrapped(weigh(values, weights, p, y, x) + (edge_weight * edge(p, y, x) if y else 0)) + 512
            error = -unfold(residual) if total % 1024 >= 512 else unfold(residual)
            values[p][y][x] = (min(max(total // 1024, 0), modulus - 1) + error) % modulus
            residuals[p][y][x] = residual
        assert state == 2**30
    return values

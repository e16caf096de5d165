"""Adaptive linear prediction of images, by normalised LMS (Nagumo and Noda, 1967). The format is our own.

Each lane of the wavefront has its own weights. It corrects them after each sample, and averages them with those of the
row above, so they are learnt from an area and not only from a row. A second, fixed sum over the sizes of the errors
nearby picks the table that the residual is coded with.

Samples are scaled up to 14 bits and centred. A plane's values are its samples, or their differences from the plane
before, on which LMS converges sooner. Taps go in pairs, as `multiply_pairs` takes them.
"""

import numpy as np

from tensorzip.codecs.images import wavefront_layout as layout
from tensorzip.codecs.images.wavefront_layout import LAG, NORTH, PITCH, ROWS, WEST
from tensorzip.kernels.decorators import inline, routine
from tensorzip.kernels.language import (
    Pointer,
    Vector,
    add_saturating,
    cast,
    convert,
    fill,
    load,
    maximum,
    minimum,
    multiply_high_16,
    multiply_pairs,
    prefetch,
    reinterpret,
    splat,
    store,
    weave,
    where,
)

# As (rows down, columns right). For values, an earlier plane's first stands for the error that was made there.
_OWN = [(0, -1), (-1, 0), (-1, -1), (-1, 1), (0, -2), (-2, 0), (-2, 1), (-1, -2), (-2, -1), (-2, 2)]
_EARLIER = [(0, 0), (0, -1), (-1, 0), (-1, -1), (0, 1), (1, 0)]
_EARLIER_ERRORS = [(0, 0), (0, 1), (1, 0), (0, -1)]
_PLACES, _ERROR_PLACES = (
    np.array([(LAG * y + x) * PITCH + y for y, x in taps])
    for taps in (_OWN[:8] + _EARLIER + _EARLIER[:4], _OWN + _EARLIER_ERRORS + _EARLIER_ERRORS[:2])
)
# How many taps there are in a plane and the ones before it, when it has none, one or two of those.
TAPS, ERROR_TAPS = np.array([0, 8, 14, 18]), np.array([0, 10, 14, 16])
MAX_TAPS, DEPTH = 18, 3
WEIGHT_BITS, SPREAD_BITS, _FINE_BITS, _SCALED_BITS = 12, 10, 4, 14
PRECISION, KEPT, MAX_CONTEXTS, MAX_RATE = 11, 2, 40, 255
_LEAST_NORM = 640
_WORDS = 2 * ROWS  # A pair of int16 for each lane.
_PAIR_WORDS = 2 * _WORDS + 16  # A pair's weights, after those that its first lane has above it; then its features.
_GAINS = MAX_TAPS // 2 * _PAIR_WORDS
FILTER_WORDS = _GAINS + _WORDS
_OWN_PAIRS, AHEAD = int(TAPS[1]) // 2, 12 * PITCH


def sheet_count(channels: int) -> int:
    """One for the latest plane's samples, and one each for the values and the errors of the planes in use."""
    return 1 + 2 * min(channels, DEPTH)


@inline
def scale_of(bits: int) -> int:
    return max(_SCALED_BITS - bits, 0)


@routine
def open_plane(sheets: Pointer, size: int, channel: int, taps: Pointer, error_taps: Pointer) -> tuple[Pointer, int]:
    """Return the first line of its values and the planes that it uses, and set the taps' offsets from a line of those.

    A plane's errors are in the next sheet, `size` further on.
    """
    own, depth = 1 + 2 * (channel % DEPTH), min(channel + 1, DEPTH)
    for back in range(depth):
        start = (1 + 2 * ((channel - back) % DEPTH) - own) * size
        for tap in range(TAPS[back], TAPS[back + 1]):
            taps[tap] = start + _PLACES[tap] + (size if back and tap == TAPS[back] else 0)
        for tap in range(ERROR_TAPS[back], ERROR_TAPS[back + 1]):
            error_taps[tap] = start + size + _ERROR_PLACES[tap]
    for sheet in range(own, own + 2):
        layout.clear_ends(sheets[sheet * size : (sheet + 1) * size])
    return layout.first_line(sheets + own * size), depth


@routine
def start_filter(weights: Pointer, state: Pointer) -> None:
    fill(state, 0)
    for pair in range(len(weights) // 2):
        for lane in range(-1, ROWS):
            cast(state + (pair * _PAIR_WORDS + 16), np.int32)[lane] = cast(weights, np.int32)[pair]


@inline
def _magnitudes(numbers: Vector) -> Vector:
    return maximum(numbers, 0 - numbers)


@inline
def _weigh(first: Vector, second: Vector, state: Pointer, pair: int) -> Vector:
    weights, features = state + (pair * _PAIR_WORDS + 16), weave((first, second))
    store(weights + _WORDS, features)
    return multiply_pairs(load(cast(weights, np.int32), ROWS), reinterpret(features, np.int32))


@inline
def predict(line: Pointer, size: int, taps: Pointer, depth: int, state: Pointer, under: Vector, bits: int) -> Vector:
    """The samples expected, with four more bits. The planes before go first, as their lines were written long ago."""
    total = splat(0, np.int32, ROWS)
    for back in range(1, depth):
        first, level = TAPS[back], load(line + (taps[TAPS[back]] - size), ROWS)
        total += _weigh(load(line + taps[first], ROWS), load(line + taps[first + 1], ROWS) - level, state, first >> 1)
        for pair in range((first >> 1) + 1, TAPS[back + 1] >> 1):
            one, two = load(line + taps[2 * pair], ROWS), load(line + taps[2 * pair + 1], ROWS)
            total += _weigh(one - level, two - level, state, pair)
    north, west = load(line + NORTH, ROWS), load(line + WEST, ROWS)
    across, slope = west - north, west - load(line + (NORTH + WEST), ROWS)
    median = north + minimum(maximum(slope, minimum(across, 0)), maximum(across, 0))
    for pair in range(_OWN_PAIRS):
        one, two = load(line + taps[2 * pair], ROWS), load(line + taps[2 * pair + 1], ROWS)
        total += _weigh(one - median, two - median, state, pair)
    expected = (convert(median + under, np.int32) << _FINE_BITS) + (total >> (WEIGHT_BITS - _FINE_BITS))
    unit, span = scale_of(bits) + _FINE_BITS, bits - 1 if bits < 16 else 24  # With no bit to spare, features wrap.
    return minimum(maximum(expected, -1 << (span + unit)), ((1 << span) - 1) << unit)


@inline
def rounded(expected: Vector, bits: int) -> tuple[Vector, Vector]:
    """The nearest sample, unscaled; and -1 if that is less, or else 0. Residuals are mirrored so as to lean one way."""
    halves = (expected >> (scale_of(bits) + _FINE_BITS - 1)) + 1
    return halves >> 1, 0 - (halves & 1)


@inline
def errors_of(samples: Vector, expected: Vector) -> Vector:
    return convert(samples, np.int16) - convert((expected + (1 << (_FINE_BITS - 1))) >> _FINE_BITS, np.int16)


@inline
def learn(state: Pointer, depth: int, errors: Vector, duty: Vector, rate: int, step: int) -> None:
    """Correct the weights by the features of the latest prediction. Outliers count for little."""
    sizes = splat(0, np.uint16, _WORDS)
    for pair in range(TAPS[depth] >> 1):
        features = load(state + (pair * _PAIR_WORDS + 16 + _WORDS), _WORDS)
        sizes = add_saturating(sizes, reinterpret(_magnitudes(features), np.uint16))
    both, wide = reinterpret(sizes, np.int32), convert(errors, np.int32)
    norm = (both & 0xFFFF) + ((both >> 16) & 0xFFFF) + _magnitudes(wide) * 2 + _LEAST_NORM
    inverse = convert((1 << 23) / convert(norm, np.float32), np.int32)  # The integer quotient, exactly.
    gains = (((((wide * inverse) >> 9) * inverse) >> 7) * rate + 32) >> 6
    gains = where(layout.is_busy(duty), convert(minimum(maximum(gains, -0x8000), 0x7FFF), np.int16), 0)
    store(state + _GAINS, weave((gains, gains)))  # Kept in registers, LLVM would widen them and narrow them again.
    for pair in range(TAPS[depth] >> 1):
        own = state + (pair * _PAIR_WORDS + 16)
        change = multiply_high_16(load(own + _WORDS, _WORDS), load(state + _GAINS, _WORDS))
        change -= change >> 15  # Neither rounding may lean one way, or the weights would drift in flat areas.
        store(own, (load(own, _WORDS) + load(own + -2, _WORDS) + change + (step & 1)) >> 1)
        cast(own, np.int32)[-1] = cast(own, np.int32)[ROWS - 1]


@inline
def fetch_ahead(line: Pointer, size: int, taps: Pointer, depth: int) -> None:
    """Sheets are larger than the nearer caches."""
    for back in range(depth):
        errors = line + (AHEAD + (taps[TAPS[back]] if back else size))
        prefetch(errors)
        prefetch(errors + -size)


@inline
def contexts_of(line: Pointer, taps: Pointer, spreads: Pointer, duty: Vector, bits: int) -> Vector:
    """Two contexts for each doubling of the expected error, from 1 up. Idle lanes have 0."""
    total = splat(0, np.int32, ROWS)
    for pair in range(len(spreads) >> 1):
        first, second = load(line + taps[2 * pair], ROWS), load(line + taps[2 * pair + 1], ROWS)
        sizes = reinterpret(weave((_magnitudes(first), _magnitudes(second))), np.int32)
        total += multiply_pairs(sizes, splat(cast(spreads, np.int32)[pair], np.int32, ROWS))
    level = minimum(maximum(total >> (SPREAD_BITS - 6 + scale_of(bits)), 0), 1 << 21) + 4
    logarithm = reinterpret(convert(level, np.float32), np.int32) - (129 << 23)  # Linear between powers of two.
    return where(layout.is_busy(duty), (logarithm >> 22) + 1, 0)

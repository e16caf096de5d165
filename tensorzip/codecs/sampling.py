"""What a few hundred samples say about an array, for choosing a step. The estimators are our own.

It must cost next to nothing, for on weights it finds nothing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tensorzip.codecs.entropy.histogram import X_LOG2_X
from tensorzip.codecs.words import GOLDEN, ordered, read_item, scattered, slot_of
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array
from tensorzip.kernels.decorators import inline, kernel, routine
from tensorzip.kernels.language import (
    Pointer,
    bit_length,
    cast,
    constants,
    count_ones,
    fill,
    itemsize,
    pick,
    shift_right,
    stack,
    trailing_zeros,
)

_SAMPLES_FOR_LEVELS = 4096
_BITS_A_LEVEL, _WIDE_GAPS = 3, 0.4  # What a level costs in a table, and the bits a word that a sample must show.
_MAX_SAMPLES = 512
_DECIMAL_SAMPLES = 64
_UNSEEN = 0.06  # Bits a word, for edges that are too rare for a sample to meet.
_SLOT_BITS = 11
_SLOTS, _VALUE_SLOTS = 1 << _SLOT_BITS, 4 << _SLOT_BITS
_CLASSES, _MOST_DIFFERENCES = 130, 6
_TERM_SLOTS, _TERM_ROOM = 1 + 3 * 64, 48 * _MAX_SAMPLES  # Six differences and their rivals take at most 45 terms.
_BINOMIALS = np.array([(-1) ** k * math.comb(n, k) for n in range(8) for k in range(8)], np.int64)
_WINDOW, _WINDOW_SLOTS = 16, 2 * _SLOTS
_MIN_VARIETY = 20  # Bits that change from item to item. Duller windows repeat by chance, and are cheap to code anyway.


class Strides(NamedTuple):
    """How far back, in words, the neighbours lie: in the row, in the column and in the plane before. 0 is for none."""

    west: int
    north: int = 0
    before: int = 0
    planes: int = 1 << 62  # After this many, the next plane has none before it.


class Costs(NamedTuple):
    """The bits a word that each prediction leaves."""

    unrelated: float  # From a word that lies far away.
    simple: float  # The best of the west, the gradient and the median.
    median: float
    median_with_before: float  # On the changes from the plane before.
    alone: float  # The best within a plane,
    with_before: float  # and the best on those changes.
    differences: float
    orders: tuple[int, int, int]  # How often that subtracts along each stride.

    @classmethod
    def of(cls, words: Array, is_float: bool, samples: int, strides: Strides) -> "Costs":
        *bits, west, north, before = costs(dtypes.as_bytes(words), words.itemsize, is_float, samples, *strides)
        return cls(*bits, (int(west), int(north), int(before)))  # type: ignore[call-arg, arg-type]

    @property
    def best(self) -> float:
        return min(self.alone, self.with_before)

    @property
    def plain(self) -> float:
        """Subtracting an unrelated word costs about half a bit more than subtracting none."""
        return self.unrelated - min(0.55, 0.4 * self.unrelated)


class Values(NamedTuple):
    common: int
    common_share: float
    new_share: float  # Of samples that had not been seen before.
    entropy: float  # Of all but the common value.

    @classmethod
    def of(cls, words: Array, group: int = 1) -> "Values":
        return cls(*values(dtypes.as_bytes(words), group * words.itemsize))

    @property
    def discount(self) -> float:
        """Areas of one value cost a predictor less than its sample says."""
        return 1 - self.common_share / 2

    @property
    def whole_entropy(self) -> float:
        share = min(max(self.common_share, 1e-6), 1 - 1e-6)
        return (1 - share) * (self.entropy - math.log2(1 - share)) - share * math.log2(share)


class Repeats(NamedTuple):
    windows: int
    flat_share: float

    @classmethod
    def of(cls, words: Array, group: int = 1, skips_runs: bool = False) -> "Repeats":
        return cls(*repeats(dtypes.as_bytes(words), group * words.itemsize, skips_runs))

    @property
    def are_many(self) -> bool:
        return self.windows >= 3


def sample(words: Array, count: int = 257) -> Array:
    """About `count` words from all over."""
    return words.ravel()[:: (words.size // count) | 1]


def common_step(words: Array, lowest: int) -> int:
    """The greatest number that divides every word's distance from the lowest."""
    step = int(np.gcd.reduce(sample(words, 31) - lowest))
    if step == 1:
        return 1
    distances = words.ravel() - lowest
    if step.bit_count() == 1:  # As in floats that were widened.
        return math.gcd(step, (bits := int(np.bitwise_or.reduce(distances))) & -bits)
    if step:
        # Dividing by a scalar is vectorised, where gcd and remainder are not.
        distances = distances - distances // step * step
    return math.gcd(step, int(np.gcd.reduce(distances[distances != 0]))) or 1


def bits_in_gaps(words: Array, levels: Array, count: int) -> float:
    """The bits that a word would save as an index into its sorted `levels`, less their cost to each of `count`."""
    ranks = levels.searchsorted(sample(words))
    low, high = np.maximum(ranks - 2, 0), np.minimum(ranks + 2, len(levels) - 1)
    gaps = (levels[high] - levels[low] + 1.0) / (high - low + 1)
    return float(np.log2(gaps).sum()) / max(len(gaps), 1) - _BITS_A_LEVEL * len(levels) / count


def skips_levels(words: Array, common: int) -> bool:
    """Whether a sample leaves gaps between its values, as after a contrast stretch. The common one does not count."""
    if words.size < 4 * _SAMPLES_FOR_LEVELS:
        return False
    picked = sample(words, _SAMPLES_FOR_LEVELS)
    levels = np.bincount(picked).nonzero()[0] if words.itemsize <= 2 else np.unique(picked)
    is_dense = 8 * len(levels) > 7 * int(levels[-1] - levels[0])
    return (
        not is_dense
        and bits_in_gaps(picked[picked != common % (1 << (8 * words.itemsize))], levels, words.size) > _WIDE_GAPS
    )


@kernel(data="u8")
def costs(
    data: Pointer, width: int, is_float: bool, most: int, west: int, north: int, before: int, planes: int
) -> tuple[float, ...]:
    """The fields of `Costs`, from one sample of at most `most` words.

    A term is the sample's words so many steps back along each stride. It is gathered when it is first needed.
    """
    count = len(data) // width
    size = min(most, max(count // 8, 64), count)
    places, depths, residuals = (
        stack(_MAX_SAMPLES, np.int64),
        stack(_MAX_SAMPLES, np.int64),
        stack(_MAX_SAMPLES, np.int64)[:size],
    )
    step, rest = divmod(count, size)
    for sample in range(size):
        places[sample] = scattered(sample, step) + ((rest * sample) >> 9)
        depths[sample] = np.uint32(places[sample]) // np.uint32(before) % np.uint32(min(planes, count)) if before else 0
    room, slots = stack(_TERM_ROOM, np.int64), stack(_TERM_SLOTS, np.uint8)
    fill(slots, 0)
    terms = data, width, is_float, west, north, before, places[:size], depths, room, slots

    here, differing = _term(terms, 0, 0, 0), 0
    for sample in range(size):
        far = sample + size // 3 + 1
        residuals[sample] = here[sample] - here[far - size * (far >= size)]
        differing |= residuals[sample]
    dead, unusable = trailing_zeros(differing) & 63, 16.0 * width
    unrelated = _bits_a_word(residuals, width, dead)
    median = _by_median(terms, 0, residuals, dead) if north else unusable
    median_with_before = _by_median(terms, 1, residuals, dead) if north and before else unusable

    # Subtract along whichever stride helps most, and again for as long as that helps.
    a = b = c = 0
    least, simple, alone, with_before = unusable, median, median, median_with_before
    for _ in range(_MOST_DIFFERENCES):
        choice, best = -1, least - 0.1
        for axis in range(3):
            x, y, z = a + (axis == 0), b + (axis == 1), c + (axis == 2)
            if (west, north, before)[axis] and z <= 2:
                bits = _by_differences(terms, x, y, z, residuals, dead)
                simple = min(simple, bits) if x == 1 and y <= 1 and not z else simple
                alone, with_before = (alone, min(with_before, bits)) if z else (min(alone, bits), with_before)
                if bits < best:
                    choice, best = axis, bits
        if choice < 0:
            break
        a, b, c, least = a + (choice == 0), b + (choice == 1), c + (choice == 2), best
    return unrelated, simple, median, median_with_before, alone, with_before, least, float(a), float(b), float(c)


@routine
def _term(terms: Any, x: int, y: int, z: int) -> Pointer:
    """0 before the start and before the first plane, as for the predictors themselves."""
    data, width, is_float, west, north, before, places, depths, room, slots = terms
    slot, back, spare = 1 + x + 8 * y + 64 * z, x * west + y * north + z * before, 64 - 8 * width
    if not slots[slot]:
        slots[0] = slots[slot] = slots[0] + 1
        term = room + (slots[slot] - 1) * len(places)
        for sample in range(len(places)):
            is_inside = places[sample] >= back and depths[sample] >= z
            term[sample] = read_item(data, places[sample] - back, width) if is_inside else 0
        for sample in range(len(places) if is_float else 0):
            term[sample] = (ordered(term[sample], 8 * width) << spare) >> spare
    return room + (slots[slot] - 1) * len(places)


@routine
def _by_median(terms: Any, z: int, residuals: Pointer, dead: int) -> float:
    """On the changes from the plane before, if `z` is 1."""
    now = _term(terms, 0, 0, 0), _term(terms, 1, 0, 0), _term(terms, 0, 1, 0), _term(terms, 1, 1, 0)
    then = _term(terms, 0, 0, z), _term(terms, 1, 0, z), _term(terms, 0, 1, z), _term(terms, 1, 1, z)
    for i in range(len(residuals)):
        w, n, nw = now[1][i] - (then[1][i] & -z), now[2][i] - (then[2][i] & -z), now[3][i] - (then[3][i] & -z)
        residuals[i] = now[0][i] - (then[0][i] & -z) - (w + n - min(max(nw, min(w, n)), max(w, n)))
    return _bits_a_word(residuals, terms[1], dead)


@routine
def _by_differences(terms: Any, a: int, b: int, c: int, residuals: Pointer, dead: int) -> float:
    binomials = constants(_BINOMIALS)
    fill(residuals, 0)
    for z in range(c + 1):
        for y in range(b + 1):
            for x in range(a + 1):
                term, weight = _term(terms, x, y, z), binomials[8 * a + x] * binomials[8 * b + y] * binomials[8 * c + z]
                for sample in range(len(residuals)):
                    residuals[sample] += weight * term[sample]
    return _bits_a_word(residuals, terms[1], dead)


@routine
def _bits_a_word(residuals: Pointer, width: int, dead: int) -> float:
    """The entropy of the residuals' signs and lengths, plus their lower bits but for `dead` ones that never vary."""
    counts, spare, lower = stack(_CLASSES, np.int16), 64 - 8 * width, 0
    fill(counts, 0)
    for sample in range(len(residuals)):
        residual = (residuals[sample] << spare) >> spare
        length = bit_length(abs(residual))
        counts[2 * length + (residual < 0)] += 1
        lower += max(length - 1 - dead, 0)
    total = X_LOG2_X[len(residuals)] + float(lower)
    for each in range(16 * width + 2):
        total -= X_LOG2_X[counts[each]]
    return total / len(residuals) + _UNSEEN


@kernel(data="u8")
def values(data: Pointer, width: int) -> tuple[int, float, float, float]:
    """The commonest item, its share, the share of items that are new, and the entropy of the others.

    Items that are seen once stand for all those that are not seen, whose number is as Chao (1984) estimates it.
    """
    count = len(data) // width
    samples = min(_MAX_SAMPLES, max(count // 4, 64), count)
    picked, homes, step = stack(_MAX_SAMPLES, np.int64), stack(_MAX_SAMPLES, np.int16), count // samples
    for sample in range(samples):  # Ahead of the tallying, whose branches would otherwise wait for each load.
        picked[sample] = read_item(data, scattered(sample, step), width)
        homes[sample] = slot_of(picked[sample], _SLOT_BITS + 2)
    firsts, tallies = stack(_VALUE_SLOTS, np.int16), stack(_MAX_SAMPLES, np.int16)  # Under each item's first sample.
    if _are_all_new(picked[:samples], homes, firsts):
        return picked[0], 0.0, 1.0, 8.0 * width
    fill(firsts, 0xFF)
    fill(tallies, 0)
    common, most = picked[0], 1
    for sample in range(samples):
        slot = homes[sample]
        while firsts[slot] >= 0 and picked[firsts[slot]] != picked[sample]:
            slot = (slot + 1) % _VALUE_SLOTS
        first = pick(firsts[slot] < 0, sample, firsts[slot])
        firsts[slot], tallies[first] = first, tallies[first] + 1
        if tallies[first] > most:
            common, most = picked[sample], tallies[first]
    distinct = once = twice = 0
    for sample in range(samples):
        seen = tallies[sample]
        distinct, once, twice = distinct + (seen > 0), once + (seen == 1), twice + (seen == 2)
    total = 0.0
    for sample in range(samples):
        total += constants(X_LOG2_X)[tallies[sample]]
    others = samples - most
    total = X_LOG2_X[others] - (total - X_LOG2_X[most]) + once * math.log2(1 + once / (2 * twice + 1))
    is_measurable = others - (distinct - 1) > 2 or 4 * once < samples  # Or else next to none was seen again.
    entropy = total / max(others, 1) if is_measurable else 8.0 * width
    return common, (most - 1) / samples, distinct / samples, entropy


@inline
def _are_all_new(items: Pointer, homes: Pointer, latest: Pointer) -> bool:
    """With no branch, and so in a fraction of the time of a tally. It may overlook a lone repeat."""
    fill(latest, 0)
    repeated = 0
    for i in range(len(items)):
        repeated += items[latest[homes[i]]] == items[i]
        latest[homes[i]] = i
    return repeated == 1  # The first item meets itself.


@kernel(data="u8")
def repeats(data: Pointer, width: int, skips_runs: bool) -> tuple[int, float]:
    """How many of a sample of 16-byte windows equal an earlier one, and the share that are only one item over and over.

    By the birthday effect, 4 * sqrt(n) windows find about eight pairs if everything occurs twice, at any distance.
    """
    places = (len(data) - _WINDOW - width) // width + 1
    if places <= 0:
        return 0, 0.0
    step = max(4, int(math.sqrt(places)) // 4)
    seen = stack(_WINDOW_SLOTS, np.uint32)
    fill(seen, 0)
    repeated = flat = 0
    for sample in range(places // step):
        at = data + scattered(sample, step) * width
        window, shifted = cast(at, np.int64), cast(at + width, np.int64)
        variety = count_ones(window[0] ^ shifted[0]) + count_ones(window[1] ^ shifted[1])
        flat += variety == 0
        if variety < _MIN_VARIETY or (skips_runs and _has_a_run(at, width)):
            continue
        mixed = (window[0] ^ shift_right(window[0], 29)) * GOLDEN + window[1]
        mixed = (mixed ^ shift_right(mixed, 32)) * GOLDEN
        slot, fingerprint = shift_right(mixed, 63 - _SLOT_BITS), ((mixed >> 20) & 0xFFFF_FFFF) | 1
        repeated += seen[slot] == fingerprint
        seen[slot] = fingerprint
    return repeated, flat / max(places // step, 1)


@inline
def _has_a_run(window: Pointer, width: int) -> bool:
    equal = 0
    for i in range(_WINDOW // width):
        equal += read_item(window, i, width) == read_item(window, i + 1, width)
    return equal > 0


@kernel(floats="f32 f64")
def decimal_places(floats: Pointer, most: int) -> int:
    """The fewest decimal places that nearly all of a sample has, or -1. Zeros, which have any number, do not count."""
    samples, precision = min(_DECIMAL_SAMPLES, len(floats)), 2.0 ** (-22 if itemsize(floats) == 4 else -51)
    for places in range(most + 1):
        hits = misses = 0
        for sample in range(samples):
            scaled = abs(floats[scattered(sample, len(floats) // samples)] * 10.0**places)
            if scaled > 0 and scaled < math.inf:
                is_whole = abs(scaled - np.rint(scaled)) <= scaled * precision < 1 / 32
                hits, misses = hits + is_whole, misses + 1 - is_whole
            if misses > 1:
                break
        if misses <= 1 and hits >= samples // 4:
            return places
    return -1

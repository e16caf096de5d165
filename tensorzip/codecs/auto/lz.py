"""When matches beat the entropy coder: on drawings, text and anything else that repeats itself."""

from collections.abc import Callable
from functools import partial

from tensorzip.codecs import general
from tensorzip.codecs.images import screen
from tensorzip.codecs.sampling import Repeats, Values
from tensorzip.codecs.tree import Encode, Node
from tensorzip.codecs.values import dictionary
from tensorzip.codecs.weights import exponents, planes
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array

FLOAT_LEAVES = (planes.PLANES.step, exponents.EXPONENTS.step)  # What floats get if they have no structure.
_ENOUGH_REPEATS = 3
_PARTLY_FLAT, _MOSTLY_FLAT = 0.25, 0.4
_ROW_SAMPLES, _ROW_BYTES = 256, 256
_FARTHER_MATCHES = 1.06  # What a slice is too short to show.
_TRIAL_BYTES = 32 << 10
_REACH = (0.0, 1.25, 1.35)  # For each quality, how far behind the quick level may be for the thorough one to get a try.
# Compressed sizes, as shares of a picture's: too small to improve on; beyond any photograph; too slow for quality 1.
_BLANK, _SURELY_DRAWN, _TOO_DETAILED = 1 / 2048, 1 / 16, 1 / 6


def leaf(words: Array, quality: int = 0) -> Node:
    return general.ZSTD.node(words, quality)


def repeats_itself(words: Array, group: int = 1) -> bool:
    found = Repeats.of(words, group)
    return found.windows >= _ENOUGH_REPEATS or found.flat_share >= _MOSTLY_FLAT


def has_repeats(words: Array) -> bool:
    """Other than runs of one value, and their edges."""
    return Repeats.of(words, skips_runs=True).windows >= _ENOUGH_REPEATS


def repeats_rows(rows: Array) -> bool:
    """Whether many of a sample of the items along the first axis are equal."""
    picked = dtypes.as_bytes(rows).reshape(len(rows), -1)[:: (len(rows) // _ROW_SAMPLES) | 1, :_ROW_BYTES]
    return len({row.tobytes() for row in picked}) < len(picked) - _ENOUGH_REPEATS


def has_phrases(words: Array, rival: Node) -> bool:
    """Whether a slice has the short matches of text, which a sample of long windows misses."""
    data = dtypes.as_bytes(words)
    start = max(0, len(data) - _TRIAL_BYTES) // 16 * 8
    trial = data[start : start + _TRIAL_BYTES]
    # On bytes, zstd ties with our entropy coder without a single match. On wider words it needs many to come close.
    return leaf(trial).size / len(trial) < (0.97 if words.itemsize == 1 else 1.2) * rival.size / len(data)


def drawing(words: Array, channel_axis: int | None, quality: int) -> Node | None:
    """A colour picture that is so plainly drawn that nothing else needs a try."""
    if not quality or not channel_axis or not screen.is_picture(words, channel_axis):
        return None
    if Repeats.of(words, words.shape[-1] if channel_axis == -1 else 1).flat_share < _MOSTLY_FLAT:
        return None
    quick = leaf(words)
    if not _BLANK < quick.size / words.size < _SURELY_DRAWN:
        return None
    return min(quick, screen.encode(words, channel_axis, quick.size) or quick)


def try_lz(words: Array, channel_axis: int | None, quality: int, rival: Node, encode_palette: Encode) -> Node:
    """The smallest of the rival, zstd, and either the screen coder or zstd on indices into a palette of pixels."""
    group = words.shape[-1] if channel_axis == -1 else 1
    route: Callable[[Encode], Node] = partial(_directly, words)
    quick = route(leaf)
    if _may_be_drawn(words, channel_axis, quality, quick, rival):
        best = min(rival, quick)
        rival = min(best, screen.encode(words, channel_axis, best.size) or best)
        if channel_axis:  # Without channels these may be any bytes at all, which zstd can still do better.
            return rival
    if quality and 1 < group <= 8 // words.itemsize and Values.of(words, group).new_share < 0.25:
        found = dictionary.find(words, group, min(dictionary.MAX_ENTRIES, words.size // group // 8 + 1))
        if found:
            indexed = partial(dictionary.encoder(words, group, *found, found[0]), encode_palette)
            if (node := indexed(leaf)) < quick:
                route, quick = indexed, node
    if quick.size < _reach(words, quality, rival) * rival.size and _may_catch_up(words, quality, quick, rival):
        return min(rival, quick, route(partial(leaf, quality=quality)))
    return min(rival, quick)


def _may_be_drawn(words: Array, channel_axis: int | None, quality: int, quick: Node, rival: Node) -> bool:
    """Whether the screen coder, whose time goes with the size of its output, is likely to repay it."""
    if quality < (1 if channel_axis else 2) or not screen.is_picture(words, channel_axis):
        return False
    found = Repeats.of(words, words.shape[-1] if channel_axis == -1 else 1)
    is_close, is_partly_flat = quick.size < _REACH[quality] * rival.size, found.flat_share >= _PARTLY_FLAT
    if quality == 2:
        return is_partly_flat or (is_close and channel_axis is not None)
    # A photograph on a plain ground is partly flat too, but has no repeats.
    is_mixed = is_partly_flat and found.windows >= _ENOUGH_REPEATS and quick.size < 2 * rival.size
    return (is_close or is_mixed) and _BLANK < min(quick, rival).size / words.size < _TOO_DETAILED


def _may_catch_up(words: Array, quality: int, quick: Node, rival: Node) -> bool:
    """Whether the thorough level gains enough over the quick one, on a slice."""
    data = dtypes.as_bytes(words)
    if quick < rival or len(data) < 8 * _TRIAL_BYTES:
        return True
    trial = data[len(data) // 16 * 8 - _TRIAL_BYTES :][: 2 * _TRIAL_BYTES]
    return quick.size * leaf(trial, quality).size / leaf(trial).size < _FARTHER_MATCHES * rival.size


def _reach(words: Array, quality: int, rival: Node) -> float:
    """In the floats of a model, repeats are whole rows, and the quick level has found them all."""
    is_like_weights = rival.step in FLOAT_LEAVES and words.itemsize > 1
    return 0.0 if is_like_weights and quality < 2 else _REACH[quality]


def _directly(words: Array, encode: Encode) -> Node:
    return encode(words)

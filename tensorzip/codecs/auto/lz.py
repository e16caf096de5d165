"""When zstd beats the entropy coder: on drawings, text and anything else that repeats itself."""

from collections.abc import Callable
from functools import partial

from tensorzip.codecs import zstd
from tensorzip.codecs.auto import values
from tensorzip.codecs.auto.statistics import Repeats, Values
from tensorzip.codecs.auto.tree import FLOAT_LEAVES, Encode, Node, Step
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array

_ENOUGH_REPEATS = 3
_MOSTLY_FLAT = 0.4
_TRIAL_BYTES = 32 << 10
_REACH = (0.0, 1.25, 1.35)  # For each quality, how far behind the quick level may be for the thorough one to get a try.


def leaf(words: Array, quality: int = 0) -> Node:
    return Node(Step.ZSTD, zstd.encode(words, quality))


def repeats_itself(words: Array, group: int = 1) -> bool:
    found = Repeats.of(words, group)
    return found.windows >= _ENOUGH_REPEATS or found.flat_share >= _MOSTLY_FLAT


def has_phrases(words: Array, rival: Node) -> bool:
    """Whether a slice has the short matches of text, which a sample of long windows misses."""
    data = dtypes.as_bytes(words)
    start = max(0, len(data) - _TRIAL_BYTES) // 16 * 8
    trial = data[start : start + _TRIAL_BYTES]
    # On bytes, zstd ties with our entropy coder without a single match. On wider words it needs many to come close.
    return leaf(trial).size / len(trial) < (0.97 if words.itemsize == 1 else 1.2) * rival.size / len(data)


def challenge(words: Array, group: int, quality: int, rival: Node, encode_palette: Encode) -> Node:
    """The smallest of the rival, zstd, and zstd on indices into a palette of pixels of `group` words."""
    route: Callable[[Encode], Node] = partial(_directly, words)
    quick = route(leaf)
    if quality and 1 < group <= 8 // words.itemsize and Values.of(words, group).new_share < 0.25:
        found = values.find_dictionary(words, group, min(values.MAX_DICTIONARY, words.size // group // 8 + 1))
        if found:
            indexed = partial(values.dictionary(words, group, *found, found[0]), encode_palette)
            if (node := indexed(leaf)) < quick:
                route, quick = indexed, node
    if quick.size < _reach(words, quality, rival) * rival.size:
        return min(rival, quick, route(partial(leaf, quality=quality)))
    return min(rival, quick)


def _reach(words: Array, quality: int, rival: Node) -> float:
    """In the floats of a model, repeats are whole rows, and the quick level has found them all."""
    is_like_weights = rival.step in FLOAT_LEAVES and words.itemsize > 1
    return 0.0 if is_like_weights and quality < 2 else _REACH[quality]


def _directly(words: Array, encode: Encode) -> Node:
    return encode(words)

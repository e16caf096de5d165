"""The bids of the coders that copy: zstd for anything that repeats itself, and the screen coder for drawn pictures."""

import functools
from collections.abc import Iterator

from tensorzip.codecs import general
from tensorzip.codecs.auto.bidding import Bid, Quality
from tensorzip.codecs.images import screen
from tensorzip.codecs.sampling import Repeats
from tensorzip.codecs.tree import Node, bits_a_word
from tensorzip.codecs.weights import planes
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array

_TRIAL_BYTES, _QUICK_REACH = 16 << 10, 128 << 10
_MATCHED = 0.97  # Of the entropy coder's size. Without matches zstd is only such a coder, and ours are no worse.
# The shares of a trial by zstd that it may get down to at a higher level, or with repeats that the trial is too short
# for, and that the screen coder may.
_HOPE, _FAR, _SCREEN_TO_ZSTD = 0.94, 0.3, 0.25
_FLAT = 0.25  # The share of a sample that is runs, in a drawing.
FEW_BITS = 1.5


def bids(words: Array, quality: Quality, channel_axis: int | None = None) -> Iterator[Bid]:
    """zstd bids from a trial on a slice, and again from what its quick level makes of the whole."""
    found = Repeats.of(words, words.shape[-1] if channel_axis == -1 else 1, skips_runs=words.itemsize > 1)
    trial = _middle(words, _TRIAL_BYTES)
    on_trial = general.ZSTD.node(trial)
    level = general.FAR_REACHING if found.are_many and words.nbytes > _QUICK_REACH else 0
    quick = functools.cache(lambda: on_trial if len(trial) == words.nbytes else general.ZSTD.node(words, level))
    bits, is_flat = bits_a_word(on_trial, trial) * words.itemsize, found.flat_share >= _FLAT
    left = on_trial.size / planes.PLANES.node(trial, 1).size
    has_matches = left < _MATCHED

    def thorough() -> Node:
        return min(quick(), general.ZSTD.node(words, quality.level))

    def again() -> Node | Bid:
        if not quality.level:
            return quick()
        slice_ = _middle(words, 2 * _TRIAL_BYTES)
        gain = general.ZSTD.node(slice_, quality.level).size / general.ZSTD.node(slice_).size
        return Bid(_HOPE * min(gain, 1) * bits_a_word(quick(), words), thorough, is_plain=True)

    def drawn() -> Bid | None:
        encode = functools.partial(screen.encode, words, channel_axis, quick().size)
        bits = bits_a_word(quick(), words)
        return Bid(_SCREEN_TO_ZSTD * bits, encode, is_plain=True) if bits < quality.screen else None

    # Among dull words a sample cannot tell repeats from chance.
    may_repeat = found.are_many or (quality.level and bits < FEW_BITS and not has_matches)
    if may_repeat or is_flat or has_matches:
        hope = _FAR if may_repeat else _HOPE * min(left, 1) ** quality.reach
        yield Bid(hope * bits * (1 - found.flat_share * is_flat), again, is_plain=True)
    if is_flat and quality.screen and screen.is_picture(words, channel_axis):
        yield Bid(_SCREEN_TO_ZSTD * bits * (1 - found.flat_share), drawn, is_plain=True)


def _middle(words: Array, size: int) -> Array:
    return dtypes.as_bytes(words)[max(0, words.nbytes - size) // 16 * 8 :][:size]


def or_matches(symbols: Array, coded: Node) -> Node:
    """Drawn gradients and edges leave residuals that repeat, and those take few bits already."""
    if bits_a_word(coded, symbols) >= FEW_BITS:
        return coded
    found = Repeats.of(symbols)
    return min(coded, general.ZSTD.node(symbols)) if found.are_many or found.flat_share >= _FLAT else coded

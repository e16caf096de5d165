"""The bids of the coders that copy: zstd for anything that repeats itself, and the screen coder for drawn pictures."""

import functools
from collections.abc import Iterator

from tensorzip.codecs import general
from tensorzip.codecs.auto.bidding import FEW_BITS, PASS, SOME, TRIAL, Bid, Quality
from tensorzip.codecs.images import screen
from tensorzip.codecs.sampling import Repeats
from tensorzip.codecs.tree import Node, bits_a_word
from tensorzip.codecs.weights import planes
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array

_TRIAL_BYTES, _QUICK_REACH = 4 * TRIAL, 128 << 10
# The shares of a trial that zstd may get down to in the whole chunk, and with repeats that the trial is too short for.
_HOPE, _FAR = 0.94, 0.3


def bids(words: Array, quality: Quality, channel_axis: int | None = None) -> Iterator[Bid]:
    """Each bids from zstd's trial on a slice, and again from what its quick level makes of the whole."""
    found = Repeats.of(words, words.shape[-1] if channel_axis == -1 else 1, skips_runs=words.itemsize > 1)
    trial = _middle(words, _TRIAL_BYTES)
    on_trial = general.ZSTD.node(trial)
    level = general.FAR_REACHING if found.are_many and words.nbytes > _QUICK_REACH else 0
    quick = functools.cache(lambda: on_trial if len(trial) == words.nbytes else general.ZSTD.node(words, level))
    bits, is_flat = bits_a_word(on_trial, trial) * words.itemsize, found.flat_share >= SOME
    left = min(on_trial.size / planes.PLANES.node(trial, 1).size, 1)  # Without matches it is only an entropy coder.

    def matched() -> Node | Bid:
        if not quality.level:
            return quick()
        middle = _middle(words, 2 * _TRIAL_BYTES)
        gain = min(general.ZSTD.node(middle, quality.level).size / general.ZSTD.node(middle).size, 1) * _HOPE
        return Bid(gain * bits_a_word(quick(), words), lambda: min(quick(), general.ZSTD.node(words, quality.level)))

    def drawn() -> Bid | None:
        encode = functools.partial(screen.encode, words, channel_axis, quick().size)
        bits = bits_a_word(quick(), words)
        return Bid(SOME * bits, encode) if bits < quality.screen else None

    if found.are_many or is_flat or left < 1 - PASS:
        yield Bid(bits * (_FAR if found.are_many else _HOPE * left), matched)
    if is_flat and quality.screen and screen.is_picture(words, channel_axis):
        yield Bid(SOME * bits * (1 - found.flat_share), drawn)


def _middle(words: Array, size: int) -> Array:
    return dtypes.as_bytes(words)[max(0, words.nbytes - size) // 16 * 8 :][:size]


def or_matches(symbols: Array, coded: Node) -> Node:
    """Drawn gradients and edges leave residuals that repeat, and those take few bits already."""
    if bits_a_word(coded, symbols) >= FEW_BITS:
        return coded
    found = Repeats.of(symbols)
    return min(coded, general.ZSTD.node(symbols)) if found.are_many or found.flat_share >= SOME else coded

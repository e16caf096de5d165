"""How the search chooses: each way of coding bids from a sample, the best bids are encoded, and the smallest wins."""

import bisect
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tensorzip.codecs.tree import Node, bits_a_word
from tensorzip.common.dtypes import Array


class Quality(NamedTuple):
    """All that a quality means to the search. `scripts/fit_search.py` fits the numbers that are not counts."""

    level: int  # For the entropy coders and zstd.
    tries: int  # How many bids are encoded at most, beside the plain coders'.
    samples: int
    doubt: float  # A bid is encoded if it is within this share of the best result so far,
    slack: float  # and a plain coder's also if it is within this many bits a word, which a sample cannot resolve.
    hope: float  # The share of what a sample says that prediction leaves, once blocks adapt to their own variance.
    reach: float  # What matches leave of a trial, to this power, is what they leave of it in the whole chunk.
    gaps: float  # The bits a word that unused values must waste for a dictionary to bid.
    taps: float  # The share by which fitted taps must win, since they are slower to decode.
    screen: float  # The screen coder's time goes with its output, so it bids only below this many bits a byte.

    @property
    def is_thorough(self) -> bool:
        """Then the slow steps that no sample can judge are tried too."""
        return self.level == 2


QUALITIES = (
    Quality(0, tries=2, samples=256, doubt=-0.05, slack=0.0, hope=1.0, reach=0.0, gaps=4.5, taps=math.inf, screen=0.0),
    Quality(1, tries=3, samples=384, doubt=0.0, slack=0.0, hope=0.9, reach=1.0, gaps=2.0, taps=0.035, screen=1.33),
    Quality(2, tries=6, samples=512, doubt=0.06, slack=0.02, hope=0.8, reach=2.0, gaps=1.5, taps=0.0, screen=8),
)


class Bid(NamedTuple):
    bits: float  # For each word. A bid that is too low costs time, and one that is too high costs size.
    encode: Callable[[], "Node | Bid | None"]  # It may learn enough to bid again, or find that it does not apply.
    # A share that is added to the bid and to the result, for being slow. If negative, it is added to the bid alone.
    handicap: float = 0.0
    is_plain: bool = False  # Then it competes however many others have been tried.

    def handicapped(self) -> float:
        return self.bits * (1 + self.handicap)


def best_of(bids: Iterable[Bid], words: Array, quality: Quality) -> Node:
    """At least one bid must give a result."""
    best, least, tries, waiting = None, math.inf, quality.tries, sorted(bids, key=Bid.handicapped)
    doubt = 1 + quality.doubt + 2 / math.sqrt(words.size)  # Few words make a poor sample, and are soon encoded.
    while waiting:
        bid = waiting.pop(0)
        limit = least * doubt + quality.slack if bid.is_plain else least * doubt * (tries > 0)
        result = bid.encode() if not best or bid.handicapped() < limit else None
        if isinstance(result, Bid):
            bisect.insort(waiting, result, key=Bid.handicapped)
        elif result:
            tries -= not bid.is_plain
            if (bits := bits_a_word(result, words) * (1 + max(bid.handicap, 0))) < least:
                best, least = result, bits
    assert best
    return best


def closest(bids: Iterable[Bid], quality: Quality) -> list[Bid]:
    """Of bids that are all wrong by the same unknown share, the lowest and its close rivals; and any plain ones."""
    ranked = sorted(bids, key=Bid.handicapped)
    limit = min((bid.handicapped() for bid in ranked if bid.bits), default=0) * (1 + max(quality.doubt, 0))
    return [bid for bid in ranked if bid.handicapped() <= limit or bid.is_plain]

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
    tries: int  # How many bids are encoded at most, beside the plain coder's.
    samples: int
    doubt: float  # A bid is encoded if it is within this share of the best result so far.
    hope: float  # The share of what a sample says that prediction leaves, once blocks adapt to their own variance.
    gaps: float  # The bits a word that unused values must waste for a dictionary to bid.
    taps: float  # The share by which fitted taps must win, since they are slower to decode.
    screen: float  # The screen coder's time goes with its output, so it bids only below this many bits a byte.
    has_wavefront: bool = False


QUALITIES = (
    Quality(level=0, tries=2, samples=256, doubt=-0.05, hope=1.0, gaps=3.5, taps=math.inf, screen=0),
    Quality(level=1, tries=3, samples=384, doubt=0.0, hope=0.9, gaps=2.0, taps=0.035, screen=1.33),
    Quality(level=2, tries=6, samples=512, doubt=0.06, hope=0.8, gaps=1.5, taps=0.0, screen=8, has_wavefront=True),
)


class Bid(NamedTuple):
    bits: float  # For each word. A bid that is too low costs time, and one that is too high costs size.
    encode: Callable[[], "Node | Bid | None"]  # It may learn enough to bid again, or find that it does not apply.
    handicap: float = (
        0.0  # A share that is added to the bid and to the result, for being slow. If negative, to the bid alone.
    )
    is_plain: bool = False  # Then it competes however many others have been tried.

    def handicapped(self) -> float:
        return self.bits * (1 + self.handicap)


def best_of(bids: Iterable[Bid], words: Array, quality: Quality) -> Node:
    """At least one bid must give a result."""
    best, least, tries, waiting = None, math.inf, quality.tries, sorted(bids, key=Bid.handicapped)
    doubt = 1 + quality.doubt + 2 / math.sqrt(words.size)  # Few words make a poor sample, and are soon encoded.
    while waiting and (bid := waiting.pop(0)).handicapped() < least * doubt:
        result = bid.encode() if tries > 0 or bid.is_plain or not best else None
        if isinstance(result, Bid):
            bisect.insort(waiting, result, key=Bid.handicapped)
        elif result:
            tries -= 1
            if (bits := bits_a_word(result, words) * (1 + max(bid.handicap, 0))) < least:
                best, least = result, bits
    assert best
    return best

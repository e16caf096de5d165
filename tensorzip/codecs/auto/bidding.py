"""How the search chooses: each way of coding bids from a sample, the best bids are encoded, and the smallest wins."""

import bisect
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tensorzip.codecs.tree import Node, bits_a_word
from tensorzip.common.dtypes import Array

# The thresholds that the bids share.
PASS = 0.03  # The share of the size that repays one more pass over the words.
FEW, SOME, HALF, MOST = 0.04, 0.25, 0.5, 0.8  # Shares of a sample.
LITTLE, FEW_BITS = 0.25, 1.5  # Bits a word.
TRIAL = 4096  # Words.


class Quality(NamedTuple):
    """All that a quality means to the search. `scripts/fit_search.py` fits `doubt`, `hope` and `gaps`."""

    level: int  # For the entropy coders and zstd.
    samples: int
    doubt: float  # A bid is encoded if it is within this share of the best result so far.
    hope: float  # The share of what a sample says that prediction leaves, once blocks adapt to their own variance.
    gaps: float  # The bits a word that unused values must waste for a dictionary to bid.
    taps: float  # The share by which fitted taps must win, since they are slower to decode.
    screen: float  # The screen coder's time goes with its output, so it bids only below this many bits a byte.

    @property
    def is_thorough(self) -> bool:
        """Then the slow steps that no sample can judge are tried too."""
        return self.level == 2


QUALITIES = (
    Quality(0, samples=256, doubt=-0.05, hope=1.0, gaps=4.5, taps=math.inf, screen=0.0),
    Quality(1, samples=384, doubt=0.0, hope=0.9, gaps=2.0, taps=0.035, screen=1.33),
    Quality(2, samples=512, doubt=0.06, hope=0.8, gaps=1.5, taps=0.0, screen=8),
)


class Bid(NamedTuple):
    bits: float  # For each word. A bid that is too low costs time, and one that is too high costs size.
    encode: Callable[[], "Node | Bid | None"]  # It may learn enough to bid again, or find that it does not apply.
    # A share that is added to the bid and to the result, for being slow. If negative, it is added to the bid alone.
    handicap: float = 0.0

    def handicapped(self) -> float:
        return self.bits * (1 + self.handicap)

    def times(self, share: float) -> "Bid":
        return Bid(share * self.bits, self.encode, self.handicap)


def best_of(bids: Iterable[Bid], words: Array, quality: Quality) -> Node:
    """At least one bid must give a result."""
    best, least, waiting = None, math.inf, sorted(bids, key=Bid.handicapped)
    doubt = 1 + quality.doubt + 2 / math.sqrt(words.size)  # Few words make a poor sample, and are soon encoded.
    while waiting and (bid := waiting.pop(0)).handicapped() <= least * doubt:
        if isinstance(result := bid.encode(), Bid):
            bisect.insort(waiting, result, key=Bid.handicapped)
        elif result and (bits := bits_a_word(result, words) * (1 + max(bid.handicap, 0))) < least:
            best, least = result, bits
    assert best
    return best


def closest(bids: list[Bid], quality: Quality) -> list[Bid]:
    """Of bids that are all wrong by the same unknown share, the lowest and its close rivals."""
    limit = min(map(Bid.handicapped, bids), default=0) * (1 + max(quality.doubt, 0))
    return [bid for bid in bids if bid.handicapped() <= limit]

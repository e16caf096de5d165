"""Telling a field's extremes from its markers, such as -9999 or 9.97e36, which lie far outside all its other values."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tensorzip.common.dtypes import Array
from tensorzip.kernels import cpu

MOST = 16  # Markers on either side.


class Extremes(NamedTuple):
    lowest: float
    highest: float
    is_few: bool  # Whether there are so few distinct values that all of them may be markers.


def extremes(pieces: Iterable[Array], gap: float = 1.0, fill_value: float = math.nan) -> Extremes:
    """Of the finite values that are no markers. The pieces are float32 or float64.

    Markers lie more than `gap` times the range of all the other values outside that range. The narrowest such range is
    taken, so whatever is a marker of a whole tensor is a marker or an extreme of each chunk, unless that `is_few`.
    """
    lows, negated_highs = np.full((2, MOST + 1), np.inf)
    for piece in pieces:
        cpu.ends.update(piece, fill_value, lows, negated_highs)
    lowest, highest = cpu.ends.narrowest_range(lows, negated_highs, gap)
    return Extremes(lowest, highest, bool(lows[-1] >= -negated_highs[-1]))

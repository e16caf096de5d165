"""Values that stand for no data, kept apart so that the rest keep their range, their lattice and their neighbours."""

import numpy as np

from tensorzip.codecs.auto import statistics
from tensorzip.codecs.auto.tree import Encode, Fill, Node, Step, read_numbers, require
from tensorzip.common import memory, wire
from tensorzip.common.dtypes import UNSIGNED, Array
from tensorzip.common.wire import Bytes
from tensorzip.kernels import cpu

_MIN_WORDS = 256
_WORDS_A_RUN = 16  # More runs than this allows cost more than a bitmap.


def find(numbers: Array, lowest: float, highest: float) -> Array | None:
    """The places of NaNs, and of numbers that lie farther from all the others than those do from each other."""
    if numbers.size < _MIN_WORDS:
        return None
    has_nan, ranked = lowest != lowest, np.sort(statistics.sample(numbers))
    if has_nan:
        ranked = ranked[: ranked.searchsorted(np.nan)]
    if len(ranked):  # The sample's own ends may be exceptions.
        ranked = ranked[ranked.searchsorted(ranked[0], "right") : ranked.searchsorted(ranked[-1])]
    if len(ranked) < 16 or not 0 < (spread := ranked[-1].item() - ranked[0].item()) < np.inf:
        return None
    low, high = ranked[0].item() - 2 * spread, ranked[-1].item() + 2 * spread
    if low <= lowest and highest <= high:
        return None
    flat = numbers.ravel()
    if not has_nan and not _is_isolated(flat, lowest, highest, low, high):
        return None
    return np.flatnonzero(np.isnan(flat) if has_nan else (flat < low) | (flat > high))


def _is_isolated(flat: Array, lowest: float, highest: float, low: float, high: float) -> bool:
    """Whether a gap lies beyond the bounds, where a long tail would go on."""
    margin = (high - low) // 5 if flat.dtype.kind != "f" else (high - low) / 5
    if lowest < low and ((flat >= low) & (flat < low + margin)).any():
        return False
    return not (highest > high and ((flat <= high) & (flat > high - margin)).any())


def encode(array: Array, places: Array, encode_rest: Encode, encode_list: Encode) -> Node | None:
    """None if the exceptions are too scattered."""
    rest, most = memory.copy(array), min(len(places), array.size // _WORDS_A_RUN)
    (gaps, lengths), values = np.empty((2, most), np.uint32), np.empty(most, UNSIGNED[array.itemsize])
    count = cpu.runs.take_out(rest, places, gaps, lengths, values)
    if count <= 0:
        return None
    lists = (encode_list(each[:count]) for each in (gaps, lengths, values))
    return Node(Step.EXCEPTIONS, wire.varints(count), encode_rest(rest), *lists)


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    [count] = read_numbers(parameters, 1, Step.EXCEPTIONS)
    require(0 < count <= out.size // _WORDS_A_RUN and out.itemsize > 1, Step.EXCEPTIONS)
    lists = np.empty(count, np.uint32), np.empty(count, np.uint32), np.empty(count, out.dtype)
    for each in (out, *lists):
        fill(each)
    require(cpu.runs.put_back(out, *lists), Step.EXCEPTIONS)

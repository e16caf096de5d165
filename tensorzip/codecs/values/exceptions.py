"""Values that stand for no data, kept apart so that the rest keep their range, their lattice and their neighbours.

They are run-length coded, like the exceptions of patched frame of reference (Zukowski and others, 2006).
"""

import numpy as np

from tensorzip.codecs import sampling
from tensorzip.codecs.tree import Encode, Fill, Node, Step, read_numbers, require
from tensorzip.common import memory, wire
from tensorzip.common.dtypes import UNSIGNED, Array
from tensorzip.common.wire import Bytes
from tensorzip.kernels.decorators import kernel
from tensorzip.kernels.language import Pointer

_MIN_WORDS = 256
_WORDS_A_RUN = 16  # More runs than this allows cost more than a bitmap.


def find(numbers: Array, lowest: float, highest: float) -> Array | None:
    """The places of NaNs, and of numbers that lie farther from all the others than those do from each other."""
    if numbers.size < _MIN_WORDS:
        return None
    has_nan, ranked = lowest != lowest, np.sort(sampling.sample(numbers))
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
    count = take_out(rest, places, gaps, lengths, values)
    if count <= 0:
        return None
    lists = (encode_list(each[:count]) for each in (gaps, lengths, values))
    return Node(EXCEPTIONS, wire.varints(count), encode_rest(rest), *lists)


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    [count] = read_numbers(parameters, 1)
    require(0 < count <= out.size // _WORDS_A_RUN and out.itemsize > 1)
    lists = np.empty(count, np.uint32), np.empty(count, np.uint32), np.empty(count, out.dtype)
    for each in (out, *lists):
        fill(each)
    require(put_back(out, *lists))


EXCEPTIONS = Step(36, "exceptions", decode, children=4)


@kernel(words="u16 u32 u64", places="i64", gaps="u32", lengths="u32", values="u16 u32 u64")
def take_out(words: Pointer, places: Pointer, gaps: Pointer, lengths: Pointer, values: Pointer) -> int:
    """List runs of one value at these ascending places, and put the word before in their stead.

    Return the number of runs, or -1 if they do not fit. Some word is no exception.
    """
    count = end = first = 0
    while first < len(places) and places[first] == first:
        first += 1
    for number in range(len(places)):
        place = places[number]
        if count == 0 or place != end or words[place] != values[count - 1]:
            if count == len(values):
                return -1
            gaps[count], lengths[count], values[count] = place - end, 0, words[place]
            count += 1
        lengths[count - 1] += 1
        words[place], end = words[place - 1 if place else first], place + 1
    return count


@kernel(words="u16 u32 u64", gaps="u32", lengths="u32", values="u16 u32 u64")
def put_back(words: Pointer, gaps: Pointer, lengths: Pointer, values: Pointer) -> bool:
    """Return False if a run ends past the words."""
    end = 0
    for run in range(len(values)):
        start, value = end + gaps[run], values[run]
        end = start + lengths[run]
        if end > len(words):
            return False
        for i in range(start, end):
            words[i] = value
    return True

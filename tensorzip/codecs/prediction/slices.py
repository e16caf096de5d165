"""Slices that are like the one before, as the frames of a video are."""

import numpy as np

from tensorzip.codecs.sampling import Costs, Strides
from tensorzip.codecs.tree import Encode, Fill, Node, Step, read_numbers, require
from tensorzip.common import dtypes, memory, wire
from tensorzip.common.dtypes import Array
from tensorzip.common.lazy import Source
from tensorzip.common.wire import Bytes
from tensorzip.kernels.decorators import WORDS, kernel
from tensorzip.kernels.language import Pointer, itemsize

_ROWS = 24
_PAIRS = 3  # One like pair is enough: a video has cuts, while unrelated slices seldom look alike.
_WORTH_SPANNING = 0.03  # Of the bits that a slice takes alone. Reading one slice then decodes several.
_NEARLY_STILL = 0.5  # Below this share, the first slice of each chunk is much of its size.
_SPAN, LONG_SPAN = 16, 64


def span(array: Source, rows_axis: int) -> int:
    """How many slices along the first axis should share a chunk, from some rows of those in the middle."""
    shape = array.shape
    first = max(0, (shape[0] - _PAIRS) // 2)
    index = [slice(None)] * len(shape)
    index[0] = slice(first, first + _PAIRS + 1)
    index[rows_axis] = slice(None, None, -(-shape[rows_axis] // _ROWS))
    rows = memory.snapshot(array[tuple(index)])
    west = rows.shape[-1] if rows_axis == len(shape) - 3 else 1
    return max(_span_of_pair(rows[at : at + 2], west) for at in range(len(rows) - 1))


def _span_of_pair(rows: Array, west: int) -> int:
    costs = Costs.of(rows, dtypes.exponent_bits(rows.dtype) > 0, 512, Strides(west, 0, rows[0].size))
    subtracted = 2 * costs.with_before - costs.alone  # Only the second of the two gains.
    alone = min(costs.alone, costs.plain)
    if subtracted < _NEARLY_STILL * alone:
        return LONG_SPAN
    return _SPAN if subtracted < (1 - _WORTH_SPANNING) * alone else 1


def encode(words: Array, encode_part: Encode) -> Node:
    """The first slice, and each other's change. Half the range is added, so that changes are far from wrapping."""
    changes = memory.array(words[1:].shape, words.dtype)
    np.subtract(words[1:], words[:-1], out=changes)
    changes += _half(words)
    return Node(SLICES, wire.varints(words[0].size), encode_part(words[:1]), encode_part(changes))


def _half(words: Array) -> int:
    return 1 << (8 * words.itemsize - 1)


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    [size] = read_numbers(parameters, 1)
    require(0 < size < out.size)
    fill(out[:size])
    fill(out[size:])
    _add_up(out, size)


SLICES = Step(34, "slices", decode, children=2)


@kernel(words=WORDS)
def _add_up(words: Pointer, size: int) -> None:
    for start in range(size, len(words), size):
        before, changes = words + (start - size), words[start : min(start + size, len(words))]
        for i in range(len(changes)):
            changes[i] = before[i] + (changes[i] ^ (1 << (8 * itemsize(words) - 1)))

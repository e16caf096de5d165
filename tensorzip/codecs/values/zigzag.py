"""Zigzag encoding, as in Protocol Buffers, and floats as integers in IEEE 754's total order. Each is one-to-one."""

from tensorzip.codecs.tree import Encode, Fill, Node, Step, read_numbers, require
from tensorzip.codecs.words import ordered, unzigzag, unzigzag_lanes, zigzag, zigzag_lanes
from tensorzip.common import memory, wire
from tensorzip.common.dtypes import Array, as_int64, wrapped
from tensorzip.common.wire import Bytes
from tensorzip.kernels.decorators import WORDS, kernel
from tensorzip.kernels.language import Pointer, itemsize, load, store

_LANES = 32


def encode_order(words: Array, encode_child: Encode) -> Node:
    """Floats as signed integers that sort in the same order."""
    integers = memory.copy(words)
    reorder(integers)
    return Node(ORDER, b"", encode_child(integers.view(f"i{words.itemsize}")))


def decode_order(parameters: Bytes, out: Array, fill: Fill) -> None:
    require(not parameters)
    fill(out)
    reorder(out)


def encode(words: Array, centre: int, encode_child: Encode) -> Node:
    """Distances from a centre, zigzagged so that small ones of either sign are small numbers."""
    zigzagged = memory.array(words.shape, words.dtype)
    to_zigzag(words, as_int64(centre), zigzagged)
    return Node(ZIGZAG, wire.varints(wrapped(centre, words)), encode_child(zigzagged))


def decode(parameters: Bytes, out: Array, fill: Fill) -> None:
    [centre] = read_numbers(parameters, 1)
    fill(out)
    from_zigzag(out, as_int64(centre))


ORDER = Step(22, "order", decode_order, children=1)
ZIGZAG = Step(23, "zigzag", decode, children=1)


@kernel(words=WORDS, out=WORDS)
def to_zigzag(words: Pointer, centre: int, out: Pointer) -> None:
    whole, bits = len(words) // _LANES * _LANES, 8 * itemsize(words)
    for i in range(0, whole, _LANES):
        store(out + i, zigzag_lanes(load(words + i, _LANES) - centre, bits))
    for i in range(whole, len(words)):
        out[i] = zigzag(words[i] - centre, bits)


@kernel(words=WORDS)
def from_zigzag(words: Pointer, centre: int) -> None:
    whole = len(words) // _LANES * _LANES
    for i in range(0, whole, _LANES):
        store(words + i, unzigzag_lanes(load(words + i, _LANES)) + centre)
    for i in range(whole, len(words)):
        words[i] = unzigzag(words[i]) + centre


@kernel(words=WORDS)
def reorder(words: Pointer) -> None:
    whole, bits = len(words) // _LANES * _LANES, 8 * itemsize(words)
    for i in range(0, whole, _LANES):
        vector = load(words + i, _LANES)
        signs = vector >> (bits - 1)  # Arithmetic, since a mask of this many lanes is slow to widen.
        store(words + i, ((vector ^ (0 - signs)) + signs) | (signs << (bits - 1)))
    for i in range(whole, len(words)):
        words[i] = ordered(words[i], bits)

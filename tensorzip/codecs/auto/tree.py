"""An encoded array: a step, its parameters, and the encoded arrays that it made."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, TypeAlias

from tensorzip.common import wire
from tensorzip.common.dtypes import Array
from tensorzip.errors import CorruptDataError


class Step(IntEnum):
    """The numbers are part of the stored format. The first four are also codecs, under the same numbers."""

    STORED = 1
    ZSTD = 3
    PLANES = 4
    EXPONENTS = 11
    BLOCKS = 16
    LINEAR = 17
    RANGE = 18
    DICTIONARY = 19
    SPARSE = 20
    BITS = 21
    ORDER = 22
    FOLD = 23
    DIFFERENCE = 24
    BINS = 25
    CHANNELS = 26
    COLOUR = 27
    MEDIAN = 28
    DECIMAL = 29
    WAVEFRONT = 30
    SCREEN = 31
    FIELDS = 32
    TAPS = 33
    SLICES = 34
    SCALED = 35
    EXCEPTIONS = 36
    FIXED = 37


FLOAT_LEAVES = (Step.PLANES, Step.EXPONENTS)  # What floats get if they have no structure.


class Node:
    __slots__ = ("children", "parameters", "size", "step")

    def __init__(self, step: Step, parameters: Any, *children: "Node") -> None:
        self.step, self.parameters, self.children = step, parameters, children
        self.size: int = 3 + len(parameters)  # About; for comparing.
        for child in children:
            self.size += child.size

    @property
    def uses_floats(self) -> bool:
        """Whether decoding it takes floating-point arithmetic."""
        return self.step in (Step.DECIMAL, Step.SCALED) or any(child.uses_floats for child in self.children)

    def __lt__(self, other: "Node") -> bool:
        return self.size < other.size

    def leads_to(self, step: Step) -> bool:
        """Whether that is this node's step, or its first child's, and so on."""
        return self.step == step or (bool(self.children) and self.children[0].leads_to(step))

    def pieces(self) -> list[Any]:
        own = [wire.varints(self.step, len(self.parameters)), self.parameters]
        return own + [piece for child in self.children for piece in child.pieces()]


def bits_a_word(node: Node, words: Array) -> float:
    return 8 * node.size / words.size


Encode: TypeAlias = Callable[[Array], Node]
Fill: TypeAlias = Callable[[Array], None]


def require(condition: Any, step: Step) -> None:
    if not condition:
        raise CorruptDataError(f"a chunk's {step.name.lower()} step is malformed")


def read_numbers(parameters: wire.Bytes, count: int, step: Step) -> list[int]:
    """Parameters that are this many varints and nothing more."""
    numbers, rest = read_header(parameters, count, step)
    require(not rest, step)
    return numbers


def read_header(parameters: wire.Bytes, count: int, step: Step) -> tuple[list[int], wire.Bytes]:
    """The varints that the parameters start with, and what follows them."""
    numbers, offset = [], 0
    try:
        for _ in range(count):
            number, offset = wire.read_varint(parameters, offset)
            numbers.append(number)
    except IndexError:
        require(False, step)
    return numbers, parameters[offset:]

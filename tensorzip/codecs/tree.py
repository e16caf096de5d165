"""An encoded array is a tree. Each node is a step, its parameters, and the encoded arrays that the step made.

A step's module has a function that takes an array and an `Encode` for what comes of it, and returns a `Node`; its
inverse, which takes that node's parameters, the array to fill and a `Fill`; and the `Step` that `steps` lists.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

from tensorzip.codecs.protocol import Chunk, Codec, Settings, flat
from tensorzip.common import wire
from tensorzip.common.dtypes import Array
from tensorzip.common.wire import Bytes

NODE_BYTES = 3  # Beside its parameters. About; for comparing.
Encode: TypeAlias = Callable[[Array], "Node"]


class Fill(Protocol):
    def __call__(self, out: Array, may_skip_zeros: bool = False) -> bool:
        """Fill an array from the node's next child. False if it was left as it is, since all its words are zero."""


class Step(NamedTuple):
    number: int  # It is part of the stored format.
    name: str
    inverse: Callable[[Bytes, Array, Fill], None]
    children: int | Callable[[Bytes], int] = 0  # How many, or how to tell that from the parameters.
    uses_floats: bool = False  # Whether the inverse does floating-point arithmetic.


class Leaf(Codec):
    """A coder that is both a codec and a step with no children, under one number."""

    def __init__(
        self,
        number: int,
        name: str,
        encode: Callable[[Array, int], Any],
        decode: Callable[[Bytes, Array], None],
        *,
        only_writes: bool = False,
    ) -> None:
        """`encode` takes the values and the quality. With `only_writes`, `decode` never reads what it fills."""
        self.number, self.name, self._encode, self._decode = number, name, encode, decode
        self.step = Step(number, name, lambda parameters, out, fill: decode(parameters, out))
        self.may_write_shared_memory = only_writes

    def node(self, values: Array, quality: int = 0) -> "Node":
        return Node(self.step, self._encode(values, quality))

    def encode(self, values: Array, settings: Settings) -> Chunk:
        return Chunk(self.number, flat(self._encode(values, settings.quality)))

    def decode(self, chunk: Chunk, out: Array) -> None:
        self._decode(chunk.encoded_data, out)


class Node:
    __slots__ = ("children", "parameters", "size", "step")

    def __init__(self, step: Step, parameters: Any, *children: "Node") -> None:
        self.step, self.parameters, self.children = step, parameters, children
        self.size: int = NODE_BYTES + len(parameters)
        for child in children:
            self.size += child.size

    def __lt__(self, other: "Node") -> bool:
        return self.size < other.size

    @property
    def uses_floats(self) -> bool:
        return self.step.uses_floats or any(child.uses_floats for child in self.children)

    @property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self.children), default=0)

    def pieces(self) -> list[Any]:
        own = [wire.varints(self.step.number, len(self.parameters)), self.parameters]
        return own + [piece for child in self.children for piece in child.pieces()]


def bits_a_word(node: Node, words: Array) -> float:
    return 8 * node.size / words.size


class MalformedError(Exception):
    """An inverse refuses its parameters. Whoever called it names the step."""


def require(condition: Any) -> None:
    if not condition:
        raise MalformedError


def read_numbers(parameters: Bytes, count: int) -> list[int]:
    """Parameters that are this many varints and nothing more."""
    numbers, rest = read_header(parameters, count)
    require(not rest)
    return numbers


def read_header(parameters: Bytes, count: int) -> tuple[list[int], Bytes]:
    """The varints that the parameters start with, and what follows them."""
    numbers, offset = [], 0
    try:
        for _ in range(count):
            number = parameters[offset]
            number, offset = (number, offset + 1) if number < 0x80 else wire.read_varint(parameters, offset)
            numbers.append(number)
    except IndexError:
        raise MalformedError from None
    return numbers, parameters[offset:]

"""A file as parts that can be changed freely, and the numbered cases that come from changing them."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fuzzing.mutations import Part, mutate

Call = Callable[[bytes], object]
Join = Callable[[list[Any]], bytes]


class Seed(NamedTuple):
    """`join` makes a file of the parts, with its checksums and outer sizes right whatever they hold."""

    parts: list[Part]
    join: Join

    @classmethod
    def whole(cls, data: bytes) -> "Seed":
        return cls([data], b"".join)


class Case(NamedTuple):
    parts: list[Part]
    join: Join
    call: Call

    def data(self) -> bytes:
        return self.join(self.parts)


@dataclass
class Cases(Sequence[Case]):
    """A case depends only on the key and its number, so one that killed its process can be made again."""

    seeds: list[Seed]
    calls: Sequence[Call]
    key: str
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, number: int) -> Case:
        rng = random.Random(f"{self.key} {range(self.length)[number]}")
        seed = rng.choice(self.seeds)
        parts, weights = list(seed.parts), [len(part) ** 0.5 + 0.3 for part in seed.parts]
        for place in rng.choices(range(len(parts)), weights, k=rng.choice([1, 1, 1, 1, 2, 2, 3, 8])):
            parts[place] = mutate(rng, parts[place])
        return Case(parts, seed.join, rng.choice(self.calls))

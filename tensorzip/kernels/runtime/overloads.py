"""A kernel is compiled once for each choice of its parameters' types."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple


class Overload(NamedTuple):
    """A parameter is "int", "bool", "float", or a pointer such as "u16*", which takes any buffer of items that size."""

    module: str
    function: str
    parameters: tuple[str, ...]
    features: str  # What it needs of the processor, in LLVM's words.

    @property
    def kernel(self) -> str:
        return f"{self.module.removeprefix('tensorzip.')}.{self.function}"

    @property
    def name(self) -> str:
        return "_".join([self.kernel, *(each[:-1] for each in self.parameters if each.endswith("*"))])

    def takes(self, arguments: Sequence[Any]) -> bool:
        sizes = list(map(itemsize, self.parameters))
        fits = (
            size in (None, getattr(argument, "itemsize", 1)) for argument, size in zip(arguments, sizes, strict=True)
        )
        return len(sizes) == len(arguments) and all(fits)


def itemsize(parameter: str) -> int | None:
    """Of a pointer's elements."""
    return int(parameter[1:-1]) // 8 if parameter.endswith("*") else None


def overloads_of(function: Callable[..., Any], elements: Mapping[str, str], features: str) -> list[Overload]:
    choices = [
        [f"{element}*" for element in elements[name].split()] if name in elements else [annotation.__name__]
        for name, annotation in function.__annotations__.items()
        if name != "return"
    ]
    count = max(map(len, choices))
    rows = zip(*(each * count if len(each) == 1 else each for each in choices), strict=True)
    return [Overload(function.__module__, function.__name__, row, features) for row in rows]

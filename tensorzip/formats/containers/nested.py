"""Dotted names for what is in the nested dicts and lists of a checkpoint."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tensorzip.formats.model import UNNAMED


def leaves(value: Any, name: str | None = None) -> Iterator[tuple[str, Any]]:
    """Everything that is not a container, except that a branch of plain JSON stays whole."""
    if not isinstance(value, dict | list | tuple) or (name is not None and is_json(value)):
        yield UNNAMED if name is None else name, value
        return
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(child, str(key) if name is None else f"{name}.{key}")


def distinct(named: list[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Number the repeats of a name, as when there is both {"a.b": x} and {"a": {"b": y}}."""
    taken = {name for name, _ in named}
    uses: Counter[str] = Counter()
    for name, value in named:
        uses[name] += 1
        while uses[name] > 1 and f"{name}#{uses[name]}" in taken:
            uses[name] += 1
        yield name if uses[name] == 1 else f"{name}#{uses[name]}", value


def is_json(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and is_json(child) for key, child in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_json, value))
    return math.isfinite(value) if isinstance(value, float) else value is None or isinstance(value, str | int)

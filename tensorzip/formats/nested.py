"""Turning the nested dicts and lists of a training checkpoint into named tensors and JSON metadata."""

import json
import math
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tensorzip import arrays, grid, limits, memory
from tensorzip.dtypes import Array
from tensorzip.errors import LimitError
from tensorzip.formats.model import UNNAMED

_SPARE_VALUES = 100_000


def split(
    contents: Any, tensor_type: Any, file_size: int, max_bytes: int | None
) -> tuple[dict[str, Array], dict[str, Any]]:
    """The tensors and the metadata, under dotted names. Whatever is neither is named in a warning."""
    _check_extent(contents, file_size)
    leaves = list(distinct(list(_leaves(contents, None))))
    dense = [value for _, value in leaves if isinstance(value, tensor_type) and not (value.is_sparse or value.is_meta)]
    grid.check_dimensions(max((tensor.dim() for tensor in dense), default=0))
    # A view may be far larger than its storage, and some views are copied on the way to NumPy.
    memory.check_claim(sum(tensor.numel() * tensor.element_size() for tensor in dense), max_bytes)
    tensors: dict[str, Array] = {}
    metadata: dict[str, Any] = {}
    left_out = []
    for name, value in leaves:
        if isinstance(value, tensor_type):
            try:
                tensors[name], _ = arrays.to_numpy(value, repr(name))
            except TypeError as error:
                left_out.append(str(error).partition(";")[0])
        elif _is_json(value):
            metadata[name] = json.loads(json.dumps(value))
        else:
            left_out.append(f"{name!r} is {value if isinstance(value, float) else f'a {type(value).__name__}'}")
    if left_out:
        warnings.warn(f"left out of the checkpoint: {'; '.join(left_out)}", stacklevel=2)
    return tensors, metadata


def _check_extent(contents: Any, file_size: int) -> None:
    """A pickle can put a list inside itself, or double it at each level, so a small file may unfold for ever."""
    values, characters = file_size + _SPARE_VALUES, limits.allowance(file_size)
    level = [(0, contents)]  # Each value, after the length of its name.
    for _ in range(limits.MAX_NESTING + 1):
        containers = [(length, value) for length, value in level if isinstance(value, dict | list | tuple)]
        values -= sum(len(value) for _, value in containers)
        characters -= sum(length + _text_length(value) for length, value in level)
        if min(values, characters) < 0:
            break
        if not containers:
            return
        level = [inner for length, value in containers for inner in _contents(length, value)]
    raise LimitError("the checkpoint's dicts and lists contain themselves, or are nested or repeated beyond reason")


def _text_length(value: Any) -> int:
    return len(value) if isinstance(value, str | bytes) else 0


def _contents(name_length: int, container: Any) -> Iterator[tuple[int, Any]]:
    """Keys count too, as a tuple can be one."""
    if isinstance(container, dict):
        for key, child in container.items():
            yield name_length + _text_length(key), child
            if isinstance(key, tuple):
                yield name_length, key
    else:
        yield from ((name_length, child) for child in container)


def _leaves(value: Any, name: str | None) -> Iterator[tuple[str, Any]]:
    """Everything that is not a container, except that a branch of plain JSON stays whole."""
    if not isinstance(value, dict | list | tuple) or (name is not None and _is_json(value)):
        yield UNNAMED if name is None else name, value
        return
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves(child, str(key) if name is None else f"{name}.{key}")


def distinct(leaves: list[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Number the repeats of a name, as when there is both {"a.b": x} and {"a": {"b": y}}."""
    taken = {name for name, _ in leaves}
    uses: Counter[str] = Counter()
    for name, value in leaves:
        uses[name] += 1
        while uses[name] > 1 and f"{name}#{uses[name]}" in taken:
            uses[name] += 1
        yield name if uses[name] == 1 else f"{name}#{uses[name]}", value


def _is_json(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_json(child) for key, child in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_json, value))
    return math.isfinite(value) if isinstance(value, float) else value is None or isinstance(value, str | int)

"""Dotted names for the tensors and plain values in a graph of Lua tables."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

from tensorzip.common import limits
from tensorzip.errors import LimitError
from tensorzip.formats.containers import nested
from tensorzip.formats.model import UNNAMED
from tensorzip.formats.torch7.objects import Table, Tensor, plain
from tensorzip.formats.torch7.scanners import Storage

_COMPRESSED = "torch.CompressedTensor"
_SCALAR = str | float | bool


def split(root: Any, file_size: int) -> tuple[dict[str, Tensor | Storage | Table], dict[str, Any]]:
    """The tensors, of which a CompressedTensor is still a table, and the metadata."""
    if _is_tensor(root):
        return {UNNAMED: root}, {}
    if not isinstance(root, Table):
        return {}, {} if root is None else {"value": _json(root)}
    leaves = list(_Tree(root, limits.allowance(file_size)).leaves())
    tensors = [leaf for leaf in leaves if _is_tensor(leaf[1])]
    metadata = [leaf for leaf in leaves if not _is_tensor(leaf[1])]
    return dict(nested.distinct(tensors)), dict(nested.distinct(metadata))


class _Tree:
    """Each table has one home, at the end of the shortest path to it, so neither cycles nor sharing multiply names."""

    def __init__(self, root: Table, characters: int) -> None:
        self._root, self._characters = root, characters
        self._entries = {root: _entries(root)}
        self._homes: dict[Table, tuple[Table, int]] = {}
        self._prefixes = {root: ("", 0)}
        queue = deque([root])
        while queue:
            table = queue.popleft()
            for position, (_, child) in enumerate(self._entries[table]):
                if isinstance(child, Table) and not _is_tensor(child) and child not in self._entries:
                    self._entries[child], self._homes[child] = _entries(child), (table, position)
                    queue.append(child)

    def leaves(self) -> Iterator[tuple[str, Any]]:
        stack = [(self._root, position) for position in reversed(range(len(self._entries[self._root])))]
        while stack:
            table, position = place = stack.pop()
            key, value = self._entries[table][position]
            if _is_tensor(value) or not isinstance(value, Table):
                value = _json(value)
            elif self._homes.get(value) != place:
                value = {"same_as": self._spend(self._prefix(value)[:-1])}
            elif (whole := _whole(value)) is not None:
                value = whole
            else:
                stack += [(value, inner) for inner in reversed(range(len(self._entries[value])))]
                continue
            yield self._spend(self._prefix(table) + key), value

    def _prefix(self, table: Table) -> str:
        """The tables on one path share a text: one each would take quadratic room in a long chain."""
        path, above = [], table
        while above not in self._prefixes:
            parent, position = self._homes[above]
            path.append((above, self._entries[parent][position][0] + "."))
            above = parent
        text, end = self._prefixes[above]
        text = text[:end] + "".join(key for _, key in reversed(path))
        for below, key in reversed(path):
            self._prefixes[below] = text, (end := end + len(key))
        return text

    def _spend(self, name: str) -> str:
        self._characters -= len(name)
        if self._characters < 0:
            raise LimitError(f"this Torch7 file's names are long beyond reason, such as {name[:80]!r}...")
        return name


def _entries(table: Table) -> list[tuple[str, Any]]:
    """Sorted, as Lua's order is arbitrary. Functions were parsed as nil, and drop out here."""
    scalars = [pair for pair in table.pairs if isinstance(pair[0], _SCALAR)]
    scalars.sort(key=lambda pair: (isinstance(pair[0], str), pair[0]))
    entries: list[tuple[str, Any]] = [("__class__", table.class_name)]
    entries += [(str(key).lower() if isinstance(key, bool) else str(plain(key)), value) for key, value in scalars]
    for number, (key, value) in enumerate((pair for pair in table.pairs if not isinstance(pair[0], _SCALAR)), 1):
        entries += [(f"key{number}", key), (f"value{number}", value)]
    return [entry for entry in entries if entry[1] is not None]


def _whole(table: Table) -> list[Any] | dict[str, Any] | None:
    """A table of nothing but plain values, such as labels or options, as JSON."""
    if table.class_name or not all(isinstance(part, _SCALAR) for pair in table.pairs for part in pair):
        return None
    values = dict(nested.distinct([(key, _json(value)) for key, value in _entries(table)]))
    return list(values.values()) if list(values) == [str(i + 1) for i in range(len(values))] else values


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor | Storage) or (isinstance(value, Table) and value.class_name == _COMPRESSED)


def _json(value: Any) -> Any:
    return str(value) if isinstance(value, float) and not math.isfinite(value) else plain(value)

"""Finding the tensors of a checkpoint that a single error bound leaves exact: those of its optimizers."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from tensorzip.archive import optimizers
from tensorzip.files import state_tree


def spared(tensors: Mapping[str, Any], metadata: Mapping[str, Any], tree: Mapping[str, Any] | None) -> set[str]:
    """A torch file has its `param_groups` in the metadata, and a state has them in its tree."""
    names = {name for name in tensors if isinstance(name, str)}
    found = optimizers.among(names | metadata.keys())
    firsts: list[tuple[str, str]] = []  # Tied tensors are all loaded from the first, so they are spared together.
    for name, facts, is_optimizers in _tensors((tree or {}).get("root"), False):
        tie = facts.get("same", facts.get("shares"))
        firsts.append((name, firsts[tie][1] if isinstance(tie, int) and 0 <= tie < len(firsts) else name))
        if is_optimizers or name in found:
            found.update(firsts[-1])
    return (found | {name for name, first in firsts if first in found}) & names


def _tensors(node: Any, is_optimizers: bool) -> Iterator[tuple[str, dict[str, Any], bool]]:
    match node:
        case ["torch" | "numpy", str(name), dict(facts)]:
            yield name, facts, is_optimizers
        case list():
            keys = optimizers.among(state_tree.top_names({"root": node}))
            for before, child in itertools.pairwise(node):  # A value follows its key.
                yield from _tensors(child, is_optimizers or (isinstance(before, str) and before in keys))

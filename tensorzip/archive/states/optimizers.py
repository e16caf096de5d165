"""Telling an optimizer's tensors, which a single error bound leaves exact.

A bound that suits weights would set Adam's variances to zero.
"""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tensorzip.archive.states import compound_tensors, state_tree

_PLAINLY = re.compile(
    r"(?<![a-z])(optimi[sz]ers?|optims?|opt_?states?|adamw?"
    r"|exp_avg|exp_inf|momentum_buffer|square_avg|acc_delta|grad_avg)(?![a-z])"
    r"|(^|[./])opt[./]"  # Only as a branch: "opt_depth" is an optical depth.
)
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_BRANCH = re.compile(r"(?<![^.])(state|param_groups)(?![^.])")


def is_named_so(name: str) -> bool:
    return bool(_PLAINLY.search(_HUMP.sub("_", name).lower()))


def among(names: Collection[str]) -> set[str]:
    """Those that say so, and those in a `state` that has `param_groups` beside it. Give plain values' names too."""
    branches = [(name, name[: found.start()], found[0]) for name in names for found in _BRANCH.finditer(name)]
    owners = {owner for _, owner, branch in branches if branch == "param_groups"}
    return {name for name, owner, _ in branches if owner in owners} | set(filter(is_named_so, names))


def spared(tensors: Mapping[str, Any], metadata: Mapping[str, Any], tree: Mapping[str, Any] | None) -> set[str]:
    """A torch file has its `param_groups` in the metadata, and a state has them in its tree."""
    names = {name for name in tensors if isinstance(name, str)}
    found = among(names | metadata.keys())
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
        case [compound_tensors.QUANTIZED, *parts]:  # A bound on its values is no bound on its scales.
            yield from itertools.chain.from_iterable(_tensors(part, True) for part in parts)
        case list():
            keys = among(state_tree.top_names({"root": node}))
            for before, child in itertools.pairwise(node):  # A value follows its key.
                yield from _tensors(child, is_optimizers or (isinstance(before, str) and before in keys))

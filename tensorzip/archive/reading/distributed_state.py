"""The state that a distributed checkpoint was saved from, as the tree that `save_state` would have stored."""

from collections.abc import Mapping
from typing import Any

from tensorzip.archive.states import state_values


def values_in(tree: Mapping[str, Any] | None, names: Mapping[str, str]) -> dict[str, Any]:
    """The node of each value in a rank's archive. `names` has the name that each tensor takes in the checkpoint."""
    match tree:
        case {"root": ["dict", *items]}:
            return dict(zip(items[::2], (_renamed(node, names) for node in items[1::2]), strict=True))
    raise ValueError("an archive of its values holds no dict")


def tree_of(nodes: Mapping[str, Any], planner_data: Any) -> dict[str, Any]:
    """torch's planner joins the keys of nested dicts and lists into one name, and keeps the path of each name."""
    paths = planner_data if isinstance(planner_data, dict) else {}
    root: dict[Any, Any] = {}
    for name, node in nodes.items():
        *parents, last = path if isinstance(path := paths.get(name), tuple) and path else (name,)
        branch = root
        for key in parents:
            branch = branch.setdefault(key, {})
        branch[last] = node
    return {"root": _as_node(root)}


def _as_node(branch: Any) -> Any:
    if not isinstance(branch, dict):
        return branch
    if branch and branch.keys() == set(range(len(branch))):  # The planner makes every key of a dict a str.
        return ["list", *(_as_node(branch[at]) for at in range(len(branch)))]
    return ["dict", *(each for key, child in branch.items() for each in (state_values.encode(key), _as_node(child)))]


def _renamed(node: Any, names: Mapping[str, str]) -> Any:
    match node:
        case ["torch" | "numpy" as kind, str(name), dict(facts)]:
            # These two count the tensors of one archive. Each tensor is stored under its own name as well.
            return [kind, names[name], {key: fact for key, fact in facts.items() if key not in ("same", "shares")}]
        case list(items):
            return [_renamed(item, names) for item in items]
    return node

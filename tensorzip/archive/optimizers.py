"""Telling an optimizer's tensors by their names. A bound that suits weights would set Adam's variances to zero."""

import re
from collections.abc import Collection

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

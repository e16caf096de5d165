"""The limits that several formats share. docs/limits.md lists these and each format's own."""

import json
from typing import Any

from tensorzip.errors import LimitError

MAX_NESTING = 100  # Far below Python's recursion limit, so that what one caller could write, any other can read.
_SPARE_BYTES = 4 << 20
_MAX_EXPANSION = 32


def check(amount: int, limit: int, what: str) -> int:
    """`what` completes "there are 65 ...", such as "dimensions in a tensor"."""
    if amount > limit:
        raise LimitError(f"there are {amount:,} {what}, over the limit of {limit:,}")
    return amount


def allowance(stored_bytes: int) -> int:
    """How much text (names, headers, metadata) may come out of this much of a file, by inflating or by sharing."""
    return _SPARE_BYTES + _MAX_EXPANSION * stored_bytes


def too_deep(what: str) -> LimitError:
    return LimitError(f"{what} is nested more than {MAX_NESTING} deep, or is inside itself")


def check_nesting(value: Any, what: str) -> None:
    """Of the dicts and lists that JSON gives."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        if not (containers := [each for each in level if isinstance(each, dict | list)]):
            return
        level = [child for each in containers for child in (each.values() if isinstance(each, dict) else each)]
    raise too_deep(what)


def parse_json(text: str | bytes, what: str, **options: Any) -> Any:
    """Raises ValueError, as `json.loads` does. A caller that keeps the nested values must still `check_nesting`."""
    try:
        return json.loads(text, **options)
    except RecursionError:
        raise too_deep(what) from None

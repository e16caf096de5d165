"""Options of `save` that are one value for every tensor, or a mapping from names to values."""

from collections.abc import Callable, Container, Mapping
from typing import Any

from tensorzip.common import grid

CHECKS: dict[str, Callable[[Any], Any]] = {"chunks": grid.check_chunks}  # Each is a keyword of `Encoder`.
_NAMES_SHOWN = 5


class ByName:
    def __init__(self, **options: Any) -> None:
        """Checks whatever can be checked without the tensors."""
        self._options = {key: _checked(key, value) for key, value in options.items() if value is not None}

    def of(self, name: str | None) -> dict[str, Any]:
        """One tensor's keywords for `Encoder`."""
        return {key: value.get(name) if isinstance(value, dict) else value for key, value in self._options.items()}

    def unused(self, names: Container[str]) -> str | None:
        """A complaint, if a mapping has names that are not among these."""
        for key, value in self._options.items():
            if isinstance(value, dict) and (strays := [name for name in value if name not in names]):
                return f"{key} has names that no tensor has: {', '.join(map(repr, strays[:_NAMES_SHOWN]))}"
        return None


def _checked(key: str, value: Any) -> Any:
    check = CHECKS[key]
    if isinstance(value, Mapping):
        return {name: None if each is None else check(each) for name, each in value.items()}
    return check(value)

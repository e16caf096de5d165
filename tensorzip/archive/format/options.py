"""Options of `save` that are one value for every tensor, or a mapping from names to values."""

from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import Any

from tensorzip.archive.states import optimizers
from tensorzip.codecs.bounded import bounds
from tensorzip.common import float_modes, grid
from tensorzip.common.lazy import Source

CHECKS: dict[str, Callable[[Any], Any]] = {
    "chunks": grid.check_chunks,
    **{kind: partial(bounds.check, kind) for kind in bounds.KINDS},
}
_NAMES_SHOWN = 5


class ByName:
    @float_modes.standard
    def __init__(self, **options: Any) -> None:
        """Checks whatever can be checked without the tensors."""
        self._options = {key: _checked(key, value) for key, value in options.items() if value is not None}
        self.has_single_bound = any(isinstance(self._options.get(kind), float) for kind in bounds.KINDS)
        self.spared: Container[str] = ()  # An optimizer's tensors whose names do not say so.
        for name in [None, *(name for value in self._options.values() if isinstance(value, dict) for name in value)]:
            bounds.chosen(**{kind: self._of(name).get(kind) for kind in bounds.KINDS})

    def for_encoder(self, name: str | None, source: Source) -> dict[str, Any]:
        options = self._of(name)
        if self.has_single_bound and name is not None and (name in self.spared or optimizers.is_named_so(name)):
            options = {key: value for key, value in options.items() if key not in bounds.KINDS}
        bound = bounds.for_tensor(source, *(options.pop(kind, None) for kind in bounds.KINDS))
        return options | {"bound": bound}

    def _of(self, name: str | None) -> dict[str, Any]:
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

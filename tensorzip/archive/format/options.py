"""The keywords that the calls on archives share, checked once and passed down as one object."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensorzip import arrays
from tensorzip import backend as backends
from tensorzip.backend import threads as pool
from tensorzip.codecs.bounded import bounds
from tensorzip.common import arguments, float_modes, grid
from tensorzip.common.first_use import cached_property
from tensorzip.common.lazy import Source
from tensorzip.io import streams
from tensorzip.tensor import encoding

FOR_READING = ("backend", "threads", "framework", "device", "max_bytes")
FOR_WRITING = ("backend", "threads", "quality", "chunks", *bounds.KINDS)
_NAMES_SHOWN = 5


@dataclass
class Options:
    """`load` and `save` say what each means."""

    backend: str = "auto"
    threads: int | None = None
    framework: str = "numpy"
    device: Any = None
    max_bytes: int | None = None
    quality: int = 1
    # Each of these is one value for every tensor, or a mapping from names to values.
    chunks: Any = None
    abs_error: Any = None
    rel_error: Any = None
    pointwise_error: Any = None
    warns_of_base: bool = True  # That little matched it. False if the caller did not choose it.

    @float_modes.standard
    def __post_init__(self) -> None:
        """Checks whatever can be checked without the tensors."""
        self.chunks = _checked(self.chunks, grid.check_chunks)
        self.abs_error, self.rel_error, self.pointwise_error = (
            _checked(bound, partial(bounds.check, kind)) for kind, bound in self._bounds.items()
        )
        for name in [None, *(name for bound in self._bounds.values() if isinstance(bound, dict) for name in bound)]:
            bounds.chosen(**self._bounds_of(name))
        self.framework = arguments.choice("framework", self.framework, arrays.FRAMEWORKS)
        self.quality, self.threads = arguments.integer("quality", self.quality, 0, 2), pool.check(self.threads)
        self.max_bytes = None if self.max_bytes is None else arguments.integer("max_bytes", self.max_bytes, 0)
        backends.check(self.backend)

    @cached_property
    def vary_by_tensor(self) -> bool:
        """Whether tensors of one dtype and shape may get different options."""
        return isinstance(self.chunks, dict) or any(bound is not None for bound in self._bounds.values())

    @cached_property
    def has_single_bound(self) -> bool:
        return any(isinstance(bound, float) for bound in self._bounds.values())

    def for_tensor(self, name: str | None, source: Source, is_spared: bool) -> encoding.Options:
        bound = None if is_spared else bounds.for_tensor(source, **self._bounds_of(name))
        return encoding.Options(self.quality, chunks=_value_for(name, self.chunks), bound=bound)

    def unused(self, is_a_name: Callable[[str], bool]) -> str | None:
        """A complaint, if a mapping has names that no tensor has."""
        for key, value in {"chunks": self.chunks, **self._bounds}.items():
            if isinstance(value, dict) and (strays := [name for name in value if not is_a_name(name)]):
                return f"{key} has names that no tensor has: {', '.join(map(repr, strays[:_NAMES_SHOWN]))}"
        return None

    @property
    def _bounds(self) -> dict[str, Any]:
        return {"abs_error": self.abs_error, "rel_error": self.rel_error, "pointwise_error": self.pointwise_error}

    def _bounds_of(self, name: str | None) -> dict[str, Any]:
        return {kind: _value_for(name, bound) for kind, bound in self._bounds.items()}


def parse_keywords(
    caller: str, file: Any, keywords: Mapping[str, Any], accepted: Collection[str], *, is_read_whole: bool = True
) -> tuple[Any, Options, Any]:
    """The file, the options and the base, of a call that takes `**options`."""
    keywords = dict(keywords)
    base, storage_options = keywords.pop("base", None), keywords.pop("storage_options", None)
    if unknown := keywords.keys() - accepted:
        raise TypeError(f"{caller} takes no argument {min(unknown)!r}")
    file, base = streams.with_options(file, base, options=storage_options, is_read_whole=is_read_whole)
    return file, Options(**keywords), base


def _checked(value: Any, check: Callable[[Any], Any]) -> Any:
    if isinstance(value, Mapping):
        return {name: None if each is None else check(each) for name, each in value.items()}
    return None if value is None else check(value)


def _value_for(name: str | None, value: Any) -> Any:
    return value.get(name) if isinstance(value, dict) else value

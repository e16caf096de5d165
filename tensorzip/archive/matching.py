"""A base checkpoint, and finding in it the tensor that a new one most likely grew from."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorzip.common import dtypes, grid
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.grid import Shape
from tensorzip.common.lazy import Source
from tensorzip.tensor import prediction

_SAMPLE_ELEMENTS = 256
_MOST_CANDIDATES = 1024  # Of one shape, or of one tail.
_SIMILAR = 0.7  # The distance of `_distances` is about 1.4 between tensors that are unrelated.


class Base(NamedTuple):
    label: str
    tensors: Mapping[str, Source]
    path: Path | None = None  # If it is a local file or folder.
    links: int = 1  # In the chain that it ends.
    relative_path: str | None = None  # From the folder of the delta that is being written.


class Match(NamedTuple):
    name: str
    source: Source
    is_similar: bool  # Or else only its name speaks for it.


class Matcher:
    """It goes by the name, then by its longest tail, then by the shape. A sample of the values must agree."""

    def __init__(self, tensors: Mapping[str, Source]) -> None:
        self._tensors = tensors
        self._samples: dict[tuple[str, Shape], Array] = {}

    def find(self, name: str, source: Source) -> Match | None:
        if not all(source.shape):
            return None
        namesake = self._tensors.get(name)
        fallback = None
        if namesake is not None and _fits(namesake.dtype, namesake.shape, source):
            corner = _corner([source.shape, namesake.shape])
            if _distances(_sample(source, corner), _sample(namesake, corner)[None])[0] <= _SIMILAR:
                return Match(name, namesake, True)
            fallback = name
        for tail in _tails(name):
            if candidates := self._fitting(self._by_tail.get(tail, ()), source):
                if (found := self._most_similar(candidates, source)) is not None:
                    return Match(found, self._tensors[found], True)
                if fallback is None and len(candidates) == 1:
                    [fallback] = candidates
                break
        candidates = self._fitting(self._by_shape.get(tuple(source.shape), ()), source)
        if (found := self._most_similar(candidates, source)) is not None:
            return Match(found, self._tensors[found], True)
        return None if fallback is None else Match(fallback, self._tensors[fallback], False)

    @functools.cached_property
    def _types(self) -> dict[str, tuple[DType, Shape]]:
        found = {}
        for name in self._tensors:
            with suppress(TypeError, ValueError):  # A caller's mapping may hold other things too.
                source = self._tensors[name]
                if isinstance(name, str) and source.dtype != dtypes.PICKLED:
                    found[name] = source.dtype, tuple(source.shape)
        return found

    @functools.cached_property
    def _by_tail(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self._types:
            for tail in _tails(name):
                found[tail].append(name)
        return found

    @functools.cached_property
    def _by_shape(self) -> dict[Shape, list[str]]:
        found = defaultdict(list)
        for name, (_, shape) in self._types.items():
            found[shape].append(name)
        return found

    def _fitting(self, names: Iterable[str], source: Source) -> list[str]:
        return [name for name in itertools.islice(names, _MOST_CANDIDATES) if _fits(*self._types[name], source)]

    def _most_similar(self, names: list[str], source: Source) -> str | None:
        if not names:
            return None
        corner = _corner([source.shape, *(self._types[name][1] for name in names)])
        for name in names:
            if (name, corner) not in self._samples:
                self._samples[name, corner] = _sample(self._tensors[name], corner)
        distances = _distances(_sample(source, corner), np.stack([self._samples[name, corner] for name in names]))
        return names[distances.argmin()] if distances.min() <= _SIMILAR else None


def _fits(dtype: DType, shape: Shape, source: Source) -> bool:
    """One axis may have grown or shrunk, as a vocabulary does."""
    if len(shape) != len(source.shape) or not all(shape) or not prediction.can_predict(dtype, source.dtype):
        return False
    return sum(old != new for old, new in zip(shape, source.shape, strict=True)) <= 1


def _tails(name: str) -> list[str]:
    """The longest first: "a.b.c", "b.c", "c"."""
    return [name, *(name[separator.end() :] for separator in list(re.finditer(r"[./]", name))[-16:])]


def _corner(shapes: list[Shape]) -> Shape:
    """The shape of a sample that tensors of all these shapes have."""
    return grid.fit(tuple(map(min, zip(*shapes, strict=True))), _SAMPLE_ELEMENTS)


def _sample(source: Source, corner: Shape) -> Array:
    values = dtypes.little_endian(source[tuple(slice(0, size) for size in corner) or ...])
    is_number = values.dtype.kind in "biuf" or (dtypes.exponent_bits(values.dtype) and values.itemsize == 2)
    numbers = values.view(dtypes.resolve(values.dtype)) if is_number else dtypes.as_bytes(values)[:_SAMPLE_ELEMENTS]
    with np.errstate(all="ignore"):
        return np.nan_to_num(numbers.astype(np.float32).ravel(), posinf=0, neginf=0)


def _distances(sample: Array, others: Array) -> Array:
    """The mean absolute difference from each of the others, over the sample's own mean absolute deviation."""
    with np.errstate(all="ignore"):
        spread = np.abs(sample - sample.mean(dtype=float)).mean()
        distances: Array = np.abs(others - sample).mean(axis=1, dtype=float) / max(spread, 1e-300)
    return distances

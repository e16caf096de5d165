"""Finding in a base the tensor that a new one most likely grew from."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tensorzip.codecs.deltas import bases
from tensorzip.common import dtypes, grid
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.first_use import cached_property
from tensorzip.common.grid import Shape
from tensorzip.common.lazy import Source

_SAMPLE_ELEMENTS = 256
_MOST_CANDIDATES = 1024  # Of one shape, or of one tail.
_SIMILAR = 0.7  # The distance of `_distances` is about 1.4 between tensors that are unrelated.


class Match(NamedTuple):
    name: str
    source: Source
    is_similar: bool  # Or else only its name speaks for it.


class _Candidates(NamedTuple):
    names: list[str]
    corner: Shape
    samples: Array  # A row for each name.

    def most_similar(self, source: Source) -> str | None:
        distances = _distances(_sample(source, self.corner), self.samples)
        return self.names[distances.argmin()] if distances.min() <= _SIMILAR else None


class Matcher:
    """It goes by the name, then by its longest tail, then by the shape. A sample of the values must agree."""

    def __init__(self, tensors: Mapping[str, Source]) -> None:
        self._tensors = tensors
        self._samples: dict[tuple[str, Shape], Array] = {}
        self._gathered: dict[tuple[str | None, DType, Shape], _Candidates | None] = {}

    def find(self, name: str, source: Source) -> Match | None:
        if not all(source.shape) or not source.dtype.itemsize:
            return None
        namesake = self._tensors.get(name)
        fallback = None
        if namesake is not None and _fits(namesake.dtype, namesake.shape, source):
            corner = _corner([source.shape, namesake.shape])
            new, old = _read(source, corner), _read(namesake, corner)
            if _is_nearly_unchanged(new, old) or _distances(_numbers(new), _numbers(old)[None])[0] <= _SIMILAR:
                return Match(name, namesake, True)
            fallback = name
        for tail in _tails(name):
            if tail in self._by_tail and (candidates := self._candidates(tail, source)):
                if (found := candidates.most_similar(source)) is not None:
                    return Match(found, self._tensors[found], True)
                if fallback is None and len(candidates.names) == 1:
                    [fallback] = candidates.names
                break
        if (candidates := self._candidates(None, source)) and (found := candidates.most_similar(source)) is not None:
            return Match(found, self._tensors[found], True)
        return None if fallback is None else Match(fallback, self._tensors[fallback], False)

    @cached_property
    def _types(self) -> dict[str, tuple[DType, Shape]]:
        found = {}
        for name in self._tensors:
            with suppress(TypeError, ValueError):  # A caller's mapping may hold other things too.
                source = self._tensors[name]
                if isinstance(name, str) and source.dtype != dtypes.PICKLED:
                    found[name] = source.dtype, tuple(source.shape)
        return found

    @cached_property
    def _by_tail(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self._types:
            for tail in _tails(name):
                found[tail].append(name)
        return found

    @cached_property
    def _by_shape(self) -> dict[Shape, list[str]]:
        found = defaultdict(list)
        for name, (_, shape) in self._types.items():
            found[shape].append(name)
        return found

    def _candidates(self, tail: str | None, source: Source) -> _Candidates | None:
        """The tensors that fit, of those with this tail or else of the source's shape."""
        key = tail, source.dtype, tuple(source.shape)
        if key not in self._gathered:
            names = self._by_shape.get(key[2], []) if tail is None else self._by_tail[tail]
            fitting = [name for name in names[:_MOST_CANDIDATES] if _fits(*self._types[name], source)]
            self._gathered[key] = self._gather(fitting, source) if fitting else None
        return self._gathered[key]

    def _gather(self, names: list[str], source: Source) -> _Candidates:
        corner = _corner([source.shape, *(self._types[name][1] for name in names)])
        for name in names:
            if (name, corner) not in self._samples:
                self._samples[name, corner] = _sample(self._tensors[name], corner)
        return _Candidates(names, corner, np.stack([self._samples[name, corner] for name in names]))


def _fits(dtype: DType, shape: Shape, source: Source) -> bool:
    """One axis may have grown or shrunk, as a vocabulary does."""
    if len(shape) != len(source.shape) or not all(shape) or not bases.can_predict(dtype, source.dtype):
        return False
    return sum(old != new for old, new in zip(shape, source.shape, strict=True)) <= 1


def _tails(name: str) -> list[str]:
    """The longest first: "a.b.c", "b.c", "c"."""
    return [name, *(name[separator.end() :] for separator in list(re.finditer(r"[./]", name))[-16:])]


def _corner(shapes: list[Shape]) -> Shape:
    """The shape of a sample that tensors of all these shapes have."""
    return grid.fit(tuple(map(min, zip(*shapes, strict=True))), _SAMPLE_ELEMENTS)


def _sample(source: Source, corner: Shape) -> Array:
    return _numbers(_read(source, corner))


def _read(source: Source, corner: Shape) -> Array:
    return dtypes.little_endian(source[tuple(slice(0, size) for size in corner) or ...])


def _is_nearly_unchanged(new: Array, old: Array) -> bool:
    """As after a small step of training. This takes far less time to tell than a distance does."""
    words = dtypes.as_words(new)
    return new.dtype == old.dtype and bool(
        8 * np.count_nonzero(words != dtypes.as_words(old)) < np.count_nonzero(words)
    )


def _numbers(values: Array) -> Array:
    is_number = values.dtype.kind in "biuf" or (dtypes.exponent_bits(values.dtype) and values.itemsize == 2)
    numbers = values.view(dtypes.resolve(values.dtype)) if is_number else dtypes.as_bytes(values)[:_SAMPLE_ELEMENTS]
    singles = numbers.astype(np.float32).ravel()
    return np.where(np.isfinite(singles), singles, 0)


def _distances(sample: Array, others: Array) -> Array:
    """The mean absolute difference from each of the others, over the sample's own mean absolute deviation."""
    spread = np.abs(sample - sample.mean(dtype=float)).mean()
    distances: Array = np.abs(others - sample).mean(axis=1, dtype=float) / max(spread, 1e-300)
    return distances

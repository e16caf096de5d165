"""Codecs that follow the public `Compressor` protocol. Stored data knows a plug-in only by its name."""

import functools
from contextlib import suppress
from typing import Any

import numpy as np

from tensorzip.codecs.protocol import Chunk, Codec, CompressionResult, Compressor, Settings, flat
from tensorzip.common.dtypes import Array
from tensorzip.errors import TensorzipError

ENTRY_POINT_GROUP = "tensorzip.codecs"

registered: dict[str, Compressor] = {}


class PlugIn(Codec):
    has_ancillary_data = True

    def __init__(self, compressor: Compressor, number: int | None = None, readers: tuple[Compressor, ...] = ()) -> None:
        """One of ours is stored by its `number`. `readers` are others of its name that may be asked to read it."""
        self._compressor, self._stored_as, self._readers = compressor, number or compressor.name, readers
        self.name, self.needs_whole_tensor = compressor.name, getattr(compressor, "needs_whole_tensor", False)

    def encode(self, values: Array, settings: Settings) -> Chunk:
        values.flags.writeable = False
        result = self._compressor.compress(values)
        chunk = Chunk(self._stored_as, flat(result.encoded_data), flat(result.ancillary_data))
        for reader in self._readers:
            if (found := _decoded(reader, chunk, values)) is None or found != _decoded(self._compressor, chunk, values):
                raise ValueError(
                    f"another codec is named {self.name!r}, a {type(reader).__qualname__}, which would misread what "
                    "this one writes; give this one a name of its own"
                )
        return chunk

    def decode(self, chunk: Chunk, out: Array) -> None:
        result = CompressionResult(memoryview(chunk.encoded_data), memoryview(chunk.ancillary_data))
        self._compressor.decompress(result, out)


def _decoded(compressor: Compressor, chunk: Chunk, like: Array) -> bytes | None:
    with suppress(Exception):  # It may have been given another codec's data, and can fail in any way.
        PlugIn(compressor).decode(chunk, out := np.zeros_like(like))
        return out.tobytes()
    return None


def add(compressor: Compressor, replace: bool) -> None:
    earlier = registered.get(compressor.name, compressor)
    if not replace and not _is_made_alike(earlier, compressor):
        raise ValueError(
            f"a {type(earlier).__qualname__} is already named {compressor.name!r}, and this codec could misread its "
            "data; give this one a name of its own, or pass replace=True"
        )
    registered[compressor.name] = compressor


def _is_made_alike(first: Compressor, second: Compressor) -> bool:
    """As when a notebook's cell is run again."""
    with suppress(ValueError):  # Arrays among its attributes cannot be compared.
        states = [(type(each).__qualname__, each.__getstate__()) for each in (first, second)]
        return first is second or states[0] == states[1]
    return False


def for_writing(compressor: Compressor) -> PlugIn:
    """What this process writes, it can read; and so can one that goes by the entry points."""
    declared = _declared_if_sound(compressor.name)
    reader = registered.setdefault(compressor.name, declared or compressor)
    others = [] if reader is compressor else [reader]
    if declared and type(declared) is not type(reader):
        others.append(declared)
    return PlugIn(compressor, None, tuple(others))


def find(name: str) -> Compressor | None:
    if name not in registered and (compressor := _declared(name)):
        registered.setdefault(name, compressor)
    return registered.get(name)


def names() -> list[str]:
    return sorted({*registered, *_entry_points().names})


def check(compressor: Any) -> None:
    if isinstance(compressor, type) or not isinstance(compressor, Compressor) or not isinstance(compressor.name, str):
        raise TypeError(
            f"codec must be a name, or an object with a name, compress() and decompress(), not {compressor!r}"
        )


def _entry_points() -> Any:
    """Those of other packages' codecs. This is slow, so it is only for a name that is new."""
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINT_GROUP)


@functools.cache
def _declared_if_sound(name: str) -> Compressor | None:
    with suppress(TensorzipError):  # Then it reads nothing, rightly or wrongly.
        return _declared(name)
    return None


def _declared(name: str) -> Compressor | None:
    entries = {entry.value: entry for entry in _entry_points().select(name=name)}
    if len(entries) > 1:
        rivals = " and ".join(sorted(f"{entry.value} (from {entry.dist.name})" for entry in entries.values()))
        raise TensorzipError(
            f"the codec plug-ins {rivals} share the name {name!r}; pass the right one to tensorzip.codecs.register"
        )
    if not entries:
        return None
    [entry] = entries.values()
    try:
        found = entry.load()
        compressor: Compressor = found() if isinstance(found, type) else found
        check(compressor)
        if compressor.name != name:
            raise ValueError(f"it calls itself {compressor.name!r}")
    except Exception as error:  # Another package's code can fail in any way.
        raise TensorzipError(
            f"the codec plug-in {name!r} ({entry.value}, from the package {entry.dist.name}) is broken: "
            f"{type(error).__name__}: {error}"
        ) from error
    return compressor

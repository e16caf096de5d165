"""LiteRT's generated schema classes, made fit for files that we did not write."""

import functools
import importlib.util
import struct
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorzip.errors import LimitError, TensorzipError

MISSING_EXTRA = "TensorFlow Lite models need the tflite extra: pip install ai-edge-litert flatbuffers pyyaml"

# Tables, strings and vectors may be shared, but a few bytes must not unfold into gigabytes.
_MOST_REREADS, _SPARE_BYTES, _SPARE_VISITS = 4, 1 << 20, 1000
_ALIGNMENT = 16  # of a buffer's data, as the schema demands
_UNIONS = ("builtinOptions", "builtinOptions2", "details", "arraySegments", "arrayIndices")


class Source(bytes):
    """A model's bytes. Unpacking leaves here what it met and could not keep."""

    def __init__(self, data: bytes) -> None:
        self.unknown: set[str] = set()
        self._bytes_left, self._visits_left = _SPARE_BYTES + _MOST_REREADS * len(data), _SPARE_VISITS
        self._visited: set[int] = set()

    def visit(self, table: int) -> None:
        self._visits_left += -1 if table in self._visited else _MOST_REREADS
        self._visited.add(table)

    def charge(self, nbytes: int) -> None:
        self._bytes_left -= nbytes
        if min(self._bytes_left, self._visits_left) < 0:
            raise LimitError(f"the model is damaged, or uses its tables more than {_MOST_REREADS} times over")

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) and key.stop is not None:  # a string, which a plain slice would quietly cut short
            if key.stop > len(self):
                raise ValueError("a string runs past the end")
            self.charge(max(key.stop - (key.start or 0), 0))
        return super().__getitem__(key)


@functools.cache
def classes() -> Any:
    """Our own copy of the generated module. Importing its package would load a whole native runtime."""
    package = importlib.util.find_spec("ai_edge_litert")
    if not (package and package.origin and importlib.util.find_spec("flatbuffers")):
        raise TensorzipError(MISSING_EXTRA)
    path = Path(package.origin).with_name("schema_py_generated.py")
    spec = importlib.util.spec_from_file_location(f"{__name__}_generated", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    for name, kind in vars(module).items():
        if hasattr(kind, "_UnPack"):
            _watch(kind, getattr(module, f"{name.removesuffix('T')}Start"))
    module.BufferT.Pack = _aligning(module.BufferT.Pack)
    return module


@functools.cache
def names(enumeration: str) -> dict[int, str]:
    return {value: name for name, value in vars(getattr(classes(), enumeration)).items() if name.isupper()}


def _watch(kind: Any, start: Any) -> None:
    """Have a table note the fields and union members of a newer schema, which the generated code drops in silence."""
    unpack, field_counts = kind._UnPack, list[int]()
    start(SimpleNamespace(StartObject=field_counts.append))

    def watched(self: Any, view: Any) -> None:
        source, position = view._tab.Bytes, view._tab.Pos
        vtable = position - struct.unpack_from("<i", source, position)[0]
        if not 0 <= vtable <= vtable + (size := struct.unpack_from("<H", source, vtable)[0]) <= len(source):
            raise ValueError("a table lies outside the file")
        source.visit(position)
        unpack(self, view)
        # A buffer's data is only looked at when it is loaded, and max_bytes limits that.
        vectors = (value for name, value in vars(self).items() if isinstance(value, np.ndarray) and name != "data")
        source.charge(sum(vector.nbytes for vector in vectors))
        lost = any(getattr(self, f"{name}Type", 0) and getattr(self, name) is None for name in _UNIONS)
        if lost or any(source[vtable + 4 + 2 * field_counts[0] : vtable + size]):
            source.unknown.add(type(view).__name__)

    kind._UnPack = watched


def _aligning(pack: Any) -> Any:
    def aligned(self: Any, builder: Any) -> Any:
        if self.data is not None:
            builder.Prep(_ALIGNMENT, len(self.data))
        return pack(self, builder)

    return aligned

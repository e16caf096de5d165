"""The table of codecs: built-in ones are stored by number, and plug-ins by name."""

import functools
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from tensorzip.codecs import plug_ins
from tensorzip.codecs.deltas.bases import BaseBox
from tensorzip.codecs.plug_ins import PlugIn
from tensorzip.codecs.protocol import Chunk, Codec, Compressor
from tensorzip.common.first_use import off_the_main_thread
from tensorzip.errors import CorruptDataError

Registered = TypeVar("Registered", bound=Compressor | type[Compressor])


class _Row(NamedTuple):
    name: str
    module: str  # It is imported on first use.
    attribute: str  # A `Codec`, or the class of a public `Compressor`.
    is_offered: bool = True  # Whether `codec=` may name it.


BUILT_IN = {  # The numbers are part of the stored format.
    1: _Row("stored", "general", "STORED"),
    2: _Row("zlib", "general", "ZLIB"),
    3: _Row("zstd", "general", "ZSTD"),
    4: _Row("planes", "weights.planes", "PLANES"),
    5: _Row("transforms", "transforms", "TRANSFORMS"),
    6: _Row("fractal", "fractal.decoder", "FRACTAL", is_offered=False),
    7: _Row("lut", "tflm.lut", "LutCompressor"),
    8: _Row("huffman", "tflm.huffman", "HuffmanCompressor"),
    9: _Row("pruning", "tflm.pruning", "PruningCompressor"),
    10: _Row("delta", "deltas.codec", "WITHOUT_A_BASE", is_offered=False),
    11: _Row("exponents", "weights.exponents", "EXPONENTS", is_offered=False),
    12: _Row("bounded", "bounded.codec", "BOUNDED", is_offered=False),
}
_NUMBERS = {row.name: number for number, row in BUILT_IN.items() if row.is_offered}
_NO_BASE = BaseBox()


def register(codec: Registered, *, replace: bool = False) -> Registered:
    """Make a codec known by its name, for `codec=name` and for reading what it wrote.

    Pass an instance, or a class that needs no arguments; it is returned, so this works as a class decorator.
    A name that another codec has is a `ValueError`, unless `replace` is true.
    """
    plug_ins.add(_checked(codec() if isinstance(codec, type) else codec), replace)
    return codec


def for_argument(codec: Any) -> Codec:
    """The codec that a `codec=` argument other than "auto" stands for."""
    if not isinstance(codec, str):
        number = _NUMBERS.get(codec.name) if isinstance(codec, Compressor) and isinstance(codec.name, str) else None
        if number and type(codec) is _defined(number):
            return PlugIn(codec, number)
        return plug_ins.for_writing(_checked(codec))
    if codec in _NUMBERS:
        return _built_in(_NUMBERS[codec])
    if codec == "fractal":
        raise ValueError("codec 'fractal' is lossy, so compress() does not offer it; use tensorzip.fractal.encode")
    if (compressor := plug_ins.find(codec)) is None:
        known = ", ".join(map(repr, ["auto", *_NUMBERS, *plug_ins.names()]))
        raise ValueError(f"codec must be one of {known} or a Compressor, not {codec!r}")
    return plug_ins.for_writing(compressor)


def for_chunk(chunk: Chunk, base: BaseBox = _NO_BASE) -> Codec:
    """The codec that decodes and describes a chunk."""
    if chunk.base_digest is not None:
        from tensorzip.codecs.deltas.codec import against

        return against(base, for_chunk(chunk._replace(base_digest=None)))
    if isinstance(chunk.codec, str):
        if (compressor := plug_ins.find(chunk.codec)) is None:
            raise CorruptDataError(
                f"the data needs the codec plug-in {chunk.codec!r}; install it, or pass it to tensorzip.codecs.register"
            )
        return PlugIn(compressor)
    if chunk.codec not in BUILT_IN:
        raise CorruptDataError(f"the data uses codec number {chunk.codec}, which needs a newer tensorzip")
    codec = _built_in(chunk.codec)
    if chunk.ancillary_data and not codec.has_ancillary_data:
        raise CorruptDataError(f"a chunk of the {codec.name} codec cannot have ancillary data")
    return codec


def _checked(compressor: Any) -> Any:
    plug_ins.check(compressor)
    if compressor.name in _NUMBERS or compressor.name in ("", "auto", "fractal"):
        raise ValueError(f"a codec cannot be named {compressor.name!r}: that name is taken")
    return compressor


@functools.cache
def _defined(number: int) -> Any:
    row = BUILT_IN[number]
    return getattr(off_the_main_thread(import_module, f"tensorzip.codecs.{row.module}"), row.attribute)


@functools.cache
def _built_in(number: int) -> Codec:
    return found if isinstance(found := _defined(number), Codec) else PlugIn(found(), number)

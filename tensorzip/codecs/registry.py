"""Finding codecs: built-in ones are stored by number, and plug-ins by name."""

import functools
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from tensorzip.codecs.namesakes import Guarded
from tensorzip.codecs.protocol import CompressionResult, Compressor
from tensorzip.common.dtypes import Array
from tensorzip.common.first_use import off_the_main_thread
from tensorzip.errors import CorruptDataError, TensorzipError

Registered = TypeVar("Registered", bound=Compressor | type[Compressor])

ENTRY_POINT_GROUP = "tensorzip.codecs"


class _ModuleCodec:
    """A codec that is a module with `encode(array, quality)` and `decode(data, out)`."""

    def __init__(self, name: str, module: ModuleType, quality: int) -> None:
        self.name, self._module, self._quality = name, module, quality

    def compress(self, array: Array) -> CompressionResult:
        return CompressionResult(self._module.encode(array, self._quality))

    def decompress(self, result: CompressionResult, out: Array) -> None:
        self._module.decode(result.encoded_data, out)


class _Row(NamedTuple):
    name: str
    module: str  # It is imported on first use.
    class_name: str = ""  # Unless the module itself is the codec.
    is_offered: bool = True  # Whether `codec=` may name it.
    has_ancillary_data: bool = False


FRACTAL, DELTA = 6, 10
BUILT_IN = {  # The numbers are part of the stored format.
    1: _Row("stored", "stored"),
    2: _Row("zlib", "zlib"),
    3: _Row("zstd", "zstd"),
    4: _Row("planes", "planes"),
    5: _Row("transforms", "auto.codec", "TransformsCompressor"),
    FRACTAL: _Row("fractal", "fractal", "FractalDecoder", is_offered=False),
    7: _Row("lut", "tflm.lut", "LutCompressor", has_ancillary_data=True),
    8: _Row("huffman", "tflm.huffman", "HuffmanCompressor", has_ancillary_data=True),
    9: _Row("pruning", "tflm.pruning", "PruningCompressor", has_ancillary_data=True),
    DELTA: _Row("delta", "delta", is_offered=False),
    11: _Row("exponents", "exponents", is_offered=False),
    12: _Row("bounded", "bounded.codec", is_offered=False),
}
_NUMBERS = {row.name: number for number, row in BUILT_IN.items() if row.is_offered}
_plug_ins: dict[str, Compressor] = {}  # Those that read.
_declared: dict[str, Compressor | None] = {}  # Those that other processes would read with.
_replaced: set[str] = set()


@functools.cache
def _built_in(number: int, quality: int = 1) -> Compressor:
    row = BUILT_IN[number]
    module = off_the_main_thread(import_module, f"tensorzip.codecs.{row.module}")
    if not row.class_name:
        return _ModuleCodec(row.name, module, quality)
    codec: Compressor = getattr(module, row.class_name)()
    return codec


def register(codec: Registered) -> Registered:
    """Make a codec known by its name, for `codec=name` and for reading what it wrote.

    Pass an instance, or a class that needs no arguments; it is returned, so this works as a class decorator.
    """
    instance = codec() if isinstance(codec, type) else codec
    _check_plug_in(instance)
    if _plug_ins.setdefault(instance.name, instance) is not instance:
        _replaced.add(instance.name)
        _plug_ins[instance.name] = instance
    return codec


def _check_plug_in(codec: Any) -> None:
    if isinstance(codec, type) or not isinstance(codec, Compressor) or not isinstance(codec.name, str):
        raise TypeError(f"codec must be a name, or an object with a name, compress() and decompress(), not {codec!r}")
    if codec.name in _NUMBERS or codec.name in ("", "auto", "fractal"):
        raise ValueError(f"a codec cannot be named {codec.name!r}: that name is taken")


def _entry_points() -> Any:
    """Those of other packages' codecs. This is slow, so it is only for a name that is new."""
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINT_GROUP)


def _load(name: str) -> Compressor | None:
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
        codec: Compressor = found() if isinstance(found, type) else found
        _check_plug_in(codec)
        if codec.name != name:
            raise ValueError(f"it calls itself {codec.name!r}")
    except Exception as error:  # Another package's code can fail in any way.
        raise TensorzipError(
            f"the codec plug-in {name!r} ({entry.value}, from the package {entry.dist.name}) is broken: "
            f"{type(error).__name__}: {error}"
        ) from error
    return codec


def _has_plug_in(name: str) -> bool:
    """Whether it is registered, or is now that its entry point has been loaded."""
    if name not in _plug_ins and (codec := _load(name)):
        _plug_ins.setdefault(name, codec)
    return name in _plug_ins


def for_argument(codec: Any, quality: int) -> Compressor:
    """The codec that a `codec=` argument other than "auto" stands for."""
    if isinstance(codec, str):
        if codec in _NUMBERS:
            return _built_in(_NUMBERS[codec], quality)
        if codec == "fractal":
            raise ValueError("codec 'fractal' is lossy, so compress() does not offer it; use tensorzip.fractal.encode")
        if not _has_plug_in(codec):
            known = ", ".join(map(repr, ["auto", *_NUMBERS, *sorted({*_plug_ins, *_entry_points().names})]))
            raise ValueError(f"codec must be one of {known} or a Compressor, not {codec!r}")
        return _for_writing(_plug_ins[codec])
    if any(getattr(codec, "name", None) == name and type(codec) is type(_built_in(n)) for name, n in _NUMBERS.items()):
        checked: Compressor = codec
        return checked
    _check_plug_in(codec)
    return _for_writing(codec)


def _for_writing(codec: Compressor) -> Compressor:
    if codec.name not in _declared:
        found = None
        with suppress(TensorzipError):  # Then it reads nothing, rightly or wrongly.
            found = _load(codec.name)
        _declared[codec.name] = found
    declared = _declared[codec.name]
    reader = _plug_ins.setdefault(codec.name, declared or codec)  # What this process writes, it can read.
    others = [] if reader is codec else [reader]
    if declared and type(declared) is not type(reader):
        others.append(declared)
    return Guarded(codec, others)


def stored_id(codec: Compressor) -> int | str:
    return _NUMBERS.get(codec.name, codec.name)


def for_stored_id(identifier: int | str, has_ancillary_data: bool = False) -> Compressor:
    if isinstance(identifier, int):
        if identifier not in BUILT_IN:
            raise CorruptDataError(f"the data uses codec number {identifier}, which needs a newer tensorzip")
        if has_ancillary_data and not BUILT_IN[identifier].has_ancillary_data:
            raise CorruptDataError(f"a chunk of the {BUILT_IN[identifier].name} codec cannot have ancillary data")
        return _built_in(identifier)
    if not _has_plug_in(identifier):
        raise CorruptDataError(
            f"the data needs the codec plug-in {identifier!r}; install it, or pass it to tensorzip.codecs.register"
        )
    codec = _plug_ins[identifier]
    return Guarded(codec, []) if identifier in _replaced else codec

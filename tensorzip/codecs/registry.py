"""Finding codecs: built-in ones are stored by number, and plug-ins by name."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any, TypeVar

from tensorzip.codecs import delta, exponents, fractal, planes, stored, zlib, zstd
from tensorzip.codecs.auto.codec import TransformsCompressor
from tensorzip.codecs.bounded import codec as bounded
from tensorzip.codecs.namesakes import Guarded
from tensorzip.codecs.protocol import CompressionResult, Compressor
from tensorzip.codecs.tflm.huffman import HuffmanCompressor
from tensorzip.codecs.tflm.lut import LutCompressor
from tensorzip.codecs.tflm.pruning import PruningCompressor
from tensorzip.common.dtypes import Array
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


# Each entry makes the codec for a quality. The numbers are part of the stored format.
_BUILT_IN: dict[int, Callable[[int], Compressor]] = {
    1: partial(_ModuleCodec, "stored", stored),
    2: partial(_ModuleCodec, "zlib", zlib),
    3: partial(_ModuleCodec, "zstd", zstd),
    4: partial(_ModuleCodec, "planes", planes),
    5: TransformsCompressor,
    7: lambda quality: LutCompressor(),
    8: lambda quality: HuffmanCompressor(),
    9: lambda quality: PruningCompressor(),
}
_WITH_ANCILLARY_DATA = (7, 8, 9)
_DECODERS = {number: make(1) for number, make in _BUILT_IN.items()}
_NUMBERS = {codec.name: number for number, codec in _DECODERS.items()}
_DECODERS[fractal.NUMBER] = fractal.FractalDecoder()  # Lossy, so it can be read here but never chosen.
_DECODERS[delta.NUMBER] = _ModuleCodec("delta", delta, 1)  # Only an archive with a base chooses it.
_DECODERS[bounded.NUMBER] = _ModuleCodec("bounded", bounded, 1)  # Only an error bound chooses it.
_DECODERS[exponents.NUMBER] = _ModuleCodec("exponents", exponents, 1)
_plug_ins: dict[str, Compressor] = {}  # Those that read.
_declared: dict[str, Compressor | None] = {}  # Those that other processes would read with.
_replaced: set[str] = set()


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
    if codec.name in _NUMBERS or codec.name in ("", "auto", fractal.FractalDecoder.name):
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
            return _BUILT_IN[_NUMBERS[codec]](quality)
        if codec == fractal.FractalDecoder.name:
            raise ValueError("codec 'fractal' is lossy, so compress() does not offer it; use tensorzip.fractal.encode")
        if not _has_plug_in(codec):
            known = ", ".join(map(repr, ["auto", *_NUMBERS, *sorted({*_plug_ins, *_entry_points().names})]))
            raise ValueError(f"codec must be one of {known} or a Compressor, not {codec!r}")
        return _for_writing(_plug_ins[codec])
    if any(type(codec) is type(built_in) and codec.name == built_in.name for built_in in _DECODERS.values()):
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
        if identifier not in _DECODERS:
            raise CorruptDataError(f"the data uses codec number {identifier}, which needs a newer tensorzip")
        if has_ancillary_data and identifier not in _WITH_ANCILLARY_DATA:
            raise CorruptDataError(f"a chunk of the {_DECODERS[identifier].name} codec cannot have ancillary data")
        return _DECODERS[identifier]
    if not _has_plug_in(identifier):
        raise CorruptDataError(
            f"the data needs the codec plug-in {identifier!r}; install it, or pass it to tensorzip.codecs.register"
        )
    codec = _plug_ins[identifier]
    return Guarded(codec, []) if identifier in _replaced else codec

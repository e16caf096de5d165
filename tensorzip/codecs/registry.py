"""Finding codecs: built-in ones are stored by number, and plug-ins by name."""

from collections.abc import Callable
from typing import Any, TypeVar

from tensorzip.codecs import fractal
from tensorzip.codecs.leaves import PlanesCompressor, StoredCompressor, ZstdCompressor
from tensorzip.codecs.protocol import Compressor
from tensorzip.codecs.tflm_huffman import HuffmanCompressor
from tensorzip.codecs.tflm_lut import LutCompressor
from tensorzip.codecs.tflm_pruning import PruningCompressor
from tensorzip.codecs.transforms import TransformsCompressor
from tensorzip.codecs.zlib import ZlibCompressor
from tensorzip.errors import CorruptDataError, TensorzipError

Registered = TypeVar("Registered", bound=Compressor | type[Compressor])

ENTRY_POINT_GROUP = "tensorzip.codecs"

# Each entry makes the codec for a quality. The numbers are part of the stored format.
_BUILT_IN: dict[int, Callable[[int], Compressor]] = {
    1: StoredCompressor,
    2: ZlibCompressor,
    3: ZstdCompressor,
    4: PlanesCompressor,
    5: TransformsCompressor,
    7: lambda quality: LutCompressor(),
    8: lambda quality: HuffmanCompressor(),
    9: lambda quality: PruningCompressor(),
}
_FIRST_WITH_ANCILLARY_DATA = 7
_DECODERS = {number: make(1) for number, make in _BUILT_IN.items()}
_NUMBERS = {codec.name: number for number, codec in _DECODERS.items()}
_DECODERS[fractal.NUMBER] = fractal.FractalDecoder()  # Lossy, so it can be read here but never chosen.
_plug_ins: dict[str, Compressor] = {}


def register(codec: Registered) -> Registered:
    """Make a codec known by its name, for `codec=name` and for reading what it wrote.

    Pass an instance, or a class that needs no arguments; it is returned, so this works as a class decorator.
    """
    instance = codec() if isinstance(codec, type) else codec
    _check_plug_in(instance)
    _plug_ins[instance.name] = instance
    return codec


def _check_plug_in(codec: Any) -> None:
    if isinstance(codec, type) or not isinstance(codec, Compressor) or not isinstance(codec.name, str):
        raise TypeError(f"codec must be a name, or an object with a name, compress() and decompress(), not {codec!r}")
    if codec.name in _NUMBERS or codec.name in ("", "auto", fractal.FractalDecoder.name):
        raise ValueError(f"a codec cannot be named {codec.name!r}: that name is taken")


def _installed() -> dict[str, Any]:
    """The entry points of other packages' codecs, by name. This is slow, so it is only for a name that is not known."""
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def _has_plug_in(name: str) -> bool:
    """Whether it is registered, or is now that its entry point has been loaded."""
    if name not in _plug_ins and (entry := _installed().get(name)):
        try:
            found = entry.load()
            codec = found() if isinstance(found, type) else found
            _check_plug_in(codec)
            if codec.name != name:
                raise ValueError(f"it calls itself {codec.name!r}")
        except Exception as error:  # Another package's code can fail in any way.
            raise TensorzipError(
                f"the codec plug-in {name!r} ({entry.value}, from the package {entry.dist.name}) is broken: "
                f"{type(error).__name__}: {error}"
            ) from error
        _plug_ins[name] = codec
    return name in _plug_ins


def for_argument(codec: Any, quality: int) -> Compressor:
    """The codec that a `codec=` argument other than "auto" stands for."""
    if isinstance(codec, str):
        if codec in _NUMBERS:
            return _BUILT_IN[_NUMBERS[codec]](quality)
        if codec == fractal.FractalDecoder.name:
            raise ValueError("codec 'fractal' is lossy, so compress() does not offer it; use tensorzip.fractal.encode")
        if not _has_plug_in(codec):
            known = ", ".join(map(repr, ["auto", *_NUMBERS, *(_plug_ins | _installed())]))
            raise ValueError(f"codec must be one of {known} or a Compressor, not {codec!r}")
        return _plug_ins[codec]
    if not any(type(codec) is type(built_in) for built_in in _DECODERS.values()):
        _check_plug_in(codec)
        _plug_ins.setdefault(codec.name, codec)  # What this process writes, it can read.
    checked: Compressor = codec
    return checked


def stored_id(codec: Compressor) -> int | str:
    return _NUMBERS.get(codec.name, codec.name)


def for_stored_id(stored: int | str, has_ancillary_data: bool = False) -> Compressor:
    if isinstance(stored, int):
        if stored not in _DECODERS:
            raise CorruptDataError(f"the data uses codec number {stored}, which needs a newer tensorzip")
        if has_ancillary_data and stored < _FIRST_WITH_ANCILLARY_DATA:
            raise CorruptDataError(f"a chunk of the {_DECODERS[stored].name} codec cannot have ancillary data")
        return _DECODERS[stored]
    if not _has_plug_in(stored):
        raise CorruptDataError(
            f"the data needs the codec plug-in {stored!r}; install it, or pass it to tensorzip.codecs.register"
        )
    return _plug_ins[stored]

"""Fast lossless compression for model weights, images and any other array."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tensorzip.errors import BackendError, CompressionError, CorruptDataError, LimitError, TensorzipError
from tensorzip.signal_safety import off_the_main_thread

if TYPE_CHECKING:
    from tensorzip import codecs, fractal
    from tensorzip.color import Quantized, quantize, remap
    from tensorzip.compressed_tensor import CompressedTensor
    from tensorzip.description import info
    from tensorzip.files import load, open, save
    from tensorzip.filters import inverse_sub_filter, sub_filter
    from tensorzip.tensor import compress, decompress
    from tensorzip.weights import bin_weights, prune_weights

__version__ = "0.1.0"

__all__ = [
    "BackendError",
    "CompressedTensor",
    "CompressionError",
    "CorruptDataError",
    "LimitError",
    "Quantized",
    "TensorzipError",
    "bin_weights",
    "codecs",
    "compress",
    "decompress",
    "fractal",
    "info",
    "inverse_sub_filter",
    "load",
    "open",
    "prune_weights",
    "quantize",
    "remap",
    "save",
    "sub_filter",
]

# Each name is imported on first use, so that a short command pays only for what it needs.
_MODULES = {
    "CompressedTensor": "compressed_tensor",
    "Quantized": "color",
    "bin_weights": "weights",
    "codecs": "codecs",
    "compress": "tensor",
    "decompress": "tensor",
    "fractal": "fractal",
    "info": "description",
    "inverse_sub_filter": "filters",
    "load": "files",
    "open": "files",
    "prune_weights": "weights",
    "quantize": "color",
    "remap": "color",
    "save": "files",
    "sub_filter": "filters",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == _MODULES[name]:
        return import_module(f"{__name__}.{name}")
    found = globals()[name] = getattr(off_the_main_thread(import_module, f"{__name__}.{_MODULES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__

from . import codecs, fractal
from .archive.checkpoints.manager import Checkpoints
from .archive.compress_file import compress_file, decompress_file
from .archive.info import info
from .archive.loading import load
from .archive.opening import open
from .archive.salvage import salvage
from .archive.saving import save
from .archive.training_states import load_state, save_state
from .archive.unpacking import unpacked
from .codecs.prediction.sub_filter import inverse_sub_filter, sub_filter
from .codecs.tflm.weights import bin_weights, prune_weights
from .errors import BackendError, CompressionError, CorruptDataError, LimitError, TensorzipError
from .pictures.palettes.quantization import quantize, remap
from .pictures.palettes.quantized import Quantized
from .pictures.png.encoding import to_png
from .tensor.compressed import CompressedTensor
from .tensor.compression import compress, decompress

__version__: str

__all__ = [
    "BackendError",
    "Checkpoints",
    "CompressedTensor",
    "CompressionError",
    "CorruptDataError",
    "LimitError",
    "Quantized",
    "TensorzipError",
    "bin_weights",
    "codecs",
    "compress",
    "compress_file",
    "decompress",
    "decompress_file",
    "fractal",
    "info",
    "inverse_sub_filter",
    "load",
    "load_state",
    "open",
    "prune_weights",
    "quantize",
    "remap",
    "salvage",
    "save",
    "save_state",
    "sub_filter",
    "to_png",
    "unpacked",
]

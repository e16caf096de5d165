"""Fast lossless compression for model weights, images and any other array."""

from tensorzip import codecs
from tensorzip.compressed_tensor import CompressedTensor
from tensorzip.description import info
from tensorzip.errors import BackendError, CompressionError, CorruptDataError, LimitError, TensorzipError
from tensorzip.files import load, open, save
from tensorzip.filters import inverse_sub_filter, sub_filter
from tensorzip.tensor import compress, decompress

__version__ = "0.1.0"

__all__ = [
    "BackendError",
    "CompressedTensor",
    "CompressionError",
    "CorruptDataError",
    "LimitError",
    "TensorzipError",
    "codecs",
    "compress",
    "decompress",
    "info",
    "inverse_sub_filter",
    "load",
    "open",
    "save",
    "sub_filter",
]

from .protocol import CompressionResult, Compressor
from .registry import register
from .tflm.huffman import HuffmanCompressor
from .tflm.lut import LutCompressor
from .tflm.pruning import PruningCompressor

__all__ = ["CompressionResult", "Compressor", "HuffmanCompressor", "LutCompressor", "PruningCompressor", "register"]

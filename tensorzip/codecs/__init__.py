"""Codecs turn one chunk into bytes and back. Built in or not, each follows the `Compressor` protocol."""

from tensorzip.codecs.protocol import CompressionResult, Compressor
from tensorzip.codecs.registry import register
from tensorzip.codecs.tflm.huffman import HuffmanCompressor
from tensorzip.codecs.tflm.lut import LutCompressor
from tensorzip.codecs.tflm.pruning import PruningCompressor

__all__ = ["CompressionResult", "Compressor", "HuffmanCompressor", "LutCompressor", "PruningCompressor", "register"]

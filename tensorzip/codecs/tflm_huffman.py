"""Where pickles of release 0.1.0 look for this class."""

from tensorzip.codecs.tflm.huffman import HuffmanCompressor

__all__ = ["HuffmanCompressor"]

"""Where pickles of release 0.1.0 look for this class."""

from tensorzip.codecs.tflm.lut import LutCompressor

__all__ = ["LutCompressor"]

"""Reducing images to a palette."""

from tensorzip.color.quantization import DITHERS, METHODS, quantize, remap
from tensorzip.color.quantized import Quantized

__all__ = ["DITHERS", "METHODS", "Quantized", "quantize", "remap"]

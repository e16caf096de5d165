from .quantization import DITHERS, METHODS, quantize, remap
from .quantized import Quantized

__all__ = ["DITHERS", "METHODS", "Quantized", "quantize", "remap"]

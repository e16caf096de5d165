"""Fractal image coding: a picture as the fixed point of maps from itself to itself."""

from tensorzip.fractal.blocks import block_average, decode_blocks, encode_blocks
from tensorzip.fractal.codec import decode, encode

__all__ = ["block_average", "decode", "decode_blocks", "encode", "encode_blocks"]

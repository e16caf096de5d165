"""Codecs turn one chunk into bytes and back. Built in or not, each follows the `Compressor` protocol."""

from tensorzip.codecs.protocol import CompressionResult, Compressor
from tensorzip.codecs.registry import register

__all__ = ["CompressionResult", "Compressor", "register"]

"""Codecs turn one chunk into bytes and back. Built in or not, each follows the `Compressor` protocol."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

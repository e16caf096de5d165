"""Where pickles of release 0.1.0 look for this class."""

from tensorzip.tensor.compressed import CompressedTensor

__all__ = ["CompressedTensor"]

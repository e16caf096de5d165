"""The caller's kinds of array, in and out. Inside the package each is a NumPy array, or a `Resident` of a GPU."""

from tensorzip.arrays.buffers import byte_view, writable_view
from tensorzip.arrays.kinds import FRAMEWORKS, NUMPY, Kind, kind_for, on_host, to_numpy, where_it_is
from tensorzip.arrays.torch_tensors import torch_dtype

__all__ = [
    "FRAMEWORKS",
    "NUMPY",
    "Kind",
    "byte_view",
    "kind_for",
    "on_host",
    "to_numpy",
    "torch_dtype",
    "where_it_is",
    "writable_view",
]

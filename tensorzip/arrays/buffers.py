"""The caller's memory: an `out=` array to fill, and compressed bytes to read."""

import sys
from typing import Any

import numpy as np

from tensorzip.arrays.kinds import is_a_file, is_instance, to_numpy, where_it_is
from tensorzip.backend.gpu import Resident
from tensorzip.common.dtypes import Array, DType


def writable_view(out: Any, dtype: DType, shape: tuple[int, ...]) -> Array | Resident:
    """The memory of an `out=` argument, which must be a writable array of exactly this type and shape."""
    if is_instance(out, "torch", "Tensor"):
        if out.is_conj() or out.is_neg() or not (out.is_cpu or (out.is_cuda and not sys.modules["torch"].version.hip)):
            raise ValueError("out must be a plain tensor, in host memory or on an NVIDIA GPU")
    elif not (isinstance(out, np.ndarray) or hasattr(out, "__cuda_ndarray__") or Resident.of(out)):
        raise TypeError(f"out must be a NumPy array, a torch tensor or a CUDA array, not {type(out).__name__}")
    array, _ = where_it_is(out, "out")
    if array.dtype != dtype or array.shape != shape:
        raise ValueError(f"out is {array.dtype} {array.shape}, but the data is {dtype} {shape}")
    if not (array.is_writable if isinstance(array, Resident) else array.flags.writeable):
        raise ValueError("out is read-only")
    if isinstance(array, Resident):
        if not array.is_contiguous:
            raise ValueError("out is on a GPU, and so must be C-contiguous")
    elif not array.flags.c_contiguous and any(n > 1 for n, step in zip(shape, array.strides, strict=True) if not step):
        raise ValueError("out is a broadcast view, whose elements share memory")
    return array


def byte_view(data: Any) -> memoryview:
    """Compressed data, from anything that holds bytes."""
    if type(data) is bytes:
        return memoryview(data)
    if hasattr(data, "__dlpack__") or Resident.of(data):
        data, _ = to_numpy(data, "data")
    try:
        view = memoryview(data)
    except (TypeError, ValueError):
        advice = "; read the file first, or use tensorzip.load" if is_a_file(data) else ""
        raise TypeError(f"data must be bytes or another buffer of bytes, not {type(data).__name__}{advice}") from None
    if view.itemsize != 1:
        raise TypeError(f"data must be the bytes that compress returned, not an array of {view.itemsize}-byte items")
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())

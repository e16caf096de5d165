"""torch's tensors as NumPy arrays, and back, without a copy."""

import functools
import sys
from typing import Any

import numpy as np

from tensorzip.backend.gpu import Place, Resident
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array, DType


class _TorchMemory:
    """A tensor's memory, for NumPy. `Tensor.numpy()` would forbid for good that the tensor be resized."""

    def __init__(self, tensor: Any, size: int, name: str) -> None:
        self._storage = tensor.untyped_storage()
        if not self._storage.data_ptr():
            raise TypeError(f"{name} has no values: its storage has been freed")
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "typestr": f"|V{size}",
            "shape": tuple(tensor.shape),
            "strides": None if tensor.is_contiguous() else tuple(size * stride for stride in tensor.stride()),
        }


def with_memory(value: Any) -> Any:
    """A weight from `compress_weights` has memory only while a view of it is held. Any other value stays as it is."""
    module = sys.modules.get("tensorzip.integrations.torch.weight")
    return value.detach() if type(value) is getattr(module, "CompressedWeight", None) else value


def check(tensor: Any, name: str) -> DType:
    """The dtype of a tensor that can be stored."""
    import torch

    if tensor.is_meta:
        raise TypeError(f"{name} is a meta tensor and has no values; pass a tensor on a real device")
    if tensor.is_nested:
        raise TypeError(f"{name} is a nested tensor; pass each tensor of its .unbind()")
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} is sparse ({tensor.layout}); pass its .to_dense(), or its indices and values")
    if tensor.is_quantized:
        raise TypeError(f"{name} is quantized, and its scales would be lost; pass its .int_repr() or .dequantize()")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"{name} is a {type(tensor).__name__}, which wraps other tensors; pass those plain tensors")
    if (dtype := _numpy_dtype(tensor.dtype)) is None:
        raise TypeError(f"{name} has dtype {tensor.dtype}, which NumPy lacks; pass its .view(torch.uint8)")
    return dtype


@functools.cache
def _numpy_dtype(dtype: Any) -> DType | None:
    return dtypes.by_name(str(dtype).removeprefix("torch."))


def from_torch(tensor: Any, name: str) -> Array | Resident:
    import torch

    dtype = check(tensor := with_memory(tensor), name)
    if not tensor.is_cpu or tensor.is_conj() or tensor.is_neg():  # Otherwise only its address is taken.
        tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.is_cuda and not torch.version.hip:
        return Resident(tensor, tuple(tensor.shape), dtype, Place("torch", tensor.device.index))
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    return np.asarray(_TorchMemory(tensor.cpu(), dtype.itemsize, name)).view(dtype)


def torch_dtype(dtype: DType) -> Any:
    try:
        import torch
    except ImportError as error:
        raise ImportError("framework='torch' needs PyTorch: pip install torch") from error
    found = getattr(torch, dtypes.display_name(dtype) if dtype.names else dtype.name, None)
    if not isinstance(found, torch.dtype):
        raise TypeError(f"framework='torch' cannot hold dtype {dtypes.display_name(dtype)}; use framework='numpy'")
    return found


_cached_torch_dtype = functools.lru_cache(maxsize=64)(torch_dtype)  # A dtype's name is slow to make.


def to_torch(array: Array) -> Any:
    dtype = _cached_torch_dtype(array.dtype)
    array = dtypes.little_endian(array)
    return (
        sys.modules["torch"].from_numpy(array.view(f"i{array.itemsize}") if array.itemsize <= 8 else array).view(dtype)
    )

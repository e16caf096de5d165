"""The caller's kind of array, in and out. Inside the package each is a NumPy array, or a `Resident` of a GPU."""

import io
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorzip import arguments, dtypes, pillow, promotion
from tensorzip.dtypes import Array, DType
from tensorzip.gpu import Place, Resident

FRAMEWORKS = ("numpy", "torch", "pillow")


@dataclass(frozen=True)
class Kind:
    """What an array was before it became a NumPy array."""

    framework: str = "numpy"
    device: str = "cpu"  # torch's name for it.
    # What the values alone do not say, such as an image's palette. It is JSON, and is stored with them.
    attributes: dict[str, Any] = field(default_factory=dict)
    place: Place | None = None  # Set if it was on an NVIDIA GPU.

    def restore(self, array: Array | Resident) -> Any:
        if isinstance(array, Resident):
            if array.place == self.place:
                return array.value
            array = array.download()
        if self.framework == "torch":
            return _to_torch(array).to(self.device)
        if self.place is not None:
            return self.place.upload(array).value
        return pillow.to_image(array, self.attributes) if self.framework == "pillow" else array

    def on_gpu_or_numpy(self) -> "Kind":
        """For results that are NumPy arrays unless the input was on a GPU."""
        return NUMPY if self.place is None else self


NUMPY = Kind()


def kind_for(framework: Any, attributes: dict[str, Any]) -> Kind:
    if arguments.choice("framework", framework, FRAMEWORKS) == "numpy":
        return NUMPY
    return Kind(framework, attributes=attributes)


def _is_instance(value: Any, module: str, name: str) -> bool:
    # A library that has not been imported cannot have made the value.
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_a_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | io.IOBase) and not isinstance(value, np.generic)


def to_numpy(tensor: Any, name: str = "tensor") -> tuple[Array, Kind]:
    """The values in host memory, shared with the argument where that is possible, and the way back."""
    array, kind = where_it_is(tensor, name)
    return on_host(array), kind


def on_host(array: Array | Resident) -> Array:
    return array.download() if isinstance(array, Resident) else array


def where_it_is(tensor: Any, name: str = "tensor") -> tuple[Array | Resident, Kind]:
    """As `to_numpy`, but what is on an NVIDIA GPU stays there."""
    kind = NUMPY
    array: Array | Resident
    if type(tensor) is np.ndarray:
        array = tensor
    elif _is_instance(tensor, "torch", "Tensor"):
        array = _from_torch(tensor, name)
        kind = Kind("torch", str(tensor.device), place=array.place if isinstance(array, Resident) else None)
    elif _is_instance(tensor, "PIL.Image", "Image"):
        array, attributes = pillow.from_image(tensor)
        kind = Kind("pillow", attributes=attributes)
    elif _is_instance(tensor, "numpy.ma", "MaskedArray"):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; pass its .data and its .mask separately")
    elif hasattr(tensor, "toarray"):
        raise TypeError(f"{name} is sparse; pass its .toarray(), or its indices and values separately")
    elif isinstance(tensor, bytes) and not isinstance(tensor, np.generic):
        array = np.frombuffer(tensor, np.uint8)
    elif _is_a_file(tensor):
        raise TypeError(f"{name} must be an array, not {type(tensor).__name__}; tensorzip.load reads a file's arrays")
    elif isinstance(tensor, Mapping):  # NumPy would make an array of its keys.
        raise TypeError(f"{name} must be one array, not a mapping; pick one, or store them all with tensorzip.save")
    elif resident := Resident.of(tensor):
        array, kind = resident, Kind(place=resident.place)
    else:
        try:
            array = promotion.to_array(tensor, _list_item)
        except (TypeError, ValueError) as error:
            refusal = TypeError if isinstance(error, TypeError) else ValueError
            raise refusal(f"{name} is not an array: {error}") from error
    if array.dtype.hasobject or array.dtype.kind == "T":
        if not isinstance(tensor, list | tuple) and not hasattr(tensor, "__array__"):
            raise TypeError(f"{name} must be an array, not {type(tensor).__name__}")
        raise TypeError(
            f"{name} has dtype {array.dtype}, whose elements have no fixed size; "
            "pass an array of numbers or of fixed-width strings, such as x.astype('f8') or x.astype('U20')"
        )
    return array, kind


def _list_item(item: Any) -> Any:
    if _is_instance(item, "numpy.ma", "MaskedArray") and np.ma.is_masked(item):
        raise TypeError("it holds a masked array, whose mask would be lost; pass its .data and its .mask separately")
    is_foreign = _is_instance(item, "torch", "Tensor") or _is_instance(item, "PIL.Image", "Image")
    return to_numpy(item, "an item")[0] if is_foreign else item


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


def _from_torch(tensor: Any, name: str) -> Array | Resident:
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
    dtype = dtypes.by_name(str(tensor.dtype).removeprefix("torch."))
    if dtype is None:
        raise TypeError(f"{name} has dtype {tensor.dtype}, which NumPy lacks; pass its .view(torch.uint8)")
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


def _to_torch(array: Array) -> Any:
    dtype = torch_dtype(array.dtype)
    array = dtypes.little_endian(array)
    return (
        sys.modules["torch"].from_numpy(array.view(f"i{array.itemsize}") if array.itemsize <= 8 else array).view(dtype)
    )


def writable_view(out: Any, dtype: DType, shape: tuple[int, ...]) -> Array | Resident:
    """The memory of an `out=` argument, which must be a writable array of exactly this type and shape."""
    if _is_instance(out, "torch", "Tensor"):
        if out.is_conj() or out.is_neg() or not (out.is_cpu or (out.is_cuda and not sys.modules["torch"].version.hip)):
            raise ValueError("out must be a plain tensor, in host memory or on an NVIDIA GPU")
    elif not isinstance(out, np.ndarray) and not Resident.of(out):
        raise TypeError(f"out must be a NumPy array, a torch tensor or a CUDA array, not {type(out).__name__}")
    array, _ = where_it_is(out, "out")
    if array.dtype != dtype or array.shape != shape:
        raise ValueError(f"out is {array.dtype} {array.shape}, but the data is {dtype} {shape}")
    if not (array.is_writable if isinstance(array, Resident) else array.flags.writeable):
        raise ValueError("out is read-only")
    if isinstance(array, Resident):
        if not array.is_contiguous:
            raise ValueError("out is on a GPU, and so must be C-contiguous")
    elif array.nbytes and any(stride == 0 and size > 1 for stride, size in zip(array.strides, shape, strict=True)):
        raise ValueError("out is a broadcast view, whose elements share memory")
    return array


def byte_view(data: Any) -> memoryview:
    """Compressed data, from anything that holds bytes."""
    if type(data) is bytes:
        return memoryview(data)
    if _is_instance(data, "torch", "Tensor") or Resident.of(data):
        data, _ = to_numpy(data, "data")
    try:
        view = memoryview(data)
    except (TypeError, ValueError):
        advice = "; read the file first, or use tensorzip.load" if _is_a_file(data) else ""
        raise TypeError(f"data must be bytes or another buffer of bytes, not {type(data).__name__}{advice}") from None
    if view.itemsize != 1:
        raise TypeError(f"data must be the bytes that compress returned, not an array of {view.itemsize}-byte items")
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())

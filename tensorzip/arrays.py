"""NumPy arrays, torch tensors and Pillow images, in and out. Inside the package everything is a NumPy array."""

import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorzip import arguments, dtypes, pillow
from tensorzip.dtypes import Array, DType

FRAMEWORKS = ("numpy", "torch", "pillow")


@dataclass(frozen=True)
class Kind:
    """What an array was before it became a NumPy array."""

    framework: str = "numpy"
    device: str = "cpu"
    # What the values alone do not say, such as an image's palette. It is JSON, and is stored with them.
    attributes: dict[str, Any] = field(default_factory=dict)

    def restore(self, array: Array) -> Any:
        if self.framework == "torch":
            return _to_torch(array).to(self.device)
        return pillow.to_image(array, self.attributes) if self.framework == "pillow" else array


NUMPY = Kind()


def kind_for(framework: Any, attributes: dict[str, Any], device: str = "cpu") -> Kind:
    if arguments.choice("framework", framework, FRAMEWORKS) == "numpy":
        return NUMPY
    return Kind(framework, device, attributes)


def _is_instance(value: Any, module: str, name: str) -> bool:
    # A library that has not been imported cannot have made the value.
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def to_numpy(tensor: Any, name: str = "tensor") -> tuple[Array, Kind]:
    """The values, shared with the argument where that is possible, and the way back."""
    kind = NUMPY
    if type(tensor) is np.ndarray:
        array = tensor
    elif _is_instance(tensor, "torch", "Tensor"):
        array, kind = _from_torch(tensor, name), Kind("torch", str(tensor.device))
    elif _is_instance(tensor, "PIL.Image", "Image"):
        array, attributes = pillow.from_image(tensor)
        kind = Kind("pillow", attributes=attributes)
    elif _is_instance(tensor, "numpy.ma", "MaskedArray"):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; pass its .data and its .mask separately")
    elif hasattr(tensor, "toarray"):
        raise TypeError(f"{name} is sparse; pass its .toarray(), or its indices and values separately")
    elif isinstance(tensor, bytes) and not isinstance(tensor, np.generic):
        array = np.frombuffer(tensor, np.uint8)
    elif isinstance(tensor, str) and not isinstance(tensor, np.generic):
        raise TypeError(f"{name} must be an array, not a str; to compress a file, load it first")
    else:
        try:
            array = np.asarray(tensor)
        except (TypeError, ValueError) as error:
            refusal = TypeError if isinstance(error, TypeError) else ValueError
            raise refusal(f"{name} is not an array: {error}") from error
    if array.dtype.hasobject or array.dtype.kind == "T":
        what = f"has dtype {array.dtype}" if isinstance(tensor, np.ndarray) else f"is a {type(tensor).__name__}"
        raise TypeError(
            f"{name} {what}, whose elements have no fixed size; "
            "pass an array of numbers or of fixed-width strings, such as x.astype('f8') or x.astype('U20')"
        )
    return array, kind


def _from_torch(tensor: Any, name: str) -> Array:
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
    tensor = tensor.detach().resolve_conj().resolve_neg().cpu()
    if dtype.itemsize <= 8:  # torch hands bfloat16 and float8 to NumPy only as integers.
        tensor = tensor.view(getattr(torch, f"int{8 * dtype.itemsize}"))
    array: Array = tensor.numpy().view(dtype)
    return array


def torch_dtype(dtype: DType) -> Any:
    try:
        import torch
    except ImportError as error:
        raise ImportError("framework='torch' needs PyTorch: pip install torch") from error
    found = getattr(torch, dtype.name, None)
    if not isinstance(found, torch.dtype):
        raise TypeError(f"framework='torch' cannot hold dtype {dtype}; use framework='numpy'")
    return found


def _to_torch(array: Array) -> Any:
    dtype = torch_dtype(array.dtype)
    array = dtypes.little_endian(array)
    return (
        sys.modules["torch"].from_numpy(array.view(f"i{array.itemsize}") if array.itemsize <= 8 else array).view(dtype)
    )


def writable_view(out: Any, dtype: DType, shape: tuple[int, ...]) -> Array:
    """The memory of an `out=` argument, which must be a writable array of exactly this type and shape."""
    is_torch = _is_instance(out, "torch", "Tensor")
    if not is_torch and not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array or a torch tensor, not {type(out).__name__}")
    if is_torch and (out.device.type != "cpu" or out.is_conj() or out.is_neg()):
        raise ValueError("out must be a plain tensor in host memory")
    array, _ = to_numpy(out, "out")
    if array.dtype != dtype or array.shape != shape:
        raise ValueError(f"out is {array.dtype} {array.shape}, but the data is {dtype} {shape}")
    if not array.flags.writeable:
        raise ValueError("out is read-only")
    if array.nbytes and any(stride == 0 and size > 1 for stride, size in zip(array.strides, shape, strict=True)):
        raise ValueError("out is a broadcast view, whose elements share memory")
    return array


def byte_view(data: Any) -> memoryview:
    """Compressed data, from anything that holds bytes."""
    if type(data) is bytes:
        return memoryview(data)
    if _is_instance(data, "torch", "Tensor"):
        data = _from_torch(data, "data")
    try:
        view = memoryview(data)
    except (TypeError, ValueError):
        raise TypeError(f"data must be bytes or another buffer of bytes, not {type(data).__name__}") from None
    if view.itemsize != 1:
        raise TypeError(f"data must be a buffer of bytes, not of {view.itemsize}-byte items")
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())

"""Telling what kind of array the caller has, and giving results back as that kind."""

import io
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorzip.arrays import labels, pillow, promotion
from tensorzip.arrays.torch_tensors import from_torch, to_torch
from tensorzip.backend.gpu import Place, Resident
from tensorzip.common import arguments
from tensorzip.common.dtypes import Array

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
            return to_torch(array) if self.device == "cpu" else to_torch(array).to(self.device)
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


def is_instance(value: Any, module: str, name: str) -> bool:
    # A library that has not been imported cannot have made the value.
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_out_of_core(value: Any) -> bool:
    """Whether it is another library's array that is read or computed when it is sliced, and has values to slice."""
    if type(value) is np.ndarray or is_instance(value, "torch", "Tensor"):
        return False
    if is_instance(value, "xarray", "DataArray") or is_instance(value, "xarray", "Variable"):
        is_lazy = not getattr(value, "_in_memory", True)
    else:
        is_lazy = is_stored_array(value)
    # Dask gives NaN for a length that it does not know, and h5py gives an element's own axes only when it is read.
    return is_lazy and bool(value.shape) and all(size > 0 for size in value.shape) and not value.dtype.shape


def is_stored_array(value: Any) -> bool:
    return any(is_instance(value, *kind) for kind in (("h5py", "Dataset"), ("zarr", "Array"), ("dask.array", "Array")))


def is_a_file(value: Any) -> bool:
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
    elif is_instance(tensor, "torch", "Tensor"):
        array = from_torch(tensor, name)
        kind = Kind("torch", str(tensor.device), place=array.place if isinstance(array, Resident) else None)
    elif is_instance(tensor, "PIL.Image", "Image"):
        array, attributes = pillow.from_image(tensor)
        kind = Kind("pillow", attributes=attributes)
    elif is_instance(tensor, "numpy.ma", "MaskedArray"):
        raise TypeError(f"{name} is a masked array, whose mask would be lost; pass its .data and its .mask separately")
    elif hasattr(tensor, "toarray"):
        raise TypeError(f"{name} is sparse; pass its .toarray(), or its indices and values separately")
    elif isinstance(tensor, bytes) and not isinstance(tensor, np.generic):
        array = np.frombuffer(tensor, np.uint8)
    elif is_a_file(tensor):
        raise TypeError(f"{name} must be an array, not {type(tensor).__name__}; tensorzip.load reads a file's arrays")
    elif isinstance(tensor, Mapping):  # NumPy would make an array of its keys.
        raise TypeError(f"{name} must be one array, not a mapping; pick one, or store them all with tensorzip.save")
    elif resident := Resident.of(tensor):
        array, kind = resident, Kind(place=resident.place)
    elif _needs_dlpack(tensor):
        from tensorzip.arrays.dlpack import from_dlpack

        array = from_dlpack(tensor, name)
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
    if kind is NUMPY and array is not tensor:
        labels.warn_of(tensor, name)
    return array, kind


def _needs_dlpack(value: Any) -> bool:
    """`__array__` comes first where it works, since it knows more dtypes. On a device it often refuses."""
    if not hasattr(value, "__dlpack__") or isinstance(value, np.ndarray):
        return False
    try:
        value.__array__()
    except (AttributeError, TypeError, ValueError, RuntimeError):
        return True
    return False


def _list_item(item: Any) -> Any:
    if is_instance(item, "numpy.ma", "MaskedArray") and np.ma.is_masked(item):
        raise TypeError("it holds a masked array, whose mask would be lost; pass its .data and its .mask separately")
    is_foreign = is_instance(item, "torch", "Tensor") or is_instance(item, "PIL.Image", "Image")
    if is_foreign or _needs_dlpack(item):
        return to_numpy(item, "an item")[0]
    labels.warn_of(item, "an item")
    return item

"""Arrays in a GPU's memory: torch's, CuPy's, Numba's, and any other that has `__cuda_array_interface__`."""

import ctypes
import math
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensorzip.backend.gpu import driver
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array, DType
from tensorzip.common.first_use import cached_property


@dataclass(frozen=True)
class Place:
    """Whose arrays, on which GPU. Arrays of a library that we do not know come back as Numba's."""

    library: str = "numba"
    number: int | None = None  # None is Numba's current device.
    handle: int | None = None  # Of the stream. torch and CuPy are asked for their current one instead.
    keeper: Any = field(default=None, compare=False, repr=False)  # The stream lives as long as this does.

    def entered(self) -> AbstractContextManager[Any]:
        from numba import cuda

        return nullcontext() if self.number is None else cuda.gpus[self.number]

    def stream(self) -> Any:
        from numba import cuda

        handle = self.handle
        if self.library == "torch":
            handle = sys.modules["torch"].cuda.current_stream(self.number).cuda_stream
        elif self.library == "cupy":
            handle = sys.modules["cupy"].cuda.get_current_stream(self.number).ptr
        return cuda.external_stream(handle) if handle else 0

    def empty(self, shape: tuple[int, ...], dtype: DType) -> "Resident":
        """The caller's library allocates, since its pool may hold all the memory that is free."""
        if self.library == "torch":
            torch = sys.modules["torch"]
            value = torch.empty(shape, dtype=getattr(torch, dtype.name), device=f"cuda:{self.number}")
        elif self.library == "cupy":
            with sys.modules["cupy"].cuda.Device(self.number):
                value = sys.modules["cupy"].empty(shape, dtype)
        else:
            from numba import cuda

            with self.entered():
                if stream := self.stream():
                    stream.keeper = self.keeper  # The array holds this object; no launch does, as Numba keeps those.
                value = cuda.device_array(shape, dtype, stream=stream)
        return Resident(value, shape, dtype, self)

    def upload(self, array: Array) -> "Resident":
        result = self.empty(array.shape, array.dtype)
        result.assign(array)
        return result


@dataclass(frozen=True)
class Resident:
    """An array in a GPU's memory, as its own library has it."""

    value: Any
    shape: tuple[int, ...]
    dtype: DType
    place: Place

    @staticmethod
    def of(value: Any) -> "Resident | None":
        """Anything but a torch tensor, whose dtypes the interface cannot all name."""
        interface = getattr(value, "__cuda_array_interface__", None)
        if interface is None:  # The simulator's arrays have no interface.
            is_simulated = hasattr(value, "__cuda_ndarray__")
            return Resident(value, tuple(value.shape), value.dtype, Place()) if is_simulated else None
        if interface.get("mask") is not None:
            raise TypeError("a masked array's mask would be lost; pass its data and its mask separately")
        is_cupy = isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))
        place = Place("cupy", value.device.id) if is_cupy else _place_of(value, interface)
        dtype = getattr(value, "dtype", None)
        dtype = dtype if isinstance(dtype, np.dtype) else np.dtype(interface["typestr"])
        return Resident(value, tuple(interface["shape"]), dtype, place)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_writable(self) -> bool:
        return self.place.library == "torch" or not self._interface.get("data", (0, False))[1]

    @property
    def is_contiguous(self) -> bool:
        if self.place.library == "torch":
            return bool(self.value.is_contiguous())
        strides, expected = self._strides(), self._c_strides()
        return not self.size or all(a == b for a, b, n in zip(strides, expected, self.shape, strict=True) if n > 1)

    def contiguous(self) -> "Resident":
        if self.is_contiguous:
            return self
        if self.place.library == "numba":  # It cannot copy a strided array on the device.
            return self.place.upload(self.download())
        value = self.value.contiguous() if self.place.library == "torch" else self.value.copy("C")
        return Resident(value, self.shape, self.dtype, self.place)

    @cached_property
    def address(self) -> int:
        if self.place.library == "torch":
            return int(self.value.data_ptr())
        return int((self._interface or self.value.__array_interface__)["data"][0])  # Or the simulator's.

    def flat(self, dtype: DTypeLike) -> Any:
        """The memory of a contiguous array, as a flat Numba array of another type."""
        return self.span(self.address, self.nbytes, dtype)

    def assign(self, array: Array) -> None:
        """Fill a contiguous array from host memory. torch and CuPy do it themselves, and so need no extra."""
        if not array.nbytes:
            return
        data = dtypes.as_bytes(dtypes.contiguous(array))
        if self.place.library == "torch":
            torch = sys.modules["torch"]
            self.value.reshape(-1).view(torch.uint8).copy_(torch.from_numpy(np.require(data, requirements="W")))
        elif self.place.library == "cupy":
            with self.value.device:
                self.value.reshape(-1).view(np.uint8).set(data)
        else:
            with self.place.entered():
                self.flat(np.uint8).copy_to_device(data, self.place.stream())

    def download(self) -> Array:
        """A copy in host memory, once the work on the caller's stream is done."""
        interface = {} if self.place.library == "torch" else self._interface
        if not self.nbytes:
            return np.ndarray(self.shape, self.dtype)
        if self.place.library == "torch":
            data = self.value.contiguous().reshape(-1).view(sys.modules["torch"].uint8).cpu().numpy()
            return np.ndarray(self.shape, self.dtype, data)
        if self.place.library == "cupy" or not interface:
            copy: Array = self.value.get() if interface else self.value.copy_to_host()
            return copy
        # Everything from the lowest element to the highest, whatever the strides.
        reaches = [stride * (size - 1) for stride, size in zip(self._strides(), self.shape, strict=True)]
        before, nbytes = -sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + self.dtype.itemsize
        with self.place.entered():
            data = copy_to_host(self.span(self.address - before, nbytes, np.uint8), self.place.stream())
        return np.ndarray(self.shape, self.dtype, data, before, self._strides())

    @cached_property
    def _interface(self) -> dict[str, Any]:
        return getattr(self.value, "__cuda_array_interface__", {})

    def _c_strides(self) -> tuple[int, ...]:
        return tuple(math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize for axis in range(self.ndim))

    def _strides(self) -> tuple[int, ...]:
        interface = self._interface
        return tuple((interface.get("strides") if interface else self.value.strides) or self._c_strides())

    def span(self, address: int, nbytes: int, dtype: DTypeLike) -> Any:
        """Memory on this GPU, as a flat Numba array. One that spans several arrays lets a launch fill them all."""
        from numba import cuda

        dtype = np.dtype(dtype)
        if not hasattr(cuda, "from_cuda_array_interface"):  # The simulator, whose memory is the host's.
            memory: Any = (ctypes.c_char * nbytes).from_address(address)
            memory.owner = self.value
            return type(cuda.device_array(0))(np.frombuffer(memory, dtype))
        interface = {"version": 3, "data": (address, False), "shape": (nbytes // dtype.itemsize,), "typestr": dtype.str}
        return cuda.from_cuda_array_interface(interface, self.value, sync=False)


def _place_of(value: Any, interface: dict[str, Any]) -> Place:
    """The interface promises that the stream outlives the array, and does not name the device."""
    is_numbas = hasattr(value, "__cuda_ndarray__")
    keeper = getattr(value.stream, "keeper", value.stream) if is_numbas else value
    return Place(number=_device_of(value, interface["data"][0]), handle=interface.get("stream"), keeper=keeper)


def _device_of(value: Any, address: int) -> int | None:
    if not address or driver.is_simulated() or driver.problem():
        return None
    from numba.cuda.cudadrv import driver as api

    if isinstance(memory := getattr(value, "gpu_data", None), api.OwnedPointer):  # Numba allocated it.
        return int(memory.context.device.id)
    return int(
        api.driver.cuPointerGetAttribute(api.binding.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
    )


def copy_to_host(array: Any, stream: Any) -> Array:
    result: Array = array.copy_to_host(stream=stream)
    if stream:
        stream.synchronize()
    return result

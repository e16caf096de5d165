"""Arrays that speak DLPack. NumPy takes them, but for bfloat16 and float8, which it is shown as unsigned integers."""

import ctypes
from typing import Any

import numpy as np

from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array, DType

_CPU, _UNSIGNED = 1, 1
_IN_HOST_MEMORY = (_CPU, 3, 11, 13)  # Also CUDA's and ROCm's pinned memory, and CUDA's managed.
_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_NAMES = {(4, 16): "bfloat16"} | {(code, 8): f"float8_{name}" for code, name in enumerate(_FLOAT8, 7)}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class _Relabelled:
    """Stands between a producer and NumPy, and notes the dtype that it hid."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.dtype: DType | None = None

    def __dlpack__(self, **options: Any) -> Any:
        if (
            hasattr(self._producer, "__dlpack_device__")
            and self._producer.__dlpack_device__()[0] not in _IN_HOST_MEMORY
        ):
            options |= {"dl_device": (_CPU, 0), "copy": True}
        capsule = self._producer.__dlpack__(**options)
        name = _capsule_name(capsule)
        address = _capsule_pointer(capsule, name)
        if name == b"dltensor":
            tensor = _Tensor.from_address(address)
        elif name == b"dltensor_versioned" and _Versioned.from_address(address).version[0] == 1:
            tensor = _Versioned.from_address(address).tensor
        else:
            return capsule  # For NumPy to refuse.
        if hidden := _NAMES.get((tensor.code, tensor.bits)):
            self.dtype, tensor.code = dtypes.by_name(hidden), _UNSIGNED
        return capsule


def from_dlpack(producer: Any, name: str) -> Array:
    """Its memory if that is the host's, and otherwise a copy."""
    relabelled = _Relabelled(producer)
    try:
        array = np.from_dlpack(relabelled)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise TypeError(f"{name} is a {type(producer).__name__} that DLPack cannot hand over: {error}") from error
    return array if relabelled.dtype is None else array.view(relabelled.dtype)

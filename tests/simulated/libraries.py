"""Stand-ins for the GPU arrays of torch, CuPy and an unknown library. Their "device" memory is the host's."""

import ctypes
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import torch
from numba import cuda

STREAM = 0x5EED


class Foreign:
    def __init__(self, array, stream=STREAM):
        self.array = array
        self.__cuda_array_interface__ = {**array.__array_interface__, "version": 3, "stream": stream}


class CupyDevice(nullcontext):
    id = 0


class CupyArray(Foreign):
    device = CupyDevice()

    def get(self):
        return self.array.copy()

    def set(self, values):
        self.array[...] = values

    def __getattr__(self, name):
        if name not in ("copy", "reshape", "view"):
            raise AttributeError(name)
        return lambda *arguments: CupyArray(getattr(self.array, name)(*arguments))


class CudaTensor(torch.Tensor):
    is_cuda, is_cpu, device = True, False, torch.device("cuda:0")


def _from_interface(interface, owner, sync):
    assert not sync
    count, dtype = interface["shape"][0], np.dtype(interface["typestr"])
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(interface["data"][0])
    memory.owner = owner
    return type(cuda.device_array(0))(np.frombuffer(memory, dtype))


def _external_stream(handle):
    stream = cuda.stream()
    stream.handle = handle
    return stream


def install(patch):
    patch.setattr(cuda, "from_cuda_array_interface", _from_interface, raising=False)
    patch.setattr(cuda, "external_stream", _external_stream, raising=False)

    devices = SimpleNamespace(Device=CupyDevice, get_current_stream=lambda number: SimpleNamespace(ptr=STREAM))
    cupy = SimpleNamespace(ndarray=CupyArray, cuda=devices, empty=lambda *given: CupyArray(np.empty(*given)))
    patch.setitem(sys.modules, "cupy", cupy)

    empty = torch.empty
    patch.setattr(torch, "empty", lambda shape, dtype, device: empty(shape, dtype=dtype).as_subclass(CudaTensor))
    patch.setattr(torch.Tensor, "to", lambda self, device: self.as_subclass(CudaTensor) if device != "cpu" else self)
    patch.setattr(torch.cuda, "current_stream", lambda number: SimpleNamespace(cuda_stream=STREAM))

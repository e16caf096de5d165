"""An NVIDIA GPU as a place to work: finding one, arrays in its memory, and launching kernels on it."""

from tensorzip.backend.gpu.resident import Place, Resident
from tensorzip.backend.gpu.workspace import DeviceArray, Gpu

__all__ = ["DeviceArray", "Gpu", "Place", "Resident"]

"""One call's use of a GPU. All that it allocates, copies and launches is on the caller's device and stream."""

import threading
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tensorzip.backend.gpu.resident import Place, Resident, copy_to_host
from tensorzip.common import dtypes
from tensorzip.common.dtypes import Array

DeviceArray: TypeAlias = Any  # Numba's, which is what kernels take.
Dimensions: TypeAlias = int | tuple[int, ...]

_launching = threading.Lock()


class Gpu:
    def __init__(self, place: Place) -> None:
        self.place, self.stream = place, place.stream()

    def read(self, array: Array | Resident, dtype: DTypeLike) -> DeviceArray:
        """An argument's bytes in C order, as a flat array of `dtype`. One that is here already is not copied."""
        if isinstance(array, Resident) and array.place == self.place:
            return array.contiguous().flat(dtype)
        return self.place.upload(array.download() if isinstance(array, Resident) else array).flat(dtype)

    def result(self, shape: tuple[int, ...], dtype: DTypeLike) -> Resident:
        """A new array of the caller's kind."""
        return self.place.empty(shape, np.dtype(dtype))

    def empty(self, shape: Dimensions, dtype: DTypeLike) -> DeviceArray:
        """Work space."""
        shape = (shape,) if isinstance(shape, int) else shape
        flat = self.result((*shape, np.dtype(dtype).itemsize), np.uint8).flat(dtype)
        return flat if len(shape) == 1 else flat.reshape(shape)

    def upload(self, array: Array) -> DeviceArray:
        result = self.empty(array.shape, array.dtype)
        self.copy(dtypes.contiguous(array), result)
        return result

    def copy(self, array: Array, target: DeviceArray) -> None:
        target.copy_to_device(array, self.stream)

    def download(self, array: DeviceArray) -> Array:
        """This waits for the kernels before it."""
        return copy_to_host(array, self.stream)

    def wait(self) -> None:
        from numba import cuda

        (self.stream or cuda).synchronize()

    def launch(self, kernel: Any, blocks: Dimensions, threads: Dimensions, *arguments: Any) -> None:
        from numba import config

        # Numba warns of every small grid, which is no use to our callers. The simulator runs one kernel at a time.
        with _launching:
            warns, config.CUDA_LOW_OCCUPANCY_WARNINGS = config.CUDA_LOW_OCCUPANCY_WARNINGS, False
            try:
                kernel[blocks, threads, self.stream](*arguments)
            finally:
                config.CUDA_LOW_OCCUPANCY_WARNINGS = warns

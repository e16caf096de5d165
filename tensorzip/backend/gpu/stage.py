"""Memory at both ends of the bus, for a batch of bytes and a table about them.

Pinning and allocating are slow, so a stage is kept for later calls. The copies are the driver's own, since those of
Numba's arrays cost the host more than all the rest of a batch.
"""

import mmap
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from tensorzip.backend.gpu import driver
from tensorzip.backend.gpu.workspace import DeviceArray, Gpu
from tensorzip.common.dtypes import Array
from tensorzip.common.first_use import cached_property

BYTES = 32 << 20
ROWS, COLUMNS = 4096, 8
_PADDING = 8  # Kernels may read this far past the bytes.


class Stage:
    def __init__(self) -> None:
        from numba import cuda

        self.source = cuda.device_array((BYTES + _PADDING + 3) // 4, np.uint32)
        self.table = cuda.device_array((ROWS, COLUMNS), np.int64)
        self._pins = ExitStack()

    @cached_property
    def rooms(self) -> Array:
        """Two rows of pinned bytes, from which the GPU copies by itself: one can be filled while the other is sent."""
        from numba import cuda

        rooms = np.frombuffer(mmap.mmap(-1, 2 * BYTES), np.uint8)  # Whole pages, which nothing else shares.
        self._pins.enter_context(cuda.pinned(rooms))
        return rooms.reshape(2, BYTES)

    def send(self, gpu: Gpu, data: Array, rows: Array) -> None:
        """To the start of `source` and of `table`."""
        _copy(gpu, data, self.source)
        _copy(gpu, rows, self.table)

    def fetch(self, gpu: Gpu, rows: Array) -> None:
        """From the start of `table`, once the kernels are done."""
        if driver.is_simulated():
            rows[...] = self.table.copy_to_host()[: len(rows)]
        else:
            from numba.cuda.cudadrv.driver import device_to_host

            device_to_host(rows, self.table, rows.nbytes, gpu.stream)
            gpu.wait()


def _copy(gpu: Gpu, array: Array, target: DeviceArray) -> None:
    if driver.is_simulated():
        gpu.copy(array.reshape(-1).view(np.uint8), target.ravel().view(np.uint8)[: array.nbytes])
    else:
        from numba.cuda.cudadrv.driver import host_to_device

        host_to_device(target, array, array.nbytes, gpu.stream)


_free: dict[int, list[Stage]] = defaultdict(list)  # For each device.


@contextmanager
def borrow(gpu: Gpu) -> Iterator[Stage]:
    """Every batch must have been fetched by the end, unless that is an error."""
    from numba import cuda

    number = 0 if driver.is_simulated() else gpu.place.number
    free = _free[cuda.get_current_device().id if number is None else number]
    try:
        stage = free.pop()
    except IndexError:
        stage = Stage()
    try:
        yield stage
    except BaseException:
        gpu.wait()
        raise
    finally:
        free.append(stage)

"""Compiled CUDA kernels on disk, beside the CPU's.

Numba's own cache misses an edit to a helper or a constant in another file, and fails where no folder can be written.
"""

import contextlib
import functools
import pickle
import sys
from pathlib import Path
from typing import Any

import numba
import numba_cuda
from cuda import bindings
from numba import cuda
from numba.cuda import serialize
from numba.cuda.core.caching import NullCache
from numba.cuda.dispatcher import CUDACacheImpl

from tensorzip.backend.gpu import driver
from tensorzip.kernels.runtime import sources, store


class Cache(NullCache):  # type: ignore[misc]
    """What a dispatcher asks before it compiles, and tells afterwards."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._name = f"{function.__module__.removeprefix('tensorzip.')}.{function.__name__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        stored = next(filter(None, (self._slot(signature, folder).read() for folder in store.cache_folders())), None)
        if stored is None:
            return None
        compiled = CUDACacheImpl.rebuild(None, context, pickle.loads(stored))
        compiled.py_func = self._function  # As one that was just compiled has.
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if folder := store.writable_folder():
            with contextlib.suppress(OSError):
                self._slot(signature, folder).write(serialize.dumps(CUDACacheImpl.reduce(None, compiled)))

    def _slot(self, signature: Any, folder: Path) -> store.Slot:
        versions = sys.version, numba.__version__, numba_cuda.__version__, bindings.__version__, driver.version()
        made_for = repr((self._name, signature, cuda.get_current_device().compute_capability, versions))
        key = sources.checksum(_digest(), made_for.encode())
        return store.Slot(folder / f"{self._name}-{key[4:].hex()}.bin", key)


@functools.cache
def _digest() -> bytes:
    """The CPU's modules count too, since they lend constants and helpers."""
    return sources.checksum(*(path.read_bytes() for path in sources.modules_with(b"from tensorzip.kernels.")))

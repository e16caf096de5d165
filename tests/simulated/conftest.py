"""These tests run in Numba's CUDA simulator: NUMBA_ENABLE_CUDASIM=1 pytest tests/simulated

With LAUNCHES=file, the argument types of every launch are saved there, for tests/helpers/compile_kernels.py.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from numba.cuda.simulator.kernelapi import FakeCUDAShared

from tensorzip.backend.gpu import Gpu

sys.setswitchinterval(1e-4)  # The simulator polls its threads, and each barrier waits for Python to switch among them.


def _shared_array(block, shape, dtype):
    """The simulator's own looks and then stores, so two threads of a block can get an array each."""
    caller = sys._getframe(1)
    return block._allocations.setdefault((caller.f_code, caller.f_lineno), np.empty(shape, dtype))


FakeCUDAShared.array = _shared_array


def _type_of(argument):
    assert not isinstance(argument, np.ndarray), "a host array would be copied to the GPU and back at each launch"
    if hasattr(argument, "__cuda_ndarray__"):
        assert argument.is_c_contiguous()
        return f"{argument.dtype.name}:{argument.ndim}"
    return np.asarray(argument).dtype.name


@pytest.fixture(scope="session", autouse=True)
def launches():
    """Each launch so far, as the kernel's module, its name and its arguments' types."""
    seen, launch = [], Gpu.launch

    def record(self, kernel, blocks, threads, *arguments):
        assert 0 < np.prod(threads) <= 1024
        assert np.prod(blocks) > 0
        assert max(np.ravel(blocks)[1:], default=0) < 65536
        seen.append((kernel.py_func.__module__, kernel.py_func.__name__, *map(_type_of, arguments)))
        launch(self, kernel, blocks, threads, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Gpu, "launch", record)
        yield seen
    if path := os.environ.get("LAUNCHES"):
        Path(path).write_text(json.dumps(sorted(set(seen))))

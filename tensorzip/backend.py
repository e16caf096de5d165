"""The one place that decides where kernels run."""

import os
from types import ModuleType
from typing import Any

from tensorzip import arguments
from tensorzip.errors import BackendError
from tensorzip.kernels import cpu, cuda

BACKENDS = ("auto", "cpu", "cuda")


def choose(backend: Any) -> ModuleType:
    """The package of kernels for a `backend=` argument. Both hold the same modules under the same names."""
    if arguments.choice("backend", backend, BACKENDS) == "auto" and (default := os.environ.get("TENSORZIP_BACKEND")):
        backend = arguments.choice("TENSORZIP_BACKEND", default, BACKENDS)
    if backend != "cuda":
        return cpu  # No kernel with a CUDA twin does enough work on a byte to repay sending it over the bus.
    if problem := _cuda_problem():
        raise BackendError(f"backend='cuda' cannot run here: {problem}")
    return cuda


def _cuda_problem() -> str | None:
    try:
        import numba.cuda

        if numba.cuda.is_available():
            return None
        reason = numba.cuda.cuda_error()
    except Exception as error:  # A broken driver or toolkit fails in many ways.
        reason = error
    return "no usable NVIDIA GPU was found" + (f" ({' '.join(str(reason).split())[:200]})" if reason else "")

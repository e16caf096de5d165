"""Whether this process can use a GPU. Without one, finding out takes a failed `dlopen` and imports nothing."""

import ctypes
import functools
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_DEVICE_FILE = Path("/dev/nvidiactl")
_NOT_INITIALISED, _STUB_LIBRARY, _NO_DEVICE = 3, 34, 100  # What cuInit returns.
_FORKED = "this process was forked after CUDA had started; start it by 'spawn' instead"


class Problem(NamedTuple):
    reason: str
    is_fault: bool  # False if nothing is wrong, as on a machine that has no GPU.


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "0").strip() not in ("", "0")


def is_simulated() -> bool:
    return _is_set("NUMBA_ENABLE_CUDASIM")


def problem() -> Problem | None:
    found, process = _probe()
    return Problem(_FORKED, True) if found is None and process != os.getpid() else found


@functools.cache
def _probe() -> tuple[Problem | None, int]:
    return None if is_simulated() else _find_problem(), os.getpid()


def _library() -> ctypes.CDLL:
    return ctypes.CDLL(os.environ.get("NUMBA_CUDA_DRIVER") or _LIBRARY)


def version() -> tuple[int, int] | None:
    """The newest CUDA that the driver runs, if one is found."""
    try:
        status = _library().cuDriverGetVersion(ctypes.pointer(found := ctypes.c_int()))
    except OSError:
        return None
    return None if status else (found.value // 1000, found.value % 1000 // 10)


def needs() -> str | None:
    """Which extra the driver needs, if one is found."""
    if (found := version()) is None:
        return None
    extra = f"needs the cuda{min(found[0], 13)} extra" if found[0] >= 12 else "is too old: 525 or later is needed"
    return f"the driver is for CUDA {found[0]}.{found[1]}, and {extra}"


def _find_problem() -> Problem | None:
    if _is_set("NUMBA_DISABLE_CUDA"):
        return Problem("NUMBA_DISABLE_CUDA is set", False)
    try:
        library = _library()
    except OSError as error:
        if _DEVICE_FILE.exists():
            return Problem(f"there is an NVIDIA GPU, but its driver does not load ({error})", True)
        return Problem("no NVIDIA driver was found", False)
    if not find_spec("numba_cuda"):
        return Problem("; ".join(filter(None, ("numba-cuda is not installed", needs()))), False)
    if (found := version()) and found[0] < (installed := _installed_cuda()):
        return Problem(f"the libraries of CUDA {installed} are installed, but {needs()}", True)
    status = library.cuInit(0)
    if status in (_STUB_LIBRARY, _NO_DEVICE):
        return Problem("the NVIDIA driver sees no GPU", False)
    if status == _NOT_INITIALISED:  # The parent started CUDA through another library.
        return Problem(_FORKED, True)
    return Problem(f"the NVIDIA driver fails to start, with CUDA error {status}", True) if status else None


def _installed_cuda() -> int:
    from importlib import metadata

    return max(
        (int(found.version.partition(".")[0]) for found in metadata.distributions(name="cuda-bindings")), default=12
    )

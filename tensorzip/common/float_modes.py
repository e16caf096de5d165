"""The floating-point modes that all of our work runs in, whatever the caller's thread has set.

torch can flush subnormal numbers to zero, and so does loading a library that was built with fast-math. A program may
also change the direction of rounding, or have NumPy raise on an underflow.
"""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_Environment = ctypes.c_uint64 * 8  # Room for any system's fenv_t.

# FE_DFL_ENV is a macro, which each C library spells in its own way. These calls are too short to release the GIL.
if sys.platform == "win32":
    _libc = ctypes.PyDLL("ucrtbase")
    _DEFAULT = _Environment(0x3F00_003F if "AMD64" in sys.version else 0x3F)
elif sys.platform == "darwin":
    _libc = ctypes.PyDLL(None)
    _DEFAULT = ctypes.byref(ctypes.c_char.in_dll(_libc, "_FE_DFL_ENV"))
else:
    _libc = ctypes.PyDLL(None)
    _DEFAULT = ctypes.c_void_p(-1)
_get, _set = _libc.fegetenv, _libc.fesetenv


def standard(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Run a function in IEEE 754's default modes, with NumPy silent, and then give the thread its own back.

    Every way into the package has this: the public calls, the objects that they return, and the pool's threads.
    """
    quiet = np.errstate(all="ignore")(function)

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        _get(callers := _Environment())
        try:
            _set(_DEFAULT)
            return quiet(*args, **kwargs)
        finally:
            _set(callers)

    return call

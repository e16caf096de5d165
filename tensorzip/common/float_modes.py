"""The floating-point modes that all of our work runs in, whatever the caller's thread has set.

torch can flush subnormal numbers to zero, and so does loading a library that was built with fast-math. A program may
also change the direction of rounding, or have NumPy raise on an underflow.
"""

import contextvars
import ctypes
import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

from tensorzip.common.machine import libc

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_Environment = ctypes.c_uint64 * 8  # Room for any system's fenv_t.

# FE_DFL_ENV is a macro, which each C library spells in its own way.
if sys.platform == "win32":
    _DEFAULT = _Environment(0x3F00_003F if "AMD64" in sys.version else 0x3F)
elif sys.platform == "darwin":
    _DEFAULT = ctypes.byref(ctypes.c_char.in_dll(libc, "_FE_DFL_ENV"))
else:
    _DEFAULT = ctypes.c_void_p(-1)
_get, _set = libc.fegetenv, libc.fesetenv

# NumPy keeps its modes in a context variable. Setting that takes a fifth of the time of `np.errstate`.
(_context := contextvars.Context()).run(np.seterr, all="ignore")
[(_numpy_modes, _SILENT)] = _context.items()


def standard(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Run a function in IEEE 754's default modes, with NumPy silent, and then give the thread its own back.

    Every way into the package has this: the public calls, the objects that they return, and the pool's threads.
    """

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        _get(callers := _Environment())
        token = _numpy_modes.set(_SILENT)
        try:
            _set(_DEFAULT)
            return function(*args, **kwargs)
        finally:
            try:
                _set(callers)
            finally:  # Ctrl-C may come between the two.
                _numpy_modes.reset(token)

    return call

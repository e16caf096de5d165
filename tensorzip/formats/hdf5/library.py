"""The HDF5 library that h5py has loaded: the few calls that h5py lacks, and Python functions that HDF5 can call."""

import ctypes
import dis
import gc
import sys
import threading
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import Any

try:
    import h5py
except ImportError as error:
    raise ImportError("HDF5 and NetCDF files need h5py: pip install 'tensorzip[hdf5]'") from error

__all__ = ["h5py"]

Id = c_int64
_OWN_ERRORS = 0  # H5E_DEFAULT, the calling thread's stack of errors.
_AFTER_YIELD_FROM = 2  # As the argument of RESUME, it has Python leave signals pending.

_latest = threading.local()

# A symbol is looked up in a module's dependencies too, except on Windows.
_hdf5 = ctypes.PyDLL("hdf5.dll" if sys.platform == "win32" else h5py.h5z.__file__)


def _function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, _hdf5))


allocate = _function("H5allocate_memory", c_void_p, c_size_t, c_bool)
free = _function("H5free_memory", c_int, c_void_p)
copy_properties = _function("H5Pcopy", Id, Id)
copy_type = _function("H5Tcopy", Id, Id)
set_fill_time = _function("H5Pset_fill_time", c_int, Id, c_int)
modify_filter = _function("H5Pmodify_filter", c_int, Id, c_int, c_uint, c_size_t, c_void_p)
_push_error = _function("H5Epush2", c_int, Id, c_char_p, c_char_p, c_uint, Id, Id, Id, c_char_p)


def callback(function: Callable[..., int], failure: int, result: Any, *parameters: Any) -> int | None:
    """The address of a C function that returns `failure` if `function` raises.

    No exception may get as far as ctypes, which would print it and hand HDF5 an arbitrary result.
    """

    def call(*arguments: Any) -> int:
        try:
            try:
                return _without_collection(function, arguments)
            except BaseException as error:
                error.__context__ = error.__cause__ = None
                _latest.error = error.with_traceback(None)
            _report(_latest.error)  # Only now, as the traceback's h5py objects clear HDF5's errors when they go.
        except BaseException:
            pass
        return failure

    _put_off_signals(call)
    pointer = ctypes.CFUNCTYPE(result, *parameters)(call)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(pointer))  # HDF5 keeps the address for longer than a module lives.
    return ctypes.cast(pointer, c_void_p).value


def take_error() -> BaseException | None:
    """What this thread's latest callback to fail raised, once."""
    return vars(_latest).pop("error", None)


def _without_collection(function: Callable[..., int], arguments: tuple[Any, ...]) -> int:
    """Collecting an h5py object would close it, in the middle of another of HDF5's calls."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        return function(*arguments)
    finally:
        if was_enabled:
            gc.enable()


def _put_off_signals(function: Any) -> None:
    """A Ctrl-C that came while HDF5 was running would be raised on entry, before the function's `try` has begun."""
    code = bytearray(function.__code__.co_code)
    entry = next(each for each in dis.get_instructions(function) if each.opname == "RESUME")
    code[entry.offset + 1] = _AFTER_YIELD_FROM
    function.__code__ = function.__code__.replace(co_code=bytes(code))


def _report(error: BaseException) -> None:
    """For h5py's message. Newer releases of HDF5 drop what is reported while a chunk is being filtered."""
    kinds = (Id.in_dll(_hdf5, name) for name in ("H5E_ERR_CLS_g", "H5E_PLINE_g", "H5E_CANTFILTER_g"))
    text = f"tensorzip: {str(error) or type(error).__name__}".replace("%", "%%").encode(errors="replace")
    _push_error(_OWN_ERRORS, Path(__file__).name.encode(), b"filter", 0, *kinds, text)

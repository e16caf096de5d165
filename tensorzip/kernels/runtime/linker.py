"""Linking object code into this process."""

import ctypes
import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import llvmlite.binding as llvm

from tensorzip.kernels.runtime import targets

# All that a wrapper uses of Python, each from its stable ABI.
PYTHON_SYMBOLS = (
    *("PyBool_FromLong", "PyBuffer_Release", "PyCFunction_NewEx", "PyErr_Occurred", "PyErr_SetString"),
    *("PyEval_RestoreThread", "PyEval_SaveThread", "PyExc_IndexError", "PyFloat_AsDouble"),
    *("PyLong_AsUnsignedLongLongMask", "PyObject_Call", "PyObject_GetBuffer", "PyObject_IsTrue", "PyTuple_GetItem"),
    *("PyTuple_Size", "Py_BuildValue"),
)
# What LLVM calls of its own accord on some systems, to fill memory and to probe a large stack, and who has it.
SYSTEM_SYMBOLS = {
    "darwin": ("/usr/lib/libSystem.dylib", ("bzero", "__bzero", "memset_pattern16")),
    "win32": ("ntdll", ("__chkstk",)),
}
_BIND = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)


def link(code: bytes, symbol: str, fallback: Callable[..., Any]) -> Callable[..., Any]:
    """A built-in function that runs the code, or calls `fallback` with arguments that do not fit it."""
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    function: Callable[..., Any] = _BIND(engine.get_function_address(symbol))(fallback)
    return function


@functools.cache
def _engine() -> Any:
    _add_symbols(ctypes.pythonapi, PYTHON_SYMBOLS)  # A program that embeds Python may not export them.
    if sys.platform in SYSTEM_SYMBOLS:
        path, names = SYSTEM_SYMBOLS[sys.platform]
        library = ctypes.CDLL(path)
        _add_symbols(library, [name for name in names if hasattr(library, name)])  # They differ by processor.
    machine = targets.host().machine()
    # LLVM's own allocator may put an object's sections further apart than ARM's instructions reach.
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine, use_lmm=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # Never freed: a thread may be in a kernel as Python ends.
    return engine


def _add_symbols(library: ctypes.CDLL, names: Iterable[str]) -> None:
    for name in names:
        llvm.add_symbol(name, ctypes.cast(library[name], ctypes.c_void_p).value)

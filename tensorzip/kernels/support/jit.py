"""The three ways in which a CPU function is compiled.

All run without Numba's runtime, so they cannot allocate and pay for no reference counts.
"""

import inspect
import os
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numba.core import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.np.numpy_support import from_dtype

from tensorzip.common.signal_safety import off_the_main_thread
from tensorzip.kernels.support.cache import KernelCache
from tensorzip.kernels.support.pipelines import HelperCompiler, KernelCompiler
from tensorzip.kernels.support.pointer import PointerType

# A parameter of an `inline` or `routine` function that is compiled anew for each value.
Constant = Annotated[int, "known when compiling"]

_OPTIONS = {"nopython": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "no_rewrites": True}

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, targetoptions={**_OPTIONS, "nogil": True}, pipeline_class=KernelCompiler)
        self._cache = KernelCache(f"{function.__module__.rpartition('.')[2]}.{function.__name__}")
        self._known_calls: set[tuple[Any, ...]] = set()

    def typeof_pyval(self, value: Any) -> Any:
        if type(value) is not np.ndarray:
            return super().typeof_pyval(value)
        # Numba's own version first imports numpy.ma, which takes longer than loading every kernel.
        layout = "C" if value.flags.c_contiguous else "A"
        return types.Array(from_dtype(value.dtype), value.ndim, layout, readonly=not value.flags.writeable)

    def _compile_for_args(self, *args: Any) -> Any:
        return off_the_main_thread(self._entry_point_for, args)

    def _entry_point_for(self, args: tuple[Any, ...]) -> Any:
        """Arrays that differ only in rank or writability share the same machine code."""
        with global_compiler_lock:
            given = tuple(map(self.typeof_pyval, args))
            parameters = tuple(map(_as_parameter, given))
            entry_point = self.compile(parameters)
            if given != parameters and given not in self._known_calls:  # Listed twice, a call takes the slow path.
                self._known_calls.add(given)
                self._insert([kind._code for kind in given], entry_point, False)
        return entry_point


def _as_parameter(kind: Any) -> Any:
    if isinstance(kind, types.Array):
        if kind.layout != "C":
            raise TypeError("a kernel needs C-contiguous arrays")
        return PointerType(kind.dtype)
    return types.int64 if isinstance(kind, types.Integer) else kind


class _Helper(CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], is_inlined: bool) -> None:
        options = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": is_inlined}
        super().__init__(function, targetoptions=options, pipeline_class=HelperCompiler)

    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result

    def _compile_for_args(self, *args: Any) -> Any:
        raise TypeError(f"{self.__name__} can only be called from a kernel")

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Left alone, Numba compiles a copy for every literal that it meets, such as a counter's first value.
        parameters = inspect.signature(self.py_func).parameters.values()
        args = [
            kind if parameter.annotation == Constant else types.unliteral(kind)
            for kind, parameter in zip(args, parameters, strict=True)
        ]
        return super().get_call_template(args, kws)


def kernel(function: Callable[..., Any]) -> Any:
    """Called from Python, without the GIL, and cached on disk. C-contiguous arrays arrive as pointers."""
    return _Kernel(function)


def routine(function: Callable[..., Any]) -> Any:
    """Called from compiled code."""
    return _Helper(function, is_inlined=False)


def inline(function: Callable[..., Any]) -> Any:
    """Called from compiled code, and always merged into its caller."""
    return _Helper(function, is_inlined=True)


def processor_has(feature: str) -> bool:
    """Whether the processor that Numba compiles for has a feature, by LLVM's name for it."""
    return f"+{feature}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")

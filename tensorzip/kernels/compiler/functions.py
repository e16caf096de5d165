"""Numba's compiler as far as LLVM IR, without its runtime and without the work that it would repeat.

Numba optimises every function once alone and twice with all that it calls, and makes machine code of that. With calls
five deep, most of the time would go on code that is never used. Here a function is only lowered.
"""

import functools
import gc
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numba.core import codegen, compiler, config, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target

from tensorzip.kernels import language
from tensorzip.kernels.compiler import bits, pointer, shuffles, teams, vector

_OPTIONS = {
    "nopython": True,
    "_nrt": False,
    "error_model": "numpy",
    "no_rewrites": True,
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}
_FAMILIES = {"u": "uint", "i": "int", "f": "float"}
_SCALARS = {"int": types.int64, "bool": types.boolean, "float": types.float64}
_dispatchers: list[Any] = []  # Numba's types hold them only weakly.


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Pipeline(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.flags.no_compile = True
        # With no machine code there is no entry point, but callers look the function up by one.
        result = super().compile_extra(function)._replace(entry_point=object())
        result.target_context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result


class _Dispatcher(CPUDispatcher):  # type: ignore[misc]
    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Left alone, Numba compiles a copy for every literal that it meets, such as a counter's first value.
        parameters = inspect.signature(self.py_func).parameters.values()
        args = [
            kind if parameter.annotation == language.Constant else types.unliteral(kind)
            for kind, parameter in zip(args, parameters, strict=True)
        ]
        return super().get_call_template(args, kws)


def type_of(function: Callable[..., Any], is_inlined: bool) -> Any:
    options = {**_OPTIONS, "forceinline": is_inlined}
    _dispatchers.append(dispatcher := _Dispatcher(function, targetoptions=options, pipeline_class=_Pipeline))
    return types.Dispatcher(dispatcher)


def lower(function_type: Any, parameters: Sequence[str]) -> tuple[Any, Any]:
    """Numba's result, and an LLVM module of the function that `type_of` gave and of all that it calls."""
    signature = tuple(_SCALARS.get(name) or _pointer_to(name[:-1]) for name in parameters)
    with _compiling():
        _declare_the_language()
        dispatcher = function_type.dispatcher
        dispatcher.compile(signature)
        compiled = dispatcher.overloads[signature]
        return compiled, compiled.library._get_module_for_linking().clone()


def _pointer_to(element: str) -> Any:
    return pointer.PointerType(getattr(types, _FAMILIES[element[0]] + element[1:]))


@functools.cache
def _declare_the_language() -> None:
    """Tell Numba that each declaration is the intrinsic of the same name."""
    cpu_target.typing_context.refresh()
    for module in bits, pointer, shuffles, teams, vector:
        for name, defined in vars(module).items():
            if inspect.isfunction(declared := getattr(language, name, None)) and declared is not defined:
                vars(declared)["_numba_type_"] = cpu_target.typing_context.resolve_value_type(defined)


@contextmanager
def _compiling() -> Iterator[None]:
    with global_compiler_lock:
        config.reload_config()
        was_disabled, was_collecting = config.DISABLE_JIT, gc.isenabled()
        config.DISABLE_JIT = False  # Or Numba could not compile its own `min` and `max`.
        gc.disable()  # Searching the compiler's many small objects for cycles takes a twentieth of the time.
        try:
            yield
        finally:
            config.DISABLE_JIT = was_disabled
            if was_collecting:
                gc.enable()

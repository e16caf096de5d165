"""`@kernel`, `@routine` and `@inline`, which mark the functions that are compiled."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar, cast

from tensorzip.common import first_use
from tensorzip.common.first_use import cached_property
from tensorzip.kernels import compile_listeners
from tensorzip.kernels.runtime import sources
from tensorzip.kernels.runtime.overloads import Overload, overloads_of

Function = TypeVar("Function", bound=Callable[..., Any])

WORDS = "u8 u16 u32 u64"


def kernel(features: str = "", /, **elements: str) -> Callable[[Function], Function]:
    """Called from Python, without the GIL. Contiguous buffers arrive as pointers.

    Args:
        features: What it needs of the processor beyond the usual, in LLVM's words.
        elements: For each pointer, the type of its elements, such as "u16". With several, as in "u16 u32", the kernel
            is compiled once for the first of each list, once for the second, and so on.
    """

    def mark(function: Function) -> Function:
        return cast(Function, Kernel(function, elements, features))

    return mark


def routine(function: Function) -> Function:
    """Called from compiled code."""
    return cast(Function, Routine(function, is_inlined=False))


def inline(function: Function) -> Function:
    """Called from compiled code, and always merged into its caller."""
    return cast(Function, Routine(function, is_inlined=True))


def interpreted(function: Function) -> Function:
    """A routine as it was written, for Python to call or for another compiler to take."""
    return cast(Function, cast(Routine, function).py_func)


class Routine:
    """A function that only compiled code calls."""

    def __init__(self, function: Callable[..., Any], is_inlined: bool) -> None:
        self.py_func, self.is_inlined = function, is_inlined
        sources.note(function.__module__)

    @cached_property
    def _numba_type_(self) -> Any:
        """Numba asks for this when it meets the routine in a function that it compiles."""
        from tensorzip.kernels.compiler import functions

        return functions.type_of(self.py_func, self.is_inlined)


class Kernel(functools.partial[Any]):
    """A chain of built-in functions, one for each overload that is loaded, which ends in `_load_and_call`.

    It is a `partial` because calling one of those runs no Python code.
    """

    routine: Routine
    _types: tuple[dict[str, str], str]
    _loaded: dict[Overload, Callable[..., Any]]

    def __new__(cls, function: Callable[..., Any], elements: dict[str, str], features: str) -> Self:
        self = super().__new__(cls, lambda *arguments: self._load_and_call(arguments))
        self.routine, self._types, self._loaded = Routine(function, is_inlined=False), (elements, features), {}
        return self

    @property
    def overloads(self) -> list[Overload]:
        return overloads_of(self.routine.py_func, *self._types)

    @property
    def numba_type(self) -> Any:
        return self.routine._numba_type_

    _numba_type_ = numba_type  # Another kernel may call it.

    def _load_and_call(self, arguments: Sequence[Any]) -> Any:
        for overload in self.overloads:
            if overload.takes(arguments):
                return first_use.off_the_main_thread(self._load, overload)(*arguments)
        given = ", ".join(str(getattr(argument, "dtype", type(argument).__name__)) for argument in arguments)
        raise TypeError(f"the kernel {self.overloads[0].kernel} has no signature for ({given})")

    def _load(self, overload: Overload) -> Callable[..., Any]:
        from tensorzip.kernels.runtime import linker, store  # They import LLVM.

        with first_use.linking:
            if overload not in self._loaded:
                code = store.find(overload) or self.compile(overload)
                self._loaded[overload] = first = linker.link(code, overload.name, self.func)
                self.__setstate__((first, (), None, vars(self)))  # type: ignore[attr-defined]
            return self._loaded[overload]

    def compile(self, overload: Overload) -> bytes:
        """For this machine, and into the cache."""
        for listener in compile_listeners:
            listener(overload.kernel)
        from tensorzip.kernels.compiler import objects
        from tensorzip.kernels.runtime import store, targets

        code = objects.emit(objects.lower(self.numba_type, overload), overload, targets.host())
        store.keep(overload, code)
        return code

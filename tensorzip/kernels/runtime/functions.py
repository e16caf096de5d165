"""What the decorators of `language` make of a function."""

import functools
from collections.abc import Callable
from typing import Any, Self

from tensorzip.common import first_use
from tensorzip.common.cached import cached_property
from tensorzip.kernels import compile_listeners, signatures
from tensorzip.kernels.runtime import linker, sources, store, targets
from tensorzip.kernels.signatures import Overload


def _name_of(function: Callable[..., Any]) -> str:
    module = function.__module__.rpartition(".")[2]
    sources.digest(module)  # Now, so that an edit that comes later is not taken for the code in memory.
    return f"{module}.{function.__name__}"


class Routine:
    """A function that only compiled code calls."""

    def __init__(self, function: Callable[..., Any], is_inlined: bool) -> None:
        self.py_func, self.name, self.is_inlined = function, _name_of(function), is_inlined

    @cached_property
    def _numba_type_(self) -> Any:
        """Numba asks for this when it meets the routine in a function that it compiles."""
        from tensorzip.kernels.compiler import functions

        return functions.type_of(self)


class Kernel(functools.partial[Any]):
    """A chain of built-in functions, one for each overload that is loaded, which ends in `_load_and_call`.

    It is a `partial` because calling one of those runs no Python code.
    """

    routine: Routine
    loaded: dict[Overload, Callable[..., Any]]

    def __new__(cls, function: Callable[..., Any]) -> Self:
        self = super().__new__(cls, lambda *arguments: self._load_and_call(*arguments))
        self.routine, self.loaded = Routine(function, is_inlined=False), {}
        return self

    @property
    def _numba_type_(self) -> Any:
        return self.routine._numba_type_

    def _load_and_call(self, *arguments: Any) -> Any:
        overload = signatures.choose(self.routine.name, arguments)
        return first_use.off_the_main_thread(self._load, overload)(*arguments)

    def _load(self, overload: Overload) -> Callable[..., Any]:
        with first_use.linking:
            if overload not in self.loaded:
                code = store.find(overload) or self.compile(overload)
                self.loaded[overload] = first = linker.link(code, overload.name, self.func)
                self.__setstate__((first, (), None, vars(self)))  # type: ignore[attr-defined]
            return self.loaded[overload]

    def compile(self, overload: Overload) -> bytes:
        """For this machine, and into the cache."""
        for listener in compile_listeners:
            listener(overload.kernel)
        from tensorzip.kernels.compiler import objects

        store.keep(overload, code := objects.build(self.routine, overload, targets.host()))
        return code

"""We use and override names that Numba does not promise to keep. Renaming an overridden one would raise no error."""

import ast
import inspect
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
from numba.core import codegen, compiler, dispatcher, registry, types
from numba.core.typing import typeof
from support import PACKAGE, run_python

from tensorzip.kernels.compiler import functions, vector
from tensorzip.kernels.decorators import routine

FOREIGN = ("numba", "llvmlite")
OVERRIDING = [functions._Library, functions._Pipeline, functions._Dispatcher, vector._VolatileLoad]


def assert_overrides(ours, *own):
    """Each method but its own replaces one that the library still has, with as many parameters."""
    [base] = ours.__bases__
    methods = {name: each for name, each in vars(ours).items() if inspect.isfunction(each) and name not in own}
    assert methods
    for name, method in methods.items():
        replaced = getattr(base, name)
        assert len(inspect.signature(replaced).parameters) == len(inspect.signature(method).parameters), name


def nodes_of(path):
    return list(ast.walk(ast.parse(path.read_bytes())))


@pytest.mark.parametrize("ours", OVERRIDING)
def test_each_override_replaces_a_method(ours):
    assert_overrides(ours)


def test_no_overriding_class_is_left_out():
    """Numba's types and data models are its public way of being extended."""
    found = set()
    for path in PACKAGE.glob("kernels/compiler/[a-z]*.py"):
        module = import_module(f"tensorzip.kernels.compiler.{path.stem}")
        for _, each in inspect.getmembers(module, inspect.isclass):
            is_derived = each.__module__ == module.__name__ and each.__base__.__module__.startswith(FOREIGN)
            if is_derived and not each.__name__.endswith(("Type", "Model")):
                found.add(each)
    assert found == set(OVERRIDING)


def test_numba_still_calls_each_override(monkeypatch):
    called, expected = set(), set()

    def note(ours, name, method):
        expected.add(name)
        monkeypatch.setattr(ours, name, lambda *given: (called.add(name), method(*given))[1])

    for ours in functions._Library, functions._Pipeline, functions._Dispatcher:
        for name, method in list(vars(ours).items()):
            if inspect.isfunction(method):
                note(ours, name, method)
    double = routine(lambda number: 2 * number)
    compiled, _ = functions.lower(routine(lambda number: double(number))._numba_type_, ["int"])
    assert (called, compiled.signature.return_type) == (expected, types.int64)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (codegen.CodeLibrary, "_finalized"),
        (compiler.Flags, "no_compile"),
        (typeof, "_numba_type_"),
        (dispatcher._DispatcherBase, "overloads"),
        (compiler.CompilerBase, "library"),
    ],
)
def test_each_attribute_that_we_set_is_still_known(owner, name):
    """Setting one that has been renamed would raise no error either."""
    nodes = list(ast.walk(ast.parse(inspect.getsource(owner))))
    assert name in {getattr(node, field, None) for node in nodes for field in ("attr", "id", "value")}


def test_each_option_is_still_known():
    assert set(functions._OPTIONS) <= set(dir(registry.cpu_target.options))


def test_each_name_that_the_compiler_takes_from_a_module_is_there():
    """Some are reached only for a rare kernel, or in a checked build."""
    for path in PACKAGE.glob("kernels/compiler/[a-z]*.py"):
        names = vars(import_module(f"tensorzip.kernels.compiler.{path.stem}"))
        for node in nodes_of(path):
            owner = names.get(getattr(node.value, "id", None)) if isinstance(node, ast.Attribute) else None
            if inspect.ismodule(owner) and owner.__name__.startswith(FOREIGN):
                assert hasattr(owner, node.attr), f"{path.name}: {ast.unparse(node)}"


@pytest.mark.skipif(not find_spec("numba_cuda"), reason="the cuda extra is not installed")
def test_the_cache_of_cuda_kernels_replaces_numbas():
    code = """
        import sys
        sys.path.append(sys.argv[1])
        from numba import cuda
        from numba.cuda.core.caching import NullCache
        from test_numba_internals import assert_overrides
        from tensorzip.kernels.cuda.cache import Cache

        assert_overrides(Cache, "__init__", "_slot")
        assert type(cuda.jit(lambda: None)._cache) is NullCache
    """
    run_python(code, Path(__file__).parent)

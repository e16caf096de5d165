"""CUDA twins of the CPU kernels, with the same names and arguments. `cuda.name` imports that module on first use."""

from importlib import import_module
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    if name.startswith("__"):
        raise AttributeError(name)
    return import_module(f"{__name__}.{name}")

"""CUDA twins of the CPU kernels, under the same names. `cuda.name` imports that module on first use."""

from types import ModuleType

from tensorzip.common.first_use import import_submodule


def __getattr__(name: str) -> ModuleType:
    return import_submodule(__name__, name)

"""CPU kernels. `cpu.name` imports that module on first use."""

from types import ModuleType

from tensorzip.common.first_use import import_submodule

_imported: set[str] = set()


def is_in_use() -> bool:
    return bool(_imported)


def __getattr__(name: str) -> ModuleType:
    module = import_submodule(__name__, name)
    _imported.add(name)
    return module

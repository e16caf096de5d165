"""CPU kernels. `cpu.name` imports that module on first use."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from tensorzip.common.signal_safety import off_the_main_thread


def __getattr__(name: str) -> ModuleType:
    if name.startswith("__") or not find_spec(f"{__name__}.{name}"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return off_the_main_thread(import_module, f"{__name__}.{name}")

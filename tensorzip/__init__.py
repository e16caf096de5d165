"""Fast lossless compression for model weights, images and any other array."""

import lazy_loader

from tensorzip import old_pickles
from tensorzip.common.first_use import off_the_main_thread

__version__ = "0.3.0.dev0"

old_pickles.install()

# Each name in __init__.pyi is imported on first use, so that a short command pays only for what it needs.
_import, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    # The import system asks for subpackages while it holds its locks, so those must stay in the asking thread.
    is_subpackage = name not in __all__ or name in ("codecs", "fractal")
    found = globals()[name] = _import(name) if is_subpackage else off_the_main_thread(_import_exactly, name)
    return found


def _import_exactly(name: str) -> object:
    """Modules compute constants as they are imported."""
    from tensorzip.common import float_modes

    return float_modes.standard(_import)(name)

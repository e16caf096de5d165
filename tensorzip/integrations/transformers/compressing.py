"""Compressing each weight as it is read, where Transformers finds the files and builds the model itself."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from tensorzip import arrays
from tensorzip.archive.reading.folder_files import FolderFiles
from tensorzip.errors import TensorzipError
from tensorzip.integrations.transformers.model_files import WEIGHTS, matches
from tensorzip.integrations.transformers.streaming import lazy_state, suit_the_layers
from tensorzip.io.identity import OpenFiles

_LOADER = "_load_pretrained_model"
_lock = threading.RLock()


@contextmanager
def compressing_as_read() -> Iterator[None]:
    """Transformers has no hook between choosing a model's files and reading them, so its loader is wrapped meanwhile.

    Other threads get the loader as it was.
    """
    with _lock:
        stock, load, caller = vars(PreTrainedModel)[_LOADER], getattr(PreTrainedModel, _LOADER), threading.get_ident()

        def wrapper(model: Any, state_dict: Any, checkpoint_files: Any, load_config: Any, *args: Any, **kw: Any) -> Any:
            with OpenFiles() as stack:
                is_ours = threading.get_ident() == caller and state_dict is None and _stays_as_read(load_config)
                state = _state_in([Path(file) for file in checkpoint_files or ()], stack) if is_ours else None
                result = load(model, state or state_dict, checkpoint_files, load_config, *args, **kw)
            if state:
                suit_the_layers(model)
            return result

        setattr(PreTrainedModel, _LOADER, staticmethod(wrapper))
        try:
            yield
        finally:
            setattr(PreTrainedModel, _LOADER, stock)


def _stays_as_read(load_config: Any) -> bool:
    """A weight that is quantized, sharded or sent elsewhere has to be a plain one."""
    places = {str(place) for place in (load_config.device_map or {}).values()}
    return load_config.hf_quantizer is None and load_config.device_mesh is None and places <= {"cpu"}


def _state_in(paths: list[Path], stack: OpenFiles) -> dict[str, Any] | None:
    """None for an adapter's files, and for any that only Transformers can read."""
    names = [path.name for path in paths]
    if len({path.parent for path in paths}) == 1 and all(matches(name, WEIGHTS) for name in names):
        with suppress(TensorzipError):
            return lazy_state(FolderFiles(paths[0].parent, None, stack), names, arrays.kind_for("torch", {}), True)
    return None

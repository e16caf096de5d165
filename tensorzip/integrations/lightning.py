"""Lightning's checkpoints as archives: `Trainer(plugins=[CheckpointIO()])`."""

import os
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import tensorzip as tz
from tensorzip.archive import training_states
from tensorzip.common import arguments
from tensorzip.errors import warn
from tensorzip.integrations import hyperparameters
from tensorzip.io.atomic import DRAFT_PREFIX

__all__ = ["CheckpointIO", "load_from_checkpoint"]

# `lightning` and `pytorch_lightning` each have a copy of Fabric, and take only plug-ins that derive from their own.
_FABRICS = [name for name in ("lightning.fabric", "lightning_fabric") if find_spec(name.partition(".")[0])]
if not _FABRICS:
    raise ModuleNotFoundError("this plug-in needs Lightning: pip install lightning", name="lightning")
_STOCK_PLUGINS = [import_module(f"{name}.plugins").TorchCheckpointIO for name in _FABRICS]
_utilities = import_module(f"{_FABRICS[0]}.utilities")

_OWNERS = ("", "datamodule_")  # The prefixes of a checkpoint's keys for the model and for the data.


class CheckpointIO(*_STOCK_PLUGINS):  # type: ignore[misc]
    """Writes with `save_state` and reads with `load_state`, for a Trainer or a Fabric."""

    def __init__(self, quality: int = 1) -> None:
        super().__init__()
        self.quality = arguments.integer("quality", quality, 0, 2)

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        """A symbolic link is replaced, and the checkpoint that it led to stays."""
        state, path = _with_plain_hyperparameters(checkpoint), _expanded(path)
        if isinstance(path, Path):
            path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(path, Path) and path.is_symlink():
            with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=path.parent) as folder:
                tz.save_state(draft := Path(folder, path.name), state, quality=self.quality)
                draft.replace(path)
        else:
            tz.save_state(path, state, quality=self.quality, storage_options=storage_options)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> Any:
        """Tensors come on the CPU, or on the device that `map_location` names. No code is run either way."""
        import torch

        with training_states.open_state("load_checkpoint()", _expanded(path), {}) as archive:
            if archive.state_tree is None:
                raise tz.TensorzipError("this file holds only tensors, so it is no checkpoint; use tensorzip.load")
            checkpoint = training_states.read_state(archive)
        if isinstance(map_location, dict):
            map_location = map_location.get("cpu")
        if map_location is None or callable(map_location):  # Lightning passes a function to mean the CPU.
            return checkpoint
        device = torch.device(map_location)
        return checkpoint if device.type == "cpu" else _utilities.move_data_to_device(checkpoint, device)


def load_from_checkpoint(cls: Any, path: Any, **options: Any) -> Any:
    """What `cls.load_from_checkpoint(path, **options)` gives, for a LightningModule or a LightningDataModule.

    The dicts among the hyperparameters also give their items as attributes, as the configs that they were made of did.
    """
    import torch

    checkpoint, key = CheckpointIO().load_checkpoint(path), cls.CHECKPOINT_HYPER_PARAMS_KEY
    lost = [name for name in checkpoint.get(f"{key}_lost", ()) if name not in options]
    if lost and checkpoint.get(cls.CHECKPOINT_HYPER_PARAMS_NAME) not in options and not options.get("hparams_file"):
        raise tz.TensorzipError(f"the checkpoint only describes the hyperparameters {lost}; pass them as keywords")
    if key in checkpoint:
        checkpoint[key] = _with_attributes(checkpoint[key])
        checkpoint.setdefault(cls.CHECKPOINT_HYPER_PARAMS_TYPE, "AttributeDict")
    with tempfile.TemporaryFile() as file:  # Lightning reads only pickles. This one holds nothing but a state's types.
        torch.save(checkpoint, file)
        del checkpoint
        file.seek(0)
        return cls.load_from_checkpoint(file, **options | {"weights_only": False})


def _expanded(path: Any) -> Any:
    """A local path as Lightning understands it, with `~` and `file://`. Anything else stays as it is."""
    import fsspec

    is_local = isinstance(path, str | os.PathLike) and fsspec.utils.get_protocol(os.fspath(path)) in ("file", "local")
    return Path(fsspec.core.url_to_fs(os.fspath(path))[1]) if is_local else path


def _with_plain_hyperparameters(checkpoint: dict[str, Any]) -> dict[str, Any]:
    checkpoint = dict(checkpoint)
    for owner in _OWNERS:
        key, type_key = f"{owner}hyper_parameters", f"{owner}hparams_type"
        if isinstance(checkpoint.get(type_key), type):
            checkpoint[type_key] = hyperparameters.describe(checkpoint[type_key])
        if key in checkpoint:
            paths: list[tuple[Any, ...]] = []
            checkpoint[key] = hyperparameters.to_plain(checkpoint[key], paths.append)
            if lost := sorted({str(path[0]) if path else key for path in paths}):
                checkpoint[f"{key}_lost"] = lost
                warn(f"the checkpoint only describes the hyperparameters {lost}; load_from_checkpoint will need them")
    return checkpoint


def _with_attributes(value: Any) -> Any:
    if type(value) is dict:
        return _utilities.AttributeDict({key: _with_attributes(child) for key, child in value.items()})
    return list(map(_with_attributes, value)) if type(value) is list else value

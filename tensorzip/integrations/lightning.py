"""Lightning's checkpoints as archives: `Trainer(plugins=[CheckpointIO()])`."""

from pathlib import Path
from typing import Any

import torch
from lightning.fabric.plugins import TorchCheckpointIO
from lightning.fabric.utilities import move_data_to_device

import tensorzip as tz
from tensorzip.archive import loading, training_states
from tensorzip.common import arguments

__all__ = ["CheckpointIO"]


class CheckpointIO(TorchCheckpointIO):  # type: ignore[misc]
    """Writes with `save_state` and reads with `load_state`, for a Trainer or a Fabric."""

    def __init__(self, quality: int = 1) -> None:
        super().__init__()
        self.quality = arguments.integer("quality", quality, 0, 2)

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        options = {} if storage_options is None else {"storage_options": storage_options}
        if "://" not in str(path):  # Object stores have no folders.
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        tz.save_state(path, checkpoint, quality=self.quality, **options)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> Any:
        """Tensors come on the CPU, or on the device that `map_location` names. No code is run either way."""
        with loading.open_to_load("load_checkpoint()", path, {}) as archive:
            if archive.state_tree is None:
                raise tz.TensorzipError(
                    "this checkpoint was not written by CheckpointIO or save_state; if you trust it, convert it with "
                    "tensorzip.save_state(new_path, torch.load(path, weights_only=False))"
                )
            checkpoint = training_states.read_state(archive)
        if isinstance(map_location, dict):
            map_location = map_location.get("cpu")
        if map_location is None or callable(map_location):  # Lightning passes a function to mean the CPU.
            return checkpoint
        device = torch.device(map_location)
        return checkpoint if device.type == "cpu" else move_data_to_device(checkpoint, device)

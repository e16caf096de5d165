"""Training states and other libraries' arrays, beside torch's own ways. The files stay in the page cache."""

import io
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import tensorzip as tz


def training_state(width: int = 512, layers: int = 4) -> dict[str, Any]:
    """A float32 model and its AdamW after a few steps of random gradients."""
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(layers)))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        for parameter in model.parameters():
            parameter.grad = torch.randn_like(parameter)
        optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "rng": torch.get_rng_state(), "step": 1}


def _plain(is_ours: bool, path: Path, state: Any) -> tuple[Any, Any]:
    import torch

    if is_ours:
        return partial(tz.save_state, path, state, threads=2), partial(tz.load_state, path, threads=2)
    return partial(torch.save, state, path), partial(torch.load, path)


def _distributed(is_ours: bool, path: Path, state: Any) -> tuple[Any, Any]:
    import torch.distributed.checkpoint as dcp

    from tensorzip.integrations.torch_distributed import StorageReader, StorageWriter

    warnings.filterwarnings("ignore", module="torch.distributed")  # Of there being one rank, and of overwriting.
    writer, reader = (StorageWriter, StorageReader) if is_ours else (dcp.FileSystemWriter, dcp.FileSystemReader)
    return partial(dcp.save, state, storage_writer=writer(path)), partial(dcp.load, state, storage_reader=reader(path))


def _lightning(is_ours: bool, path: Path, state: Any) -> tuple[Any, Any]:
    from lightning.fabric.plugins import TorchCheckpointIO

    from tensorzip.integrations.lightning import CheckpointIO

    plugin = CheckpointIO() if is_ours else TorchCheckpointIO()
    return partial(plugin.save_checkpoint, state, path), partial(plugin.load_checkpoint, path)


def _sparse(is_ours: bool, path: Path, state: Any) -> tuple[Any, Any]:
    return _plain(is_ours, path, {name: tensor.relu().to_sparse() for name, tensor in state["model"].items()})


def _torch_file(is_ours: bool, path: Path, state: Any) -> tuple[Any, Any]:
    return _plain(False, path, state)[0], _plain(is_ours, path, state)[1]


_ROUTES = {
    "save_state": _plain,
    "distributed": _distributed,
    "lightning": _lightning,
    "sparse": _sparse,
    "torch file": _torch_file,
}


class DistributedFolder:
    def setup(self) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "state")
        _distributed(True, self.path, training_state())[0]()
        tz.load(self.path)  # loads the kernels

    def teardown(self) -> None:
        self.folder.cleanup()

    def time_load(self) -> None:
        tz.load(self.path)


class State:
    params = (list(_ROUTES), ["tensorzip", "torch"])
    param_names = ["route", "library"]
    timeout = 300

    def setup(self, route: str, library: str) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.save, self.load = _ROUTES[route](library == "tensorzip", Path(self.folder.name, "state"), training_state())
        self.save()
        self.load()  # loads the kernels

    def teardown(self, *_: str) -> None:
        self.folder.cleanup()

    def time_save(self, *_: str) -> None:
        self.save()

    def time_load(self, *_: str) -> None:
        self.load()


class Checkpoints:
    """How long training waits, which `State.time_save` gives for `torch.save`, and what a run takes on disk."""

    number, warmup_time = 1, 0  # A second save would wait for the first.

    def setup(self) -> None:
        self.folder, self.state = tempfile.TemporaryDirectory(), training_state()
        self.kept = tz.Checkpoints(self.folder.name, threads=2)
        self.kept.save(0, self.state)
        self.step = self.kept.steps()[-1]

    def teardown(self) -> None:
        self.kept.wait()
        self.folder.cleanup()

    def time_stall(self) -> None:
        self.step += 1
        self.kept.save(self.step, self.state)

    def track_bytes_when_mostly_frozen(self) -> int:
        for _ in range(4):
            self.state["model"]["3.weight"] *= 1.01
            self.time_stall()
        self.kept.wait()
        return sum(path.stat().st_size for path in Path(self.folder.name).iterdir())


class _DLPackOnly:
    def __init__(self, tensor: Any) -> None:
        self.__dlpack__ = tensor.__dlpack__


class DLPack:
    """4 MiB of bfloat16."""

    def setup(self) -> None:
        import torch

        self.tensor, self.torch_save = torch.randn(1024, 2048).bfloat16(), torch.save
        self.time_save()

    def time_save(self) -> None:
        tz.save(io.BytesIO(), {"weight": _DLPackOnly(self.tensor)}, threads=2)

    def time_torch_save(self) -> None:
        self.torch_save({"weight": self.tensor}, io.BytesIO())

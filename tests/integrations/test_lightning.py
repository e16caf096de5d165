"""A real Trainer, with our CheckpointIO."""

import dataclasses
import enum
import itertools
import runpy
import sys
from argparse import Namespace
from collections import UserDict
from http import HTTPStatus
from pathlib import Path

import pytest

import tensorzip as tz

lightning = pytest.importorskip("lightning")

import torch  # noqa: E402

from tensorzip.integrations.lightning import CheckpointIO, load_from_checkpoint  # noqa: E402


class Model(lightning.LightningModule):
    def __init__(self, config, dtype=torch.float32):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(4, 1, dtype=dtype)

    def training_step(self, batch, _):
        self.log("loss", loss := self.layer(batch).square().mean())
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])]


def fit(folder, epochs, resume=None, config=None, plugins=None):
    torch.manual_seed(bool(resume))
    model = Model(config or Namespace(data=Path("data"), tags={"a"}))
    best = lightning.pytorch.callbacks.ModelCheckpoint(folder, monitor="loss", save_last=True)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    plugins = [CheckpointIO()] if plugins is None else plugins
    trainer = lightning.Trainer(max_epochs=epochs, plugins=plugins, callbacks=[best], accelerator="cpu", **quiet)
    trainer.fit(model, torch.utils.data.DataLoader(torch.arange(32.0).reshape(8, 4), batch_size=4), ckpt_path=resume)
    return model


@pytest.mark.filterwarnings("ignore")
def test_a_trainer_resumes_bit_for_bit(tmp_path):
    fit(folder := tmp_path / "new" / "run", 2)
    resumed = fit(folder, 4, folder / "last.ckpt")
    assert torch.equal(resumed.layer.weight, fit(tmp_path / "straight", 4).layer.weight)
    assert len(list(folder.iterdir())) == 2  # Those that were outdone are gone.
    assert tz.load_state(folder / "last.ckpt")["hyper_parameters"]["config"].data == Path("data")
    assert CheckpointIO().load_checkpoint(folder / "last.ckpt", "meta")["state_dict"]["layer.bias"].is_meta


class Mode(enum.Enum):
    FAST = 1


@dataclasses.dataclass
class Config:
    widths: tuple
    more: object


@pytest.mark.filterwarnings("ignore")
def test_a_trainer_resumes_from_a_stock_checkpoint(tmp_path):
    omegaconf = pytest.importorskip("omegaconf")
    fit(tmp_path / "old", 2, config=omegaconf.OmegaConf.create({"widths": [8, None]}), plugins=[])
    assert load_from_checkpoint(Model, tmp_path / "old" / "last.ckpt").hparams.config.widths == [8, None]
    resumed = fit(tmp_path / "old", 4, tmp_path / "old" / "last.ckpt")
    assert torch.equal(resumed.layer.weight, fit(tmp_path / "straight", 4).layer.weight)


def test_a_file_that_is_no_state_is_refused_with_advice(tmp_path):
    torch.save({"hook": print}, path := tmp_path / "old.ckpt")
    with pytest.raises(tz.TensorzipError, match="If you trust the file"):
        CheckpointIO().load_checkpoint(path)
    tz.save(path, {"w": torch.ones(1)})
    with pytest.raises(tz.TensorzipError, match="only tensors"):
        CheckpointIO().load_checkpoint(path)


@pytest.mark.filterwarnings("ignore")
def test_configs_are_stored_as_plain_values_and_the_model_is_made_again(tmp_path):
    hydra = pytest.importorskip("omegaconf").OmegaConf.create({"a": [1, "${b}"], "b": 2, "c": "???", "d": "${no}"})
    model = fit(tmp_path, 1, config=Config((8, HTTPStatus.OK), UserDict(hydra=hydra)))
    plain = {"widths": (8, 200), "more": {"hydra": {"a": [1, 2], "b": 2, "c": "???", "d": "${no}"}}}
    assert tz.load_state(tmp_path / "last.ckpt")["hyper_parameters"]["config"] == plain
    loaded = load_from_checkpoint(Model, tmp_path / "last.ckpt")
    assert loaded.hparams.config.more.hydra.b == 2 and torch.equal(loaded.layer.weight, model.layer.weight)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("value", [Mode.FAST, torch.nn.GELU, torch.nn.ReLU()], ids=str)
def test_a_hyperparameter_that_is_only_described_must_be_passed_again(value, tmp_path):
    with pytest.warns(UserWarning, match="only describes"):
        fit(tmp_path, 1, config=[value])
    with pytest.raises(tz.TensorzipError, match=r"\['config'\]; pass them"):
        load_from_checkpoint(Model, tmp_path / "last.ckpt")
    assert load_from_checkpoint(Model, tmp_path / "last.ckpt", config=1).hparams.config == 1


def test_paths_and_links_are_handled_as_the_stock_saver_does(tmp_path, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    plugin = CheckpointIO()
    for path in "~/a/1.ckpt", f"file://{tmp_path}/b/1.ckpt", "memory://lightning/1.ckpt":
        plugin.save_checkpoint({"step": 1}, path)
        assert plugin.load_checkpoint(path) == {"step": 1}
    (link := tmp_path / "a" / "last.ckpt").symlink_to("1.ckpt")
    plugin.save_checkpoint({"step": 2}, link)
    assert [tz.load_state(path)["step"] for path in sorted(tmp_path.glob("[ab]/*"))] == [1, 2, 1]


@pytest.mark.parametrize(("present", "absent"), list(itertools.permutations(["lightning.fabric", "lightning_fabric"])))
def test_either_package_is_enough(present, absent, monkeypatch):
    stock = pytest.importorskip(f"{present}.plugins").CheckpointIO
    assert isinstance(CheckpointIO(), stock)
    monkeypatch.setitem(sys.modules, absent.partition(".")[0], None)
    alone = runpy.run_path(sys.modules[CheckpointIO.__module__].__file__)["CheckpointIO"]
    assert issubclass(alone, stock) and len(alone.__bases__) == 1


def test_no_secret_of_the_environment_is_resolved_into_a_checkpoint(monkeypatch):
    omegaconf = pytest.importorskip("omegaconf")
    from tensorzip.integrations.hyperparameters import to_plain

    monkeypatch.setenv("TOKEN", "hush-123")
    written = {"token": "${oc.env:TOKEN}", "header": "Bearer ${token}", "lr": 0.1}
    assert to_plain(omegaconf.OmegaConf.create(written | {"same": "${lr}"}), print) == written | {"same": 0.1}

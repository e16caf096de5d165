"""A real Trainer, with our CheckpointIO."""

from argparse import Namespace
from pathlib import Path

import pytest

import tensorzip as tz

lightning = pytest.importorskip("lightning")

import torch  # noqa: E402

from tensorzip.integrations.lightning import CheckpointIO  # noqa: E402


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


def fit(folder, epochs, resume=None):
    torch.manual_seed(bool(resume))
    model = Model(Namespace(data=Path("data"), tags={"a"}))
    best = lightning.pytorch.callbacks.ModelCheckpoint(folder, monitor="loss", save_last=True)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        max_epochs=epochs, plugins=[CheckpointIO()], callbacks=[best], accelerator="cpu", **quiet
    )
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


def test_a_pickled_checkpoint_is_refused_with_advice(tmp_path):
    torch.save({"state_dict": {"w": torch.ones(1)}}, path := tmp_path / "old.ckpt")
    with pytest.raises(tz.TensorzipError, match="convert it with"):
        CheckpointIO().load_checkpoint(path)

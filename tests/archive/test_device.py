"""`device=` with no GPU. tests/stand_in has the rest."""

import numpy as np
import pytest
from support import weights

import tensorzip as tz
from tensorzip.backend.gpu import driver

torch = pytest.importorskip("torch")


@pytest.fixture
def path(tmp_path):
    tz.save(tmp_path / "model.tzip", {"w": weights((3, 5))})
    return tmp_path / "model.tzip"


@pytest.mark.parametrize("device", ["cpu", torch.device("cpu")])
def test_the_cpu_gives_torch_tensors(path, device):
    np.savez(other := path.with_suffix(".npz"), w=weights((3, 5)))
    with tz.open(path, device=device) as archive:
        found = [archive["w"][...], archive["w"].decompress()]
    found += [load(file, device=device)["w"] for load in (tz.load, tz.load_state) for file in (path, other)]
    assert all(torch.equal(tensor, torch.from_numpy(weights((3, 5)))) for tensor in found)


@pytest.mark.parametrize("load", [tz.load, tz.open, tz.load_state])
@pytest.mark.parametrize("device", ["cuda", "cuda:1", 0])
def test_a_missing_gpu_is_named(path, load, device, monkeypatch):
    monkeypatch.setattr(driver, "problem", lambda: driver.Problem("no NVIDIA driver was found", False))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(tz.BackendError, match="no NVIDIA driver was found"):
        load(path, device=device)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "gpu"}, ValueError, "names no device"),
        ({"device": -1}, ValueError, "names no device"),
        ({"device": True}, TypeError, "not bool"),
        ({"device": "xla"}, tz.BackendError, "cannot be used"),
        ({"device": "cpu", "framework": "pillow"}, ValueError, "gives torch tensors"),
    ],
)
def test_refusals(path, options, error, message):
    with pytest.raises(error, match=message):
        tz.load(path, **options)

"""A single error bound leaves an optimizer's tensors exact."""

import numpy as np
import pytest
from command import run, succeed

import tensorzip as tz

KINDS = ("abs_error", "rel_error", "pointwise_error")
TREES = {
    "root": lambda state: state,
    "any key": lambda state: {"g": state},
    "list": lambda state: {"all": [0, (state,)]},
    "tuple key": lambda state: {("g", 1): state},
    "lightning": lambda state: {"optimizer_states": [state]},
    "by parameter": lambda state: {"g": state | {"state": {"fc.weight": state["state"][0]}}},
    "flattened": lambda state: {"g": {"state.fc.weight.sum": state["state"][0]["sum"], "param_groups.fc.lr": 0.1}},
    "optax": lambda state: {"opt_state": [{"nu": state["state"][0]["sum"]}]},
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(seed=0):
    return np.random.default_rng(seed).normal(size=(64, 64)).astype("f4")


def checkpoint(tree, wrap=np.asarray):
    """Adagrad's "sum" says nothing by its name. The weights are equal to it, and must not share its frame."""
    return TREES[tree]({"state": {0: {"sum": wrap(noise())}}, "param_groups": [{"lr": 0.1}]}) | {"w": wrap(noise())}


def changed(path):
    return [name for name, tensor in tz.load(path).items() if not np.array_equal(tensor, noise())]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("tree", TREES)
def test_a_state(tree, kind):
    tz.save_state("s.tzip", checkpoint(tree), **{kind: 0.01})
    assert changed("s.tzip") == ["w"]


@pytest.mark.parametrize("tree", TREES)
@pytest.mark.parametrize("form", ["state", "torch", "converted", "packed"])
def test_convert(tree, form):
    if form == "state":
        tz.save_state(source := "s.tzip", checkpoint(tree))
    else:
        torch = pytest.importorskip("torch")
        torch.save(checkpoint(tree, torch.from_numpy), source := "s.pt")
        if form != "torch":
            succeed(*(["convert", source] if form == "converted" else ["compress", source, "-o"]), source := "s.tzip")
    status, _, [note] = run("convert", source, "out.tzip", "--abs-error", 0.01)
    assert status == 0 and "left exact" in note and changed("out.tzip") == ["w"]


def test_picking_and_comparing():
    tz.save_state("s.tzip", checkpoint("any key"))
    assert run("convert", "s.tzip", "out.tzip", "--abs-error", 0.01, "--tensor", "g.state.0.sum").status == 0
    assert changed("out.tzip") == []
    tz.save("flat.tzip", {"optimizer.m": noise()})
    lines = succeed("compare", "flat.tzip", "--abs-error", 0.01).decode().splitlines()
    assert [line.split()[-1] for line in lines if "bounded, " in line] == ["exact"] * 3


def test_flat_names():
    exact = ["optimizer.state.0.exp_avg_sq", "state.0.exp_avg", "optimizerG.v", "opt/mu", "d_opt_state.nu", "w/adam_v"]
    rounded = ["state.0.u", "opt_depth", "optimal", "momentum", "nu", "macadam", "adopt.x"]
    tensors = dict.fromkeys(exact + rounded, noise())
    for given in (tensors, iter(tensors.items())):
        tz.save("s.tzip", given, abs_error=0.01)
        assert changed("s.tzip") == rounded


def test_a_scientists_state_is_rounded_beside_an_optimizer():
    tz.save_state("s.tzip", {"state": [{"u": noise()}]} | checkpoint("any key"), abs_error=0.01)
    assert changed("s.tzip") == ["state.0.u", "w"]


def test_naming_rounds():
    tz.save_state("s.tzip", checkpoint("optax"), abs_error={"opt_state.0.nu": 0.01})
    assert changed("s.tzip") == ["opt_state.0.nu"]


@pytest.mark.parametrize("order", [1, -1])
def test_tied_tensors_are_spared_together(order):
    torch = pytest.importorskip("torch")
    weight = torch.from_numpy(noise())
    state = {"model": [weight, weight.detach()], "optimizer": {"master": weight.detach()}}
    tz.save_state("s.tzip", dict(list(state.items())[::order]), abs_error=0.01)
    assert changed("s.tzip") == []
    assert torch.equal(tz.load_state("s.tzip")["optimizer"]["master"], weight)

"""save_state and load_state."""

import io
import json
import random
import struct
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, namedtuple
from http import HTTPStatus
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import golden.archives
import ml_dtypes
import numpy as np
import pytest

import tensorzip as tz
from tensorzip.archive import saving
from tensorzip.archive.converting import convert
from tensorzip.archive.format.options import Options
from tensorzip.archive.states import state_tree
from tensorzip.archive.writing.contents import Contents

torch = pytest.importorskip("torch")


def saved(state, **options):
    tz.save_state(file := io.BytesIO(), state, **options)
    return io.BytesIO(file.getvalue())


def assert_same(found, wanted):
    assert type(found) is type(wanted)
    if isinstance(wanted, torch.Tensor):
        assert (found.dtype, found.requires_grad) == (
            wanted.dtype,
            wanted.requires_grad,
        )
        assert torch.equal(found, wanted) and (found.stride() == wanted.stride() or not wanted.numel())
    elif isinstance(wanted, np.ndarray | np.generic):
        assert (found.dtype, found.shape, found.tobytes("A")) == (wanted.dtype, wanted.shape, wanted.tobytes("A"))
    elif isinstance(wanted, dict):
        assert_same(list(found.items()), list(wanted.items()))
        for attribute in "_metadata", "default_factory":
            assert getattr(found, attribute, None) == getattr(wanted, attribute, None)
    elif isinstance(wanted, list | tuple):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, Namespace | SimpleNamespace):
        assert_same(vars(found), vars(wanted))
    elif isinstance(wanted, float):
        assert struct.pack("d", found) == struct.pack("d", wanted)
    else:
        assert found == wanted


def test_every_type_comes_back():
    values = [
        *(None, True, 1, 1.0, -0.0, float("nan"), -float("nan"), float("inf"), 5e-324, 2**64, -(7**9000), 1 - 2j),
        *("", "é重\0", "\ud83d\ude00", b"\0\xff", bytearray(b"a"), ["int", "ff"], (), [], {}, set()),
        {1: 0, "1": 1, None: 2, (1, "a"): 3, 2.5: 4, b"k": 5, frozenset({1}): 6, np.int8(3): 7},
        *(OrderedDict(b=1, a=2), Counter({30: 1, 80: 2}), defaultdict(list, a=[1]), {1, "a", (2, 3)}),
        *(Path("a/b"), PureWindowsPath("C:/x"), Namespace(lr=0.1, w=np.ones(2)), SimpleNamespace(a=(1,))),
        *(np.float64("nan"), np.float32(0.1), np.bool_(True), np.uint64(2**64 - 1), ml_dtypes.bfloat16(1.5)),
        *(np.str_(""), np.str_("a\0"), np.bytes_(b"a\0"), np.datetime64("2020-01-02"), np.ones(1, "u1,f4")[0]),
        *(np.dtype(">f4"), np.dtype("bfloat16"), torch.bfloat16, torch.device("cuda:1"), torch.Size([2, 3])),
        *(np.array(3), np.arange(6, dtype=">u2").reshape(2, 3).T, np.ones((0, 2)), np.array(["a", "bc"])),
        *(torch.tensor(3.0), torch.ones(3, dtype=torch.bfloat16), torch.ones(0), torch.ones(2, requires_grad=True)),
        *(torch.nn.Parameter(torch.ones(2), requires_grad=False), torch.tensor([True]), torch.__version__),
        torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last),
        torch.nn.BatchNorm1d(2).state_dict(),
        *(random.getstate(), np.random.get_state(), np.random.default_rng(0).bit_generator.state),
    ]
    assert_same(tz.load_state(saved(values)), values)
    for value in values:
        assert_same(tz.load_state(saved(value)), value)


def test_the_golden_state():
    assert_same(tz.load_state(Path(__file__).parents[1] / "golden" / "archive-state.tzip"), golden.archives.state())


def test_names_are_flat_and_distinct():
    state = {"a.b": np.ones(1), "a": {"b": np.ones(2)}, 0: [torch.ones(3)], "0": (torch.ones(4),), "step": 1}
    with tz.open(file := saved(state, metadata={"run": 1})) as archive:
        assert {name: archive[name].shape[0] for name in archive} == {"a.b": 1, "a.b#2": 2, "0.0": 3, "0.0#2": 4}
        assert archive.metadata == {"run": 1}
    assert_same(tz.load_state(file), state)
    assert type(tz.load_state(file, framework="numpy")[0][0]) is np.ndarray
    assert type(tz.load_state(file, framework="torch")["a.b"]) is torch.Tensor


def test_tied_tensors_stay_tied_and_equal_ones_apart():
    weight, array = torch.nn.Parameter(torch.ones(4)), np.ones(3)
    found = tz.load_state(saved([weight, weight, weight.detach(), weight.detach().clone(), array, array]))
    assert found[0] is found[1] and found[4] is found[5] and type(found[2]) is torch.Tensor
    assert found[0].data_ptr() == found[2].data_ptr() != found[3].data_ptr()


@pytest.mark.parametrize(
    "value",
    [
        *(object(), len, HTTPStatus.OK, namedtuple("Pair", "a b")(1, 2), defaultdict(lambda: 0), {object(): 1}),
        *({torch.ones(1): 1}, np.array([None]), np.ma.array([1]), torch.eye(2).to_sparse(), np.ndarray),
    ],
    ids=lambda value: type(value).__name__,
)
def test_anything_else_is_refused_by_its_path(value, tmp_path):
    tz.save_state(path := tmp_path / "state.tzip", {"step": 1})
    with pytest.raises(TypeError, match=r"state\['config'\]\[1\]"):
        tz.save_state(path, {"weight": np.ones(3), "config": [0, value]})
    assert tz.load_state(path) == {"step": 1} and list(tmp_path.iterdir()) == [path]


def test_limits(monkeypatch):
    deep = torch.ones(2, 3).T
    for _ in range(state_tree.MAX_DEPTH):
        deep = [deep]
    assert_same(tz.load_state(saved(deep)), deep)
    with pytest.raises(tz.LimitError, match="nested more than"):
        saved([deep])
    (cycle := {}).update(a=[cycle])
    with pytest.raises(tz.LimitError, match=r"state\['a'\]\[0\] is inside itself"):
        saved(cycle)
    with pytest.raises(tz.LimitError):
        tz.load_state(saved([np.zeros(1000)]), max_bytes=100)
    monkeypatch.setattr(state_tree, "MAX_VALUES", 1000)
    with pytest.raises(tz.LimitError, match="values in the state"):
        saved([[[0] * 10] * 10] * 10)


@pytest.mark.parametrize(
    "root",
    [
        *([], {}, ["eval", "1"], ["dict", 1], ["set", ["list"]], ["torch.dtype", "load"], ["float", "x"]),
        *(["numpy", "b", {}], ["list", ["numpy", "a", {}], ["numpy", "a", {}]], ["torch", "a", {"order": [5]}]),
        *(["numpy.scalar", "|O", "AAAAAAAAAAA="], ["defaultdict", "exit"], json.loads("[" * 200 + "]" * 200)),
    ],
)
def test_a_forged_tree_is_refused(root):
    saving.write(file := io.BytesIO(), Contents({"a": np.ones(2)}, state={"root": root}), Options(), None)
    with pytest.raises(tz.TensorzipError):
        tz.load_state(file)


def test_a_delta_of_an_earlier_state(tmp_path):
    first = {"model": {"w": torch.randn(20_000)}, "step": 1}
    second = {"step": 2, "model": {"w": first["model"]["w"].clone()}}
    tz.save_state(path := tmp_path / "first.tzip", first)
    for base in path, first:
        delta = saved(second, base=base)
        assert len(delta.getvalue()) < 1000
        assert_same(tz.load_state(delta, base=base), second)
    with pytest.raises(ValueError, match="base itself"):
        tz.save_state(path, second, base=tz.load_state(path))


def test_a_url():
    pytest.importorskip("fsspec")
    tz.save_state("memory://state.tzip", state := {1: np.arange(3)}, storage_options={})
    assert_same(tz.load_state("memory://state.tzip", storage_options={}), state)
    with pytest.raises(TypeError, match=r"load_state\(\) takes no argument 'map_location'"):
        tz.load_state("memory://state.tzip", map_location="cpu")


def test_other_files_load_as_with_load():
    tz.save(file := io.BytesIO(), {"a": np.arange(3)})
    assert_same(tz.load_state(file), {"a": np.arange(3)})
    torch.save({"model": {"w": torch.ones(2)}}, file := io.BytesIO())
    assert_same(tz.load_state(io.BytesIO(file.getvalue()), framework="torch"), {"model.w": torch.ones(2)})


def test_convert_keeps_the_tree_or_says_that_it_did_not():
    state = {"a": [torch.ones(2)], "step": 3}
    file = io.BytesIO()
    assert convert.convert(saved(state), file, "tzip", quality=2) == []
    assert_same(tz.load_state(file), state)
    assert "tree" in convert.convert(saved(state), io.BytesIO(), "safetensors")[0]
    assert "tree" in convert.convert(saved(state), io.BytesIO(), "tzip", names=["a.0"])[0]


def test_training_goes_on_bit_for_bit():
    def start():
        model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout())
        optimizer = torch.optim.AdamW(model.parameters())
        return model, optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5])

    def train(model, optimizer, scheduler):
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.randn(4, 8)).square().mean().backward()
            optimizer.step()
            scheduler.step()
        return [part.state_dict() for part in (model, optimizer, scheduler)]

    file = saved([train(*(parts := start())), torch.get_rng_state()])
    wanted = train(*parts)
    states, rng = tz.load_state(file)
    for part, state in zip(parts := start(), states, strict=True):
        part.load_state_dict(state)
    torch.set_rng_state(rng)
    assert_same(train(*parts), wanted)

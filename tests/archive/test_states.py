"""save_state and load_state."""

import datetime
import io
import json
import pickle
import random
import struct
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, namedtuple
from functools import partial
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
    if hasattr(wanted, "_fields"):
        assert_same(found._asdict(), wanted._asdict())
        return
    assert type(found) is type(wanted)
    if isinstance(wanted, torch.Tensor) and wanted.is_quantized:
        assert (found.dtype, found.qscheme(), found.shape) == (wanted.dtype, wanted.qscheme(), wanted.shape)
        assert torch.equal(found.dequantize(), wanted.dequantize())
    elif isinstance(wanted, torch.Tensor) and wanted.layout != torch.strided:
        assert repr(found) == repr(wanted) and torch.equal(found.to_dense(), wanted.to_dense())
        assert not wanted.is_sparse or found.is_coalesced() == wanted.is_coalesced()
    elif isinstance(wanted, torch.ScriptObject):
        assert_same(found.__getstate__(), wanted.__getstate__())
    elif isinstance(wanted, io.BytesIO):
        assert (found.getvalue(), found.tell()) == (wanted.getvalue(), wanted.tell())
    elif isinstance(wanted, datetime.datetime | datetime.time):
        assert repr(found) == repr(wanted)
    elif isinstance(wanted, torch.Tensor):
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
        *(golden.archives.state_of_dates(), datetime.datetime(2020, 1, 2, fold=1), datetime.timedelta.min),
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
        *(object(), len, HTTPStatus.OK, defaultdict(lambda: 0), {object(): 1}),
        *({torch.ones(1): 1}, np.array([None]), np.ma.array([1]), torch.eye(2, device="meta"), np.ndarray),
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
        *(["ZoneInfo", "../a"], ["ZoneInfo", "Mars/Base"], ["time", "01:00", 0, 5], ["namedtuple", "A", "a"]),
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


def stock(state, **options):
    torch.save(state, file := io.BytesIO(), **options)
    return io.BytesIO(file.getvalue())


STOCK = [stock, partial(stock, pickle_protocol=5), partial(stock, _use_new_zipfile_serialization=False)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("save", [saved, *STOCK])
def test_sparse_and_quantized_tensors(save):
    dense, scales = torch.arange(24.0).reshape(4, 6) % 5, torch.tensor([0.1, 0.2, 0.3, 0.4])
    layers = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.LSTM(3, 2))
    values = [
        *golden.archives.state_of_torch().values(),
        *(dense.to_sparse(), dense.to_sparse(1), dense.to_sparse_csr(), dense.to_sparse_csc()),
        *(dense.to_sparse_bsr((2, 3)), dense.to_sparse_bsc((2, 3)), torch.stack([dense, dense]).to_sparse_csr()),
        *(torch.zeros(2, 3).to_sparse(), torch.zeros(2, 3).to_sparse_csr(), torch.ones(2, 3, 4).to_sparse_csr(1)),
        *(torch.nn.Parameter(dense.to_sparse()), dense.bfloat16().to_sparse().requires_grad_(save is saved)),
        torch.sparse_csr_tensor([0, 2], [2, 0], [1.0, 2.0], (1, 3)),  # Not sorted.
        *(torch.quantize_per_tensor(dense, 0.5, 1, each) for each in (torch.qint8, torch.qint32, torch.quint4x2)),
        *(torch.quantize_per_tensor(each, 0.1, 0, torch.quint8) for each in (torch.ones(0, 2), torch.tensor(1.0))),
        torch.quantize_per_tensor(dense, 0.1, 3, torch.quint8)[1:, ::2],
        *(torch.quantize_per_channel(dense, scales, scales, 0, each) for each in (torch.quint8, torch.quint4x2)),
        *(
            torch.ao.quantization.quantize_dynamic(layers, dtype=each).state_dict()
            for each in (torch.qint8, torch.half)
        ),
    ]
    assert_same(tz.load_state(save(values)), values)
    parts = tz.load_state(save(dense.to_sparse_csr()), framework="numpy")
    assert parts["layout"] == "sparse_csr" and parts["values"].sum() == dense.sum()


@pytest.mark.filterwarnings("ignore")
def test_the_golden_states_of_later_types():
    for name, state in (
        ("dates", golden.archives.state_of_dates()),
        ("torch", golden.archives.state_of_torch()),
        ("cell", golden.archives.state_of_a_cell()),
    ):
        assert_same(tz.load_state(Path(__file__).parents[1] / "golden" / f"archive-state-{name}.tzip"), state)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "forged"),
    [
        *(("coo.indices", [[0, 0, 9]]), ("csr.col_indices", [0, 2]), ("csr.col_indices", [-1, 1])),
        *(("csr.crow_indices", [0, 1, 7]), ("channels.scales", [0.5]), ("tensor.values", [1])),
    ],
)
def test_parts_that_would_make_torch_read_outside_its_memory_are_refused(name, forged):
    tensors, tree = state_tree.flatten(golden.archives.state_of_torch())
    tensors[name] = torch.tensor(forged, dtype=tensors[name].dtype)
    saving.write(file := io.BytesIO(), Contents(tensors, state=tree), Options(), None)
    with pytest.raises(tz.CorruptDataError):
        tz.load_state(file)


@pytest.mark.filterwarnings("ignore")
def test_an_error_bound_leaves_quantized_tensors_exact():
    weight = torch.quantize_per_channel(
        torch.randn(500, 2), torch.rand(500) / 50, torch.zeros(500).long(), 0, torch.qint8
    )
    assert_same(tz.load_state(saved({"w": weight}, abs_error=0.1)), {"w": weight})


def test_a_named_tuple_keeps_its_fields_but_not_its_class():
    pair = namedtuple("Pair", "mean def", rename=True)
    file = saved({"a": pair(np.ones(1), 2), pair(1, 2): 3})
    found = pickle.loads(pickle.dumps(tz.load_state(file)))
    assert found["a"] == pair(1, 2) and found["a"].mean == 1 and found[1, 2] == 3
    assert type(found["a"]).__name__ == "Pair" and not isinstance(found["a"], pair)
    assert list(tz.load(file)) == ["a.mean"]


def test_another_librarys_zone_is_kept_as_its_offset():
    class Zone(datetime.tzinfo):
        def utcoffset(self, _):
            return datetime.timedelta(hours=2)

        def tzname(self, _):
            return "EET"

    found = tz.load_state(saved(moment := datetime.datetime(2020, 1, 2, tzinfo=Zone())))
    assert found == moment and found.tzname() == "EET"


@pytest.mark.parametrize("save", STOCK)
def test_a_torch_file_gives_its_tree(save, tmp_path):
    weight = torch.nn.Parameter(torch.rand(2, 3))
    state = [
        *(weight, weight, weight.detach(), weight.detach().T, torch.ones(0), torch.ones(2, requires_grad=True)),
        *(None, True, float("nan"), 2**70, 1j, "é", b"", b"\xff", bytearray(b"a"), {1, (2, 3)}, {frozenset({1}): ()}),
        *(Counter("aab"), defaultdict(int, a=1), defaultdict(list), Namespace(a=Path("b")), SimpleNamespace(a=1)),
        *(np.float32(0.1), np.str_("a"), np.dtype(">f4"), np.arange(3), np.random.get_state(), random.getstate()),
        *(torch.bfloat16, torch.device("cuda:1"), torch.Size([2]), torch.__version__, torch.nn.Buffer(torch.ones(1))),
        torch.nn.BatchNorm1d(2).state_dict(),
        {key: value for key, value in golden.archives.state_of_dates().items() if key != "pair"},
    ]
    (path := tmp_path / "old.pt").write_bytes(save(state).getvalue())
    for file in path, tz.compress_file(path):
        assert_same(found := tz.load_state(file), state)
        assert found[0] is found[1] and found[0].data_ptr() == found[2].data_ptr()


def test_a_torch_file_as_a_delta_and_as_a_base(tmp_path):
    state = {"w": torch.randn(100, 100).T, "step": 1}
    for name in "a.pt", "b.pt":
        torch.save(state, tmp_path / name)
    assert_same(tz.load_state(tz.compress_file(tmp_path / "b.pt", base=tmp_path / "a.pt")), state)


@pytest.mark.parametrize("save", STOCK)
@pytest.mark.parametrize("value", [print, HTTPStatus.OK, torch.nn.Linear(1, 1), np.array([None])], ids=str)
def test_what_a_torch_file_cannot_give_is_named(save, value):
    with pytest.raises(tz.TensorzipError, match=r"state\['config'\]\[1\] is .* never runs a pickle's code"):
        tz.load_state(save({"w": torch.ones(1), "config": [0, value]}))


def test_a_torch_file_that_repeats_itself_is_refused():
    (cycle := []).append(cycle)
    doubled = [0]
    for _ in range(60):
        doubled = [doubled, doubled]
    for state in cycle, doubled:
        with pytest.raises(tz.LimitError):
            tz.load_state(stock(state))

import io
import os
import sys
import zipfile

import pytest
from formats_support import array_at, arrays_of, locate, read, zip_of
from support import assert_same, run_python

from tensorzip import arrays
from tensorzip.errors import CorruptDataError, LimitError, TensorzipError

torch = pytest.importorskip("torch")

DTYPES = ["float32", "bfloat16", "float8_e4m3fn", "int64", "uint16", "bool", "complex64", "float16", "uint8"]
both_formats = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])


def saved(contents, is_zip=True, **options):
    torch.save(contents, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip, **options)
    return file.getvalue()


def values(data):
    return {name: array.tolist() for name, array in arrays_of(read(data)).items()}


@both_formats
def test_reads_a_training_checkpoint(is_zip):
    weight = torch.nn.Parameter(torch.arange(6.0).reshape(2, 3).bfloat16())
    contents = {
        "model": {"weight": weight, "view": weight.T[1:]},
        "optimizer": {"state": {0: {"step": torch.tensor(7)}}, "groups": [{"betas": (0.9, 0.99), "fused": None}]},
        "history": [torch.ones(0), "done"],
        "epoch": 3,
    }
    checkpoint = read(saved(contents, is_zip))
    assert list(checkpoint.tensors) == ["model.weight", "model.view", "optimizer.state.0.step", "history.0"]
    assert_same(checkpoint.tensors["model.view"], arrays.to_numpy(weight)[0].T[1:])
    groups = [{"betas": [0.9, 0.99], "fused": None}]
    assert checkpoint.metadata == {"optimizer.groups": groups, "history.1": "done", "epoch": 3}


def test_names_a_bare_tensor_and_a_bare_list():
    assert values(saved(torch.tensor(1))) == {"tensor": 1}
    assert values(saved([torch.tensor(1), torch.tensor(2)])) == {"0": 1, "1": 2}


def test_keeps_tensors_whose_names_collide():
    contents = {"a.b": torch.tensor(1), "a": {"b": torch.tensor(2)}, "a.b#2": torch.tensor(3)}
    assert values(saved(contents)) == {"a.b": 1, "a.b#3": 2, "a.b#2": 3}


def test_warns_of_what_it_leaves_out():
    contents = {"kept": torch.tensor(1), "sparse": torch.eye(2).to_sparse(), "type": torch.half, "best": float("inf")}
    with pytest.warns(UserWarning, match="'sparse' is sparse.*'type' is a dtype; 'best' is inf"):
        assert values(saved(contents)) == {"kept": 1}


@both_formats
def test_never_runs_a_pickles_code(is_zip, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    data = saved({"a": torch.ones(2), "b": MakesAFolder()}, is_zip)
    with pytest.raises(TensorzipError, match=r"mkdir.*never runs") as error:
        read(data)
    assert len(locate(data).spans) == int(is_zip)
    assert "\n" not in str(error.value)
    assert not (tmp_path / "made").exists()


def test_refuses_torchscript():
    with pytest.raises(TensorzipError, match="TorchScript"):
        read(zip_of([("model/data.pkl", b""), ("model/constants.pkl", b"")]))


def test_refuses_lists_that_unfold_for_ever():
    cycle, doubled = [], [1]
    cycle.append(cycle)
    for _ in range(60):
        doubled = [doubled, doubled]
    for contents in (cycle, doubled):
        with pytest.raises(LimitError, match="contain themselves"):
            read(saved(contents))


@both_formats
def test_limits_storages_and_views(is_zip):
    for tensor in (torch.zeros(10_000)[:1], torch.zeros(1).expand(10_000)):
        with pytest.raises(LimitError):
            read(saved(tensor, is_zip), max_bytes=39_999)


@both_formats
def test_refuses_a_cut_file_in_one_line(is_zip):
    data = saved({"a": torch.ones(100)}, is_zip)
    for length in range(20, len(data), 37):
        with pytest.raises(TensorzipError) as error:
            read(data[:length])
        assert "\n" not in str(error.value)
        assert type(error.value) is CorruptDataError


def test_needs_a_safe_torch(monkeypatch):
    data = saved(torch.ones(1))
    monkeypatch.setattr(torch, "__version__", "2.5.1+cpu")
    with pytest.raises(TensorzipError, match="safely"):
        read(data)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(TensorzipError, match="pip install torch"):
        read(data)


@pytest.mark.parametrize("protocol", [2, 4])
def test_locates_storages_with_their_dtypes(protocol):
    tensors = [torch.arange(1, 5).to(getattr(torch, name)) for name in DTYPES * 10]
    data = saved({"0": tensors, "tied": tensors[0][1:]}, pickle_protocol=protocol)
    found = locate(data)
    assert not found.is_complete
    for span, tensor in zip(found.spans, tensors, strict=True):
        assert span.name is None
        assert_same(array_at(data, span), arrays.to_numpy(tensor)[0])


def test_locates_storages_whatever_the_pickle_holds():
    with zipfile.ZipFile(io.BytesIO(saved({"a": torch.ones(3)}))) as archive:
        pickled = archive.read("archive/data.pkl")
    for i in range(len(pickled)):
        for damaged in (pickled[:i], *(pickled[:i] + bytes([b]) + pickled[i + 1 :] for b in b"Q\x93\x96\x8eh\xff")):
            (span,) = locate(zip_of([("a/data.pkl", damaged), ("a/data/0", bytes(12))])).spans
            assert span.nbytes == 12


def test_locates_without_torch(tmp_path):
    (tmp_path / "model").write_bytes(saved(torch.ones(3, dtype=torch.bfloat16)))
    code = """
        import sys
        from tensorzip import dtypes
        from tensorzip.formats import detect
        with open(sys.argv[1], "rb") as file:
            (span,) = detect.locate(file).spans
        print(dtypes.to_text(span.dtype), "torch" in sys.modules)
    """
    assert run_python(code, tmp_path / "model") == "bfloat16 False"

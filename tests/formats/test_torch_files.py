import argparse
import collections
import io
import os
import pickle
import random
import struct
import zipfile

import numpy as np
import pytest
from formats_support import array_at, arrays_of, locate, read, zip_of
from support import assert_same, run_python

import tensorzip as tz
from tensorzip import arrays
from tensorzip.archive.converting import convert
from tensorzip.archive.packing import pack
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
    assert_same(arrays_of(checkpoint)["model.view"], arrays.to_numpy(weight)[0].T[1:])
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
    with pytest.warns(UserWarning, match=r"'b' is a \w+.mkdir"):
        assert values(data) == {"a": [1, 1]}
    assert len(locate(data).spans) == 1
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


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def assert_holds(data, tensors):
    found = arrays_of(read(data))
    assert list(found) == list(tensors)
    for name, tensor in tensors.items():
        assert_same(found[name], arrays.to_numpy(tensor)[0])


def views():
    cube = torch.arange(24.0).reshape(2, 3, 4)
    waves = torch.complex(cube, -cube)
    return {
        "cube": cube,
        "row": cube[1, 1],
        "permuted": cube.permute(2, 0, 1),
        "stepped": cube[:, 1:, ::2],
        "expanded": cube[0, :, :1].expand(2, 3, 5),
        "one": cube[1, 2, 3],
        "none": cube[:, :0],
        "conjugated": waves.conj(),
        "negated": waves.clone().conj().imag,
        "negated integers": torch.arange(3)._neg_view(),
    }


@both_formats
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_reads_views_and_dtypes(is_zip, protocol):
    names = [*DTYPES, "int8", "int16", "int32", "uint32", "uint64", "float64", "complex128", "float4_e2m1fn_x2"]
    names += ["float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
    tensors = {name: (torch.arange(64) % 2).byte().view(getattr(torch, name))[1:] for name in names} | views()
    assert_holds(saved(tensors, is_zip, pickle_protocol=protocol), tensors)


def test_reads_a_zip_that_was_deflated_afterwards():
    assert_holds(zip_of(members_of(saved(views())).items(), zipfile.ZIP_DEFLATED), views())


def test_reads_big_endian_storages():
    tensors = {"floats": torch.arange(4.0), "waves": torch.tensor([1 + 2j, 3j])}
    members = members_of(saved(tensors)) | {"archive/byteorder": b"big"}
    for name in ("archive/data/0", "archive/data/1"):
        members[name] = np.frombuffer(members[name], "u4").byteswap().tobytes()
    assert_holds(zip_of(members.items()), tensors)


def test_reads_tensors_with_attributes_or_a_class_of_their_own():
    tensors = {"plain": torch.ones(2), "parameter": torch.nn.Parameter(torch.ones(1))}
    for tensor in tensors.values():
        tensor.note = "kept by torch"
    assert_holds(saved(tensors), tensors)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_reads_numpy_values(protocol):
    cube = np.arange(24, dtype=">i2").reshape(2, 3, 4)
    given = {"c": cube, "f": cube.T, "k": cube.transpose(1, 0, 2), "text": np.array(["ab"]), "none": np.ones(0)}
    scalars = {"best": np.float32(0.5), "step": np.int64(3), "done": np.True_, "name": np.str_("é")}
    checkpoint = read(saved(given | {"log": scalars}, pickle_protocol=protocol))
    assert {name: array.tolist() for name, array in checkpoint.tensors.items()} == {
        name: array.tolist() for name, array in given.items()
    }
    assert checkpoint.metadata == {"log": {"best": 0.5, "step": 3, "done": True, "name": "é"}}


def test_names_keys_and_reads_containers_as_torch_does():
    one = torch.tensor(1)
    keys = {(1, "a"): one, None: one, 1: one, "1": one, torch.half: one, torch.device("cuda:1"): one, b"k": one}
    others = {
        "size": torch.Size([2, 3]),
        "counts": collections.Counter("aab"),
        "d": collections.defaultdict(int, w=one),
    }
    checkpoint = read(saved(keys | others))
    assert list(checkpoint.tensors) == ["(1, 'a')", "None", "1", "1#2", "torch.float16", "cuda:1", "b'k'", "d.w"]
    assert checkpoint.metadata == {"size": [2, 3], "counts": {"a": 2, "b": 1}}
    assert values(saved({torch.Size([2]): one})) == {"torch.Size([2])": 1}


@both_formats
def test_passes_over_an_object_unless_it_holds_a_tensor(is_zip):
    with pytest.warns(UserWarning, match=r"'args' is a argparse\.Namespace"):
        assert values(saved({"w": torch.ones(1), "args": argparse.Namespace(rate=0.1)}, is_zip)) == {"w": [1]}
    for holder in (argparse.Namespace(deep=[{"w": torch.ones(1)}]), torch.nn.Linear(2, 2)):
        with pytest.raises(TensorzipError, match=f"tensors inside .*{type(holder).__name__}.*state_dict"):
            read(data := saved({"held": holder}, is_zip))
        assert {span.dtype for span in locate(data).spans} == {np.dtype("f4")}


@pytest.mark.parametrize("name", ["whole", "part", "stepped"])
def test_checks_a_storages_crc(name):
    whole = torch.full((100,), 1.5)
    data = saved({"whole": whole, "part": whole[:3], "stepped": whole[::2]}[name])
    with pytest.raises(CorruptDataError, match="CRC"):
        values(data.replace(struct.pack("<f", 1.5) * 100, bytes(400)))


def test_checks_the_pickles_crc():
    with pytest.raises(CorruptDataError, match="CRC"):
        read(saved({"weight": torch.ones(1)}).replace(b"weight", b"height"))


def test_reads_a_file_that_was_saved_without_crcs():
    torch.serialization.set_crc32_options(False)
    try:
        data = saved(views())
    finally:
        torch.serialization.set_crc32_options(True)
    assert_holds(data, views())


def test_refuses_a_view_past_its_storage():
    with pytest.raises(CorruptDataError, match="past its storage"):
        read(zip_of((members_of(saved(torch.ones(3))) | {"archive/data/0": bytes(8)}).items()))


BOMBS = {
    "claimed bytes": b"\x8e" + struct.pack("<Q", 1 << 60),
    "claimed integer": b"\x8b\xff\xff\xff\x7f",
    "deep key": b"})" + b"\x85" * 200_000 + b"Ns.",
    "doubled key": b"})" + b"q\0h\0\x86" * 90 + b"Ns.",
    "many lists": b"]" * 1_100_000 + b".",
    "repeated text": b"X\0\0\1\0" + b"a" * 65536 + b"q\0(" + b"h\0" * 50_000 + b"t.",
}


@pytest.mark.parametrize("name", BOMBS)
def test_refuses_a_pickle_bomb(name):
    with pytest.raises((LimitError, CorruptDataError)):
        read(zip_of([("a/data.pkl", BOMBS[name])]), max_bytes=1000)


def test_a_huge_memo_index_or_colliding_keys_cost_nothing():
    assert read(zip_of([("a/data.pkl", b"K\7r\xff\xff\xff\xff.")])).metadata == {"tensor": 7}
    keys = b"".join(pickle.dumps(n * (2**61 - 1), 2)[2:-1] + b"N" for n in range(30_000))
    assert len(read(zip_of([("a/data.pkl", b"}(" + keys + b"u.")])).metadata) == 30_000


@pytest.mark.filterwarnings("ignore:left out")
@pytest.mark.parametrize("protocol", [2, 5])
def test_a_changed_pickle_is_read_or_refused(protocol):
    contents = [views(), torch.nn.BatchNorm1d(1).state_dict(), np.eye(2), np.int8(1), argparse.Namespace(a={1})]
    members, chance, refused = members_of(saved(contents, pickle_protocol=protocol)), random.Random(0), 0
    for _ in range(400):
        pickled = bytearray(members["archive/data.pkl"])
        pickled[chance.randrange(len(pickled))] = chance.choice([chance.randrange(256), chance.choice(pickled)])
        locate(data := zip_of((members | {"archive/data.pkl": bytes(pickled)}).items()))
        try:
            arrays_of(read(data, max_bytes=1 << 20))
        except TensorzipError:
            refused += 1
    assert 0 < refused < 400


@both_formats
def test_locates_tensors_by_name(is_zip):
    tensors = {name: torch.arange(1, 5).to(getattr(torch, name)) for name in DTYPES}
    flat = torch.arange(20.0)
    tensors |= {"first": flat[2:8].view(2, 3), "second": flat[8:14].view(2, 3).T}
    found = locate(data := saved(tensors | {"tied": tensors["int64"][1:]}, is_zip))
    assert not found.is_complete
    named = {span.name: array_at(data, span) for span in found.spans if span.name}
    tensors["second with axes (1, 0)"] = tensors.pop("second").T
    assert named.keys() == tensors.keys()
    for name, array in named.items():
        assert_same(array, arrays.to_numpy(tensors[name])[0])
    assert [array_at(data, span).tolist() for span in found.spans if not span.name] == [[0, 1], list(range(14, 20))]


@both_formats
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (3, 2, 1, 0), (0, 3, 1, 2)])
def test_a_packed_checkpoint_is_a_small_delta(is_zip, axes):
    weight = torch.randn(64, 3, 3, 64).permute(axes)
    base = saved({"model": {"w": weight}}, is_zip)
    weight[0, 0, 0, 0] += 1
    data = saved({"model": {"w": weight}}, is_zip)
    pack.pack(io.BytesIO(data), packed := io.BytesIO(), base=io.BytesIO(base))
    assert packed.tell() < 3000
    pack.unpack(io.BytesIO(packed.getvalue()), restored := io.BytesIO(), base=io.BytesIO(base))
    assert restored.getvalue() == data


def converted(data, **options):
    convert.convert(io.BytesIO(data), target := io.BytesIO(), "tzip", **options)
    return tz.load(io.BytesIO(target.getvalue()))


def test_module_versions_survive_load_and_convert():
    state = torch.nn.Sequential(torch.nn.BatchNorm1d(2)).state_dict()
    assert tz.load(io.BytesIO(saved(state)))._metadata == converted(saved(state))._metadata == state._metadata
    assert converted(saved({"model": state}))._metadata == {"model": {"version": 1}, "model.0": {"version": 2}}


def with_an_attribute():
    tensor = torch.ones(1)
    tensor.main_grad = torch.ones(1)
    return tensor


UNREADABLE = {
    "quantized": lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
    "sparse": lambda: torch.eye(2).to_sparse_csr(),
    "meta": lambda: torch.nn.Parameter(torch.ones(2, device="meta")),
    "bits8": lambda: torch.ones(2).view(torch.bits8),
    "a storage": lambda: torch.ones(2).untyped_storage(),
    "NumPy array": lambda: np.array([{}]),
    "set": lambda: {torch.ones(1)},
    "attributes": with_an_attribute,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", UNREADABLE)
def test_convert_fails_where_load_warns_of_a_tensor(kind):
    data = saved({"kept": torch.ones(1), "other": UNREADABLE[kind]()})
    with pytest.warns(UserWarning, match=kind):
        assert "kept" in values(data)
    with pytest.raises(TensorzipError, match=f"would leave out tensors.*{kind}"):
        converted(data)
    assert list(converted(data, names=["kept"])) == ["kept"]


@pytest.mark.filterwarnings("ignore:left out")
@both_formats
def test_convert_fails_on_checkpoints_end_to_end(is_zip):
    with pytest.raises(TensorzipError, match=r"end to end|another checkpoint"):
        converted(saved(torch.ones(2), is_zip) + saved(torch.zeros(2), is_zip))


def test_reads_and_locates_without_torch(tmp_path):
    (tmp_path / "model").write_bytes(saved(torch.ones(3, dtype=torch.bfloat16)))
    code = """
        import sys
        import tensorzip as tz
        from tensorzip.formats import detect
        with open(sys.argv[1], "rb") as file:
            (span,) = detect.locate(file).spans
        print(span.name, tz.load(sys.argv[1])["tensor"].dtype, "torch" in sys.modules)
    """
    assert run_python(code, tmp_path / "model") == "tensor bfloat16 False"

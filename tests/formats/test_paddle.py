import gzip
import io
import struct
import tarfile

import numpy as np
import pytest
from caffe_support import field, floats, layer
from command import fail, run, succeed
from support import assert_same

import tensorzip as tz
from tensorzip.errors import CorruptDataError, LimitError
from tensorzip.formats.caffe.layers import Layer, read_layers
from tensorzip.formats.paddle import ParameterConfig, Parameters, from_caffe, from_tensorflow, from_torch

W = floats(2, 3)
VALUES = ("w", struct.pack("<IIQ", 0, 4, 6) + W.tobytes())
# An unknown field, and an order that serializing anew would change.
CONFIG = ("w.protobuf", field(99, b"new") + field(9, 2) + field(9, 3) + field(2, 6) + field(1, b"w"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tar_of(*members):
    """With no end blocks, as Paddle leaves it."""
    data = b""
    for name, contents in members:
        info = tarfile.TarInfo(name)
        info.size = len(contents)
        data += info.tobuf(tarfile.GNU_FORMAT) + contents + bytes(-len(contents) % 512)
    return data


def members_of(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def dims_of(parameters):
    return {name: list(parameters.get_config(name).dims) for name in parameters}


WHOLE = tar_of(VALUES, CONFIG)


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
@pytest.mark.parametrize("end", [0, 1024])
@pytest.mark.parametrize("members", [(VALUES, CONFIG), (CONFIG, VALUES)])
def test_reads_every_layout(wrap, end, members):
    data = wrap(tar_of(*members) + bytes(end))
    assert_same(tz.load(io.BytesIO(data))["w"], W)
    Parameters.from_tar(io.BytesIO(data)).to_tar("out.tar")
    assert members_of("out.tar") == dict(members)


@pytest.mark.parametrize("middle", ["m.tzip", "m.safetensors", "m.tar.gz"])
@pytest.mark.parametrize("values", [VALUES, ("w", struct.pack("<IIQ", 0, 8, 6) + np.arange(6.0).tobytes())], ids="fd")
def test_members_survive_other_formats(middle, values):
    assert run("convert", "-", middle, stdin=tar_of(CONFIG, values)).status == 0
    succeed("convert", middle, "out.tar")
    assert members_of("out.tar") == dict([values, CONFIG])


def test_a_real_archive(shared):
    path = shared / "paddle" / "fit_a_line.tar"
    assert tz.load(path)["___fc_layer_0__.w0"].shape == (13, 1)
    succeed("convert", path, "m.tzip")
    succeed("convert", "m.tzip", "out.tar.gz")
    assert members_of("out.tar.gz") == members_of(path)


def test_parameters():
    parameters = Parameters()
    parameters.add(ParameterConfig(name="w", size=6, dims=[2, 3]))
    parameters.add(ParameterConfig(name="b", size=2), [1, 2])
    assert (parameters.names(), parameters.get_shape("b"), parameters.has_key("x")) == (["w", "b"], (1, 2), False)
    parameters.init_from_tar(io.BytesIO(WHOLE), exclude_params=["w"])
    assert not parameters.get("w").any()
    parameters.init_from_tar(io.BytesIO(WHOLE))
    parameters.serialize("w", file := io.BytesIO())
    assert file.getvalue() == VALUES[1]
    parameters["w"] = np.ones((2, 3), int)
    assert_same(parameters["w"], np.ones((2, 3), "f4"))
    parameters.deserialize("w", io.BytesIO(VALUES[1]))
    assert_same(parameters["w"], W)
    with pytest.raises(ValueError, match=r"shape \(2, 3\), not \(3, 2\)"):
        parameters.set("w", W.T)
    with pytest.raises(ValueError, match="no parameter is named 'x'"):
        parameters.set("x", W)
    with pytest.raises(CorruptDataError, match="'b' has 6 values"):
        parameters.deserialize("b", io.BytesIO(VALUES[1]))


BAD = {
    "'w' is cut short": WHOLE[:540],
    "after member 'w': what follows": WHOLE[:1100],
    "'w.protobuf' is cut short": WHOLE[:1540],
    "cut short at or after member 'w.protobuf'": gzip.compress(WHOLE)[:-4],
    "'w.protobuf' is missing": tar_of(VALUES),
    "'w' is missing": tar_of(CONFIG),
    "'w' appears twice in": tar_of(VALUES, CONFIG, VALUES),
    "'v.protobuf' names it again": tar_of(VALUES, CONFIG, ("v.protobuf", CONFIG[1])),
    "'w' states 6 float32 values, but 28 bytes": tar_of(("w", VALUES[1] + bytes(4)), CONFIG),
    "its config states 5": tar_of(VALUES, ("w.protobuf", field(1, b"w") + field(2, 5))),
    "does not fit its dims": tar_of(VALUES, ("w.protobuf", CONFIG[1] + field(9, 2))),
    "'w.protobuf' is not a ParameterConfig": tar_of(VALUES, ("w.protobuf", field(1, b"w"))),
    "'notes.txt' is not a Paddle parameter": tar_of(("notes.txt", b"Just some text."), ("a.protobuf", b"")),
}


@pytest.mark.parametrize("message", BAD)
def test_damage_is_placed(message):
    with pytest.raises(CorruptDataError, match=message):
        tz.load(io.BytesIO(BAD[message]))


def test_max_bytes():
    assert list(tz.load(io.BytesIO(WHOLE), max_bytes=24)) == ["w"]
    with pytest.raises(LimitError):
        tz.load(io.BytesIO(WHOLE[:530]), max_bytes=23)


def test_plain_tensors():
    tz.save("in.tzip", {"a/b": W.astype("f2"), "c": W.astype(">f4"), "inexact": np.array([0.1]), "../up": W})
    succeed("convert", "in.tzip", "out.TAR.GZ", "--tensor", "a/b", "--tensor", "c")
    assert_same(tz.load("out.TAR.GZ")["a/b"], W.astype("f2").astype("f4"))
    assert_same(tz.load("out.TAR.GZ")["c"], W)
    assert "'inexact' is float64" in fail("convert", "in.tzip", "out.tar", "--tensor", "inexact")
    assert "named '../up'" in fail("convert", "in.tzip", "out.tar", "--tensor", "../up")


@pytest.mark.parametrize("factor", [999.98, 0])
def test_batch_norm_and_scale_compute_the_same(factor):
    x, (mean, variance, gamma, beta) = floats(5, 3), np.abs(floats(4, 3))
    model = layer("bn", "BatchNorm", mean, variance, np.array([factor], "f4")) + layer("s", "Scale", gamma, beta)
    succeed("convert", "-", "out.tar.gz", stdin=model)
    w0, w1, w2, wbias = (tz.load("out.tar.gz")[f"___batch_norm_0__.{s}"] for s in ("w0", "w1", "w2", "wbias"))
    k = factor and 1 / factor
    expected = (x - mean * k) / np.sqrt(variance * k + 1e-5) * gamma + beta
    np.testing.assert_allclose((x - w1) / np.sqrt(w2 + 1e-5) * w0 + wbias, expected, rtol=1e-5)
    assert list(dims_of(Parameters.from_tar("out.tar.gz")).values()) == [[1, 3], [1, 3], [], [1, 3]]


@pytest.mark.parametrize(("stored", "transpose"), [(W, 0), (W.reshape(1, 1, 2, 3), 0), (W.T, 1)])
def test_inner_product_computes_the_same(stored, transpose):
    x, bias = floats(5, 3), floats(2)
    model = layer("ip", "InnerProduct", stored, bias, more=field(117, field(6, transpose)))
    w0, wbias = from_caffe(read_layers(io.BytesIO(model))).values()
    np.testing.assert_allclose(x @ w0 + wbias, x @ W.T + bias, atol=1e-6)


def test_caffe_names():
    conv, norm = [floats(2, 1, 3, 3), floats(2)], [floats(2), floats(2), np.ones(1)]
    layers = [
        Layer("a", "Convolution", conv),
        Layer("b", "Convolution", conv[:1]),
        Layer("n0", "BatchNorm", norm, tops=["x"]),
        Layer("n1", "BatchNorm", norm, tops=["y"]),
        Layer("s0", "Scale", [floats(2)], bottoms=["x"]),
        Layer("relu", "ReLU", bottoms=["y"], tops=["y"]),
        Layer("lone", "Scale", [floats(2)], bottoms=["y"]),
    ]
    with pytest.warns(UserWarning, match="'lone'"):
        dims = dims_of(from_caffe(layers, layer_names={"a": "first"}, parameter_names={"a/0": "filters"}))
    assert {name: dims[name] for name in dims if name[-1] not in "12"} == {
        "filters": [],
        "_first.wbias": [2, 1],
        "___conv_0__.w0": [],
        "___batch_norm_0__.w0": [],
        "_lone.w0": [2],
    }


def test_real_caffe_models(shared):
    succeed("convert", lenet := shared / "caffe" / "lenet_v1_iter_10000.caffemodel", "lenet.tar")
    assert_same(tz.load("lenet.tar")["___fc_layer_0__.w0"], tz.load(lenet)["ip1/0"][0, 0].T.copy())
    status, _, errors = run("convert", mtcnn := shared / "caffe" / "mtcnn_det1.caffemodel", "mtcnn.tar.gz")
    assert (status, ["(PReLU)" in line for line in errors]) == (0, [True] * 3)
    assert_same(tz.load("mtcnn.tar.gz")["_PReLU1.w0"], tz.load(mtcnn)["PReLU1/0"])


def test_tensorflow():
    kernel, rows = floats(3, 5, 2, 4), floats(4, 4)
    variables = {"conv1/bias": floats(4), "conv1/kernel": kernel, "top/W": W, "top/b": floats(3)}
    variables |= zip(["bn/beta:0", "bn/gamma:0", "bn/moving_mean:0", "bn/moving_variance:0"], rows, strict=True)
    variables |= zip(["bn2/g", "bn2/b", "bn2/m", "bn2/v"], rows, strict=True)
    found = from_tensorflow(
        variables, layer_types={"top": "fc"}, layer_names={"bn": "n"}, parameter_names={"top/b": "bias"}
    )
    assert_same(found["___conv_0__.w0"], kernel.transpose(3, 2, 0, 1).reshape(1, -1))
    assert_same(found["___fc_layer_0__.w0"], W)
    assert (found.get_shape("___conv_0__.wbias"), found.get_shape("bias")) == ((4, 1), (1, 3))
    assert_same(np.vstack([found[f"_n.{s}"] for s in ("wbias", "w0", "w1", "w2")]), rows)
    assert_same(np.vstack([found[f"___batch_norm_0__.{s}"] for s in ("w0", "wbias", "w1", "w2")]), rows)
    with pytest.raises(ValueError, match="layer_types"):
        from_tensorflow({"conv1/bn/gamma": rows[0]})


def test_converters_do_not_round_doubles():
    thirds = W.astype("f8") / 3
    for convert in (
        lambda: from_torch([thirds, floats(2)], ["fc"]),
        lambda: from_tensorflow({"fc/w": thirds}),
        lambda: from_caffe([Layer("bn", "BatchNorm", [thirds, thirds, np.ones(1)])]),
    ):
        with pytest.raises(ValueError, match="float32 cannot hold its values"):
            convert()
    assert "'ip/0' is float64" in fail("convert", "-", "out.tar", stdin=layer("ip", "InnerProduct", thirds))


def test_stored_doubles_are_kept_or_refused():
    thirds = W.astype("f8") / 3
    values = struct.pack("<IIQ", 0, 8, 6) + thirds.tobytes()
    data = tar_of(("w", values), CONFIG)
    doubles, singles = Parameters.from_tar(io.BytesIO(data)), Parameters.from_tar(io.BytesIO(WHOLE))
    for load in lambda to: to.init_from_tar(io.BytesIO(data)), lambda to: to.deserialize("w", io.BytesIO(values)):
        doubles["w"] = thirds / 7
        assert_same(doubles["w"], thirds / 7)
        load(doubles)
        assert_same(doubles["w"], thirds)
        with pytest.raises(ValueError, match="float32 cannot hold its values"):
            load(singles)
        assert_same(singles["w"], W)


def test_torch():
    found = from_torch([W.astype("f8"), floats(2)], ["fc"], parameter_names={"_fc.wbias": "b"})
    assert found.names() == ["_fc.w0", "b"]
    assert_same(found["_fc.w0"], W.reshape(1, 6))
    with pytest.raises(ValueError, match="need 2 arrays"):
        from_torch([W], ["fc"])

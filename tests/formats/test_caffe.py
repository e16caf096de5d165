import io
import sys

import numpy as np
import pytest
from caffe_support import blob, field, floats, layer
from support import assert_same, run_python

import tensorzip as tz
from tensorzip.errors import CorruptDataError, LimitError, TensorzipError
from tensorzip.formats import caffe
from tensorzip.formats.containers import protos

W = floats(2, 3)
MODEL = field(1, b"net") + layer("in", "Input") + layer("a/b", "InnerProduct", W, floats(2))


def load(data, **options):
    return tz.load(io.BytesIO(data), **options)


def test_real_models(shared):
    models = {path.stem: tz.load(path) for path in (shared / "caffe").glob("*.caffemodel")}
    assert all(models.values())
    lenet = models["lenet_v1_iter_10000"]
    assert (len(lenet), sum(array.size for array in lenet.values())) == (8, 431_080)
    assert lenet["conv1/0"].shape == (20, 1, 5, 5)


def test_every_encoding_of_a_blob():
    shape = field(7, field(1, 2) + field(1, 3))
    unpacked = [b"\x2d" + value.tobytes() for value in W.flat]
    mixed = field(5, W[0].tobytes()) + unpacked[3] + field(5, W[1, 1:].tobytes())
    legacy = b"".join(map(field, (1, 2, 3, 4), (1, 1, 2, 3))) + blob(W)
    doubles = field(5, bytes(24)) + blob(W.astype("f8"))
    blobs = blob(W) + field(6, bytes(24)), b"".join(unpacked) + shape, mixed + shape, legacy, doubles
    loaded = load(layer("7", "Any", *blobs, more=field(999, b"unknown")))
    for number, expected in enumerate([W, W, W, W.reshape(1, 1, 2, 3), W.astype("f8")]):
        assert_same(loaded[f"7/{number}"], expected)
        assert loaded[f"7/{number}"].flags.writeable


def test_older_layers_and_repeated_names():
    v1 = field(2, field(4, b"ip") + field(5, 14) + field(6, blob(W)))
    v0 = field(2, field(1, field(1, b"old") + field(2, b"conv") + field(50, blob(W))))
    assert list(load(v1 + v1 + v0)) == ["ip/0", "ip#1/0", "old/0"]
    assert_same(load(v0)["old/0"], W)


def test_no_weights():
    assert load(layer("relu", "ReLU")) == {}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (MODEL[:-9], r"cut short: layer 1 \('a/b'\) lacks 9 bytes"),
        (MODEL + b"\xa2", r"after layer 1 \('a/b'\)"),
        (layer("x", "Any", field(5, bytes(5))), r"layer 0 \('x'\) .* damaged"),
        (layer("x", "Any", field(5, bytes(4)) + blob(W)), r"'x/0' has 7 values.*\(2, 3\)"),
        (layer("x", "Any", field(7, field(1, 0) + field(1, 2**62))), "'x/0' has 0 values"),
    ],
    ids=range(5),
)
def test_damage_is_placed(data, message):
    with pytest.raises(CorruptDataError, match=message):
        load(data)


def test_max_bytes():
    assert len(load(MODEL, max_bytes=32)) == 2
    with pytest.raises(LimitError):
        load(MODEL, max_bytes=31)


def test_other_files_are_not_taken_for_models():
    onnx = field(1, 7) + field(2, b"pytorch")
    graph = field(1, field(1, b"x") + field(2, b"Placeholder")) + field(2, field(1, b"f"))
    others = [onnx, graph, field(1, b"name") + field(2, b"value"), b"\n\nSome text.\n" * 40]
    others += map(bytes, np.random.default_rng(0).integers(0, 256, (5000, 512), np.uint8))
    assert not any(map(caffe.matches, others))


def test_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.protobuf", None)
    with pytest.raises(TensorzipError, match="pip install protobuf"):
        protos.build("any", {})


def test_telling_formats_imports_nothing_slow():
    code = "import sys, tensorzip.formats.detect; print({'google.protobuf', 'tarfile'} & set(sys.modules))"
    assert run_python(code) == "set()"

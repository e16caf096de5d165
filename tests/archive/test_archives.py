import gc
import gzip
import io
import json
import os
import struct
import threading

import numpy as np
import pytest
from support import assert_same, noise, run_python, weights

import tensorzip as tz
from tensorzip.archive.verifying import verify

NAMES = ["", "a/b", "../up", " space ", "é∂", "bell\a\n", "=SUM(A1)", "\udcff", "__metadata__"]


def saved(tensors, **options):
    tz.save(file := io.BytesIO(), tensors, **options)
    return file.getvalue()


def assert_all_same(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        assert_same(found[name], array)


@pytest.fixture
def model():
    return {
        "z": weights((1500, 700), "bfloat16"),
        "a": weights((40, 30)).T,
        "scalar": np.array(3.5),
        "empty": np.zeros((0, 3), ">i2"),
        "fp8": weights(5000, "float8_e4m3fn"),
        "records": noise(50, [("x", "f4"), ("y", "u1", 3)]),
        "image": noise((3, 900, 900)) // 64,
    }


@pytest.mark.parametrize("quality", [0, 1, 2])
def test_names_order_and_metadata_are_kept(tmp_path, model, quality):
    tensors = model | {name: np.arange(i) for i, name in enumerate(NAMES)}
    metadata = {"step": 7, "é": [1.5, None, {"deep": True}]}
    tz.save(path := tmp_path / "m.tzip", tensors, quality=quality, metadata=metadata)
    assert_all_same(tz.load(path), tensors)
    with tz.open(str(path)) as archive:
        assert (archive.metadata, len(archive), "z" in archive, "q" in archive) == (metadata, len(tensors), True, False)
        assert_same(archive["image"][1, ::7], model["image"][1, ::7])
    assert list(tmp_path.iterdir()) == [path]


def test_every_way_of_saving_gives_the_same_bytes(model):
    with tz.open(file := io.BytesIO(), "w") as archive:
        for name, array in model.items():
            archive[name] = array
    assert file.getvalue() == saved(model, threads=1) == saved(model, threads=3) == saved(iter(model.items()))
    assert_all_same(tz.load(file), model)  # It stands at its end, as a file just written does.


def test_no_tensors():
    assert tz.load(io.BytesIO(saved({}))) == {}


class CountingFile(io.BytesIO):
    count = 0

    def read(self, size=-1):
        data = super().read(size)
        self.count += len(data)
        return data


def test_a_slice_reads_only_its_chunks():
    big = weights((4000, 1000))
    file = CountingFile(saved({"other": weights(500_000, seed=1), "big": big}))
    assert_same(tz.open(file)["big"][100:200], big[100:200])
    assert file.count < 1 << 20


def test_a_tensor_outlives_the_handle_that_it_came_from(tmp_path, model):
    tz.save(tmp_path / "m", model)
    stored = tz.open(tmp_path / "m")["z"]
    gc.collect()
    assert (stored.shape, stored.dtype) == (model["z"].shape, model["z"].dtype)
    assert_same(np.asarray(stored), model["z"])


def test_a_bare_frame_loads_as_tensor(tmp_path, model):
    (path := tmp_path / "frame").write_bytes(tz.compress(model["z"]))
    assert_all_same(tz.load(path), {"tensor": model["z"]})
    assert_same(tz.open(path)["tensor"][-3:], model["z"][-3:])
    assert tz.info(path) == tz.info(path.read_bytes())


@pytest.mark.parametrize("wrap", [dict, iter])
def test_equal_tensors_are_stored_once_and_load_apart(wrap):
    tied, nearly = weights(600_000), weights(600_000)
    nearly[-1] += 1
    tensors = {"a": tied, "nearly": nearly, "b": tied.copy(), "as_ints": tied.view("i4"), "again": nearly}
    data = saved(wrap(tensors.items()))
    assert len(data) < 100 + len(saved({name: tensors[name] for name in ("a", "nearly", "as_ints")}))
    loaded = tz.load(io.BytesIO(data))
    assert_all_same(loaded, tensors)
    assert not np.shares_memory(loaded["a"], loaded["b"])


def test_a_generator_may_reuse_its_buffer():
    def steps():
        buffer = np.zeros(600_000, "f4")
        for step in range(4):
            buffer[-1] = step % 3
            yield f"step {step}", buffer

    assert [array[-1] for array in tz.load(io.BytesIO(saved(steps()))).values()] == [0, 1, 2, 0]


def test_pipes_and_gzip_files(tmp_path, model):
    read_end, write_end = os.pipe()

    def write():
        with os.fdopen(write_end, "wb", buffering=0) as pipe:
            tz.save(pipe, model)

    (writer := threading.Thread(target=write)).start()
    with os.fdopen(read_end, "rb") as pipe:
        assert_all_same(tz.load(pipe), model)
    writer.join()
    with gzip.open(tmp_path / "m.gz", "wb") as file:
        tz.save(file, {"a": model["a"]})
    with gzip.open(tmp_path / "m.gz") as file:
        assert_all_same(tz.load(file), {"a": model["a"]})


def test_saving_over_a_file_that_is_being_read(tmp_path, model):
    tz.save(path := tmp_path / "m.tzip", model)
    tz.save(path, tz.load(path))
    with tz.open(path) as old:
        tz.save(path, old, quality=0)
        assert_all_same(tz.load(path), model)
        tz.save(path, {"new": np.arange(3)})
        assert_same(old["z"][...], model["z"])


def test_a_failed_or_unfinished_save_leaves_the_old_file(tmp_path, model):
    def failing():
        yield "z", model["z"]
        raise KeyboardInterrupt

    (path := tmp_path / "m.tzip").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        tz.save(path, failing())
    with pytest.raises(TypeError, match="tensor 'bad'"):
        tz.save(path, model | {"bad": np.array([None])})
    with pytest.warns(UserWarning, match="never closed"):
        tz.open(path, "w")["z"] = model["z"]
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])


def test_a_refused_tensor_does_not_spoil_the_archive():
    with tz.open(file := io.BytesIO(), "w", metadata={"a": 1}) as archive:
        archive["x"] = np.arange(3)
        with pytest.raises(ValueError, match="already has a tensor named 'x'"):
            archive["x"] = np.arange(4)
        with pytest.raises(TypeError, match="name must be a str"):
            archive[1] = np.arange(4)
        archive.metadata["b"] = 2
    assert (list(tz.open(file)), tz.open(file).metadata) == (["x"], {"a": 1, "b": 2})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: saved(np.arange(3)), TypeError, "tensors must be a mapping"),
        (lambda: saved([np.arange(3)]), TypeError, "pairs"),
        (lambda: saved({}, metadata={"a": {1: 2}}), TypeError, "key 1"),
        (lambda: saved({}, metadata={"a": object()}), TypeError, "metadata must be JSON"),
        (lambda: saved({"model": {"w": noise(3)}}), TypeError, "flatten"),
        (lambda: tz.decompress(saved({})), tz.CorruptDataError, "is an archive"),
        (lambda: saved({}, quality=3), ValueError, "quality"),
        (lambda: saved({}, base=3), TypeError, "base must be"),
        (lambda: tz.save(io.StringIO(), {}), TypeError, "text mode"),
        (lambda: tz.load(saved({})), TypeError, "file must be a path"),
        (lambda: tz.open(io.BytesIO(), "x"), ValueError, "mode"),
        (lambda: tz.open(io.BytesIO(), quality=1), TypeError, "quality"),
        (lambda: tz.load(io.BytesIO(saved({"a": noise(60), "b": noise(60)})), max_bytes=100), tz.LimitError, "120"),
    ],
)
def test_wrong_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_every_flip_cut_and_addition_is_noticed():
    data = saved({"a": weights(40), "b": np.arange(30), "same": weights(40)}, metadata={"k": "v"})
    flipped = (data[:i] + bytes([data[i] ^ 1 << bit]) + data[i + 1 :] for i in range(len(data)) for bit in range(8))
    for damaged in [*flipped, *(data[:size] for size in range(len(data))), data + b"\0", data + data]:
        with pytest.raises(tz.CorruptDataError):
            tz.load(io.BytesIO(damaged))


def test_damage_is_named_and_spares_the_other_tensors(model):
    data = bytearray(saved(model))
    data[1000] ^= 4
    assert list(verify(io.BytesIO(data)).faults) == ["z"]
    with pytest.raises(tz.CorruptDataError, match="tensor 'z': chunk 0"):
        tz.load(io.BytesIO(data))
    archive = tz.open(io.BytesIO(data))
    assert_same(archive["a"][...], model["a"])
    assert_same(archive["z"][-1], model["z"][-1])


@pytest.mark.parametrize(
    "change",
    [{"frames": [[[1, -1]]]}, {"frames": []}, {"tensors": [["a", 5, False]]}, {"file": [True]}, {"metadata": 3}],
)
def test_a_forged_index_is_refused(change):
    data = saved({"a": np.arange(9)})
    (start,) = struct.unpack("<Q", data[-12:-4])
    fields = json.loads(tz.decompress(data[start:-12]).tobytes()) | change
    with pytest.raises(tz.CorruptDataError, match="index"):
        tz.load(io.BytesIO(data[:start] + tz.compress(json.dumps(fields).encode()) + data[-12:]))


def test_a_generator_is_written_in_little_memory(tmp_path):
    code = """
        import sys, tracemalloc
        import tensorzip as tz
        from support import weights

        tz.save(sys.argv[1], {"warm": weights(2_000_000)})
        tracemalloc.start()
        tz.save(sys.argv[1], ((str(i), weights(1_000_000, seed=i)) for i in range(40)), threads=2)
        print(tracemalloc.get_traced_memory()[1])
    """
    assert int(run_python(code, tmp_path / "m.tzip")) < 40e6  # Of 160 MB.


def test_torch_in_and_out():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(30, 20).bfloat16()
    data = saved(layer.state_dict())
    loaded = tz.load(io.BytesIO(data), framework="torch")
    assert all(torch.equal(loaded[name], tensor) for name, tensor in layer.state_dict().items())
    assert torch.equal(tz.open(io.BytesIO(data), framework="torch")["weight"][3:5], layer.weight[3:5])

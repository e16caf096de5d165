"""The folder of a distributed checkpoint, wherever a checkpoint is read."""

import io
import itertools
import pickle
import shutil
import subprocess
import sys
import tracemalloc
import uuid
from pathlib import Path

import fsspec
import numpy as np
import pytest
from command import fail, run, succeed
from servers import s3_server, web_server

import tensorzip as tz
from tensorzip.common import lazy
from tensorzip.io.remote import file as remote
from tensorzip.io.remote import transfers, uploads

dcp = pytest.importorskip("torch.distributed.checkpoint")
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

import torch  # noqa: E402
from simulated_ranks import load_part, save_sharded  # noqa: E402

from tensorzip.integrations.torch_distributed import StorageReader, StorageWriter  # noqa: E402

WEIGHT = torch.arange(70.0).reshape(7, 10)
TENSORS = {"rows": WEIGHT, "columns": WEIGHT.bfloat16(), "short": torch.ones(1), "none": torch.ones(0, 3)}
AXES = {"rows": 0, "columns": 1, "short": 0, "none": 1}
NOTE = "only tensors were kept, not the state's tree and its plain values"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(transfers, "_PAUSES", (0, 0, 0, 0))


@pytest.fixture
def bucket():
    yield (url := f"memory://{uuid.uuid4().hex}")
    fsspec.filesystem("memory").rm(url, recursive=True)


@pytest.fixture(params=["local", "url", "packed"])
def saved(request):
    """With the files of a later save that did not finish."""
    place = f"{request.getfixturevalue('bucket')}/step" if request.param == "url" else "step"
    save_sharded(StorageWriter(place), TENSORS, AXES, 3)
    save_sharded(StorageWriter(place), {"rows": -WEIGHT, "stale": WEIGHT}, {"rows": 0, "stale": 0}, 2, finish=False)
    return str(tz.compress_file(place)) if request.param == "packed" else place


def assert_same(found, expected=TENSORS):
    assert list(found) == list(expected)
    for name, tensor in expected.items():
        assert found[name].dtype == tensor.dtype and torch.equal(found[name][...], tensor)


def noise(*shape):
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


def test_it_loads_opens_and_converts(saved):
    assert_same(tz.load(saved, framework="torch"))
    with tz.open(saved, framework="torch") as archive:
        assert_same(archive)
        assert torch.equal(archive["rows"].decompress(out=torch.empty(7, 10)), WEIGHT)
        assert archive["rows"].compressed_nbytes == tz.info(saved)["tensors"]["rows"]["compressed_nbytes"]
        with pickle.loads(pickle.dumps(archive)) as again:
            assert_same(again)
        tz.save("saved.tzip", archive)
    for name in "out.safetensors", "out.tzip":
        succeed("convert", saved, name)
    for name in "saved.tzip", "out.safetensors", "out.tzip":
        assert_same(tz.load(name, framework="torch"))
    assert {name: each["shape"] for name, each in tz.info(saved)["tensors"].items()} == {
        name: tensor.shape for name, tensor in TENSORS.items()
    }
    assert b"bfloat16" in succeed("info", saved)
    with pytest.raises(tz.LimitError):
        tz.load(saved, max_bytes=300)


def test_it_is_a_base(saved):
    delta = f"{saved}-delta.tzip"
    tz.save(delta, TENSORS, base=saved)
    assert tz.info(delta)["tensors"]["columns"]["base"] == "columns"
    assert_same(tz.load(delta, framework="torch"))


@pytest.mark.parametrize("is_url", [False, True])
def test_saving_over_a_base_makes_its_deltas_stand_alone(is_url, request):
    parent = request.getfixturevalue("bucket") if is_url else "."
    save_sharded(StorageWriter(f"{parent}/step"), TENSORS, AXES, 2)
    tz.save(f"{parent}/delta.tzip", TENSORS, base=f"{parent}/step")
    dcp.save({"rows": -WEIGHT}, storage_writer=StorageWriter(f"{parent}/step/"))
    assert_same(tz.load(f"{parent}/delta.tzip", framework="torch"))


def test_any_index_of_a_sharded_tensor():
    save_sharded(StorageWriter("step"), {"rows": WEIGHT, "columns": WEIGHT}, AXES, 3)
    cuts = 0, -1, slice(None), slice(2, 6), slice(None, None, -3), slice(5, 2), slice(1, 99, 4), [4, 1]
    others = ..., (), 3, (..., 2), (1, ..., 2), (None, 2), WEIGHT.numpy() > 30, np.int64(2)
    with tz.open("step") as archive:
        for tensor, index in itertools.product(archive.values(), (*itertools.product(cuts, cuts), *others)):
            np.testing.assert_array_equal(tensor[index], WEIGHT.numpy()[index], strict=True)
        with pytest.raises(IndexError):
            archive["rows"][7]


def test_plain_values_come_back_as_a_state_or_get_a_note():
    pair = WEIGHT[0], np.arange(3)
    state = {"model": {"a.b": WEIGHT}, "step": 5, "layers": [WEIGHT[1], {"lr": 0.5}], "pair": pair}
    dcp.save(state | {"log": io.BytesIO(b"abc")}, storage_writer=StorageWriter("step"))
    Path("step/notes.txt").write_text("mine")
    status, _, errors = run("convert", "step", "out.safetensors")
    assert status == 0 and len(errors) == 2 and "notes.txt" in errors[0] and NOTE in errors[1]
    assert sorted(tz.load("out.safetensors")) == ["layers.0", "model.a.b", "pair.0", "pair.1"]
    assert run("convert", "step", "out.tzip").status == 0
    for found in tz.load_state("step"), tz.load_state("out.tzip"):
        assert found.pop("log").getvalue() == b"abc" and type(found["pair"]) is tuple
        torch.testing.assert_close(found, state, rtol=0, atol=0)


def test_an_export_into_the_folder_is_not_taken_for_the_checkpoint():
    save_sharded(StorageWriter("step"), TENSORS, AXES, 2)
    succeed("convert", "step", "step/model.safetensors")
    dcp.save({"rows": -WEIGHT}, storage_writer=StorageWriter("step"))
    with pytest.warns(UserWarning, match="model.safetensors"):
        assert_same(tz.load("step", framework="torch"), {"rows": -WEIGHT})
    assert_same(tz.load(tz.compress_file("step"), framework="torch"), {"rows": -WEIGHT})


def test_a_folder_that_is_not_whole_is_refused():
    save_sharded(StorageWriter("new"), TENSORS, AXES, 2, finish=False)
    assert "no save by" in fail("convert", "new", "out.safetensors")
    with pytest.raises(tz.TensorzipError, match="no save by"):
        tz.load("new")
    save_sharded(StorageWriter("step"), TENSORS, AXES, 2)
    first, second = sorted(Path("step").glob("*.tzip"))
    shutil.copy(first, second)
    assert "does not hold" in fail("convert", "step", "out.safetensors")
    second.unlink()
    assert f"lacks {second.name}" in fail("convert", "step", "out.safetensors")
    (path := Path("step/metadata.json")).write_text(path.read_text().replace("10", "11"))
    with pytest.raises(tz.CorruptDataError, match="checksum"):
        tz.load("step")


def test_it_converts_without_torch():
    save_sharded(StorageWriter("step"), TENSORS, AXES, 2)
    code = "import sys; sys.modules['torch'] = None; from tensorzip.cli import main; sys.exit(main(sys.argv[1:]))"
    subprocess.run([sys.executable, "-c", code, "convert", "step", "out.safetensors"], check=True, timeout=120)
    assert_same(tz.load("out.safetensors", framework="torch"))


@pytest.mark.parametrize("output", ["out.safetensors", "out.tzip"])
def test_it_converts_in_flat_memory(output, monkeypatch):
    monkeypatch.setattr(lazy, "_PIECE_BYTES", 1 << 20)
    tensors = {"columns": noise(1 << 14, 1 << 12)}
    save_sharded(StorageWriter("step", 0), tensors, AXES, 2)
    tracemalloc.start()
    try:
        succeed("convert", "step", output, "--threads", 1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < tensors["columns"].nbytes * 0.75
    assert_same(tz.load(output, framework="torch"), tensors)


def test_only_what_is_needed_is_fetched(bucket, monkeypatch):
    tensor, fetched, keep = noise(1 << 12, 1 << 12), [], remote.RemoteFile._keep
    save_sharded(StorageWriter(f"{bucket}/step", 0), {"rows": tensor}, AXES, 2)
    monkeypatch.setattr(remote.RemoteFile, "_keep", lambda file, p: (fetched.append(len(p.data)), keep(file, p)))
    assert torch.equal(load_part(StorageReader(f"{bucket}/step"), "rows", (10, 0), (20, 1 << 12)), tensor[10:30])
    assert 0 < sum(fetched) < tensor.nbytes / 4
    fetched.clear()
    with tz.open(f"{bucket}/step", framework="torch") as archive:
        assert torch.equal(archive["rows"][10:30], tensor[10:30])
    assert 0 < sum(fetched) < tensor.nbytes / 4


@pytest.mark.parametrize("failing", ["tensors-", "metadata.json"])
def test_a_failed_upload_leaves_the_old_checkpoint(bucket, failing, monkeypatch):
    def upload(local, url, works=uploads.upload):
        if url.name.startswith(failing):
            raise OSError("the store is full")
        works(local, url)

    dcp.save({"w": WEIGHT, "step": 1}, storage_writer=(writer := StorageWriter(f"{bucket}/step")))
    with monkeypatch.context() as patch, pytest.raises(dcp.CheckpointException, match="is full"):
        patch.setattr(uploads, "upload", upload)
        dcp.save({"w": -WEIGHT, "step": 2}, storage_writer=writer)
    dcp.load(state := {"w": torch.empty(7, 10), "step": 0}, storage_reader=StorageReader(f"{bucket}/step"))
    assert state["step"] == 1 and torch.equal(state["w"], WEIGHT)
    dcp.save({"w": -WEIGHT, "step": 3}, storage_writer=writer)
    assert len(fsspec.filesystem("memory").ls(f"{bucket}/step")) == 3


def test_a_bucket_with_storage_options():
    with s3_server() as options:
        url, writer = "s3://models/run/step", StorageWriter("unused", storage_options=options)
        with pytest.raises(FileNotFoundError, match="no save by"):
            StorageReader(url, storage_options=options).read_metadata()
        for step in 1, 2:
            dcp.save({"w": WEIGHT * step, "step": step}, storage_writer=writer, checkpoint_id=url)
        state = {"w": torch.empty(7, 10), "step": 0}
        dcp.load(state, storage_reader=StorageReader(url, storage_options=options))
        assert state["step"] == 2 and torch.equal(state["w"], WEIGHT * 2)
        assert_same(tz.load(url, framework="torch", storage_options=options), {"w": WEIGHT * 2})
        assert len(fsspec.filesystem("s3", **options).ls(url, refresh=True)) == 3


def test_ranks_load_from_a_web_server():
    save_sharded(StorageWriter("step"), TENSORS, AXES, 2)
    with web_server() as server:
        server.files |= {path.as_posix(): path.read_bytes() for path in Path("step").iterdir()}
        assert torch.equal(load_part(StorageReader(f"{server.url}/step"), "rows", (2, 0), (4, 10)), WEIGHT[2:6])

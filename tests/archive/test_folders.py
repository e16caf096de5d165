"""`compress_file` and `decompress_file`, and folders through them and through the commands."""

import io
import json
import os
import pickle
import resource
import struct
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support import noise, weights

import tensorzip as tz
from tensorzip.archive import verifying
from tensorzip.archive.reading import folder_tensors
from tensorzip.cli import main

A, B = weights((300, 400)), noise((50, 60), "i2")


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model/sub/empty").mkdir(parents=True)
    safetensors.numpy.save_file({"a": A, "shared": B}, "model/one.safetensors")
    safetensors.numpy.save_file({"b": B + 1, "shared": B + 2}, "model/sub/two.safetensors")
    Path("model/config.json").write_text('{"layers": 2}')
    Path("model/.nothing").touch(0o600)
    for name in b"caf\xe9", b"back\\slash", b"line\nbreak", "重み *".encode(), b"-", b"...":
        Path("model", os.fsdecode(name)).write_bytes(name)
    Path("model/sub").chmod(0o750)
    os.utime("model/config.json", ns=(0, 1_234_567_891_234))


def tree(folder):
    return {
        path.relative_to(folder): (path.is_file() and path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns)
        for path in [Path(folder), *Path(folder).rglob("*")]
    }


def assert_same(found, wanted):
    assert found.keys() == wanted.keys()
    assert all(np.array_equal(found[name], wanted[name]) for name in wanted)


def test_a_file():
    original = Path("model/one.safetensors")
    assert tz.compress_file(original) == Path("model/one.safetensors.tzip")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        tz.decompress_file("model/one.safetensors.tzip")
    with pytest.raises(tz.TensorzipError, match="is an input"):
        tz.compress_file(original, original, overwrite=True)
    assert tz.decompress_file("model/one.safetensors.tzip", "out").read_bytes() == original.read_bytes()


def test_the_commands_give_back_the_tree():
    before = tree("model")
    assert main(["compress", "model/"]) == 0
    Path("model").rename("old")
    assert main(["decompress", "model.tzip"]) == 0
    assert tree("model") == before
    assert main(["verify", "model.tzip"]) == main(["info", "model.tzip"]) == 0
    assert main(["decompress", "model.tzip"]) == main(["decompress", "-c", "model.tzip"]) == 1
    assert Path("model.tzip").stat().st_mode & 0o777 == 0o600  # One of its files is private.


def test_the_current_folder_and_an_empty_one(monkeypatch):
    monkeypatch.chdir("model/sub/empty")
    archive = tz.compress_file(".")
    assert archive == Path("../empty.tzip").resolve()
    assert tree(tz.decompress_file(archive, "../again")) == tree(".")


def test_tensors_have_the_same_names_packed_or_not():
    wanted = {"a": A, "b": B + 1, "one.safetensors/shared": B, "sub/two.safetensors/shared": B + 2}
    for path in "model", tz.compress_file("model"):
        assert_same(tz.load(path), wanted)
        with tz.open(path) as archive, pickle.loads(pickle.dumps(archive)) as again:
            assert np.array_equal(again["a"][7:9], A[7:9])
    assert tz.info("model.tzip")["files"]["config.json"] == 13


def test_a_prefixed_name_that_another_tensor_has():
    names = folder_tensors.names_in_folder({"x": ["w"], "y": ["w", "x/w"]})
    assert names == {("x", "w"): "x/w", ("y", "w"): "y/w", ("y", "x/w"): "y/x/w"}


def test_torch_files_and_deflated_arrays():
    torch = pytest.importorskip("torch")
    tied = torch.from_numpy(weights((700, 900)))
    torch.save({"in": tied, "out": tied, "turned": tied.T}, "model/sub/weights.bin")
    torch.save(Path("arguments"), "model/training_args.bin")
    np.savez_compressed("model/more.npz", deflated=B)
    found = tz.load(tz.compress_file("model"))
    assert_same(found, tz.load("model"))
    assert np.array_equal(found["turned"], tied.T) and np.array_equal(found["deflated"], B)
    assert tree(tz.decompress_file("model.tzip", "out")) == tree("model")


def test_a_damaged_file_in_the_folder_is_kept_and_named():
    Path("model/cut.safetensors").write_bytes(Path("model/one.safetensors").read_bytes()[:40])
    assert tree(tz.decompress_file(tz.compress_file("model"), "out")) == tree("model")
    with pytest.warns(UserWarning, match="'cut.safetensors' are left out"):
        assert "a" in tz.load("model.tzip")


def test_repeats_are_stored_once_and_links_that_lead_out_become_files():
    Path("blob").write_bytes(noise(200_000).tobytes())
    Path("model/first").symlink_to("../blob")
    size = tz.compress_file("model").stat().st_size
    Path("model/sub/second").write_bytes(Path("blob").read_bytes())
    Path("model/again.safetensors").symlink_to("one.safetensors")
    assert tz.compress_file("model", overwrite=True).stat().st_size < size + 500
    assert tree(tz.decompress_file("model.tzip", "out")) == tree("model")
    assert [path.name for path in Path("out").rglob("*") if path.is_symlink()] == ["again.safetensors"]


def test_what_is_not_stored_is_named():
    Path("model/loop").symlink_to("..")
    os.mkfifo("model/pipe")
    with pytest.warns(UserWarning) as caught:
        tz.compress_file("model")
    assert sorted(str(each.message).split()[-1] for each in caught) == ["model/loop", "model/pipe"]


@pytest.mark.parametrize("kind", ["folder", "archive", "file", "mapping"])
def test_a_delta(kind):
    old = tz.decompress_file(tz.compress_file("model", "old.tzip"))
    base = {"folder": old, "archive": "old.tzip", "file": old / "one.safetensors", "mapping": tz.load(old)}[kind]
    safetensors.numpy.save_file({"a": np.where(A.max() * 0.9 < A, 0, A), "shared": B}, "model/one.safetensors")
    assert tz.compress_file("model", base=base).stat().st_size < Path("old.tzip").stat().st_size / 8
    for same in [base, None] if kind == "file" else [base, old, "old.tzip"]:
        assert (
            tree(tz.decompress_file("model.tzip", "out", base=same, overwrite=True))[Path("one.safetensors")]
            == (tree("model")[Path("one.safetensors")])
        )
    with pytest.raises(tz.TensorzipError, match="is an input"):
        tz.compress_file("model", old / "one.safetensors" if kind != "archive" else base, base=base, overwrite=True)


def test_a_folder_is_no_delta_of_itself():
    with pytest.warns(UserWarning, match="stored whole"):
        assert tz.info(tz.compress_file("model", base="model/one.safetensors"))["base"] is None


def test_overwriting_keeps_other_files_and_follows_no_link():
    tz.compress_file("model")
    Path("out/sub").mkdir(parents=True)
    Path("out/sub/mine").write_text("mine")
    Path("outside").write_text("outside")
    Path("out/config.json").symlink_to("../outside")
    tz.decompress_file("model.tzip", "out", overwrite=True)
    assert Path("out/sub/mine").read_text() == "mine" and Path("outside").read_text() == "outside"
    assert tree("out").keys() - tree("model").keys() == {Path("sub/mine")}
    assert Path("out/config.json").read_text() == '{"layers": 2}'


@pytest.mark.parametrize(
    "block",
    [
        lambda: Path("out/sub").symlink_to("../model/sub/empty"),
        lambda: Path("out/sub").write_text("a file"),
        lambda: Path("out/config.json/deep").mkdir(parents=True),
        lambda: Path("out/config.json").hardlink_to("model.tzip"),
    ],
)
def test_what_is_in_the_way_stays(block):
    tz.compress_file("model")
    Path("out").mkdir()
    block()
    before = tree(".")
    with pytest.raises(tz.TensorzipError, match=r"never|nothing is written"):
        tz.decompress_file("model.tzip", "out", overwrite=True)
    assert tree(".") == before


@pytest.mark.parametrize("name", ["../x", "/x", "sub/../../x", "..", ".", "", "a\0", "config.json/x", "sub", "\ud800"])
def test_a_name_outside_the_folder_is_refused(name):
    data = tz.compress_file("model").read_bytes()
    (end,) = struct.unpack("<Q", data[-12:-4])
    index = json.loads(tz.decompress(data[end:-12]).tobytes())
    index["folder"].append([name, 0o644, 0, [0], False])
    Path("model.tzip").write_bytes(data[:end] + tz.compress(json.dumps(index).encode()) + data[-12:])
    with pytest.raises(tz.CorruptDataError):
        tz.decompress_file("model.tzip", "out")
    assert sorted(map(str, Path().iterdir())) == ["model", "model.tzip"]


def test_damage_leaves_no_folder():
    data = bytearray(tz.compress_file("model").read_bytes())
    data[len(data) // 2] ^= 1
    Path("model.tzip").write_bytes(data)
    with pytest.raises(tz.CorruptDataError, match=r"one\.safetensors"):
        tz.decompress_file("model.tzip", "out")
    assert sorted(map(str, Path().iterdir())) == ["model", "model.tzip"]
    assert list(verifying.verify(io.BytesIO(data)).faults) == ["a"]


def test_more_files_than_can_be_open():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = max(int(path.name) for path in Path("/dev/fd").iterdir()) + 40
    for number in range(most + 20):
        np.save(f"model/{number}.npy", np.arange(2000) + number)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, limits[1]))
    try:
        assert_same(tz.load(tz.compress_file("model")), tz.load("model"))
        tz.decompress_file("model.tzip", "out")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert tree("out") == tree("model")

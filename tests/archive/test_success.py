"""A call that succeeds has done its job, and says what it could not keep."""

import gzip
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from command import fail, run, succeed
from PIL import Image
from safetensors.numpy import save_file
from support import assert_same, noise, weights

import tensorzip as tz

W = weights((40, 50))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def write(kind, path):
    with Path(path).open("wb") as file:
        if kind == "safetensors":
            save_file({"w": W}, path)
        elif kind.endswith("torch"):
            torch = pytest.importorskip("torch")
            torch.save({"w": torch.from_numpy(W)}, file, _use_new_zipfile_serialization=kind == "torch")
        else:
            np.save(file, W) if kind == "npy" else getattr(np, kind)(file, w=W)
    return Path(path).read_bytes()


@pytest.mark.parametrize("name", ["a.safetensors", "a.NPY", "a.npz", "memory://a.npz"])
def test_no_archive_takes_another_formats_name(name):
    writers = [lambda: tz.save(name, {"w": W}), lambda: tz.save_state(name, [W]), lambda: tz.open(name, "w")]
    if "://" not in name:
        writers += [lambda: tz.open(name, "a"), lambda: tz.compress_file("in", name)]
    for writer in writers:
        with pytest.raises(ValueError, match="end the name in"):
            writer()
    assert "end the name in" in fail("compress", "in", "-o", name, status=2)
    assert "end the name in" in fail("convert", "in", name, "--to", "tzip", status=2)
    assert list(Path().iterdir()) == [Path("in")]


def test_an_archive_that_has_such_a_name_still_loads():
    tz.save("a.tzip", {"w": W})
    assert_same(tz.load(Path("a.tzip").rename("a.npy"))["w"], W)


def test_convert_writes_no_empty_output():
    Path("in/notes.txt").write_text("words")
    tz.save("none.tzip", {}, metadata={"a": 1})
    np.savez("none.npz")
    for source in "in", tz.compress_file("in"), "none.tzip", "none.npz":
        for output in "out.tzip", "out.safetensors":
            fail("convert", source, output)
    with pytest.raises(tz.TensorzipError, match="decompress"):
        tz.load("in.tzip")


@pytest.mark.parametrize("kind", ["safetensors", "torch"])
def test_a_model_gives_its_weights_and_not_its_banner(kind):
    data = write(kind, "in/data")
    Image.fromarray(noise((200, 200))).save("in/banner.png")
    status, _, [note] = run("convert", "in", "out.npz")
    assert (status, "'banner.png'" in note, list(tz.load("out.npz"))) == (0, True, ["w"])
    assert_same(tz.load("out.npz")["w"], W)
    succeed("convert", "in", "banner.npy", "--tensor", "banner.png")
    Path("in/data").write_bytes(data[:-99])
    with pytest.warns(UserWarning, match="cut short"):
        assert tz.load("in") == {}
    assert run("convert", "in", "cut.npz").status == 1


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a", b"GGUF\3"),
        ("tf_model.h5", b"\x89HDF\r\n"),
        ("pytorch_model.bin", b"version https://git-lfs.github.com\na"),
    ],
)
def test_weights_that_are_not_read_are_not_replaced_by_a_banner(name, data):
    Path("in", name).write_bytes(data)
    Image.new("L", (4, 4)).save("in/banner.png")
    assert name in fail("convert", "in", "out.npz")


@pytest.mark.parametrize("output", ["out.tzip", "out.npz"])
def test_arrays_among_images_are_kept(output):
    np.savez("in/labels.npz", labels=W)
    Image.new("L", (4, 4)).save("in/a.png")
    assert run("convert", "in", output).status == 0
    assert list(tz.load(output)) == ["a.png", "labels"]
    assert_same(tz.load(output)["labels"], W)


def test_convert_says_that_a_stored_palette_is_lost():
    tz.save("a.tzip", {"mask": Image.new("P", (4, 4), (1, 2, 3)), "plain": Image.new("RGB", (4, 4))})
    [note] = run("convert", "a.tzip", "a.npz").errors
    assert note.endswith("of 'mask'")


@pytest.mark.parametrize("kind", ["safetensors", "npy", "savez", "savez_compressed", "torch", "old torch"])
@pytest.mark.parametrize("length", [60, 1500, -1])
def test_a_cut_input_is_pointed_out(kind, length):
    data = write(kind, "in/a")[:length]
    Path("in/a").write_bytes(data)
    status, _, [note] = run("compress", "-", stdin=data)
    assert (status, "cut short" in note) == (0, True)
    for source in "in", "in/a":
        with pytest.warns(UserWarning, match="in/a is stored as it is.*cut short"):
            packed = tz.compress_file(source)
        result = run("verify", packed)
        assert (result.status, b"cut short" in result.out) == (1, True)
    assert succeed("decompress", packed, "-c") == data


def test_verify_follows_an_archive_inside_an_archive():
    tz.save("base.tzip", {"w": W})
    tz.save("delta.tzip", {"w": W}, base="base.tzip")
    succeed("verify", packed := tz.compress_file("delta.tzip"))
    Path("base.tzip").unlink()
    assert "'base.tzip', which is missing" in fail("verify", packed)


@pytest.mark.parametrize(
    ("data", "why"),
    [(gzip.compress(W.tobytes() * 2), "gzip file, which is"), (b"abc", "too little"), (noise(9999).tobytes(), "noise")],
    ids=["gzip", "tiny", "noise"],
)
def test_compress_says_why_nothing_was_saved(data, why):
    status, out, [note] = run("compress", stdin=data, with_sizes=True)
    assert (status, why in note, f"({len(out):,} bytes for {len(data):,})" in note) == (0, True, True)
    assert run("compress", stdin=bytes(9999), with_sizes=True).errors == []


def test_convert_says_why_an_archive_grew():
    Image.fromarray(noise((200, 200, 3))).save("a.jpg", quality=30)
    [note] = run("convert", "a.jpg", "a.tzip", with_sizes=True).errors
    assert f"({Path('a.tzip').stat().st_size:,} bytes for" in note


@pytest.mark.parametrize("kind", ["tzip", "npz", "folder", "packed"])
def test_max_bytes_bounds_every_base(kind):
    large = np.zeros(1 << 20, "f4")
    large[:1000] = weights(1000)
    np.savez_compressed("in/base.npz", w=large)
    tz.save("base.tzip", {"w": large}, chunks=(-1,))
    base = {"tzip": "base.tzip", "npz": "in/base.npz", "folder": "in"}.get(kind) or tz.compress_file("in/base.npz")
    tz.save("first.tzip", {"w": large[:1000]}, base=base)
    tz.save("second.tzip", {"w": large[:1000]}, base="first.tzip")
    for file, given in ("first.tzip", None), ("first.tzip", base), ("second.tzip", None):
        with pytest.raises(tz.LimitError):
            tz.load(file, base=given, max_bytes=10_000)
        assert_same(tz.load(file, base=given, max_bytes=large.nbytes)["w"], large[:1000])
    assert "over the limit" in fail("convert", "second.tzip", "out.npz", "--max-bytes", 10_000)


def test_max_bytes_bounds_all_that_is_restored():
    Path("in/a").write_bytes(bytes(1000))
    shutil.copy("in/a", "in/b")
    for source, size in ("in", 2000), ("in/a", 1000):
        packed = tz.compress_file(source)
        with pytest.raises(tz.LimitError):
            tz.decompress_file(packed, "out", max_bytes=size - 1)
        assert "over the limit" in fail("decompress", packed, "-o", "out", "--max-bytes", size - 1)
        assert not Path("out").exists()
        tz.decompress_file(packed, f"out{size}", max_bytes=size)


def test_max_bytes_bounds_all_that_is_converted():
    for name in "ab":
        Image.new("L", (10, 10)).save(f"in/{name}.png")
    save_file({"a": noise(100), "b": noise(100)}, "plain")
    for source, size in ("in", 200), ("in/a.png", 100), ("plain", 200):
        assert "over the limit" in fail("convert", source, "out.npz", "-f", "--max-bytes", size - 1)
        succeed("convert", source, "out.npz", "-f", "--max-bytes", size)


def test_numpy_values_are_metadata():
    given = {
        "numbers": [np.float32(0.1), np.uint64(2**64 - 1), np.bool_(True), np.longdouble(0.5), np.array(3)],
        "nested": {"grid": np.eye(2, dtype="f2"), "text": np.array([b"a", b"bc"])},
        "times": (np.array([1], "M8[ns]"), np.timedelta64(5, "ns")),
        "record": np.array([(1, 0.5)], "i1,f4"),
    }
    tz.save(file := io.BytesIO(), {}, metadata=given)
    assert tz.info(file)["metadata"] == {
        "numbers": [13421773 / 2**27, 2**64 - 1, True, 0.5, 3],
        "nested": {"grid": [[1, 0], [0, 1]], "text": ["a", "bc"]},
        "times": [["1970-01-01T00:00:00.000000001"], "5 nanoseconds"],
        "record": [{"f0": 1, "f1": 0.5}],
    }
    for value in np.complex64(1j), np.bytes_(b"\xff"):
        with pytest.raises(TypeError, match=r"metadata\['a'\]\['b'\]"):
            tz.save(io.BytesIO(), {}, metadata={"a": {"b": [value]}})


def test_an_open_archive_is_saved_with_its_metadata():
    tz.save("a.tzip", {"w": W}, metadata={"step": 3})
    with tz.open("a.tzip") as archive:
        tz.save("b.tzip", archive)
    assert tz.info("b.tzip")["metadata"] == {"step": 3}

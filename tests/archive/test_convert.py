import io
import json
import os
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from command import fail, run, succeed
from PIL import ExifTags, Image, PngImagePlugin
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import assert_same, noise, weights

import tensorzip as tz
from tensorzip.archive.converting import convert
from tensorzip.pictures.reading import image_files

TENSORS = {"../a b/é": weights((30, 40)), "=step\n": np.array(7), "none": noise((0, 3))}


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tz.save("model.tzip", TENSORS)


@pytest.fixture
def photos():
    pixels = {"B.PNG": noise((5, 7, 3)), "deep": noise((4, 3, 4), "u2"), "pets/a cat.jpg": noise((6, 2))}
    Path("photos/pets").mkdir(parents=True)
    for name, image in pixels.items():
        Path("photos", name).write_bytes(imagecodecs.png_encode(image))
    return pixels


def assert_all_same(found, expected):
    assert sorted(found) == sorted(expected)
    for name, tensor in expected.items():
        assert_same(found[name], tensor)


def test_a_chain_of_formats_keeps_names_and_bits():
    succeed("convert", "model.tzip", "b.SafeTensors")
    assert_all_same(load_file("b.SafeTensors"), TENSORS)
    succeed("convert", "b.SafeTensors", "c.npz")
    with np.load("c.npz") as found:
        assert_all_same(found, TENSORS)
    succeed("convert", "c.npz", "d.tzip", "--quality", "0", "-T", "2")
    assert_all_same(tz.load("d.tzip"), TENSORS)


def test_bfloat16_survives():
    tensors = {"weight": weights((30, 40), "bfloat16")}
    save_file(tensors, "a")
    succeed("convert", "a", "b.tzip")
    succeed("convert", "b.tzip", "c.safetensors")
    assert_all_same(load_file("c.safetensors"), tensors)


@pytest.mark.parametrize("kind", convert.FORMATS)
def test_pipes(kind):
    pixels = noise((4, 5, 3)).astype("f4" if kind.startswith("tar") else "u1")  # Paddle holds only floats.
    np.save(file := io.BytesIO(), np.asfortranarray(pixels))
    data = succeed("convert", "-", "-", "--to", kind.upper(), stdin=file.getvalue())
    assert_same(np.load(io.BytesIO(succeed("convert", "-", "-", "--to", "npy", stdin=data))), pixels)


def test_picking_tensors():
    assert "holds one tensor, not 3; pick one with --tensor NAME" in fail("convert", "model.tzip", "out.npy")
    assert "--tensor NAME" in fail("convert", "model.tzip", "out.png")
    assert "no tensor is named 'absent'" in fail("convert", "model.tzip", "out.npy", "--tensor", "absent")
    succeed("convert", "model.tzip", "out.npy", "--tensor", "../a b/é")
    assert_same(np.load("out.npy"), TENSORS["../a b/é"])
    succeed("convert", "model.tzip", "out.tzip", "--tensor", "none", "--tensor", "=step\n")
    assert list(tz.load("out.tzip")) == ["none", "=step\n"]


def test_metadata_is_kept_or_mentioned():
    metadata = {"format": "pt", "losses": [0.5, None]}
    tz.save("a.tzip", TENSORS, metadata=metadata)
    succeed("convert", "a.tzip", "b.tzip")
    assert tz.info("b.tzip")["metadata"] == metadata
    status, _, [note] = run("convert", "a.tzip", "b.safetensors")
    assert (status, note.endswith("became JSON: 'losses'")) == (0, True)
    with safe_open("b.safetensors", "numpy") as file:
        assert file.metadata() == {"format": "pt", "losses": json.dumps([0.5, None])}
    status, _, [note] = run("convert", "a.tzip", "b.npz")
    assert (status, note.endswith("left out: 'format', 'losses'")) == (0, True)


def test_base_makes_a_delta_or_reads_one():
    succeed("convert", "model.tzip", "base.npz")
    succeed("convert", "model.tzip", "delta.tzip", "--base", "base.npz")
    Path("base.npz").rename("moved")
    assert "base.npz" in fail("convert", "delta.tzip", "whole.tzip")
    Path("moved").rename("base.npz")
    succeed("convert", "delta.tzip", "whole.tzip", "--base", "base.npz")
    assert_all_same(tz.load("whole.tzip"), TENSORS)
    assert "--base has no use" in fail("convert", "model.tzip", "out.npz", "--base", "base.npz")


@pytest.mark.parametrize("dtype", ["u1", "u2", ">u2"])
@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,), (4,)])
def test_png_is_exact(dtype, channels):
    np.save("a.npy", pixels := noise((5, 7, *channels), dtype))
    succeed("convert", "a.npy", "b.PNG")
    expected = pixels.squeeze().astype(dtype[-2:])
    assert_same(imagecodecs.png_decode(Path("b.PNG").read_bytes()), expected)
    succeed("convert", "b.PNG", "c.npy")
    assert_same(np.load("c.npy"), expected)


@pytest.mark.parametrize(("shape", "dtype"), [((4, 4), "f4"), ((4, 4), "u4"), ((2, 5, 8, 8), "u1"), ((0, 4), "u1")])
def test_png_refuses_what_it_cannot_hold(shape, dtype):
    np.save("a.npy", np.zeros(shape, dtype))
    assert fail("convert", "a.npy", "b.png").endswith(f"not {np.dtype(dtype)} {shape}")


def test_an_image_keeps_its_profile_and_orientation():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Path("photos").mkdir()
    Image.fromarray(noise((8, 16, 3))).save("photos/a.jpg", icc_profile=b"a profile", exif=exif)
    succeed("convert", "photos/a.jpg", "b.tzip")
    succeed("convert", "b.tzip", "c.png")
    with Image.open("photos/a.jpg") as original, Image.open("c.png") as found:
        assert (found.info["icc_profile"], found.getexif()[ExifTags.Base.Orientation]) == (b"a profile", 6)
        assert found.tobytes() == original.tobytes()
    succeed("convert", "photos", "d.tzip")
    succeed("convert", "d.tzip", "e.png")
    assert Path("e.png").read_bytes() == Path("c.png").read_bytes()


def test_cmyk_is_not_passed_off_as_rgba():
    Image.new("CMYK", (4, 4)).save("a.jpg")
    assert "PNG cannot hold CMYK" in fail("convert", "a.jpg", "b.png")


@pytest.mark.parametrize("kind", ["tzip", "safetensors", "npz"])
def test_a_folder_of_images(photos, kind):
    Path("photos/notes.txt").write_text("words")
    Path("photos/.hidden.png").touch()
    os.mkfifo("photos/pipe.png")
    result = run("convert", "photos", f"all.{kind}")
    assert result == (0, b"", ["tensorzip: note: left out, as not images: 'notes.txt', 'pipe.png'"])
    assert_all_same(tz.load(f"all.{kind}"), photos)
    succeed("convert", f"all.{kind}", "one.png", "--tensor", "pets/a cat.jpg")
    assert_same(imagecodecs.png_decode(Path("one.png").read_bytes()), photos["pets/a cat.jpg"])


def test_a_folder_is_decoded_once_with_progress_to_the_end(photos, monkeypatch):
    decoded, steps, read = [], [], image_files.read
    monkeypatch.setattr(image_files, "read", lambda file: decoded.append(file.name) or read(file))
    convert.convert(Path("photos"), io.BytesIO(), "tzip", progress=lambda done, total: steps.append(done / total))
    assert decoded == [f"photos/{name}" for name in photos]
    assert 0 < min(steps) < max(steps) == 1


@pytest.mark.usefixtures("photos")
def test_mistakes_get_one_line():
    Path("empty").mkdir()
    Path("page.safetensors").write_text("<!DOCTYPE html><html><body>404</body></html>")
    assert "holds no images" in fail("convert", "empty", "out.tzip")
    assert "HTML" in fail("convert", "page.safetensors", "out.tzip")
    assert "absent: No such file" in fail("convert", "absent", "out.tzip")
    assert ".safetensors" in fail("convert", "model.tzip", "out.docx", status=2)
    assert "--to" in fail("convert", "model.tzip", "-", status=2)
    assert "already exists" in fail("convert", "photos", "model.tzip")
    assert "is an input" in fail("convert", "model.tzip", "model.tzip", "-f")
    assert "is an input" in fail("convert", "photos", "photos/B.PNG", "--tensor", "deep", "-f")
    Path("photos/pets/cut.png").write_bytes(Path("photos/B.PNG").read_bytes()[:60])
    assert "photos: pets/cut.png: damaged PNG" in fail("convert", "photos", "model.tzip", "-f")


LABELS = np.array([[0, 1, 2], [2, 1, 0]], np.uint8)
PALETTE = [0, 0, 0, 200, 0, 0, 200, 0, 0]  # two labels of one colour


def save_mask(name, **options):
    mask = Image.fromarray(LABELS)
    mask.putpalette(PALETTE)
    Path(name).parent.mkdir(exist_ok=True)
    mask.save(name, optimize=False, **options)


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "tif"])
@pytest.mark.parametrize("is_folder", [False, True])
def test_a_mask_keeps_its_indices_and_gets_its_palette_back(suffix, is_folder):
    save_mask(f"masks/a.{suffix}")
    source, name = ("masks", f"a.{suffix}") if is_folder else (f"masks/a.{suffix}", "tensor")
    [note] = run("convert", source, "colours.tzip").errors
    assert "--keep-palette" in note
    assert tz.load("colours.tzip")[name].shape == (2, 3, 3)

    succeed("convert", source, "labels.tzip", "--keep-palette")
    assert_same(tz.load("labels.tzip")[name], LABELS)
    for start in source, "labels.tzip":
        succeed("convert", start, "back.png", "--keep-palette", "-f")
        with Image.open("back.png") as back:
            assert (np.asarray(back).tolist(), back.getpalette()[:9]) == (LABELS.tolist(), PALETTE)

    *_, note = run("convert", source, "labels.npz", "--keep-palette").errors  # A BMP also loses its resolution.
    assert "cannot hold the palette" in note
    assert_same(tz.load("labels.npz")[name], LABELS)


def test_a_mask_keeps_its_transparency():
    save_mask("a.png", transparency=bytes([0, 128]))
    succeed("convert", "a.png", "a.tzip", "--keep-palette")
    succeed("convert", "a.tzip", "b.png")
    assert_same(tz.load("b.png")["tensor"], tz.load("a.png")["tensor"])


@pytest.mark.parametrize("kind", ["tzip", "safetensors"])
@pytest.mark.parametrize("is_folder", [False, True])
def test_gamma_and_maxval_come_back_in_a_png(kind, is_folder):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 45_455))
    chunks.add(b"cHRM", struct.pack(">8I", 31_270, 32_900, 64_000, 33_000, 21_000, 71_000, 15_000, 6_000))
    Path("in").mkdir()
    Image.fromarray(noise((3, 4, 3))).save("in/a.png", pnginfo=chunks)
    Path("in/b.pgm").write_bytes(b"P5 2 1 15\n\x01\x0f")
    for name in "a.png", "b.pgm":
        succeed("convert", "in" if is_folder else f"in/{name}", f"{name}.{kind}")
        succeed("convert", f"{name}.{kind}", f"{name}.png", "--tensor", name if is_folder else "tensor")
    with Image.open("a.png.png") as back, Image.open("in/a.png") as original:
        assert back.info == original.info
    assert tz.load(f"b.pgm.{kind}")["b.pgm" if is_folder else "tensor"].tolist() == [[1, 15]]
    assert tz.load("b.pgm.png")["tensor"].tolist() == [[17, 255]]


@pytest.mark.parametrize("command", [["convert", "set", "set.tzip"], ["quantize", "set"], ["compare", "set"]])
def test_links_to_folders_are_named(command):
    for folder in "set", "set/inner", "elsewhere":
        Path(folder).mkdir()
    for name in "set/a.png", "elsewhere/b.png":
        Image.new("L", (4, 4)).save(name)
    Path("set/cats").symlink_to("../elsewhere")
    Path("set/inner/loop").symlink_to("..")
    status, _, errors = run(*command)
    assert status == 0
    assert all(word in "".join(errors) for word in ("left out", "cats", "inner/loop"))


def test_chunks_outlast_a_conversion():
    with tz.open("model.tzip", "a", chunks=(1, -1)) as archive:
        archive["rows"] = noise((9, 50))
    succeed("convert", "model.tzip", "compact.tzip")
    assert tz.info("compact.tzip")["tensors"]["rows"]["chunk_shape"] == (1, 50)


@pytest.mark.parametrize("source", ["folder", "folder.tzip"])
def test_a_models_folder_gives_its_tensors_or_fails(source):
    Path("folder").mkdir()
    save_file(TENSORS, "folder/model.safetensors")
    Path("folder/config.json").write_text("{}")
    tz.compress_file("folder")
    status, _, [note] = run("convert", source, "out.safetensors")
    assert (status, "not its files" in note) == (0, True)
    assert_all_same(load_file("out.safetensors"), TENSORS)
    assert "is an input" in fail("convert", "folder", "folder/model.safetensors", "-f")

    Path("folder/cut.safetensors").write_bytes(Path("out.safetensors").read_bytes()[:-9])
    tz.compress_file("folder", overwrite=True)
    with pytest.warns(UserWarning, match="left out"), pytest.raises(tz.TensorzipError, match="would leave out"):
        convert.convert(Path(source), io.BytesIO(), "npz")

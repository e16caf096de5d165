"""`tensorzip convert SET folder/ --to png`."""

import os
import stat
import tracemalloc
from contextlib import nullcontext
from pathlib import Path

import fsspec
import imagecodecs
import numpy as np
import pytest
import tifffile
from command import fail, run, succeed
from PIL import ExifTags, Image, ImageCms
from support import assert_same, noise

import tensorzip as tz
from tensorzip.archive.converting import to_png
from tensorzip.cli import progress

EXPORT = ("convert", "set.tzip", "out/", "--to", "png")
GREY = noise((5, 7))


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def assert_written(expected):
    found = {path.relative_to("out").as_posix(): path for path in Path("out").rglob("*") if path.is_file()}
    assert sorted(found) == sorted(expected)
    for name, pixels in expected.items():
        assert_same(imagecodecs.png_decode(found[name].read_bytes()), pixels)


@pytest.mark.parametrize("through", [None, "tzip", "safetensors", "npz"])
def test_a_folder_of_mixed_pictures_comes_back(through):
    pictures = {"a.PNG": noise((3, 9, 3)), "deep/er/b.png": noise((4, 3, 4), "u2"), "deep/é c.png": GREY}
    Path("in/deep/er").mkdir(parents=True)
    for name, pixels in pictures.items():
        Path("in", name).write_bytes(imagecodecs.png_encode(pixels))
    if through:
        succeed("convert", "in", f"set.{through}")
    succeed("convert", f"set.{through}" if through else "in", "out/", "--to", "png", "-T", 3)
    assert_written(pictures)


@pytest.mark.parametrize("through", [None, "tzip", "safetensors"])
def test_each_picture_looks_as_it_did(through):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Path("in").mkdir()
    for name, turn in ("a", 6), ("b", 3):
        (exif := Image.Exif())[ExifTags.Base.Orientation] = turn
        Image.fromarray(noise((8, 9, 3))).save(f"in/{name}.jpg", exif=exif, icc_profile=profile, dpi=(50 * turn,) * 2)
    Image.fromarray(GREY).save("in/plain.png")
    if through:
        succeed("convert", "in", f"set.{through}")
    succeed("convert", f"set.{through}" if through else "in", "out/", "--to", "png")
    for name, turn in ("a", 6), ("b", 3):
        with Image.open(f"out/{name}.png") as back:
            assert (back.getexif()[ExifTags.Base.Orientation], back.info["icc_profile"]) == (turn, profile)
            assert back.info["dpi"] == pytest.approx((50 * turn,) * 2, abs=0.1)
    with Image.open("out/plain.png") as back:
        assert not back.info


def test_masks_keep_their_palettes():
    Path("in").mkdir()
    palettes = {"a.png": [0, 0, 0, 200, 0, 0], "b.png": [9, 9, 9, 0, 0, 200]}
    for name, palette in palettes.items():
        (mask := Image.fromarray(GREY % 2)).putpalette(palette)
        mask.save(f"in/{name}", transparency=0)
    succeed("convert", "in", "set.tzip", "--keep-palette")
    succeed(*EXPORT)
    for name, palette in palettes.items():
        with Image.open(f"out/{name}") as back:
            assert (back.mode, back.getpalette(), back.info["transparency"]) == ("P", palette, 0)
            assert_same(np.asarray(back), GREY % 2)


@pytest.mark.parametrize("chunks", [1, 4])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "NHW"])
def test_a_batch_becomes_a_folder_of_numbered_files(monkeypatch, layout, chunks):
    monkeypatch.setattr(to_png, "_READ_BYTES", 200)
    images = noise((11, 6, 7) if layout == "NHW" else (11, 6, 7, 3))
    stored = images.transpose(0, 3, 1, 2) if layout == "NCHW" else images
    tz.save("set.tzip", {"train": stored}, chunks=(chunks, *stored.shape[1:]))
    succeed(*EXPORT)
    assert_written({f"train/{number:02}.png": image for number, image in enumerate(images)})


def test_a_stack_with_no_name_fills_the_folder_itself():
    tifffile.imwrite("stack.tif", stack := noise((3, 6, 7), "u2"), photometric="minisblack")
    assert "OUT/ --to png" in fail("convert", "stack.tif", "one.png")
    succeed("convert", "stack.tif", "out/", "--to", "png")
    assert_written({f"{number}.png": page for number, page in enumerate(stack)})


def test_the_axes_that_a_tiff_names_outlast_its_archive():
    tifffile.imwrite("a.ome.tif", stack := noise((3, 6, 7)), photometric="minisblack", metadata={"axes": "ZYX"})
    succeed("convert", "a.ome.tif", "set.tzip")
    succeed(*EXPORT)
    assert_written({f"{number}.png": page for number, page in enumerate(stack)})
    tifffile.imwrite("a.ome.tif", noise((5, 2, 6, 7)), photometric="minisblack", metadata={"axes": "ZCYX"})
    assert "the axes ZCYX" in fail("convert", "a.ome.tif", "other/", "--to", "png")


@pytest.mark.parametrize("source", ["in", "set.tzip"])
def test_each_page_of_a_stack_keeps_its_pixel_size(source):
    Path("in").mkdir()
    stated = {"axes": "ZYX", "PhysicalSizeX": 0.325}
    tifffile.imwrite("in/a.ome.tif", noise((2, 6, 7)), photometric="minisblack", metadata=stated)
    succeed("convert", "in", "set.tzip")
    succeed("convert", source, "out/", "--to", "png")
    with Image.open("out/a.ome.tif/1.png") as page:
        assert page.info["pixel_size_x"] == "0.325 µm"


def test_a_masks_indices_can_be_written_to():
    Image.fromarray(GREY).convert("P").save("mask.png")
    assert tz.load("mask.png", keep_palette=True)["tensor"].flags.writeable


@pytest.mark.parametrize("kind", ["npy", "npz", "safetensors"])
@pytest.mark.parametrize("is_video", [False, True])
def test_a_converted_batch_is_cut_as_a_saved_one(kind, is_video):
    images = noise((8, 256, 256, 3))
    tz.save("saved.tzip", {"tensor": (images := images[[0] * 8] if is_video else images)}, quality=0)
    succeed("convert", "saved.tzip", f"batch.{kind}")
    succeed("convert", f"batch.{kind}", "set.tzip", "--quality", 0)
    with tz.open("saved.tzip") as saved, tz.open("set.tzip") as converted:
        assert converted["tensor"].chunks == saved["tensor"].chunks
        assert converted["tensor"].chunks[0] == (8 if is_video else 1)
        assert_same(converted["tensor"][...], images)


def test_a_shape_that_could_be_two_things_needs_a_layout():
    tz.save("set.tzip", {"x": (values := noise((4, 6, 7)))})
    assert "'x': the shape (4, 6, 7) is ambiguous" in fail(*EXPORT)
    succeed(*EXPORT, "--layout", "chw")
    succeed(*EXPORT, "--layout", "NHW", "-f")
    assert_written({"x.png": values.transpose(1, 2, 0), **{f"x/{i}.png": each for i, each in enumerate(values)}})
    tz.save("set.tzip", {"x": noise((40, 40, 6))})
    assert "seems to have 6" in fail(*EXPORT, "-f")


def test_channels_first_and_a_mask_of_bool():
    tz.save("set.tzip", {"colour": (colour := noise((3, 6, 7))), "mask": GREY > 127})
    succeed(*EXPORT)
    assert_written({"colour.png": colour.transpose(1, 2, 0), "mask.png": (GREY > 127) * np.uint8(255)})


def test_names_that_would_meet_keep_their_suffixes():
    files = {"a.jpg": "a.jpg.png", "a.png": "a.png", "B.gif": "B.gif.png", "b.jpg": "b.jpg.png", "v1.2": "v1.2.png"}
    files["c.jfif"] = "c.png"
    tz.save("set.tzip", tensors := {name: GREY + number for number, name in enumerate(files)})
    succeed(*EXPORT)
    assert_written({files[name]: pixels for name, pixels in tensors.items()})


@pytest.mark.parametrize("names", [("a.jpg", "a.png", "a.jpg.png"), ("a.png", "a.png/b")])
def test_names_that_cannot_be_told_apart_are_refused(names):
    tz.save("set.tzip", dict.fromkeys(names, GREY))
    assert ".png'" in fail(*EXPORT)


@pytest.mark.parametrize("name", ["../a", "b/../../a", "{}/a", "b//a", "./a", "a\0b", ".."])
def test_a_name_that_is_not_inside_the_folder_is_refused(name, tmp_path):
    tz.save("set.tzip", {"fine": GREY, name.format(tmp_path): noise((2, 5, 7, 3)) if name == ".." else GREY})
    message = fail(*EXPORT)
    assert "is not inside the folder" in message and ("\0" in name or repr(name.format(tmp_path)) in message)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["here", "set.tzip"]


@pytest.mark.skipif(os.name == "nt", reason="Windows refuses these names, as it does in a packed folder")
def test_backslashes_and_drive_letters_are_only_letters():
    tz.save("set.tzip", {"..\\a": GREY, "C:/b": GREY})
    succeed(*EXPORT)
    assert_written({"..\\a.png": GREY, "C:/b.png": GREY})


def test_nothing_is_written_through_a_link():
    tz.save("set.tzip", {"a": GREY, "sub/b": GREY})
    for folder in "out", "elsewhere":
        Path(folder).mkdir()
    Path("elsewhere/mine").write_text("kept")
    Path("out/a.png").symlink_to("../elsewhere/mine")
    Path("out/sub").symlink_to("../elsewhere")
    assert "nothing is written through it" in fail(*EXPORT, "-f")
    Path("out/sub").unlink()
    succeed(*EXPORT, "-f")
    assert_written({"a.png": GREY, "sub/b.png": GREY})
    assert Path("elsewhere/mine").read_text() == "kept"


def test_a_tensor_that_is_no_picture_is_named_before_anything_is_written():
    tz.save("set.tzip", {"a": GREY, "labels": np.arange(3)})
    assert "'labels': PNG holds" in (error := fail(*EXPORT)) and "--tensor NAME" in error
    assert not Path("out").exists()
    succeed(*EXPORT, "--tensor", "a")
    assert_written({"a.png": GREY})


def test_a_picture_that_fails_leaves_no_other():
    tz.save("set.tzip", {"a": GREY, "b": Image.new("CMYK", (3, 3))})
    assert "'b': PNG cannot hold CMYK" in fail(*EXPORT)
    assert [path.name for path in Path().iterdir()] == ["set.tzip"]


def test_a_folder_in_use_needs_force_and_its_inputs_are_safe_even_then():
    tz.save("set.tzip", {"a": GREY})
    Path("out").mkdir()
    for name in "a.png", "other.png":
        Image.fromarray(~GREY).save(f"out/{name}")
    assert "use -f" in fail(*EXPORT)
    succeed("convert", "set.tzip", "out", "--to", "png", "-f")
    assert_written({"a.png": GREY, "other.png": ~GREY})
    assert "is an input" in fail("convert", "out", "out", "--to", "png", "-f")


def test_mistaken_arguments():
    tz.save("set.tzip", {"a": GREY, "b": GREY})
    assert "add --to png" in fail("convert", "set.tzip", "out/", status=2)
    assert "OUT/ --to png" in fail("convert", "set.tzip", "out", "--to", "png")
    assert "only for PNG" in fail("convert", "set.tzip", "out.npz", "--layout", "HW", status=2)


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions")
@pytest.mark.parametrize(("mode", "of_folders"), [(0o600, 0o700), (0o644, 0o755)])
def test_the_files_are_as_private_as_the_set(mode, of_folders):
    tz.save("set.tzip", {"sub/a": GREY})
    Path("set.tzip").chmod(mode)
    succeed(*EXPORT)
    found = [stat.S_IMODE(Path(name).stat().st_mode) for name in ("out", "out/sub", "out/sub/a.png")]
    assert found == [of_folders, of_folders, mode]


def test_from_a_pipe_to_a_store():
    tz.save("set.tzip", {"sub/a": GREY})
    store = fsspec.filesystem("memory")
    succeed("convert", "-", "memory://exported/", "--to", "png", stdin=Path("set.tzip").read_bytes())
    assert_same(imagecodecs.png_decode(store.cat_file("/exported/sub/a.png")), GREY)
    store.rm("/exported", recursive=True)


def test_progress_reaches_the_end_and_memory_stays_flat(monkeypatch):
    images = np.arange(64, dtype="u1")[:, None, None, None] + np.zeros((256, 256, 3), "u1")
    tz.save("set.tzip", {"batch": images, "one": GREY}, chunks={"batch": (1, -1, -1, -1)})
    monkeypatch.setattr(to_png, "_READ_BYTES", 1 << 20)
    succeed("convert", "set.tzip", "warm/", "--to", "png", "--tensor", "one")
    steps = []
    monkeypatch.setattr(progress, "bar", lambda *_, **__: nullcontext(lambda *step: steps.append(step)))
    tracemalloc.start()
    try:
        assert run(*EXPORT, "-T", 1).status == 0
        assert tracemalloc.get_traced_memory()[1] < images.nbytes / 2
    finally:
        tracemalloc.stop()
    assert (len(steps), steps[-1]) == (65, (images.nbytes + GREY.nbytes,) * 2)


def test_a_set_of_jpegs_is_said_to_grow():
    Path("in").mkdir()
    Image.fromarray(noise((128, 128, 3))).save("in/a.jpg", quality=50)
    [note] = run("convert", "in", "set.tzip", with_sizes=True).errors
    growth = Path("set.tzip").stat().st_size / Path("in/a.jpg").stat().st_size
    assert f"{growth:.1f} times" in note and "every decoded pixel" in note


def test_three_pages_of_a_tiff_stay_three_pictures_through_an_archive():
    pages = np.arange(3 * 20 * 30, dtype="u2").reshape(3, 20, 30)
    tifffile.imwrite("stack.tif", pages, photometric="minisblack", metadata=None)
    succeed("convert", "stack.tif", "stack.tzip")
    succeed("convert", "stack.tzip", "pages/", "--to", "png")
    assert np.array_equal(list(tz.load("pages").values()), pages)

"""`Image.open` and `Image.save` on our files."""

import gc
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from color_support import photo, psnr, swapping_profile
from command import succeed
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from support import assert_same, noise

import tensorzip as tz
from tensorzip.integrations import pillow

PHOTO = Image.fromarray(photo())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(image, **options):
    image.save(file := io.BytesIO(), "TZIP", **options)
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def archive(tensors):
    tz.save(file := io.BytesIO(), tensors)
    return file.getvalue()


def turned():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return exif


def test_registering_again_changes_nothing():
    pillow.register()
    assert Image.ID.count("TZIP") == 1
    assert Image.registered_extensions()[".tzip"] == "TZIP"


@pytest.mark.parametrize("mode", Image.MODES)
def test_every_mode_comes_back(mode):
    image = Image.frombytes(mode, (9, 3), noise(200).tobytes())
    if mode in ("P", "PA"):
        image.putpalette(noise(768).tobytes())
    image.save("a.tzip")
    assert Path("a.tzip").read_bytes() == tz.compress(image)
    with Image.open("a.tzip") as found:
        assert (found.format, found.mode, found.size) == ("TZIP", mode, (9, 3))
        assert (found.tobytes(), found.getpalette()) == (image.tobytes(), image.getpalette())


@pytest.mark.parametrize("transparency", [3, bytes([0, 99, 200])])
def test_info_is_there_before_the_pixels(transparency):
    image = PHOTO.quantize(16)
    image.info = {"transparency": transparency, "icc_profile": swapping_profile(), "dpi": (300, 150)}
    found = opened(saved(image))
    assert (found.info, found.palette.colors) == (image.info, image.palette.colors)
    assert_same(np.asarray(found.convert("RGBA")), np.asarray(image.convert("RGBA")))


def test_options_override_info_and_leave_the_image_alone():
    image = PHOTO.copy()
    image.info = {"icc_profile": b"old"}
    found = opened(saved(image, icc_profile=None, dpi=(72, 72), exif=turned()))
    assert (found.info.keys(), ImageOps.exif_transpose(found).size) == ({"dpi", "exif"}, (96, 128))
    assert image.info == {"icc_profile": b"old"}
    assert [saved(PHOTO, quality=quality) for quality in range(3)] == [tz.compress(PHOTO, q) for q in range(3)]


def test_only_bpp_asks_for_loss():
    PHOTO.save("exact.fractal.tzip")
    assert not tz.info("exact.fractal.tzip")["lossy"]
    data = saved(PHOTO, bpp=2)
    assert data == tz.fractal.encode(PHOTO, bpp=2)
    assert_same(np.asarray(opened(data)), tz.fractal.decode(data))
    swapped = opened(saved(PHOTO, bpp=2, icc_profile=swapping_profile()))
    assert psnr(np.asarray(swapped)[..., ::-1], photo()) > 28


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (PHOTO, {"quality": 95}, "quality"),
        (PHOTO, {"quality": 1, "bpp": 1}, "only one"),
        (Image.new("RGBA", (64, 64)), {"bpp": 1}, "no alpha"),
        (Image.new("L", (0, 4)), {}, "empty"),
    ],
)
def test_a_bad_save_leaves_no_file(image, options, message):
    with pytest.raises(ValueError, match=message):
        image.save("a.tzip", **options)
    assert not Path("a.tzip").exists()


@pytest.mark.parametrize("command", [["convert", "a.png", "a.tzip"], ["compress", "a.png", "-o", "a.tzip"]])
def test_what_the_commands_write(command):
    PHOTO.save("a.png", icc_profile=swapping_profile(), exif=turned())
    succeed(*command)
    with Image.open("a.tzip") as found:
        assert (found.size, found.info["icc_profile"]) == (PHOTO.size, swapping_profile())
        assert_same(np.asarray(ImageOps.exif_transpose(found)), np.rot90(photo(), -1))
    with Path("a.tzip").open("rb") as file:
        Image.open(file).load()
        gc.collect()
        assert not file.closed


def test_converted_ink_stays_ink():
    PHOTO.convert("CMYK").save("a.tif")
    succeed("convert", "a.tif", "a.tzip")
    with Image.open("a.tzip") as found:
        assert (found.mode, found.tobytes()) == ("CMYK", PHOTO.convert("CMYK").tobytes())


@pytest.mark.parametrize("store", [tz.compress, lambda array: archive({"picture": array})])
def test_arrays_that_are_pictures(store):
    grey = photo()[..., 0]
    cases = [(photo(), photo()), (photo().transpose(2, 0, 1), photo()), (grey[..., None], grey), (grey[None], grey)]
    for array, expected in [*cases, *((grey.astype(dtype),) * 2 for dtype in ("u2", ">u2", "i4", "f4"))]:
        assert np.array_equal(opened(store(array)), expected)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (tz.compress(np.arange(9, dtype="u1")), "no mode"),
        (tz.compress(np.zeros((9, 9))), "no mode for a float64"),
        (tz.compress(np.zeros((9, 9, 3), "u2")), "no mode for a uint16"),
        (tz.compress(np.zeros((9, 9, 9), "u1")), "no mode"),
        (tz.compress(np.zeros((0, 9), "u1")), "no mode"),
        (archive({"a": photo(), "b": photo()}), "2 tensors"),
        (tz.compress(photo())[:-1], "should have"),
        (b"\x89TZF", "short"),
    ],
    ids=range(8),
)
def test_what_is_no_picture_is_not_identified(data, message):
    with pytest.raises(UnidentifiedImageError, match=message):
        opened(data)


def test_a_packed_file_that_is_no_picture():
    Path("notes.txt").write_text("words")
    with pytest.raises(UnidentifiedImageError, match="not a picture"):
        Image.open(tz.compress_file("notes.txt"))


@pytest.mark.parametrize("use", ["load", "verify"])
def test_pixels_are_read_only_when_asked_for(use):
    data = bytearray(saved(PHOTO))
    data[len(data) // 2] ^= 1
    found = opened(data)
    assert found.size == PHOTO.size
    with pytest.raises(OSError, match="damaged"):
        getattr(found, use)()


def test_pillows_limit_applies(monkeypatch):
    data = saved(PHOTO)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(Image.DecompressionBombError):
        opened(data)


def test_it_behaves_as_any_opened_image():
    PHOTO.save("a.tzip")
    with Image.open("a.tzip") as found:
        assert_same(np.asarray(pickle.loads(pickle.dumps(found))), photo())
        assert found.fp is None
        found.putpixel((0, 0), (1, 2, 3))
        found.save("a.tzip")
    with Image.open("a.tzip") as found:
        found.thumbnail((128, 128))
        assert found.getpixel((0, 0)) == (1, 2, 3)
    with Image.open("a.tzip") as found:
        pass
    with pytest.raises(ValueError, match="closed"):
        found.load()


def test_further_frames_are_refused_and_not_dropped(tmp_path):
    first, second = Image.new("L", (5, 6), 1), Image.new("L", (5, 6), 200)
    first.save(tmp_path / "film.gif", save_all=True, append_images=[second])
    with pytest.raises(ValueError, match="one picture"):
        first.save(tmp_path / "a.tzip", save_all=True, append_images=[second])
    with Image.open(tmp_path / "film.gif") as film, pytest.raises(ValueError, match="one picture"):
        film.save(tmp_path / "a.tzip", save_all=True)
    first.save(tmp_path / "a.tzip", save_all=True)
    with Image.open(tmp_path / "a.tzip") as saved:
        assert saved.tobytes() == first.tobytes()

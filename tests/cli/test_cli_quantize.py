"""`tensorzip quantize`."""

import re
import struct
import weakref
from pathlib import Path

import numpy as np
import pytest
from command import fail, run, succeed
from PIL import ExifTags, Image, ImageCms, ImageDraw, ImageOps, ImageSequence

import tensorzip as tz
from tensorzip.cli import progress
from tensorzip.pictures.palettes import file_quantizer
from tensorzip.pictures.png.pillow import with_appearance
from tensorzip.pictures.reading import appearance, png
from tensorzip.pictures.reading.viewing import display

PHOTO = Image.open(Path(tz.__file__).parent / "data" / "chelsea.png").convert("RGB").resize((60, 40))
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# Red and blue change places, so that a profile that is lost cannot go unnoticed.
SWAPPED = SRGB.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PHOTO.save("a.png")
    ImageOps.invert(PHOTO).resize((30, 50)).save("b.png")


def pixels(path, mode="RGB"):
    with Image.open(path) as image:
        return np.asarray(image.convert(mode))


def palette(path):
    with Image.open(path) as image:
        return image.getpalette()


def psnr(a, b):
    return 10 * np.log10(255**2 / max(np.mean((np.asarray(a, float) - np.asarray(b, float)) ** 2), 1e-9))


def written(folder="."):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def test_the_line_gives_the_true_size_and_psnr():
    line = succeed("quantize", "a.png", "--colors", 16).decode()
    size, quality = Path("a.quantized.png").stat().st_size, psnr(PHOTO, pixels("a.quantized.png"))
    assert line == f"a.png -> a.quantized.png: 16 colours, {size:,} bytes, PSNR {quality:.2f} dB\n"


@pytest.mark.parametrize(
    "options",
    [{}, {"dither": "floyd-steinberg"}, {"dither": "ordered"}, {"method": "neuquant", "sample_factor": 2}],
    ids=str,
)
@pytest.mark.parametrize("output", ["out.png", "OUT.GIF"])
def test_options_reach_the_library(options, output):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    succeed("quantize", "a.png", "--colors", 8, *flags, "-o", output)
    assert np.array_equal(pixels(output), tz.quantize(np.asarray(PHOTO), 8, **options).to_array())
    with Image.open(output) as image:
        assert (image.format, image.mode) == (output[-3:].upper(), "P")


@pytest.mark.parametrize(
    ("name", "kind", "mode"),
    [
        ("PHOTO.JPG", "JPEG", "RGB"),
        ("png.jpg", "PNG", "RGB"),
        ("cmyk.jpg", "JPEG", "CMYK"),
        *[("image", "PNG", mode) for mode in ("P", "1", "L", "LA", "RGBA")],
    ],
)
def test_files_are_read_by_content(name, kind, mode):
    image = PHOTO.convert(mode)
    if "A" in mode:
        image.putalpha(Image.linear_gradient("L").resize(image.size).point(lambda alpha: 255 * (alpha > 99)))
    image.save(name, kind)
    succeed("quantize", name, "-o", "out.png")
    expected, found = pixels(name, "RGBA"), pixels("out.png", "RGBA")
    seen = expected[..., 3] > 0
    assert np.array_equal(found[..., 3], expected[..., 3])
    assert psnr(found[seen], expected[seen]) > (35 if mode in ("RGB", "RGBA", "CMYK") else 99)


def test_all_16_bits_are_read():
    deep = np.full((4, 4, 3), [0x00FF, 0x8080, 0xFF00], np.uint16)  # the high bytes alone would give 0, 128, 255
    Path("deep.png").write_bytes(png.encode(deep))
    line = succeed("quantize", "deep.png").decode()
    assert (pixels("deep.quantized.png") == [1, 128, 254]).all()
    assert f"PSNR {psnr(deep / 257, pixels('deep.quantized.png')):.2f} dB" in line


def test_floats_must_be_colours():
    Image.fromarray(np.full((4, 4), 0.2, "f4")).save("dim.tif")
    Image.fromarray(np.full((4, 4), 7, "f4")).save("depth.tif")
    assert "depth.tif: its float32 samples are not colours" in fail("quantize", "depth.tif")
    succeed("quantize", "dim.tif")
    assert (pixels("dim.quantized.png") == 51).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_output_is_upright(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    PHOTO.convert("L").save("turned.jpg", exif=exif)
    assert succeed("quantize", "turned.jpg").endswith(b"exact\n")
    with Image.open("turned.jpg") as source, Image.open("turned.quantized.png") as result:
        assert np.array_equal(ImageOps.exif_transpose(result).convert("L"), ImageOps.exif_transpose(source))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_png_keeps_the_profile_and_a_gif_has_it_applied(dtype):
    samples = np.asarray(PHOTO).astype(dtype) * (np.iinfo(dtype).max // 255)
    Path("tagged.png").write_bytes(with_appearance(png.encode(samples), appearance.of_info({"icc_profile": SWAPPED})))
    succeed("quantize", "tagged.png", "-o", "out.png")
    succeed("quantize", "tagged.png", "-o", "out.gif")
    with Image.open("out.png") as image:
        assert image.info["icc_profile"] == SWAPPED
    assert psnr(pixels("out.png"), PHOTO) > 35
    assert psnr(pixels("out.gif")[..., ::-1], PHOTO) > 35


def test_a_grey_profile_is_applied():
    linear = b"curv" + bytes(8)
    header = struct.pack(">I", 144 + len(linear)) + SRGB[4:16] + b"GRAY" + SRGB[20:128]
    profile = header + struct.pack(">I4sII", 1, b"kTRC", 144, len(linear)) + linear
    Image.new("L", (4, 4), 128).save("grey.png", icc_profile=profile)
    succeed("quantize", "grey.png")
    assert np.abs(pixels("grey.quantized.png") - 188.0).max() <= 1  # half the light, in sRGB


@pytest.mark.parametrize("flags", [[], ["--shared-palette"]])
def test_bad_files_are_reported_and_the_rest_go_on(flags):
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:200])
    PHOTO.save("film.gif", save_all=True, append_images=[ImageOps.invert(PHOTO)])
    Path("film.gif").write_bytes(Path("film.gif").read_bytes()[:-200])
    status, out, errors = run("quantize", "cut.png", "a.png", "gone.png", "film.gif", "b.png", "-o", "out", *flags)
    assert (status, len(out.splitlines()), written("out")) == (1, 2, ["a.png", "b.png"])
    causes = ["gone.png: No such file", "cut.png: damaged PNG", "film.gif: damaged GIF"]
    assert all(cause in error for cause, error in zip(causes, errors, strict=True))


def test_a_folder_keeps_its_shape_and_earlier_results_are_passed_over():
    Path("deep").mkdir()
    PHOTO.save("deep/c.jpg")
    Path("notes.txt").write_text("not an image")
    succeed("quantize", ".")
    for _ in range(2):
        succeed("quantize", ".", "-o", "out", "-f")
        assert written("out") == ["a.png", "b.png", "deep/c.png"]
    assert written("deep") == ["c.jpg", "c.quantized.png"]
    Path("empty").mkdir()
    assert "empty: no images" in fail("quantize", "empty")


def test_nothing_is_overwritten_unless_asked():
    Path("a.quantized.png").write_text("mine")
    assert "already exists" in fail("quantize", "a.png")
    assert "would replace this input" in fail("quantize", "a.png", "-o", ".")
    succeed("quantize", "a.png", "-f")
    succeed("quantize", "a.png", "-o", "a.png", "-f")
    assert Path("a.png").read_bytes() == Path("a.quantized.png").read_bytes()


def test_one_input_never_replaces_another():
    PHOTO.save("a.quantized.png")
    status, _, errors = run("quantize", "a.png", "a.quantized.png", "-f")
    assert status == 1
    assert "a.quantized.png is an input" in errors[0]
    assert np.array_equal(pixels("a.quantized.png"), PHOTO)


def test_two_inputs_never_share_an_output():
    Path("b.png").rename("a.jpg")
    status, out, errors = run("quantize", "a.png", "a.jpg", "./a.png", "-f")
    assert (status, len(out.splitlines())) == (1, 1)
    assert errors == ["tensorzip: a.jpg: a.quantized.png is already the output of a.png"]
    assert psnr(pixels("a.quantized.png"), PHOTO) > 35


def test_one_palette_serves_images_of_any_size_and_mode():
    PHOTO.convert("L").save("c.png")
    Image.new("RGBA", (5, 5)).save("d.png")
    lines = succeed("quantize", ".", "--shared-palette", "--colors", 64, "-o", "out").decode()
    for name, quality in zip(["a.png", "b.png", "c.png"], re.findall(r"PSNR (\S+)", lines), strict=True):
        assert palette(f"out/{name}") == palette("out/d.png")
        assert psnr(pixels(name), pixels(f"out/{name}")) == pytest.approx(float(quality), abs=0.01)
        assert float(quality) > 25
        assert pixels(f"out/{name}", "RGBA")[..., 3].min() == 255
    assert not pixels("out/d.png", "RGBA")[..., 3].any()


def test_sampling_for_a_shared_palette_loses_no_colour_of_a_drawing(monkeypatch):
    monkeypatch.setattr(file_quantizer, "_SAMPLED_PIXELS", 1)
    for name, colour in ("a.png", "red"), ("b.png", "teal"):
        image = Image.new("RGB", (300, 300), "white")
        ImageDraw.Draw(image).point((7, 7), colour)
        image.save(name)
    assert succeed("quantize", "a.png", "b.png", "--shared-palette", "--colors", 3).count(b"exact") == 2


@pytest.mark.parametrize("flags", [[], ["--shared-palette"]])
def test_few_images_are_in_memory_and_threads_change_nothing(flags, monkeypatch):
    names = [f"{angle}.png" for angle in range(12)]
    for angle, name in enumerate(names):
        PHOTO.rotate(angle).save(name)
    read, images, alive = display.film_from_file, [], []

    def watched(path, **options):
        [(image, *colour_space)], *timing = read(path, **options)
        images.append(weakref.ref(image := image.copy()))
        alive.append(sum(image() is not None for image in images))
        return display.Film([display.Picture(image, *colour_space)], *timing)

    monkeypatch.setattr(display, "film_from_file", watched)
    monkeypatch.setattr(file_quantizer, "_SAMPLED_PIXELS", 1)
    for threads in "12":
        succeed("quantize", *names, *flags, "-T", threads, "-o", threads)
    assert max(alive) <= 4
    assert all(Path("1", name).read_bytes() == Path("2", name).read_bytes() for name in names)


def test_a_moving_disc_leaves_no_trail():
    names = [f"disc{step}.png" for step in range(3)]
    for step, name in enumerate(names):
        frame = Image.new("RGBA", (40, 16))
        ImageDraw.Draw(frame).circle((8 + 12 * step, 8), 5, "orange")
        frame.save(name)
    status, out, errors = run("quantize", "gone.png", *names, "-o", "film.gif", "--duration", 40)
    assert (status, len(errors)) == (1, 1)
    assert out.startswith(b"3 frames -> film.gif")
    with Image.open("film.gif") as film:
        for name, frame in zip(names, ImageSequence.Iterator(film), strict=True):
            assert frame.info["duration"] == 40
            assert np.array_equal(frame.convert("RGBA").convert("RGBa"), pixels(name, "RGBA"))


def test_frames_must_be_of_one_size():
    assert "a.png is 60x40 and b.png is 30x50" in fail("quantize", "a.png", "b.png", "-o", "film.gif")


def test_a_bar_shows_on_a_terminal_only(monkeypatch):
    monkeypatch.setattr(progress, "_DELAY", 0)
    assert "quantize" in "".join(run("quantize", "a.png", "b.png", terminals=["stderr"]).errors)
    succeed("quantize", "a.png", "-f", "-q", terminals=["stderr"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--colors", 1], "from 2 to 256"),
        (["--colors", 257], "from 2 to 256"),
        (["--sample-factor", 31], "from 1 to 30"),
        (["--method", "octree"], "neuquant"),
        (["-o", "out.jpg"], "a .png, a .gif, or a folder"),
        (["b.png", "-o", "out.png"], "a PNG holds one image"),
        (["-o", "-"], "not pipes"),
    ],
)
def test_wrong_arguments(arguments, cause):
    assert cause in fail("quantize", "a.png", *arguments, status=2)


def test_says_when_a_file_grew():
    PHOTO.save("small.jpg", quality=5)
    PHOTO.save("large.bmp")
    grown, shrunk = succeed("quantize", "small.jpg", "large.bmp").decode().splitlines()
    assert f"(grew from {Path('small.jpg').stat().st_size:,})" in grown
    assert "grew" not in shrunk


@pytest.mark.parametrize("flags", [[], ["--shared-palette"]])
def test_gamma_and_chromaticity_are_kept(flags):
    info = {"gamma": 1.0, "chromaticity": (0.3127, 0.329, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)}
    Path("in.png").write_bytes(with_appearance(png.encode(np.asarray(PHOTO)), appearance.of_info(info)))
    succeed("quantize", "in.png", *flags, "-o", "out.png")
    with Image.open("out.png") as out:
        assert out.info == info


def test_a_pgm_is_scaled_by_its_maximum():
    Path("sensor.pgm").write_bytes(b"P2 3 1 4095 0 819 4095")
    succeed("quantize", "sensor.pgm", "-o", "out.png")
    with Image.open("out.png") as out:
        assert np.asarray(out.convert("L")).tolist() == [[0, 51, 255]]


def test_a_floor_takes_few_colours_and_skips_what_cannot_reach_it():
    PHOTO.point(lambda value: value // 6).save("b.png")
    lines = succeed("quantize", "a.png", "b.png", "--colors", 16, "--min-psnr", 40).decode().splitlines()
    assert re.fullmatch(r"a\.png: skipped, as 16 colours reach a PSNR of [\d.]+ dB, not 40", lines[0])
    assert written() == ["a.png", "b.png", "b.quantized.png"]
    assert len(palette("b.quantized.png")) < 3 * 16
    assert psnr(pixels("b.png"), pixels("b.quantized.png")) >= 40


def test_a_floor_holds_for_each_file_on_a_shared_palette():
    Image.new("RGB", (9, 9), "red").save("b.png")
    succeed("quantize", "a.png", "b.png", "--colors", 16, "--min-psnr", 45, "--shared-palette")
    assert written() == ["a.png", "b.png", "b.quantized.png"]


@pytest.mark.parametrize("output", [[], ["-o", "a.png", "-f"]])
def test_a_file_that_would_grow_is_left_alone(output):
    PHOTO.save("a.png", "JPEG", quality=5)
    before = Path("a.png").read_bytes()
    assert b"a.png: skipped, as it would grow" in succeed("quantize", "a.png", "--skip-if-larger", *output)
    assert (written(), Path("a.png").read_bytes()) == (["a.png", "b.png"], before)
    assert b"b.quantized.png" in succeed("quantize", "b.png", "--skip-if-larger", "--colors", 8)


def test_a_floor_counts_the_low_bits_and_the_soft_edges_that_are_lost():
    Path("deep.png").write_bytes(tz.to_png(np.arange(0, 2400, dtype="u2").reshape(40, 60)))
    assert b"deep.png: skipped" in succeed("quantize", "deep.png", "--min-psnr", "inf")
    Image.merge("RGBA", (*PHOTO.split(), Image.linear_gradient("L").resize(PHOTO.size))).save("soft.png")
    assert b"soft.png: skipped" in succeed("quantize", "soft.png", "-o", "soft.gif", "--min-psnr", 30)
    assert written() == ["a.png", "b.png", "deep.png", "soft.png"]


@pytest.mark.parametrize("option", [["--min-psnr", 90], ["--skip-if-larger"]])
def test_an_animation_of_several_files_is_skipped_as_one_file_is(option):
    PHOTO.save("a.png", "JPEG", quality=5)
    ImageOps.invert(PHOTO).save("b.png", "JPEG", quality=5)
    assert succeed("quantize", "a.png", "b.png", "-o", "film.gif", *option).startswith(b"film.gif: skipped, as ")
    assert written() == ["a.png", "b.png"]


def test_a_file_that_is_named_twice_is_two_frames():
    ImageOps.invert(PHOTO).save("b.png")
    succeed("quantize", "a.png", "b.png", "a.png", "-o", "film.gif")
    with Image.open("film.gif") as film:
        first, second, third = (frame.convert("RGB").tobytes() for frame in ImageSequence.Iterator(film))
    assert first == third != second

"""`tensorzip fractal`, and what `info` and `compare` say of lossy data."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from command import fail, run, succeed
from PIL import ExifTags, Image

import tensorzip as tz
from tensorzip.compare import plot
from tensorzip.compare.inputs import SAMPLE_PHOTO
from tensorzip.compare.measure import Report, Row, total

PHOTO = Image.open(SAMPLE_PHOTO).convert("RGB").resize((150, 100))
PIXELS = np.asarray(PHOTO)


@pytest.fixture(autouse=True)
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("a.png")


@pytest.fixture
def maps():
    arrays = tz.fractal.encode_blocks(PIXELS[:32, :48, 1])
    Path("maps").mkdir()
    for name, array in zip(("scales", "offsets", "indices"), arrays, strict=True):
        np.save(f"maps/{name}.npy", array)
    return arrays


def read(file):
    with Image.open(file, formats=["PNG"]) as image:
        return np.asarray(image)


def test_round_trip_beside_the_input():
    succeed("fractal", "encode", "a.png")
    data = Path("a.fractal.tzip").read_bytes()
    assert data == tz.fractal.encode(PIXELS)
    succeed("fractal", "decode", "a.fractal.tzip")
    assert np.array_equal(read("a.fractal.png"), tz.fractal.decode(data))


def test_pipes_rate_and_scale():
    data = succeed("fractal", "encode", "--bpp", 1, stdin=Path("a.png").read_bytes())
    assert data == tz.fractal.encode(PIXELS, bpp=1)
    large = read(io.BytesIO(succeed("fractal", "decode", "--scale", 2, "-T", 1, stdin=data)))
    assert np.array_equal(large, tz.fractal.decode(data, scale=2))


def test_a_frame_with_its_channels_first_becomes_a_png():
    data = tz.fractal.encode(PIXELS.transpose(2, 0, 1))
    assert read(io.BytesIO(succeed("fractal", "decode", stdin=data))).shape == PIXELS.shape


@pytest.mark.parametrize(("mode", "kept"), [("L", "L"), ("LA", "L"), ("RGBA", "RGB")])
def test_opaque_alpha_is_dropped_and_the_image_turned_upright(mode, kept):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(PIXELS).convert(mode).save("b.png", exif=exif)
    upright = np.rot90(np.asarray(PHOTO.convert(kept)), -1)
    assert succeed("fractal", "encode", "b.png", "-c") == tz.fractal.encode(upright)


def test_alpha_in_use_is_refused():
    image = PHOTO.convert("RGBA")
    image.putpixel((3, 4), (0, 0, 0, 254))
    image.save("b.png")
    assert "no alpha, and 1 of 15,000 pixels" in fail("fractal", "encode", "b.png")


def test_nothing_is_overwritten_by_accident(maps):
    Path("a.fractal.tzip").write_bytes(b"old")
    assert "already exists" in fail("fractal", "encode", "a.png")
    assert "is an input" in fail("fractal", "decode", "a.fractal.tzip", "-f", "-o", "a.fractal.tzip")
    assert "is an input" in fail("fractal", "decode", "maps", "-f", "-o", "maps/scales.npy")
    assert "terminal" in fail("fractal", "encode", "a.png", "-c", terminals=["stdout"])
    PHOTO.rotate(180).save("a.bmp")
    status, _, [error] = run("fractal", "encode", "-f", "a.png", "a.bmp")
    assert (status, error) == (1, "tensorzip: a.bmp: a.fractal.tzip is already the output of a.png")
    assert Path("a.fractal.tzip").read_bytes() == tz.fractal.encode(PIXELS)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a.png", "invalid choice"),
        ("encode a.png --scale 2", "--scale is not an option of encode"),
        ("decode a.png --bpp 1", "--bpp is not an option of decode"),
        ("decode a.png --scale 3", "invalid choice"),
        ("encode a.png -f -o a.png", "encode writes .fractal.tzip files, not .png"),
        ("decode a.tzip -o b.JPG", "decode writes .png files, not .jpg"),
        ("encode a.png a.png -o b", "one input"),
        *((f"encode a.png --bpp {rate}", "above 0") for rate in ("0", "nan", "inf", "low")),
    ],
)
def test_wrong_arguments(words, message):
    assert message in fail("fractal", *words.split(), status=2)


@pytest.mark.parametrize(
    "words", ["encode a.png --bpp 0.001", "encode exact", "encode gone", "decode exact", "decode cut", "decode a.png"]
)
def test_bad_input_is_one_plain_line(words):
    Path("exact").write_bytes(tz.compress(PIXELS))
    Path("cut").write_bytes(tz.fractal.encode(PIXELS)[:-5])
    error = fail("fractal", *words.split(), "-o", "out")
    assert error.startswith(f"tensorzip: {words.split()[1]}: ")
    assert "Error" not in error


def test_a_folder_of_three_arrays(maps):
    succeed("fractal", "decode", "maps/")
    assert np.array_equal(read("maps.png"), tz.fractal.decode_blocks(*maps))


def test_the_original_programs_folder_decodes_from_its_start_image(shared):
    folder = shared / "fractal" / "kodim05"
    succeed("fractal", "decode", folder, "-o", "out.png")
    assert np.array_equal(read("out.png"), np.load(folder / "decoded.npy"))


def test_bad_folders(maps):
    assert "--scale does not apply" in fail("fractal", "decode", "maps", "--scale", 2)
    np.save("maps/scales.npy", maps[0] * np.nan)
    assert fail("fractal", "decode", "maps").startswith("tensorzip: maps: scales is NaN in 96 of 96 blocks")
    Path("maps/offsets.npy").write_bytes(b"words")
    assert fail("fractal", "decode", "maps").startswith("tensorzip: maps: offsets.npy: ")
    Path("maps/indices.npy").unlink()
    assert fail("fractal", "decode", "maps").endswith("lacks indices.npy")


def test_info_says_what_is_lossy():
    data = tz.fractal.encode(PIXELS)
    assert b"\nlossy: " in succeed("info", stdin=data)
    assert json.loads(succeed("info", "--json", stdin=data))["files"][0]["tensors"]["tensor"]["lossy"] is True
    assert b"lossy" not in succeed("info", stdin=tz.compress(PIXELS))


def test_compare_gives_jpeg_and_webp_the_fractal_codecs_budget():
    rows = json.loads(succeed("compare", "a.png", "--lossy", "--json"))["files"][0]["rows"]
    lossy = {row["method"]: row for row in rows if row["lossy"]}
    assert list(lossy) == [
        "fractal 0.5 bpp",
        "palette 256",
        "JPEG 0.5 bpp",
        "JPEG quality 75",
        "WebP 0.5 bpp",
        "WebP quality 75",
    ]
    assert all((row["psnr"] is not None) == row["lossy"] for row in rows)
    assert 800 < lossy["JPEG 0.5 bpp"]["bytes"] <= 150 * 100 / 16
    assert 800 < lossy["WebP 0.5 bpp"]["bytes"] <= 150 * 100 / 16 < lossy["WebP quality 75"]["bytes"]
    error = np.mean((tz.fractal.decode(tz.fractal.encode(PIXELS)) - PIXELS.astype(float)) ** 2)
    assert lossy["fractal 0.5 bpp"]["psnr"] == pytest.approx(10 * np.log10(255**2 / error))


def test_compare_says_which_lossy_rows_do_not_apply():
    PHOTO.convert("L").resize((6, 5)).save("tiny.png")
    np.save("b.npy", np.arange(9))
    tiny, array, _ = succeed("compare", "tiny.png", "b.npy", "--lossy").decode().split("\n\n")
    rows = {line.split("  ")[0]: line.split()[-1] for line in tiny.splitlines()}
    assert (rows["method"], rows["PNG"], rows["palette 256"]) == ("dB", "exact", "exact")
    assert float(rows["JPEG quality 75"]) > 25
    assert "note: no fractal row" in tiny
    assert "note: no JPEG is as small" in tiny
    assert array.endswith("note: the lossy methods take only 8-bit grey or RGB images")


def test_a_totals_psnr_is_over_all_samples_and_is_plotted():
    both = total([Report("file", "", 1, [Row("JPEG", 50, 5, 1, 1, error)], []) for error in (0, 255**2)])
    assert both.rows[0].psnr == pytest.approx(20)
    assert [text.get_text() for text in plot.draw(both).legends[0].texts] == ["JPEG (10.0%, 20.0 dB)"]

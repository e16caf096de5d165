"""Every fact of how a picture looks, through every call that carries it."""

import io
import json
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from color_support import swapping_profile
from command import run, succeed
from PIL import ExifTags, Image, ImageOps
from support import assert_same, noise

import tensorzip as tz
import tensorzip.integrations.pillow
from tensorzip.pictures import retired
from tensorzip.pictures.reading import appearance, png_chunks

PIXELS = noise((6, 8, 3))
PICTURE = Image.fromarray(PIXELS)
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
HDR = {b"cICP": bytes([9, 16, 0, 1]), b"mDCV": bytes(range(24)), b"cLLI": struct.pack(">II", 10_000_000, 4_000_000)}
P3 = {b"cICP": bytes([12, 13, 0, 1])}
ADOBE = (31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000)
CALIBRATED = {b"gAMA": struct.pack(">I", 100_000), b"cHRM": struct.pack(">8I", *ADOBE)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def exif(**tags):
    found = Image.Exif()
    found.update({ExifTags.Base[name]: value for name, value in tags.items()})
    return found


def png(chunks, picture=PICTURE):
    def write(path):
        header, *rest = png_chunks.split(tz.to_png(picture))
        Path(path).write_bytes(png_chunks.join([header, *chunks.items(), *rest]))

    return write


def by_pillow(kind, **options):
    return lambda path: PICTURE.save(path, kind, **options)


def tiff(**options):
    return lambda path: tifffile.imwrite(path, PIXELS[..., 0], **options)


def phys(x, y, unit):
    return struct.pack(">IIB", x, y, unit)


def sizes(**lengths):
    return {f"pixel_size_{axis}": length for axis, length in lengths.items()}


def jfif_ratio(path):
    PICTURE.save(file := io.BytesIO(), "JPEG", exif=exif(Make="a camera"))
    Path(path).write_bytes(file.getvalue()[:13] + struct.pack(">BHH", 0, 2, 1) + file.getvalue()[18:])


OME = {"axes": "YX", "PhysicalSizeX": 0.325, "PhysicalSizeY": 650, "PhysicalSizeYUnit": "nm"}
# How to write each file, and all that a PNG of it must say: chunks, text, and under "turn" the orientation.
FILES = {
    "nothing": (tiff(), {}),
    "profile": (by_pillow("JPEG", icc_profile=swapping_profile()), {"icc_profile": swapping_profile()}),
    "gamma and chromaticity": (png(CALIBRATED), CALIBRATED),
    "srgb": (png({b"sRGB": b"\0"}), {b"sRGB": b"\0"}),
    "hdr": (png(HDR), HDR),
    "exif": (by_pillow("WEBP", exif=exif(Orientation=6)), {"turn": 6}),
    "xmp": (by_pillow("JPEG", xmp=XMP, dpi=(254, 127)), {"turn": 6, b"pHYs": phys(10_000, 5000, 1)}),
    "xmp in a png": (png({b"iTXt": b"XML:com.adobe.xmp" + bytes(5) + XMP}), {"turn": 6}),
    "xmp beside exif": (by_pillow("WEBP", xmp=XMP, exif=exif(Make="a camera")), {"turn": 6}),
    "phys": (png({b"pHYs": phys(5669, 2835, 1)}), {b"pHYs": phys(5669, 2835, 1)}),
    "ratio": (png({b"pHYs": phys(3, 2, 0)}), {b"pHYs": phys(3, 2, 0)}),
    "bmp": (by_pillow("BMP", dpi=(254, 127)), {b"pHYs": phys(10_000, 5000, 1)}),
    "exif resolution": (
        by_pillow("WEBP", exif=exif(XResolution=100.0, YResolution=50.0, ResolutionUnit=3)),
        {b"pHYs": phys(10_000, 5000, 1)},
    ),
    "tiff resolution": (tiff(resolution=(100, 50), resolutionunit="CENTIMETER"), {b"pHYs": phys(10_000, 5000, 1)}),
    "ome": (tiff(ome=True, metadata=OME), sizes(x="0.325 µm", y="650 nm")),
    "imagej": (
        tiff(imagej=True, resolution=(4, 2), metadata={"unit": "\\u00B5m"}),
        {b"pHYs": phys(2, 1, 0), **sizes(x="0.25 µm", y="0.5 µm")},
    ),
}


def said_by(data):
    """Read without tensorzip's table."""
    plain = (b"IHDR", b"IDAT", b"IEND", b"PLTE", b"iCCP", b"eXIf", b"iTXt")
    found = {kind: contents for kind, contents in png_chunks.split(data) if kind not in plain}
    image = Image.open(io.BytesIO(data))
    found |= {name: value for name, value in image.info.items() if name.startswith(("icc_", "pixel_size_"))}
    return found | ({"turn": turn} if (turn := image.getexif().get(ExifTags.Base.Orientation)) else {})


def loaded(path):
    with Image.open(path) as image:
        image.load()
    return image


def by_the_plug_in(path):
    with Image.open(path) as image:
        image.save("a.tzip")
    with Image.open("a.tzip") as image:
        return tz.to_png(image)


def by_commands(*commands):
    def route(path):
        for command in commands:
            succeed(*command.replace("FILE", path).split())
        return Path("out.png").read_bytes()

    return route


def by_save(path):
    tz.save("a.tzip", {"a": loaded(path)})
    return by_commands("convert a.tzip out.png")(path)


def after_convert(source, read):
    def route(path):
        succeed("convert", source or path, "a.tzip")
        return tz.to_png(read("a.tzip"))

    return route


def one_from_open(path):
    with tz.open(path, framework="pillow") as archive:
        return archive["a"].decompress()


def saved(result):
    result.save(file := io.BytesIO(), format="png")
    return file.getvalue()


ROUTES = {
    "to_png": lambda path: tz.to_png(Image.open(io.BytesIO(Path(path).read_bytes()))),
    "to_png once loaded": lambda path: tz.to_png(loaded(path)),
    "compress": lambda path: tz.to_png(tz.decompress(tz.compress(loaded(path)), framework="pillow")),
    "save": by_save,
    "load": lambda path: tz.to_png(tz.load(path, framework="pillow")["tensor"]),
    "load a folder": lambda path: tz.to_png(tz.load("in", framework="pillow")["a"]),
    "plug-in": by_the_plug_in,
    "convert": by_commands("convert FILE a.tzip", "convert a.tzip out.png"),
    "convert a folder": by_commands("convert in a.safetensors", "convert a.safetensors out.png"),
    "convert and plug-in": after_convert(None, loaded),
    "convert and load": after_convert("in", lambda path: tz.load(path, framework="pillow")["a"]),
    "convert and open": after_convert("in", one_from_open),
    "quantize": lambda path: saved(pickle.loads(pickle.dumps(tz.quantize(loaded(path))))),
    "quantize an animation": lambda path: saved(tz.quantize([loaded(path)] * 2)),
    "quantize by remap": lambda path: tz.to_png(tz.remap(loaded(path), [0, 255]).to_pil()),
    "quantize command": by_commands("quantize FILE -o out.png"),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("file", FILES)
def test_each_fact_goes_through_each_call(file, route):
    write, expected = FILES[file]
    write("in/a")
    data, expected, size = ROUTES[route]("in/a"), dict(expected), PICTURE.size
    if route.startswith("quantize") and expected.pop("turn", None):
        size = size[::-1]
        if chunk := expected.get(b"pHYs"):
            expected[b"pHYs"] = chunk[4:8] + chunk[:4] + chunk[8:]
    found = {kind: value for kind, value in said_by(data).items() if kind not in (b"acTL", b"fcTL", b"fdAT")}
    assert (found, Image.open(io.BytesIO(data)).size) == (expected, size)


def metadata(path):
    with tz.open(path) as archive:
        return archive.metadata


def test_pillows_made_up_resolution_is_not_taken_for_the_files():
    jfif_ratio("a.jpg")
    assert metadata("a.jpg") == {"resolution_ratio": "2 1"}
    assert said_by(tz.to_png(loaded("a.jpg"))) == {b"pHYs": phys(2, 1, 0)}


@pytest.mark.parametrize("options", [{}, {"compression": "tiff_lzw"}])
def test_a_tiffs_resolution_turns_with_its_pixels(options):
    PICTURE.save("a.tif", dpi=(254, 127), exif=exif(Orientation=6), **options)
    assert metadata("a.tif") == {"resolution_dpi": "127 254"}
    with Image.open("a.tif") as image:
        assert [said_by(tz.to_png(image)) for _ in range(2)] == [{b"pHYs": phys(5000, 10_000, 1)}] * 2


@pytest.mark.parametrize("turn", [{ExifTags.Base.Orientation: 6}, {ExifTags.Base.XMLPacket: XMP}], ids=["tag", "xmp"])
def test_a_tiffs_resolution_turns_whenever_pillow_loaded_it(turn):
    PICTURE.save("a.tif", dpi=(254, 127), tiffinfo=turn)
    with Image.open("a.tif") as image:
        written = [tz.to_png(image), tz.to_png(loaded("a.tif")), by_the_plug_in("a.tif")]
    assert list(map(said_by, written)) == [{b"pHYs": phys(5000, 10_000, 1)}] * 3


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.325, "PhysicalSizeZ": 2}}, sizes(x="0.325 µm", z="2 µm")),
        (
            {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um", "spacing": 3}},
            sizes(x="0.5 um", y="0.5 um", z="3 um"),
        ),
        ({"metadata": {}}, {}),
    ],
    ids=["ome", "imagej", "tifffile"],
)
def test_a_stack_keeps_its_axes_and_pixel_size(options, expected):
    options = options | {"metadata": options["metadata"] | {"axes": "ZCYX"}}
    tifffile.imwrite("a.tif", noise((5, 2, 6, 8)), photometric="minisblack", **options)
    succeed("convert", "a.tif", "a.tzip")
    assert metadata("a.tzip") == expected | {"axes": "ZCYX"}


def test_stacked_ome_images_keep_only_the_sizes_that_they_share():
    with tifffile.TiffWriter("a.ome.tif") as file:
        for height in 1, 2:
            file.write(PIXELS[..., 0], metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": height})
    assert metadata("a.ome.tif") == sizes(x="0.5 µm") | {"axes": "IYX"}


def test_a_set_stores_a_shared_profile_once():
    for name, options in ("a", {}), ("b", {"exif": exif(Orientation=3)}):
        PICTURE.save(f"in/{name}.png", icc_profile=swapping_profile(), **options)
    PICTURE.save("in/c.png")
    stored = metadata("in")
    assert json.dumps(stored).count(metadata("in/a.png")["icc_profile"]) == 1
    for form in stored, {key: json.dumps(value) for key, value in stored.items()}:
        for name in "a.png", "b.png", "c.png":
            assert appearance.of_member(form, name) == metadata(f"in/{name}")


@pytest.mark.parametrize("table", [3, "{", {"a": 3}, {"a": {"icc_profile_of": "b"}}])
def test_a_damaged_table_of_images(table):
    with pytest.raises(tz.CorruptDataError, match="image_tones"):
        appearance.of_member({"image_tones": table}, "a")


@pytest.mark.parametrize("value", ["9 16", (), (0, 0), (-1, 5), (float("nan"), 1), (1e300, 1e300)], ids=str)
def test_values_that_fit_no_chunk_are_passed_over(value):
    image = PICTURE.copy()
    image.info = dict.fromkeys(["dpi", "aspect", "cicp", "gamma", "exif"], value)
    assert said_by(tz.to_png(image)) == {}


def test_a_colour_space_is_not_taken_from_another_picture():
    PICTURE.save("a.png")
    image = loaded("a.png")
    png(HDR, ImageOps.invert(PICTURE))("a.png")
    with pytest.warns(UserWarning, match=r"image.info\['cicp'\] = \(9, 16, 0, 1\)"):
        assert said_by(tz.to_png(image)) == {}
    Path("a.png").unlink()
    assert said_by(tz.to_png(image)) == {}


def test_the_plug_ins_exif_overrules_the_images_xmp():
    PICTURE.save("a.jpg", xmp=XMP)
    loaded("a.jpg").save("a.tzip", exif=b"")
    assert ImageOps.exif_transpose(loaded("a.tzip")).size == PICTURE.size


@pytest.mark.parametrize(
    ("chunks", "colour", "in_srgb"),
    [
        (P3, (234, 51, 35), (255, 0, 0)),
        (P3 | CALIBRATED, (117, 251, 76), (0, 255, 0)),
        ({b"cICP": bytes([1, 13, 0, 0])}, (16, 235, 16), (0, 255, 0)),
        ({b"gAMA": CALIBRATED[b"gAMA"]}, (55, 55, 55), (128, 128, 128)),
        ({b"gAMA": struct.pack(">I", 45455)}, (9, 99, 199), (9, 99, 199)),
        (CALIBRATED | {b"sRGB": b"\0"}, (9, 99, 199), (9, 99, 199)),
        ({b"cHRM": bytes(32), b"gAMA": bytes(4)}, (9, 99, 199), (9, 99, 199)),
    ],
)
def test_a_gif_gets_the_colours_in_srgb(chunks, colour, in_srgb):
    png(chunks, Image.new("RGB", (4, 4), colour))("a.png")
    tz.quantize(loaded("a.png")).save("call.gif")
    succeed("quantize", "a.png", "-o", "command.gif")
    for path in "call.gif", "command.gif":
        assert loaded(path).convert("RGB").getpixel((0, 0)) == pytest.approx(in_srgb, abs=3)


def test_hdr_is_refused_where_it_would_be_shown_as_srgb():
    png(HDR)("a.png")
    with pytest.raises(tz.TensorzipError, match="HDR"):
        tz.quantize(loaded("a.png")).save("a.gif")
    with pytest.raises(tz.TensorzipError, match="HDR"):
        tz.quantize([loaded("a.png"), PICTURE]).save("both.png")
    assert "HDR" in run("quantize", "a.png", "-o", "a.gif").errors[0]
    assert not Path("a.gif").exists()


def test_a_released_pickles_calibration_reaches_the_png():
    origin = retired.Origin("HWC", 3, swapping_profile(), retired.Calibration(*CALIBRATED.values()))
    result = tz.Quantized(np.zeros((2, 2), np.uint8), PIXELS[0], [origin])
    assert said_by(saved(result)) == CALIBRATED | {"icc_profile": swapping_profile()}


def test_a_palette_image_loads_as_its_indices():
    (mask := PICTURE.quantize(5)).save("in/mask.png")
    PICTURE.save("in/photo.png")
    tz.compress_file("in/mask.png", "packed.tzip")
    for path in "in/mask.png", "packed.tzip":
        assert_same(tz.load(path, keep_palette=True)["tensor"], np.asarray(mask))
    assert_same(tz.load("in")["mask.png"], np.asarray(mask.convert("RGB")))
    with tz.open("in", keep_palette=True) as opened, pickle.loads(pickle.dumps(opened)) as again:
        assert_same(again["mask.png"], np.asarray(mask))
        assert_same(again["photo.png"], PIXELS)
    image = tz.load("in", keep_palette=True, framework="pillow")["mask.png"]
    assert (image.mode, image.convert("RGB").tobytes()) == ("P", mask.convert("RGB").tobytes())


def test_a_folder_of_images_keeps_to_max_bytes():
    for name in "ab":
        PICTURE.save(f"in/{name}.png")
    assert len(tz.load("in", max_bytes=2 * PIXELS.nbytes)) == 2
    with pytest.raises(tz.LimitError):
        tz.load("in", max_bytes=2 * PIXELS.nbytes - 1)


def test_a_models_folder_does_not_load_as_its_logo():
    PICTURE.save("in/logo.png")
    Path("in/model.onnx").write_bytes(b"\x08\x07weights")
    with pytest.raises(tz.TensorzipError, match="no safetensors"):
        tz.load("in")

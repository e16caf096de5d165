import io
import logging
import struct
import warnings
import zlib

import imagecodecs
import numpy as np
import png as pypng
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageFile, PngImagePlugin

from tensorzip.errors import CorruptDataError, LimitError, TensorzipError
from tensorzip.pictures.png import encoding
from tensorzip.pictures.reading import image_files, png
from tensorzip.pictures.reading.viewing import animations


@pytest.fixture(params=[False, True], ids=["strict", "lenient"])
def each_pillow_setting(request, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", request.param)


def noise(shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def saved(image, kind, **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, kind, **options)
    return file.getvalue()


def read(data):
    return image_files.read(io.BytesIO(data)).pixels


def true_pixels(data):
    """What the PNG specification makes of a file's stored samples, without Pillow."""
    width, height, rows, info = pypng.Reader(bytes=data).read()
    samples = np.array([list(row) for row in rows]).reshape(height, width, -1)
    if info["planes"] == 1 and not info["greyscale"]:
        return np.array(info["palette"], np.uint8)[samples[..., 0]]
    largest = 2 ** info["bitdepth"] - 1
    if "transparent" in info:
        samples = np.dstack([samples, (samples != info["transparent"]).any(axis=2) * largest])
    pixels = samples.astype(np.uint16) if largest > 255 else (samples * 255 // largest).astype(np.uint8)
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels


def test_every_valid_pngsuite_file_is_exact(shared):
    paths = sorted((shared / "pngsuite").glob("[!x]*.png"))
    assert len(paths) > 160
    for path in paths:
        expected = true_pixels(path.read_bytes())
        pixels = read(path.read_bytes())
        assert_array_equal(pixels, expected, path.name, strict=True)
        assert_array_equal(true_pixels(png.encode(pixels)), expected, path.name, strict=True)


@pytest.mark.usefixtures("each_pillow_setting")
def test_every_broken_pngsuite_file_is_refused(shared):
    paths = sorted((shared / "pngsuite").glob("x*.png"))
    assert len(paths) == 14
    for path in paths:
        with pytest.raises(TensorzipError, match=r"damaged|not an image"):
            read(path.read_bytes())


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(5, 7), (1, 1), (5, 7, 2), (5, 7, 3), (1, 1, 3), (5, 7, 4)])
def test_png_is_lossless(shape, dtype):
    pixels = noise(shape, dtype)
    data = png.encode(pixels)
    for result in (true_pixels(data), png.decode(data), read(data)):
        assert_array_equal(result, pixels, strict=True)


@pytest.mark.parametrize(("depth", "channels"), [(1, 1), (2, 1), (4, 1), (8, 1), (16, 1), (8, 3), (16, 3)])
@pytest.mark.parametrize("clear", [0, 1])
def test_transparent_colour_becomes_alpha(depth, channels, clear):
    file = io.BytesIO()
    writer = pypng.Writer(2, 1, greyscale=channels == 1, bitdepth=depth, transparent=(clear,) * channels)
    writer.write(file, [[0] * channels + [1] * channels])
    pixels = read(file.getvalue())
    assert_array_equal(pixels, true_pixels(file.getvalue()), strict=True)
    assert pixels[0, clear, -1] == 0 < pixels[0, 1 - clear, -1]


@pytest.mark.parametrize("kind", ["PNG", "GIF"])
def test_palette_becomes_its_colours(kind):
    image = Image.frombytes("P", (2, 1), bytes([1, 0]))
    image.putpalette([1, 2, 3, 4, 5, 6])
    assert read(saved(image, kind)).tolist() == [[[4, 5, 6], [1, 2, 3]]]
    assert read(saved(image, kind, transparency=0)).tolist() == [[[4, 5, 6, 255], [1, 2, 3, 0]]]


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "WEBP", "PPM", "QOI"])
def test_lossless_formats_are_told_by_content(kind):
    pixels = noise((5, 7, 3))
    data = saved(pixels, kind, lossless=True)
    assert image_files.matches(data[:32])
    assert_array_equal(read(data), pixels, strict=True)
    assert read(data).flags.writeable


def test_an_8_bit_bmp_of_black_and_white():
    mask = Image.frombytes("P", (4, 1), bytes([0, 1, 1, 0]))
    mask.putpalette([0, 0, 0, 255, 255, 255])
    image = image_files.read(io.BytesIO(saved(mask, "BMP")))
    assert (image.pixels.tolist(), image.paletted.tobytes()) == ([[0, 255, 255, 0]], mask.tobytes())


def test_cmyk_jpeg_keeps_its_four_channels():
    data = saved(Image.fromarray(noise((8, 8, 3))).convert("CMYK"), "JPEG")
    assert_array_equal(read(data), np.asarray(Image.open(io.BytesIO(data))), strict=True)
    assert read(data).shape == (8, 8, 4)


@pytest.mark.parametrize(("kind", "dtype"), [("TIFF", "<u2"), ("TIFF", ">u2"), ("PPM", "<u2")])
def test_16_bit_grey(kind, dtype):
    pixels = noise((5, 7), np.uint16)
    assert_array_equal(read(saved(pixels.astype(dtype), kind)), pixels, strict=True)


def test_16_bit_colour():
    pixels = noise((5, 7, 3), np.uint16)
    for data in (imagecodecs.tiff_encode(pixels), b"P6 7 5 65535\n" + pixels.astype(">u2").tobytes()):
        assert_array_equal(read(data), pixels, strict=True)


@pytest.mark.parametrize("maxval", [1, 15, 100, 255, 256, 1023, 4095, 65535])
@pytest.mark.parametrize("magic", ["P2", "P3", "P5", "P6"])
def test_netpbm_gives_its_stored_samples_and_png_scales_them(magic, maxval):
    dtype = np.dtype("u1" if maxval < 256 else "u2")
    samples = np.linspace(0, maxval, 18).astype(dtype).reshape((2, 3, 3) if magic in ("P3", "P6") else (6, 3))
    plain = " # a comment\n".join(map(str, samples.ravel())).encode()
    body = plain if magic in ("P2", "P3") else samples.astype(dtype.newbyteorder(">")).tobytes()
    image = image_files.read(io.BytesIO(f"{magic}\n# made here\n3 {len(samples)}\n{maxval}\n".encode() + body))
    assert_array_equal(image.pixels, samples, strict=True)
    encoding.write(file := io.BytesIO(), image.pixels, image.appearance)
    assert_array_equal(
        read(file.getvalue()), np.rint(samples / maxval * np.iinfo(dtype).max).astype(dtype), strict=True
    )


@pytest.mark.parametrize("data", [b"P5 1 1 255\na" * 2, b"P2 1 1 9 3\nP2 1 1 9 4\n"])
def test_a_stream_of_netpbm_images_is_refused(data):
    with pytest.raises(TensorzipError, match="several frames"):
        read(data)


@pytest.mark.parametrize("add", ["add_text", "add_itxt"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_long_text_is_no_obstacle(add, dtype):
    getattr(text := PngImagePlugin.PngInfo(), add)("history", "edit;" * 300_000, zip=True)
    pixels = noise((3, 4, 3), dtype)
    header, *body, end = pypng.Reader(bytes=png.encode(pixels)).chunks()
    pypng.write_chunks(file := io.BytesIO(), [header, text.chunks[0][:2], *body, text.chunks[0][:2], end])
    assert_array_equal(read(file.getvalue()), pixels, strict=True)


def test_odd_files_are_read_in_silence_without_changing_the_process(monkeypatch, caplog):
    pypng.Writer(2, 1, greyscale=False, bitdepth=16, interlace=True).write(interlaced := io.BytesIO(), [range(6)])
    bad_exif = saved(noise((8, 8)), "JPEG", exif=b"Exif\0\0II*\0" + struct.pack("<IHHHII", 8, 9, 274, 3, 1, 6))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 40)
    with warnings.catch_warnings(action="error"), monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        assert read(interlaced.getvalue()).tolist() == [[[0, 1, 2], [3, 4, 5]]]
        assert image_files.read(io.BytesIO(bad_exif)).appearance == {"exif_orientation": "6"}
    assert not caplog.records
    assert not logging.getLogger("imagecodecs").filters


def test_interlaced_png_is_not_inflated_past_its_size():
    header = struct.pack(">IIBB2xB", 1, 1, 16, 2, 1)
    pypng.write_chunks(file := io.BytesIO(), [(b"IHDR", header), (b"IDAT", zlib.compress(bytes(7000))), (b"IEND", b"")])
    with pytest.raises(CorruptDataError, match="more pixel data"):
        read(file.getvalue())


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP"])
def test_animation_is_refused(kind):
    data = saved(noise((4, 4)), kind, save_all=True, append_images=[Image.new("L", (4, 4))])
    with pytest.raises(TensorzipError, match="2 frames"):
        read(data)


WHOLE_FILES = {
    **{kind: saved(noise((6, 8, 3)), kind) for kind in ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "QOI")},
    "deep PNG": png.encode(noise((3, 3, 3), np.uint16)),
    "progressive JPEG": saved(noise((6, 8, 3)), "JPEG", progressive=True),
    "PBM": saved(noise((6, 8)) > 99, "PPM"),
    "PFM": saved(noise((6, 8)).astype("f4"), "PPM"),
    "12-bit PGM": b"P5 4 2 4095\n" + bytes(16),
    "plain PGM": b"P2 2 2 9 1 2 3 4",
    "plain PGM of long numbers": b"P2 2 1 65535 1 12345",
    "plain PPM": b"P3 1 1 255 1 2 13\n",
}
TRAILERS = {"JPEG": 2, "progressive JPEG": 2, "QOI": 8}  # bytes that only mark the end


@pytest.mark.usefixtures("each_pillow_setting")
@pytest.mark.parametrize("name", WHOLE_FILES)
def test_a_cut_image_is_refused(name):
    data = WHOLE_FILES[name]
    assert read(data).size
    for length in range(len(data) - TRAILERS.get(name, 0)):
        with pytest.raises(CorruptDataError if image_files.matches(data[:length]) else TensorzipError):
            read(data[:length])


@pytest.mark.usefixtures("each_pillow_setting")
def test_an_animated_gif_that_is_cut_anywhere_is_refused():
    frames = [Image.fromarray(noise((4, 4, 3)) // step) for step in (1, 2, 3)]
    data = saved(frames[0], "GIF", save_all=True, append_images=frames[1:], duration=50, comment=";")
    assert_array_equal([frame.pixels for frame in animations.read(io.BytesIO(data + b"padding")).frames], frames)
    for length in range(len("GIF89a"), len(data)):
        for reader in image_files.read, animations.read:
            with pytest.raises(CorruptDataError, match="truncated"):
                reader(io.BytesIO(data[:length]))


def test_absurd_size_is_refused_before_allocating():
    data = bytearray(png.encode(noise((3, 3, 3), np.uint16)))
    data[16:24] = (1 << 20).to_bytes(4) * 2
    data[29:33] = zlib.crc32(data[12:29]).to_bytes(4)
    with pytest.raises(LimitError, match="pixels"):
        read(bytes(data))

import io
import zlib

import imagecodecs
import numpy as np
import png as pypng
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tensorzip.errors import CorruptDataError, LimitError, TensorzipError
from tensorzip.io import images, png


@pytest.fixture(params=["libpng", "pypng"])
def each_png_library(request, monkeypatch):
    monkeypatch.setattr(png, "_has_libpng", lambda: request.param == "libpng")


def noise(shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def saved(image, kind, **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, kind, **options)
    return file.getvalue()


def read(data):
    return images.read(io.BytesIO(data))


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


@pytest.mark.usefixtures("each_png_library")
def test_every_valid_pngsuite_file_is_exact(shared):
    paths = sorted((shared / "pngsuite").glob("[!x]*.png"))
    assert len(paths) > 160
    for path in paths:
        expected = true_pixels(path.read_bytes())
        pixels = read(path.read_bytes())
        assert_array_equal(pixels, expected, path.name, strict=True)
        assert_array_equal(true_pixels(png.encode(pixels)), expected, path.name, strict=True)


def test_every_broken_pngsuite_file_is_refused(shared):
    paths = sorted((shared / "pngsuite").glob("x*.png"))
    assert len(paths) == 14
    for path in paths:
        with pytest.raises(TensorzipError, match=r"damaged|not an image"):
            read(path.read_bytes())


@pytest.mark.usefixtures("each_png_library")
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(5, 7), (1, 1), (5, 7, 2), (5, 7, 3), (1, 1, 3), (5, 7, 4)])
def test_png_is_lossless(shape, dtype):
    pixels = noise(shape, dtype)
    data = png.encode(pixels)
    for result in (true_pixels(data), png.decode(data), read(data)):
        assert_array_equal(result, pixels, strict=True)


@pytest.mark.usefixtures("each_png_library")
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
    assert images.matches(data[:32])
    assert_array_equal(read(data), pixels, strict=True)
    assert read(data).flags.writeable


def test_cmyk_jpeg_keeps_its_four_channels():
    data = saved(Image.fromarray(noise((8, 8, 3))).convert("CMYK"), "JPEG")
    assert_array_equal(read(data), np.asarray(Image.open(io.BytesIO(data))), strict=True)
    assert read(data).shape == (8, 8, 4)


@pytest.mark.parametrize(("kind", "dtype"), [("TIFF", "<u2"), ("TIFF", ">u2"), ("PPM", "<u2")])
def test_16_bit_grey(kind, dtype):
    pixels = noise((5, 7), np.uint16)
    assert_array_equal(read(saved(pixels.astype(dtype), kind)), pixels, strict=True)


def test_16_bit_colour_that_pillow_would_cut_is_refused():
    pixels = noise((5, 7, 3), np.uint16)
    for data in (imagecodecs.tiff_encode(pixels), b"P6 7 5 65535\n" + pixels.tobytes()):
        with pytest.raises(TensorzipError, match="8 bits"):
            read(data)


def test_animation_is_refused():
    data = saved(noise((4, 4)), "GIF", save_all=True, append_images=[Image.new("L", (4, 4))])
    with pytest.raises(TensorzipError, match="2 frames"):
        read(data)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png_cut_short_is_refused(dtype):
    data = png.encode(noise((3, 3, 3), dtype))
    for length in range(4, len(data) - 12):
        with pytest.raises(CorruptDataError):
            read(data[:length])


def test_absurd_size_is_refused_before_allocating():
    data = bytearray(png.encode(noise((3, 3, 3), np.uint16)))
    data[16:24] = (1 << 20).to_bytes(4) * 2
    data[29:33] = zlib.crc32(data[12:29]).to_bytes(4)
    with pytest.raises(LimitError, match="pixels"):
        read(bytes(data))

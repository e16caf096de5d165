"""A Pillow image that is still in its file is neither cut in silence nor changed."""

import io
import pickle

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageFile, ImageSequence, PngImagePlugin

import tensorzip as tz
from tensorzip.pictures.reading import png

RGB = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
CALLS = {
    "compress": tz.compress,
    "save": lambda image: tz.save(io.BytesIO(), {"a": image}),
    "CompressedTensor": tz.CompressedTensor,
    "sub_filter": tz.sub_filter,
    "quantize": tz.quantize,
    "quantize a list": lambda image: tz.quantize([image]),
    "remap": lambda image: tz.remap(image, [0, 255]),
    "fractal": lambda image: tz.fractal.encode(image, bpp=4),
}


def written(write, *arguments, **options):
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def film(kind):
    first, *rest = (Image.new("L", (32, 32), level) for level in (0, 99, 200))
    return Image.open(io.BytesIO(written(first.save, kind, save_all=True, append_images=rest, lossless=True)))


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP"])
@pytest.mark.parametrize("call", CALLS)
def test_other_frames_are_named_in_a_warning(call, kind):
    image = film(kind)
    for frame in 0, 1:
        image.seek(frame)
        with pytest.warns(UserWarning, match=f"several frames, and only frame {frame}"):
            CALLS[call](image)
        assert image.tell() == frame


@pytest.mark.filterwarnings("error")
def test_the_warnings_advice_works():
    frames = [frame.copy() for frame in ImageSequence.Iterator(film("TIFF"))]
    assert [tz.decompress(tz.compress(frame))[0, 0] for frame in frames] == [0, 99, 200]


def test_a_drawing_on_a_gif_is_kept():
    image = film("GIF")
    image.putpixel((0, 0), 1)
    with pytest.warns(UserWarning, match="several frames"):
        assert tz.decompress(tz.compress(image))[0, 0] == image.getpixel((0, 0)) == 1


@pytest.mark.filterwarnings("error")
def test_a_cameras_preview_is_no_frame():
    photo = Image.fromarray(RGB)
    image = Image.open(io.BytesIO(written(photo.save, "MPO", save_all=True, append_images=[photo.reduce(4)])))
    assert tz.decompress(tz.compress(image)).shape == RGB.shape


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "BMP", "TIFF", "PPM"])
@pytest.mark.parametrize("call", ["compress", "quantize"])
def test_a_cut_file_is_refused_though_pillow_is_lenient(call, kind, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = written(Image.fromarray(RGB).save, kind)
    with pytest.raises(tz.CorruptDataError, match="truncated"):
        CALLS[call](Image.open(io.BytesIO(data[:-200])))
    CALLS[call](whole := Image.open(io.BytesIO(data)))
    assert_array_equal(pickle.loads(pickle.dumps(whole)), Image.open(io.BytesIO(data)))


@pytest.mark.parametrize("call", ["compress", "quantize"])
def test_a_cut_is_refused_where_the_decoder_reads_the_file_itself(call, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    for data, cut in (written(Image.fromarray(RGB).save, "JPEG2000"), 200), (b"P2 2 1 255 7 123", 1):
        with pytest.raises(tz.CorruptDataError, match="damaged"):
            CALLS[call](Image.open(io.BytesIO(data[:-cut])))
        CALLS[call](whole := Image.open(io.BytesIO(data)))
        assert_array_equal(whole, Image.open(io.BytesIO(data)))


DEEP = RGB * np.uint16(256)
CHANGED = {
    "16-bit PNG": png.encode(DEEP),
    "16-bit PNG, grey with alpha": png.encode(DEEP[..., :2]),
    "16-bit PPM": b"P6 32 32 65535\n" + DEEP.tobytes(),
    "16-bit TIFF": written(tifffile.imwrite, DEEP),
    "int8": written(tifffile.imwrite, RGB[..., 0].view("i1")),
    "uint32": written(tifffile.imwrite, RGB[..., 0] * np.uint32(1 << 24)),
    "fourth band": written(tifffile.imwrite, RGB[..., [0, 1, 2, 0]], extrasamples=["unspecified"]),
    "stack behind one page": written(tifffile.imwrite, DEEP.T, imagej=True, truncate=True),
}


@pytest.mark.parametrize("name", CHANGED)
def test_samples_that_pillow_would_change_are_refused(name):
    with pytest.raises(ValueError, match=r"tensorzip\.load"):
        tz.compress(Image.open(io.BytesIO(CHANGED[name])))


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "u4", "i4", "f4"])
def test_samples_that_pillow_keeps_are_taken(dtype):
    image = Image.open(io.BytesIO(written(tifffile.imwrite, RGB[..., 0].astype(dtype))))
    assert_array_equal(tz.decompress(tz.compress(image)), RGB[..., 0])


def test_gamma_and_chromaticity_are_kept():
    chunks = PngImagePlugin.PngInfo()
    for kind, data in (b"gAMA", b"\0\0\xb1\x8f"), (b"cHRM", bytes([0, 0, 99, 7] * 8)), (b"sRGB", b"\0"):
        chunks.add(kind, data)
    image = Image.open(io.BytesIO(written(Image.fromarray(RGB).save, "PNG", pnginfo=chunks)))
    results = [tz.decompress(tz.compress(image), framework="pillow"), tz.quantize(image).to_pil()]
    for result in tz.quantize(image), tz.quantize([image, image], shared_palette=True):
        results.append(Image.open(io.BytesIO(written(result.save, format="png"))))
    for result in results:
        assert all(result.info[key] == image.info[key] for key in ("gamma", "chromaticity", "srgb"))

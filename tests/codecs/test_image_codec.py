"""Photographs and drawings through `compress`, with nothing chosen."""

import io

import numpy as np
import pytest
from PIL import Image
from samples import batch, drawing, photo
from support import assert_round_trip, noise, take_apart

import tensorzip as tz
from tensorzip.tensor import layout as layouts

every_quality = pytest.mark.parametrize("quality", [0, 1, 2])


def png_size(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.tell()


def read(path):
    with Image.open(path) as image:
        return np.array(image)


@every_quality
@pytest.mark.parametrize("dtype", ["u1", "u2", ">u2"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_every_layout_is_found_and_predicted(quality, dtype, channels):
    images = batch(3, 97, channels, dtype[-2:]).astype(dtype)
    planes = images.transpose(0, 3, 1, 2)
    arranged = {"HWC": images[0], "CHW": planes[0], "NHWC": images, "NCHW": planes}
    for layout, array in (arranged | {"HW": planes[0, 0]}).items():
        data = assert_round_trip(array, quality)
        assert data == tz.compress(array, quality, layout=layout)
        assert len(data) < 0.92 * len(tz.compress(array, quality, codec="planes"))


@pytest.mark.parametrize(
    ("dtype", "shape", "layout"),
    [
        ("u1", (9, 28, 28), "NHW"),
        ("f4", (3, 32, 32), "CHW"),
        ("f4", (512, 512), None),
        ("f4", (64, 3, 3, 3), None),
        ("u1", (900,), None),
    ],
)
def test_what_counts_as_an_image(dtype, shape, layout):
    assert layouts.detect(np.dtype(dtype), shape) == layout


def test_layout_overrides_the_guess():
    grey = batch(3)[..., 0]
    assert tz.info(bytes(tz.CompressedTensor(grey)))["chunk_shape"] == (3, 32, 32)
    assert tz.info(bytes(tz.CompressedTensor(grey, layout="nhw")))["chunk_shape"] == (1, 32, 32)


@every_quality
@pytest.mark.parametrize("layout", layouts.LAYOUTS)
def test_a_layout_that_is_untrue_loses_nothing(quality, layout):
    for shape in [(5, 17, 9, 33), (1, 1, 1, 1), (2, 3, 0, 4), (2, 70, 1, 3), (3, 3, 70, 1), (2, 2, 2, 90)]:
        shape = shape[-len(layout) :]
        assert_round_trip(np.resize(photo()[..., 0], shape), quality, layout=layout)


@pytest.mark.parametrize("compress", [tz.compress, tz.CompressedTensor])
def test_a_wrong_layout(compress):
    with pytest.raises(ValueError, match=r"layout.*HWC"):
        compress(photo(9, 9), layout="WHC")
    with pytest.raises(ValueError, match=r"'HW' has 2 axes.*\(9, 9, 3\)"):
        compress(photo(9, 9), layout="HW")
    with pytest.raises((TypeError, ValueError), match="layout"):
        compress(photo(9, 9), layout=3)


@every_quality
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_noise_and_awkward_sizes(quality, dtype):
    for size in [(1, 1), (1, 451), (300, 1), (2, 2), (4, 4), (7, 9), (17, 15), (33, 31), (8, 1025), (1025, 8)]:
        for channels in (1, 2, 3, 4):
            smooth = photo(*size, channels, dtype)
            for pixels in (smooth, noise(smooth.shape, dtype), (smooth % 2 * np.iinfo(dtype).max).astype(dtype)):
                for array, layout in [(pixels, None), (pixels, "HWC"), (pixels.transpose(2, 0, 1), "CHW")]:
                    assert len(assert_round_trip(array, quality, layout=layout)) <= array.nbytes + 48


@pytest.mark.parametrize(
    ("quality", "share", "step"), [(0, 0.92, "median"), (1, 0.85, "median"), (2, 0.8, "wavefront")]
)
def test_the_shipped_photo_is_smaller_than_png(quality, share, step):
    data = assert_round_trip(photo(), quality)
    assert len(data) < share * png_size(photo())
    assert step in tz.info(data)["codec"]


def test_a_drawing_takes_the_screen_coder():
    data = assert_round_trip(drawing())
    assert len(data) < png_size(drawing())
    assert "screen" in tz.info(data)["codec"]


def test_kodak(shared):
    photos = [read(path) for path in sorted((shared / "kodak").glob("*.png"))[::4]]
    png = sum(map(png_size, photos))
    for quality, share in enumerate([0.92, 0.8, 0.74]):
        assert sum(len(assert_round_trip(pixels, quality)) for pixels in photos) < share * png


def test_graphics(shared):
    images = [read(path) for path in (shared / "graphics").glob("*.png")]
    shares = [len(assert_round_trip(pixels)) / png_size(pixels) for pixels in images]
    assert max(shares) < 1.2
    assert np.mean(shares) < 0.95


@every_quality
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)], ids=["HWC", "CHW"])
def test_a_large_image_is_cut_into_strips_whatever_the_threads(quality, axes):
    pixels = photo(1201, 1301).transpose(axes)
    data = assert_round_trip(pixels, quality, threads=1)
    header, chunks = take_apart(data)
    assert len(chunks) > 2
    assert {3, 1301} < set(header.chunk_shape)
    assert len(data) < 0.5 * pixels.nbytes
    same = [tz.compress(pixels, quality, threads=threads) == data for threads in (2, 5)]
    assert same == [True, True]

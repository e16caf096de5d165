import io
import re

import numpy as np
import pytest
from color_support import swapping_profile
from PIL import Image
from support import PACKAGE, assert_same, noise, take_apart

import tensorzip as tz
from tensorzip.codecs.fractal import decoder
from tensorzip.common import wire
from tensorzip.pictures.reading.viewing import profiles

PHOTO = Image.open(PACKAGE / "data" / "chelsea.png").convert("RGB")
COLOUR, GREY = np.asarray(PHOTO), np.asarray(PHOTO.convert("L"))


def psnr(first, second):
    return 10 * np.log10(255**2 / max(np.mean((first.astype(float) - second) ** 2), 1e-9))


def jpeg_psnr(image, size):
    """Optimised JPEG's, interpolated to this many bytes."""
    points = []
    for quality in (1, 3, 5, 8, 12, 18, 25, 35, 50):
        Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=quality, optimize=True)
        points.append((file.tell(), psnr(image, np.asarray(Image.open(file)))))
    return np.interp(size, *zip(*points, strict=True))


@pytest.fixture(scope="module")
def data():
    return tz.fractal.encode(GREY, bpp=0.5)


@pytest.mark.parametrize("image", [GREY, COLOUR], ids=["grey", "colour"])
def test_it_fills_its_budget_and_beats_jpeg_at_a_low_rate(image):
    data = tz.fractal.encode(image, bpp=0.25)
    assert 0.245 < 8 * len(data) / GREY.size <= 0.25
    assert psnr(image, tz.fractal.decode(data)) > jpeg_psnr(image, len(data)) + 0.3


def test_camera_beats_the_classical_coder(shared):
    camera = np.asarray(Image.open(shared / "fractal" / "camera.png"))
    assert psnr(camera, tz.fractal.decode(tz.fractal.encode(camera, bpp=0.695))) > 32.74 + 0.5


def test_more_bits_give_a_better_picture():
    crop = GREY[100:200, 100:230]
    scores = [psnr(crop, tz.fractal.decode(tz.fractal.encode(crop, bpp=bpp))) for bpp in (0.05, 0.2, 1, 3)]
    assert scores == sorted(set(scores))


@pytest.mark.parametrize("size", [(1, 1), (1, 70), (70, 1), (2, 3), (7, 9), (8, 8), (33, 65), (64, 100)])
@pytest.mark.parametrize("image", [GREY, COLOUR], ids=["grey", "colour"])
def test_any_size_from_its_smallest_file_up(image, size):
    crop, layout = image[: size[0], : size[1]], "HWC"[: image.ndim]
    with pytest.raises(ValueError, match="too low") as refusal:
        tz.fractal.encode(crop, bpp=0.001, layout=layout)
    least = float(re.search(r"or bpp=([\d.]+)", str(refusal.value))[1])
    for bpp in (least, least * 1.1, least * 3 + 4):
        data = tz.fractal.encode(crop, bpp=bpp, layout=layout)
        assert 8 * len(data) <= bpp * size[0] * size[1]
    assert psnr(crop, tz.fractal.decode(data)) > 32
    assert tz.fractal.decode(data, scale=4).shape == (4 * size[0], 4 * size[1], *crop.shape[2:])


@pytest.mark.parametrize(
    "image", [np.full((90, 70), 77, "u1"), np.zeros((40, 40, 3), "u1"), np.full((9, 9), 255, "u1")]
)
def test_flat_images_are_exact(image):
    assert_same(tz.fractal.decode(tz.fractal.encode(image, bpp=8)), image)


def test_noise_stays_within_its_budget():
    for bpp in (0.3, 2, 50):
        assert 8 * len(tz.fractal.encode(noise((50, 60)), bpp=bpp)) <= bpp * 3000


def test_it_is_a_lossy_frame(data):
    assert_same(tz.decompress(data), tz.fractal.decode(data))
    assert (tz.info(data)["codec"], tz.info(data)["lossy"], tz.info(tz.compress(GREY))["lossy"]) == (
        "fractal",
        True,
        False,
    )
    with pytest.raises(tz.CorruptDataError):
        tz.fractal.decode(data[:100] + bytes([data[100] ^ 1]) + data[101:])


def test_layouts_and_threads_change_nothing():
    crop = COLOUR[:90, :120]
    data = tz.fractal.encode(crop, threads=1)
    assert data == tz.fractal.encode(Image.fromarray(crop).convert("RGBA"), threads=3)
    planar = tz.fractal.decode(tz.fractal.encode(crop.transpose(2, 0, 1)))
    assert_same(planar.transpose(1, 2, 0), tz.fractal.decode(data))


def test_any_start_reaches_the_same_picture(data):
    reader = wire.Reader(take_apart(data)[1][0].encoded_data, "the chunk", offset=45)  # After the flags and filter.
    plane = decoder.read_plane(reader, decoder.plane_shapes(*GREY.shape, 1)[0])
    settled = plane.iterate(passes=30)
    for start in (np.zeros_like(settled), noise(settled.shape).astype("i2") * 16):
        assert np.abs(plane.iterate(start=start, passes=1) - settled).max() > 160
        assert np.abs(plane.iterate(start=start, passes=30) - settled).max() <= 4  # Sixteenths of a grey level.
    assert psnr(plane.iterate() / 16, settled / 16) > 55


@pytest.mark.parametrize("scale", [2, 4])
def test_a_zoom_shrinks_back_to_the_plain_picture_but_has_more_in_it(data, scale):
    plain, zoomed = tz.fractal.decode(data), tz.fractal.decode(data, scale=scale)
    blocks = zoomed.reshape(GREY.shape[0], scale, GREY.shape[1], scale)
    assert psnr(plain, blocks.mean((1, 3))) > 45
    assert blocks.std((1, 3)).mean() > 0.5


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tz.fractal.encode(GREY, bpp=0), ValueError, "bpp must be"),
        (lambda: tz.fractal.encode(GREY, bpp=float("nan")), ValueError, "bpp must be"),
        (lambda: tz.fractal.encode(GREY, bpp="1"), TypeError, "bpp must be"),
        (lambda: tz.fractal.encode(GREY[:0]), ValueError, "empty"),
        (lambda: tz.fractal.encode([GREY, GREY]), ValueError, "one image"),
        (lambda: tz.fractal.encode(noise((9, 9, 4))), ValueError, "no alpha"),
        (lambda: tz.fractal.decode(tz.compress(GREY)), tz.CorruptDataError, "tensorzip.decompress"),
        (lambda: tz.fractal.decode(b"", scale=3), ValueError, "scale must be"),
        (lambda: tz.fractal.decode(tz.fractal.encode(GREY[:40]), scale=2, max_bytes=20_000), tz.LimitError, "72,160"),
        (lambda: tz.compress(GREY, codec="fractal"), ValueError, "lossy"),
    ],
)
def test_wrong_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_colour_profile_is_applied():
    swapped = Image.new("RGB", (32, 32), (250, 0, 0))
    swapped.info["icc_profile"] = swapping_profile()
    expected = np.asarray(profiles.image_to_srgb(swapped, swapping_profile()))
    assert (
        psnr(tz.fractal.decode(tz.fractal.encode(swapped, bpp=2)), expected) > 35 > psnr(np.asarray(swapped), expected)
    )

"""`to_png`, read back by libpng, Pillow and zlib."""

import io
import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from PIL import Image, ImageDraw
from support import PACKAGE

import tensorzip as tz
from tensorzip.pictures.reading.png import split

PHOTO = np.array(Image.open(PACKAGE / "data" / "chelsea.png"))
QUALITIES = (0, 1, 2)


def noise(shape, dtype="u1"):
    return np.random.default_rng(0).integers(0, 256 ** np.dtype(dtype).itemsize, shape).astype(dtype)


def page():
    image = Image.new("RGB", (900, 500), "white")
    for top in range(0, 500, 25):
        ImageDraw.Draw(image).text((top % 70, top), f"Line {top} of the same old words. " * 3, "navy", font_size=15)
    return np.array(image)


def by_pillow(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def check(data, pixels):
    expected = pixels.astype(pixels.dtype.newbyteorder("="))
    expected = expected[..., 0] if expected.shape[2:] == (1,) else expected
    inflater = zlib.decompressobj()
    filtered = inflater.decompress(b"".join(contents for kind, contents in split(data) if kind == b"IDAT"))
    assert (inflater.eof, inflater.unused_data, len(filtered)) == (True, b"", pixels.nbytes + len(pixels))
    assert_array_equal(imagecodecs.png_decode(data), expected, strict=True)
    if expected.itemsize == 1 or expected.ndim == 2:
        assert_array_equal(np.asarray(Image.open(io.BytesIO(data))), expected)


@settings(max_examples=150, deadline=None)
@given(
    arrays(
        st.sampled_from(["u1", "<u2", ">u2"]), st.tuples(st.integers(1, 12), st.integers(1, 150), st.integers(1, 4))
    ),
    st.sampled_from(QUALITIES),
)
def test_any_small_picture_is_read_exactly(pixels, quality):
    check(tz.to_png(pixels, quality, layout="HWC"), pixels)


@settings(max_examples=40, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from(QUALITIES))
def test_runs_and_repeats_of_any_length_and_distance(seed, quality):
    random, row = np.random.default_rng(seed), bytearray(b"\0")
    for length, distance, kind in zip(*(2 ** random.uniform(0, 15.5, (2, 60))).astype(int), range(60), strict=True):
        fresh = random.geometric(random.uniform(0.02, 0.9), length).astype("u1").tobytes()
        row += (fresh, row[-distance:][:length], row[-1:] * length)[kind % 3]
    pixels = np.frombuffer(row, "u1")[None]
    check(tz.to_png(pixels, quality), pixels)


LARGE = {
    "photo": lambda: np.tile(PHOTO, (2, 2, 1)),
    "page": page,
    "noise": lambda: noise((700, 500, 4)),
    "deep": lambda: PHOTO * np.uint16(255),
    "black": lambda: np.zeros((1500, 1000), "u1"),
    "column": lambda: PHOTO.reshape(-1, 1),
}


@pytest.mark.parametrize("quality", QUALITIES)
@pytest.mark.parametrize("name", LARGE)
def test_strips_join_up_whatever_the_threads(name, quality):
    pixels = LARGE[name]()
    data = tz.to_png(pixels, quality, threads=1)
    assert data == tz.to_png(pixels, quality, threads=3)
    assert len(data) < 1.001 * (pixels.nbytes + len(pixels)) + 100
    check(data, pixels)


@pytest.mark.parametrize(("pixels", "quality", "most"), [(PHOTO, 1, 1.04), (PHOTO, 2, 1.02), (page(), 2, 1)])
def test_size_beside_pillow(pixels, quality, most):
    assert len(tz.to_png(pixels, quality)) <= most * len(by_pillow(Image.fromarray(pixels)))


def test_quality_1_finds_repeated_text():
    assert len(tz.to_png(page(), 1)) < 0.7 * len(tz.to_png(page(), 0))


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_strides_and_layouts_change_nothing(channels, dtype):
    base = noise((40, 74, channels), dtype)
    for view in (base[::-1], base[:, ::2], base[3:20, 5:50], base[..., ::-1], np.broadcast_to(base[0, 0], base.shape)):
        check(data := tz.to_png(view), view)
        assert tz.to_png(np.asfortranarray(view)) == tz.to_png(view.transpose(2, 0, 1).copy()) == data


def test_torch():
    assert tz.to_png(torch.from_numpy(PHOTO).permute(2, 0, 1).contiguous()) == tz.to_png(PHOTO)


def test_a_mask_takes_one_bit():
    mask = PHOTO[..., 0] > 128
    image = Image.open(io.BytesIO(tz.to_png(mask)))
    assert image.mode == "1"
    assert_array_equal(np.asarray(image), mask)


@pytest.mark.parametrize(
    ("mode", "clear"),
    [(mode, None) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")]
    + [("1", 255), ("L", 120), ("RGB", (143, 120, 104)), ("P", 3), ("P", b"\x00\x80\xff\x10"), ("I;16", 120)],
)
def test_pillow_images_keep_their_mode_and_looks(mode, clear):
    image = Image.fromarray(PHOTO[..., 0].astype("u2")) if mode == "I;16" else Image.fromarray(PHOTO).convert(mode)
    image.info |= {"icc_profile": b"profile", "gamma": 0.5} | ({} if clear is None else {"transparency": clear})
    found = Image.open(io.BytesIO(tz.to_png(image)))
    assert (found.mode, found.info, found.getpalette()) == (mode, image.info, image.getpalette())
    assert_array_equal(np.asarray(found), np.asarray(image))


@pytest.mark.parametrize(("colours", "depth"), [(2, 1), (3, 2), (4, 2), (5, 4), (16, 4), (17, 8), (256, 8)])
def test_palettes_are_packed_and_no_larger_than_pillows(colours, depth):
    result = tz.quantize(np.dstack([PHOTO, PHOTO[::-1, :, 0]]), colours)
    result.save(file := io.BytesIO(), format="png")
    assert struct.unpack_from("BB", file.getvalue(), 24) == (depth, 3)
    assert_array_equal(imagecodecs.png_decode(file.getvalue()), result.to_array())
    assert len(file.getvalue()) <= len(by_pillow(result.to_pil()))


def test_memory_does_not_grow_with_the_picture():
    pixels = np.broadcast_to(np.uint16(7), (3, 4000, 3000))
    tz.to_png(pixels[:, :8])
    tracemalloc.start()
    tz.to_png(pixels, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < pixels.nbytes / 3


@pytest.mark.parametrize(
    ("image", "options", "error", "words"),
    [
        (PHOTO / 255, {}, TypeError, r"float64.*image \* 255"),
        (PHOTO.astype(int), {}, TypeError, "int64.*uint8"),
        (PHOTO > 9, {}, ValueError, "one channel"),
        (PHOTO[:0], {}, ValueError, "empty"),
        (Image.new("L", (0, 3)), {}, ValueError, "empty"),
        (PHOTO[None], {}, ValueError, "one picture"),
        (PHOTO[0, 0], {}, ValueError, "one picture"),
        (noise((5, 6, 7)), {}, ValueError, "1 to 4 channels"),
        (PHOTO[:3], {}, ValueError, "ambiguous"),
        (PHOTO, {"layout": "CHW"}, ValueError, "300 channels"),
        (PHOTO, {"layout": "NHW"}, ValueError, "batch"),
        (PHOTO, {"quality": 3}, ValueError, "from 0 to 2"),
        (PHOTO, {"threads": 0}, ValueError, "threads"),
        (np.broadcast_to(np.uint8(0), (1, 2**31)), {}, ValueError, "2,147,483,647 pixels on a side"),
        (Image.new("CMYK", (2, 2)), {}, ValueError, r"convert\('RGB'\)"),
        (Image.new("F", (2, 2)), {}, ValueError, "uint16"),
    ],
)
def test_refusals_say_what_to_pass(image, options, error, words):
    with pytest.raises(error, match=words):
        tz.to_png(image, **options)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
@pytest.mark.parametrize("space", [b"RGB ", b"GRAY", b"CMYK"])
def test_a_profile_is_kept_only_if_png_allows_it(mode, space):
    image = Image.new(mode, (5, 6))
    image.info["icc_profile"] = profile = bytes(16) + space
    is_allowed = space == (b"GRAY" if mode in ("1", "L", "LA") else b"RGB ")
    assert Image.open(io.BytesIO(tz.to_png(image))).info.get("icc_profile") == (profile if is_allowed else None)


@pytest.mark.parametrize(("mode", "clear"), [("1", (1, 2, 3)), ("L", (1, 2, 3)), ("P", (1, 2, 3)), ("P", -1)])
def test_transparency_that_is_left_from_another_mode_is_named(mode, clear):
    image = Image.new(mode, (5, 6))
    image.info["transparency"] = clear
    with pytest.raises(ValueError, match=f"no colour of mode {mode}; delete it"):
        tz.to_png(image)


@pytest.mark.parametrize("spread", [0.3, 2, 9, 40, 90])
def test_residuals_of_any_spread_with_rare_outliers_and_runs(spread):
    rng = np.random.default_rng(0)
    steps = np.rint(rng.laplace(0, spread, (300, 701)))
    steps[rng.random(steps.shape) < 1e-3] = 128
    steps[::7, 100:130] = 0
    pixels = steps.cumsum(1).astype(int).astype("u1")
    assert np.array_equal(Image.open(io.BytesIO(tz.to_png(pixels))), pixels)

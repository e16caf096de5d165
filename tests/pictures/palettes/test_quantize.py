"""What `quantize` and `remap` make of pixels."""

import numpy as np
import pytest
from color_support import few_colours, photo, psnr, with_alpha
from PIL import Image, ImageFilter
from scipy.ndimage import gaussian_filter
from support import assert_same, noise

import tensorzip as tz

both_methods = pytest.mark.parametrize("method", ["kmeans", "neuquant"])
DITHERS = ["floyd-steinberg", "ordered"]


@both_methods
@pytest.mark.parametrize(("colors", "least"), [(2, 18), (16, 28), (256, 37)])
def test_a_photograph_stays_close(method, colors, least):
    image = photo()
    result = tz.quantize(image, colors, method=method, sample_factor=1)
    assert (result.indices.dtype, result.indices.shape) == (np.uint8, image.shape[:2])
    assert len(result.palette) <= colors
    assert_same(result.palette[result.indices], result.to_array())
    assert psnr(result.to_array(), image) > least
    assert_same(image, photo())


@both_methods
@pytest.mark.parametrize("dither", [None, *DITHERS])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("count", [1, 2, 17, 256])
def test_few_enough_colours_come_out_exact(method, dither, channels, count):
    image = few_colours(count, channels)
    result = tz.quantize(image, max(count, 2), method=method, dither=dither)
    assert result.palette.shape == (count, channels)
    assert_same(result.to_array(), image)


@both_methods
def test_two_hues_at_every_alpha_use_the_whole_palette(method):
    image = with_alpha(np.repeat(np.array([[[255, 0, 0]], [[0, 0, 255]]], "u1"), 256, axis=1), np.arange(256))
    result = tz.quantize(image, method=method)
    assert len(np.unique(result.to_array().reshape(-1, 4), axis=0)) == 256


@both_methods
def test_opaque_rgba_is_as_good_as_rgb(method):
    image = photo()
    plain, opaque = (tz.quantize(each, 32, method=method).to_array() for each in (image, with_alpha(image)))
    assert (opaque[..., 3] == 255).all()
    assert psnr(opaque[..., :3], image) == pytest.approx(psnr(plain, image), abs=0.05)


@both_methods
@pytest.mark.parametrize("dither", [None, *DITHERS])
@pytest.mark.parametrize("colors", [4, 64])
def test_opaque_stays_opaque_and_clear_pixels_share_an_entry(method, dither, colors):
    alpha = np.clip(np.arange(128) * 4 - 128, 0, 255)
    result = tz.quantize(with_alpha(photo(), alpha), colors, method=method, dither=dither)
    found = result.to_array()[..., 3]
    assert (found[:, alpha == 255] == 255).all()
    assert (found[:, alpha == 0] == 0).all()
    assert len(np.unique(result.indices[:, alpha == 0])) == (result.palette[:, 3] == 0).sum() == 1


def with_shadow(margin):
    alpha = Image.new("L", (96, 96))
    alpha.paste(160, (margin, margin, 96 - margin, 96 - margin))
    image = with_alpha(np.zeros((96, 96, 3), "u1"), np.asarray(alpha.filter(ImageFilter.GaussianBlur(4))))
    image[margin:-margin, margin:-margin] = with_alpha(photo(96 - 2 * margin, 96 - 2 * margin))
    return image


def soft_logo():
    """Its faint rim has every hue."""
    y, x = np.mgrid[-48:48, -48:48]
    colour = 128 + 127 * np.cos(np.arctan2(y, x)[..., None] + [0, 2, 4])
    return with_alpha(colour.astype("u1"), (255 * np.exp((30 - np.hypot(y, x)) / 2)).clip(max=255))


@both_methods
@pytest.mark.parametrize("dither", [None, *DITHERS])
@pytest.mark.parametrize("image", [with_shadow(16), with_shadow(6), soft_logo()], ids=["shadow", "none clear", "logo"])
def test_faint_pixels_make_no_halo(method, dither, image):
    alpha, found = image[..., 3].astype(int), tz.quantize(image, 32, method=method, dither=dither).to_array()[..., 3]
    assert found[(alpha > 0) & (alpha < 8)].mean() < 6
    assert dither == "floyd-steinberg" or (found <= 2 * alpha).all()  # That one mixes clear and bolder entries.
    assert found[alpha < 255].sum() == pytest.approx(alpha[alpha < 255].sum(), rel=0.25)  # Nor is the shadow lost.


def test_a_few_faint_colours_stay_exact():
    image = with_alpha(few_colours(4, shape=(1, 4)), [1, 3, 7, 255])
    assert_same(tz.quantize(image, 4).to_array(), image)


@both_methods
def test_a_pinned_colour_starts_the_palette(method):
    image = np.dstack([*np.mgrid[:128, :128], np.zeros((128, 128))]).astype("u1")
    image[5, 7] = brand = (120, 60, 20)
    result = tz.quantize(image, 8, method=method, pinned=[brand, (9, 9, 9), brand])
    assert result.palette[:2].tolist() == [list(brand), [9, 9, 9]]
    assert len(result.palette) == 8
    assert tuple(result.to_array()[5, 7]) == brand


def test_pinned_colours_may_be_none_or_all():
    assert_same(tz.quantize(photo(), 4, pinned=[]).palette, tz.quantize(photo(), 4).palette)
    assert tz.quantize(photo(), 2, pinned=[(1.0, 1.0, 1.0), (0, 0, 0)]).palette.tolist() == [[255] * 3, [0] * 3]


def test_a_palette_has_more_channels_than_the_image_only_if_an_entry_needs_them():
    grey = photo()[..., 1]
    assert tz.quantize(grey, 4, pinned=[(7, 7, 7, 255)]).palette.shape == (4, 1)
    tinted = tz.quantize(grey, 4, pinned=[(255, 0, 0)])
    assert tinted.palette[0].tolist() == [255, 0, 0]
    assert_same(tinted.to_array(), tinted.palette[tinted.indices])
    reserved = tz.quantize(photo(), 4, pinned=[(0, 0, 0, 0)])
    assert reserved.indices.min() == 1
    assert_same(reserved.to_array(), reserved.palette[reserved.indices, :3])


@both_methods
def test_images_of_different_sizes_share_a_palette(method):
    images = [few_colours(5), few_colours(6, shape=(9, 50), seed=1), few_colours(7, 1, (8, 8))[..., 0]]
    result = tz.quantize(images, 18, method=method, shared_palette=True)
    assert result.palette.shape == (18, 3)
    for indices, image in zip(result.indices, images, strict=True):
        assert (result.palette[indices] == np.atleast_3d(image)).all()


@both_methods
def test_a_shared_palette_serves_every_image(method):
    images = [photo(), 255 - photo(50, 70)]
    shared = tz.quantize(images, 64, method=method, shared_palette=True, sample_factor=1)
    assert all(psnr(found, image) > 29 for found, image in zip(shared.to_array(), images, strict=True))


@both_methods
def test_each_image_of_a_batch_or_a_list_is_as_it_would_be_alone(method):
    batch = np.stack([photo(20, 30), few_colours(3), noise((20, 30, 3))])
    alone = [tz.quantize(image, 16, method=method) for image in batch]
    together, listed = tz.quantize(batch, 16, method=method), tz.quantize(iter(batch), 16, method=method)
    assert (together.indices.shape, together.palette.shape) == ((3, 20, 30), (3, 16, 3))
    assert (together.palette[1, 3:] == together.palette[1, 2]).all()
    assert_same(together.to_array(), np.stack([each.to_array() for each in alone]))
    for number, expected in enumerate(alone):
        assert_same(listed.indices[number], expected.indices)
        assert_same(listed.palette[number], expected.palette)


@both_methods
@pytest.mark.parametrize("dither", [None, *DITHERS])
@pytest.mark.parametrize("case", ["large", "each", "shared"])
def test_the_thread_count_changes_nothing(method, dither, case):
    image = photo(1100, 2000) if case == "large" else np.stack([np.roll(photo(), turn, 2) for turn in range(5)])
    options = {"method": method, "dither": dither, "shared_palette": case == "shared"}
    one, several = (tz.quantize(image, 32, threads=threads, **options) for threads in (1, 3))
    assert_same(several.palette, one.palette)
    assert_same(several.indices, one.indices)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("count", [1, 2, 50, 256])
def test_remap_finds_the_nearest_colour(channels, count):
    image, palette = noise((40, 50, channels)), noise((count, channels), seed=1)
    if channels % 2 == 0:  # All are partly clear, so that every entry is open to every pixel.
        image[..., -1], palette[:, -1] = image[..., -1].clip(1, 254), palette[:, -1].clip(1, 254)
    weights = [3, 1][:channels] if channels < 3 else 1  # A grey is three channels of RGBA.
    distances = ((image[:, :, None].astype(int) - palette) ** 2 * weights).sum(axis=3)
    result = tz.remap(image, palette)
    assert_same(result.palette, palette)
    assert_same(np.take_along_axis(distances, result.indices[..., None], 2)[..., 0], distances.min(axis=2))


@pytest.mark.parametrize("channels", [1, 3])
def test_all_greys_map_onto_themselves(channels):
    greys = np.arange(256, dtype="u1").reshape(16, 16)
    result = tz.remap(np.dstack([greys] * channels), list(range(256)))
    assert_same(result.indices, greys)
    assert result.palette.shape == (256, channels)


def test_remap_takes_the_palette_of_a_result_and_many_images():
    first = tz.quantize(photo(), 16)
    again = tz.remap([photo(), photo(8, 9)], first)
    assert_same(again.palette, first.palette)
    assert_same(again.indices[0], first.indices)


@pytest.mark.parametrize("dither", DITHERS)
@pytest.mark.parametrize(
    "reduce",
    [
        lambda image, dither: tz.quantize(image, 8, dither=dither),
        lambda image, dither: tz.remap(image, [0, 85, 170, 255], dither=dither),
    ],
    ids=["quantize", "remap"],
)
def test_dithering_keeps_the_local_mean(reduce, dither):
    ramp = np.tile(np.arange(512) // 2, (32, 1)).astype("u1")

    def error(dither):
        return np.abs((reduce(ramp, dither).to_array() - ramp.astype(int)).reshape(4, 8, 64, 8).mean((1, 3))).mean()

    assert error(dither) < 0.6 * error(None)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"colors": 1}, ValueError, "colors must be from 2 to 256"),
        ({"colors": 257}, ValueError, "colors must be from 2 to 256"),
        ({"colors": 16.0}, TypeError, "colors must be an integer"),
        ({"method": "octree"}, ValueError, "method must be one of"),
        ({"dither": "random"}, ValueError, "dither must be one of"),
        ({"dither": True}, TypeError, "dither must be one of"),
        ({"sample_factor": 0}, ValueError, "sample_factor must be from 1 to 30"),
        ({"sample_factor": 31}, ValueError, "sample_factor must be from 1 to 30"),
        ({"shared_palette": "yes"}, TypeError, "shared_palette must be True or False"),
        ({"pinned": (255, 0, 0)}, ValueError, "one colour or several greys"),
        ({"pinned": [(256, 0, 0)]}, ValueError, r"pinned has integers outside 0\.\.255"),
        ({"pinned": [(1,), (2,), (3,)], "colors": 2}, ValueError, "more than colors=2"),
        ({"backend": "tpu"}, ValueError, "backend must be one of"),
        ({"threads": 0}, ValueError, "threads must be at least 1"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        tz.quantize(few_colours(3), **options)


@pytest.mark.parametrize(
    ("palette", "message"),
    [
        ([], "from 1 to 256 colours, not 0"),
        (np.zeros((257, 3), "u1"), "from 1 to 256 colours, not 257"),
        (np.zeros((4, 5), "u1"), "1 to 4 channels"),
        (7, "must be a list of colours"),
        ([(0, 0, 0), (0, 0)], "palette is not an array"),
        ([-1, 5], r"outside 0\.\.255"),
        ([0.0, 255.0], r"outside 0\.\.1"),
        ([0.0, np.nan], "NaN"),
    ],
)
def test_bad_palettes_are_named(palette, message):
    with pytest.raises(ValueError, match=message):
        tz.remap(few_colours(3), palette)


@pytest.mark.parametrize("gather", [list, np.stack])
def test_remap_refuses_a_result_with_several_palettes(gather):
    with pytest.raises(ValueError, match="shared_palette=True"):
        tz.remap(photo(), tz.quantize(gather([photo(), photo()]), 4))


def blurred_error(found, image):
    return np.sqrt(np.mean(gaussian_filter(found - image.astype(float), (2, 2, 0)[: image.ndim]) ** 2))


@both_methods
@pytest.mark.parametrize(("dither", "most"), [("floyd-steinberg", 0.4), ("ordered", 0.9)])
def test_dithering_smooths_the_rings_of_a_glow(method, dither, most):
    y, x = np.mgrid[-64:64, -64:64]
    glow = with_alpha(np.dstack([128 + x, 128 + y, 200 + 0 * x]).astype("u1"), (4 * (70 - np.hypot(y, x))).clip(0, 255))
    plain, dithered = (tz.quantize(glow, 32, method=method, dither=each).to_array()[..., 3] for each in (None, dither))
    assert blurred_error(dithered, glow[..., 3]) < most * blurred_error(plain, glow[..., 3])


def test_noise_is_dithered_less_than_a_gradient():
    ramp = np.tile(np.linspace(40, 215, 256), (64, 1))

    def share_changed(image):
        plain, dithered = (tz.remap(image, np.arange(0, 256, 16), dither=each) for each in (None, "floyd-steinberg"))
        return (plain.indices != dithered.indices).mean()

    noisy = ramp + np.random.default_rng(0).normal(0, 8, ramp.shape)
    assert share_changed(noisy.astype("u1")) < share_changed(ramp.astype("u1")) / 4


@pytest.mark.parametrize("dither", DITHERS)
@pytest.mark.parametrize("grey", [30, 70, 128, 220])
@pytest.mark.parametrize("noise", [0, 30])
def test_black_and_white_keep_every_tone(dither, grey, noise):
    image = np.random.default_rng(0).integers(grey - noise, grey + noise + 1, (64, 64), "u1")
    found = tz.remap(image, [0, 255], dither=dither).to_array()
    assert found.mean() == pytest.approx(grey, abs=8)


@pytest.mark.parametrize("dither", DITHERS)
@pytest.mark.parametrize("colour", [(128, 128, 128), (160, 120, 100), (200, 170, 90), (255, 128, 0)])
def test_a_few_vivid_colours_keep_the_hue(dither, colour):
    inks = [(0, 0, 0), (255, 255, 255), (0, 255, 0), (0, 0, 255), (255, 0, 0), (255, 255, 0), (255, 128, 0)]
    found = tz.remap(np.full((64, 64, 3), colour, "u1"), inks, dither=dither).to_array()
    assert found.mean((0, 1)) == pytest.approx(colour, abs=12)


@pytest.mark.parametrize("palette", [[0, 255], [255, 0, 170, 85]])
def test_the_ordered_pattern_has_no_seam_between_two_entries(palette):
    greys = np.arange(256, dtype="u1").repeat(64).reshape(256, 8, 8)
    found = tz.remap(greys, palette, dither="ordered", layout="NHW").to_array()
    assert (found[1:] >= found[:-1]).all()


def test_ordered_dithering_takes_no_speck_from_a_far_entry():
    sky = np.tile(np.arange(140, 200, dtype="u1"), (16, 1))
    assert tz.remap(sky, [0, *range(150, 256, 4)], dither="ordered").to_array().min() == 150


def test_dithering_leaves_pinned_colours_as_they_are():
    pinned = [[130, 100, 80], [60, 40, 30]]
    assert tz.quantize(photo(), 8, dither="floyd-steinberg", pinned=pinned).palette[:2].tolist() == pinned


@both_methods
@pytest.mark.parametrize("dither", [None, *DITHERS])
def test_a_floor_takes_the_fewest_colours_that_reach_it(method, dither):
    options = {"method": method, "dither": dither, "sample_factor": 1}
    result = tz.quantize(photo(), min_psnr=32, **options)
    fewer = tz.quantize(photo(), len(result.palette) - 1, **options)
    assert psnr(fewer.to_array(), photo()) < 32 <= psnr(result.to_array(), photo())


@pytest.mark.parametrize("shared_palette", [False, True])
def test_every_image_reaches_the_floor(shared_palette):
    images = [photo() // 8, photo(), few_colours(3)]
    result = tz.quantize(images, min_psnr=33, shared_palette=shared_palette)
    assert all(psnr(*pair) >= 33 for pair in zip(result.to_array(), images, strict=True))
    assert shared_palette or len(result.palette[0]) < len(result.palette[1]) > len(result.palette[2]) == 3


def test_a_floor_that_is_out_of_reach_names_the_image():
    with pytest.raises(tz.CompressionError, match=r"image\[1\]: 4 colours reach a PSNR of 2\d\.\d+ dB, not 40"):
        tz.quantize([few_colours(3), photo()], 4, min_psnr=40)


@pytest.mark.parametrize(("floor", "error"), [(0, ValueError), (np.nan, ValueError), ("40", TypeError)])
def test_a_floor_is_a_positive_number(floor, error):
    with pytest.raises(error, match="min_psnr"):
        tz.quantize(photo(), min_psnr=floor)

"""The three-array fractal codec, against plain NumPy and against the original program's arrays."""

import numpy as np
import pytest
from PIL import Image

import tensorzip as tz
from tensorzip.codecs.fractal.block_maps.maps import MAX_SCALE
from tensorzip.compare.inputs import SAMPLE_PHOTO
from tensorzip.fractal import block_average, decode_blocks, encode_blocks

PHOTO = np.asarray(Image.open(SAMPLE_PHOTO).convert("L"))[60:156, 120:256]
NAMES = ("scales", "offsets", "indices")


def halved(image):
    return (image.reshape(len(image) // 2, 2, -1, 2).sum(axis=(1, 3)) // 4).astype(np.uint8)


def tiles(image):
    return image.reshape(len(image) // 4, 4, -1, 4).swapaxes(1, 2)


def decoded(scales, offsets, indices, image, iterations):
    for _ in range(iterations):
        domains = tiles(halved(image))[indices[:, ::2], indices[:, 1::2]]
        values = np.trunc(domains.astype(np.float32) * scales[..., None, None]) + offsets[..., None, None]
        image = values.clip(0, 255).astype(np.uint8).swapaxes(1, 2).reshape(image.shape)
    return image


def noise(shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def random_maps(height, width):
    random, shape = np.random.default_rng(1), (height // 4, width // 4)
    scales = random.normal(0, 2, shape).astype(np.float32)
    offsets = (random.normal(128, 60, shape) - 128 * scales).astype(np.int32)
    indices = random.integers((height // 8, width // 8), size=(*shape, 2), dtype=np.int32)
    return {"scales": scales, "offsets": offsets, "indices": indices.reshape(shape[0], -1)}


def psnr(first, second):
    return 10 * np.log10(255**2 / np.mean((first - second.astype(float)) ** 2))


def reference(shared, folder, *names):
    return [np.load(shared / "fractal" / folder / f"{name}.npy") for name in names]


@pytest.mark.parametrize("shape", [(2, 2), (6, 70), (1100, 1030)])
def test_block_average_rounds_down(shape):
    image = noise(shape)
    assert np.array_equal(block_average(image, threads=2), halved(image))
    assert np.array_equal(block_average(image.T[::-1]), halved(image.T[::-1]))


@pytest.mark.parametrize("shape", [(8, 8), (8, 72), (40, 16), (1024, 1032)])
@pytest.mark.parametrize("iterations", [0, 1, 3])
def test_decoding_follows_the_formula(shape, iterations):
    maps, start = random_maps(*shape), noise(shape)
    result = decode_blocks(**maps, start=start, iterations=iterations, threads=2)
    assert result.dtype == np.uint8
    assert np.array_equal(result, decoded(*maps.values(), start, iterations))
    assert np.array_equal(start, noise(shape))
    assert not np.shares_memory(result, start)


def test_decoding_defaults_to_ten_passes_from_grey_and_takes_any_layout():
    maps = random_maps(24, 32)
    others = [np.asfortranarray(array, dtype) for array, dtype in zip(maps.values(), (">f8", "i8", "u4"), strict=True)]
    assert np.array_equal(decode_blocks(*others), decoded(*maps.values(), np.full((24, 32), 128, np.uint8), 10))


def test_decoding_matches_the_original_program(shared):
    *maps, start, expected = reference(shared, "kodim05", *NAMES, "start", "decoded")
    assert np.array_equal(decode_blocks(*maps, start=start), expected)


@pytest.mark.parametrize(("folder", "decibels"), [("kodim05", 26.5), ("camera-flat", 30)])
def test_encoding_is_as_good_as_the_original_program(shared, folder, decibels):
    *theirs, start, image = reference(shared, folder, *NAMES, "start", "original")
    ours = encode_blocks(image)
    assert [(array.dtype, array.shape) for array in ours] == [(array.dtype, array.shape) for array in theirs]
    assert psnr(decoded(*ours, start, 10), image) >= decibels


def test_the_original_programs_nan_scales_are_refused(shared):
    with pytest.raises(ValueError, match=r"NaN in [\d,]+ of 4,096 blocks.*flat domain"):
        decode_blocks(*reference(shared, "camera-flat", *NAMES))


def test_the_search_finds_the_least_error():
    scales, _, indices = encode_blocks(PHOTO)
    ranges, domains = (tiles(image).reshape(-1, 16).astype(float) for image in (PHOTO, halved(PHOTO)))
    ranges, domains = (rows - rows.mean(axis=1, keepdims=True) for rows in (ranges, domains))
    fitted = (ranges @ domains.T / np.square(domains).sum(axis=1)).clip(-MAX_SCALE, MAX_SCALE)
    least = np.square(fitted[..., None] * domains - ranges[:, None]).sum(axis=2).min(axis=1)
    chosen = domains[(indices[:, ::2] * (PHOTO.shape[1] // 8) + indices[:, 1::2]).ravel()]
    assert np.square(scales.reshape(-1, 1) * chosen - ranges).sum(axis=1) == pytest.approx(least, abs=0.1)


def test_a_photo_comes_back_from_any_start():
    maps = encode_blocks(Image.fromarray(PHOTO))
    for start in (None, noise(PHOTO.shape), np.zeros_like(PHOTO)):
        assert psnr(decode_blocks(*maps, start=start), PHOTO) > 29


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(8, 8), (16, 264)])
def test_a_flat_image_is_exact_and_ties_go_to_the_first_domain(shape):
    image = np.full(shape, 77, np.uint8)
    scales, offsets, indices = encode_blocks(image)
    assert not scales.any()
    assert not indices.any()
    assert np.array_equal(decode_blocks(scales, offsets, indices), image)


def test_threads_do_not_change_the_arrays():
    image = noise((256, 264))
    assert all(map(np.array_equal, encode_blocks(image, threads=1), encode_blocks(image, threads=3)))


@pytest.mark.parametrize(
    ("name", "at", "value", "message"),
    [
        ("scales", (1, 2), np.nan, r"scales is NaN in 1 of 24 blocks, at \(1, 2\): .*flat domain"),
        ("scales", 0, np.nan, r"in 6 of 24 blocks, at \(0, 0\), \(0, 1\), \(0, 2\) and more"),
        ("scales", (3, 0), -np.inf, r"too large in 1 of 24 blocks, at \(3, 0\)"),
        ("scales", (3, 0), 1e7, "too large"),
        ("offsets", (3, 0), -(2**31), "too large"),
        ("indices", (2, 10), 2, r"out of range in 1 of 24 blocks, at \(2, 5\): .* 0 to 1 and columns from 0 to 2"),
        ("indices", (2, 11), 3, r"out of range .* \(2, 5\)"),
        ("indices", (0, 0), -1, r"out of range .* \(0, 0\)"),
    ],
)
def test_bad_blocks_are_named(name, at, value, message):
    maps = random_maps(16, 24)
    maps[name][at] = value
    with pytest.raises(ValueError, match=message):
        decode_blocks(**maps)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"offsets": np.zeros((4, 5), int)}, ValueError, r"offsets has shape \(4, 5\), .* need \(4, 6\)"),
        ({"indices": np.zeros((4, 6), int)}, ValueError, r"indices has shape \(4, 6\), .* need \(4, 12\)"),
        ({"start": noise((24, 16))}, ValueError, r"start has shape \(24, 16\), .* need \(16, 24\)"),
        ({"scales": np.zeros((3, 6))}, ValueError, "must be even"),
        ({"scales": np.zeros((0, 6))}, ValueError, "not 0"),
        ({"scales": np.zeros(24)}, ValueError, "2 axes"),
        ({"indices": np.full((4, 12), 2**32)}, ValueError, "out of range"),
        ({"offsets": np.zeros((4, 6))}, TypeError, "offsets must hold integers"),
        ({"iterations": -1}, ValueError, "iterations"),
    ],
)
def test_arrays_that_disagree(change, error, message):
    with pytest.raises(error, match=message):
        decode_blocks(**random_maps(16, 24) | change)


@pytest.mark.parametrize("function", [block_average, encode_blocks])
@pytest.mark.parametrize(
    ("image", "error", "message"),
    [
        (noise((8, 9)), ValueError, "multiples of"),
        (noise((8, 8, 3)), ValueError, "grey"),
        (noise((0, 8)), ValueError, "empty"),
        (Image.new("P", (8, 8)), ValueError, "mode P"),
        (np.zeros((8, 8)), TypeError, "uint8"),
    ],
)
def test_images_that_do_not_fit(function, image, error, message):
    with pytest.raises(error, match=message):
        function(image)


@pytest.mark.parametrize("options", [{"backend": "tpu"}, {"threads": 0}])
def test_backend_and_threads_are_checked(options):
    calls = {"block_average": [PHOTO], "encode_blocks": [PHOTO], "decode_blocks": random_maps(8, 8).values()}
    for name, given in calls.items():
        with pytest.raises(ValueError, match=next(iter(options))):
            getattr(tz.fractal, name)(*given, **options)

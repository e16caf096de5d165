"""What `quantize` and `remap` promise, on a GPU. Images are tiny, and k-means makes little effort, to save time."""

import io

import numpy as np
import pytest
from color_support import few_colours, photo, with_alpha
from gpu_cases import same_bits, to_host
from numba import cuda
from PIL import Image

import tensorzip as tz
from tensorzip.backend.gpu import Resident
from tensorzip.pictures.palettes.cuda import engine
from tensorzip.pictures.palettes.training import histogram, kmeans

both_methods = pytest.mark.parametrize("method", ["kmeans", "neuquant"])


@pytest.fixture(autouse=True)
def little_effort(monkeypatch):
    monkeypatch.setattr(engine.Effort, "for_colors", lambda colors: engine.Effort(2 * colors, 1, 2))


def on_both(call, image, *arguments, **options):
    there = list(map(cuda.to_device, image)) if isinstance(image, list) else cuda.to_device(image)
    return call(there, *arguments, backend="cuda", **options), call(image, *arguments, backend="cpu", **options)


def assert_same_result(found, expected):
    assert same_bits(found.palette, expected.palette)
    assert same_bits(found.indices, expected.indices)
    assert same_bits(found.to_array(), expected.to_array())


def coarse_noise(shape, seed=0):
    """Full of ties, and of every kind of alpha."""
    return np.random.default_rng(seed).choice(np.array([0, 64, 128, 192, 255], "u1"), shape)


@pytest.mark.parametrize(("channels", "dither"), [(1, "ordered"), (2, None), (3, "floyd-steinberg"), (4, "ordered")])
def test_remapping_equals_the_cpu(channels, dither):
    image, palette = coarse_noise((9, 11, channels)), coarse_noise((35, channels), 1)
    assert_same_result(*on_both(tz.remap, image, palette, dither=dither))


def test_ordered_dithering_shuns_the_same_far_entries():
    sky = with_alpha(np.arange(120, 204, dtype="u1").reshape(7, 12, 1).repeat(3, 2), np.arange(12) * 20 + 35)
    palette = [(0, 0, 0, 90), *((grey, grey, grey, alpha) for grey in (150, 160, 160, 170) for alpha in (80, 95, 255))]
    assert_same_result(*on_both(tz.remap, sky, palette, dither="ordered"))


def test_a_coarse_palette_is_mixed_as_on_the_cpu():
    palette = [(0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 128, 0), (255, 0, 0)]
    assert_same_result(*on_both(tz.remap, coarse_noise((5, 9, 3)), palette, dither="ordered"))


@pytest.mark.parametrize("alpha", [0, 100, 255])
def test_a_kind_that_the_palette_lacks_takes_any_entry(alpha):
    palette = with_alpha(coarse_noise((1, 6, 3), 1), alpha)[0]
    assert_same_result(*on_both(tz.remap, coarse_noise((5, 7, 4)), palette))


def test_faint_pixels_go_clear_as_on_the_cpu():
    image = with_alpha(np.zeros((2, 12, 3), "u1"), np.arange(24).reshape(2, 12) + 1)
    assert_same_result(*on_both(tz.remap, image, [(0, 0, 0, 6), (0, 0, 0, 0), (0, 0, 0, 30)]))
    assert_same_result(*on_both(tz.remap, image, [(0, 0, 0, 20)]))
    for result in on_both(tz.quantize, image, 3):
        assert np.asarray(result)[0, :7, 3].mean() < 6
        assert not to_host(result.palette)[0].any()


def test_a_grid_of_cells_misses_no_nearest_entry(monkeypatch):
    monkeypatch.setattr("tensorzip.pictures.palettes.cuda.nearest._PIXELS_A_CELL", 1)
    assert_same_result(*on_both(tz.remap, coarse_noise((9, 11, 3)), coarse_noise((20, 3), 1)))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u2", "?"])
def test_samples_are_rounded_as_on_the_cpu(dtype):
    values = np.arange(30).reshape(2, 1, 3, 5) / 510
    image = (values * 65535 if dtype == "u2" else values).astype(dtype)
    assert_same_result(*on_both(tz.remap, image, np.arange(16), layout="NCHW"))


@pytest.mark.parametrize(
    ("dtype", "value", "error", "message"),
    [
        ("f4", np.nan, ValueError, "has NaN"),
        ("f2", 1.5, ValueError, "has floats outside"),
        ("f8", -1, ValueError, "has floats outside"),
        ("i2", 0, TypeError, "has dtype int16"),
    ],
)
def test_bad_samples_are_named(dtype, value, error, message):
    images = [cuda.to_device(np.zeros((2, 3), "u1")), cuda.to_device(np.full((2, 3), value, dtype))]
    with pytest.raises(error, match=rf"image\[1\] {message}"):
        tz.remap(images, [0, 255], backend="cuda")


@both_methods
def test_few_colours_come_out_exact_in_a_list_of_any_shapes(method):
    images = [few_colours(count, count, (5, 4 + count)) for count in (2, 3)]
    images[1] = np.ascontiguousarray(images[1].transpose(2, 0, 1))
    found, expected = on_both(tz.quantize, images, 3, method=method)
    assert_same_result(found, expected)
    assert same_bits(found.to_array(), images)


def test_a_short_palette_of_a_batch_repeats_its_last_entry_in_groups_of_any_size(monkeypatch):
    monkeypatch.setattr(engine, "_WORK_SPACE", 3 * engine._BYTES_A_PALETTE)
    batch = np.stack([few_colours(2, 4, (5, 5)), few_colours(3, 4, (5, 5)), np.zeros((5, 5, 4), "u1")])
    assert_same_result(*on_both(tz.quantize, batch, 3))


@pytest.mark.parametrize("colors", [3, 5])
def test_pinned_clear_and_opaque_colours_keep_their_places(colors):
    alpha = np.array([0, 0, 90, 200, 255])
    image = with_alpha(photo(5, 5), alpha)
    found, expected = on_both(tz.quantize, image, colors, pinned=[(9, 9, 9, 9)])
    palette, pixels = to_host(found.palette), np.asarray(found)
    assert palette.shape == (colors, 4)
    assert palette[:2].tolist() == expected.palette[:2].tolist()
    assert (pixels[:, alpha == 0, 3] == 0).all()
    assert (pixels[:, alpha == 255, 3] == 255).all()


@both_methods
def test_pinned_colours_may_be_all(method):
    assert_same_result(*on_both(tz.quantize, photo(5, 5), 2, method=method, pinned=[(255, 255, 255), (0, 0, 0)]))


def test_many_colours_are_sampled_for_a_shared_palette(monkeypatch):
    monkeypatch.setattr(histogram, "FEW_COLOURS", 8)
    monkeypatch.setattr(kmeans, "samples_for", lambda colors: 25)
    shades = np.random.default_rng(0).integers(0, 4, (5, 7, 3), "u1")
    images = [shades + 20, shades[:, :5] + 120, shades[..., 0] + 220]
    found = tz.quantize(images, 3, shared_palette=True, backend="cuda")
    assert isinstance(found.palette, np.ndarray)
    assert np.abs(found.palette - [[21.5], [121.5], [221.5]]).max() < 2
    assert [np.unique(indices).tolist() for indices in found.indices] == [[0], [1], [2]]


def test_the_network_equals_the_cpus(monkeypatch):
    for module in (
        "tensorzip.pictures.palettes.cuda.lloyd.use_every_centre",
        "tensorzip.pictures.palettes.training.lloyd.use_every_centre",
    ):
        monkeypatch.setattr(module, lambda *arguments: None)
    image = with_alpha(photo(5, 5), [255, 250, 99, 255, 30])
    assert_same_result(*on_both(tz.quantize, image, 17, method="neuquant", pinned=[(1, 2, 3)]))


def test_unused_neurons_are_revived():
    found, expected = on_both(tz.quantize, photo(5, 5) // 4, 5, method="neuquant")
    assert len(np.unique(to_host(found.indices))) == 5
    assert_same_result(found, expected)


@pytest.mark.parametrize(
    ("images", "options"),
    [
        ([with_alpha(photo(5, 5), [0, 255, 255, 255, 255])], {"method": "neuquant"}),
        ([photo(5, 5), photo(6, 7)], {"method": "neuquant", "shared_palette": True}),
        ([few_colours(2, shape=(5, 5)), few_colours(3, shape=(5, 6))], {"dither": "floyd-steinberg"}),
    ],
)
def test_what_goes_by_way_of_the_host_comes_back(images, options):
    found, expected = on_both(tz.quantize, images, 3, **options)
    assert Resident.of(found[0].indices)
    assert Resident.of(found[0].palette)
    assert_same_result(found, expected)


@pytest.mark.parametrize("backend", ["cuda", "cpu"])
def test_a_result_on_a_gpu_does_all_that_one_on_the_host_does(backend):
    batch, palette = np.stack([photo(5, 7), 255 - photo(5, 7)]), few_colours(5)[0, :5]
    found, expected = tz.remap(cuda.to_device(batch), palette, backend=backend), tz.remap(batch, palette)
    assert all(map(Resident.of, (found.indices, found.palette, found.to_array(), found[-1].to_array())))
    assert repr(found) == repr(expected)
    assert same_bits(tz.decompress(tz.compress(found)), expected.to_array())
    assert same_bits(tz.remap(batch, found).indices, expected.indices)
    assert found[1].to_pil().tobytes() == expected[1].to_pil().tobytes()
    found.save(file := io.BytesIO(), format="gif")
    assert Image.open(file).n_frames == 2


def test_a_batch_is_never_copied_to_the_host(monkeypatch):
    batch, download = cuda.to_device(np.stack([few_colours(2, shape=(5, 7))] * 2) / np.float32(255)), Resident.download

    def only_palettes(array):
        assert array.size < 2 * 5 * 7
        return download(array)

    monkeypatch.setattr(Resident, "download", only_palettes)
    assert tz.quantize(batch, 2, backend="cuda").to_array().shape == batch.shape

"""Nobody gains by rearranging an array before the call."""

import numpy as np
import pytest
from samples import photo, sound, waves
from support import assert_round_trip, noise, take_apart

import tensorzip as tz
from tensorzip.codecs.sampling import Costs, Strides
from tensorzip.codecs.values import fixed_point


def assert_as_small(given, by_hand, quality=1, factor=1.04):
    assert len(assert_round_trip(given, quality)) <= factor * sum(len(tz.compress(part, quality)) for part in by_hand)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("align", [False, True])
def test_records(order, align):
    rng, inner = np.random.default_rng(0), [("kind", "u1"), ("place", f"{order}f4", (3,))]
    rows = np.zeros(9000, np.dtype([("time", f"{order}M8[s]"), ("inner", inner), ("count", f"{order}i2")], align=align))
    parts = [rows["time"], rows["inner"]["kind"], rows["inner"]["place"], rows["count"]]
    parts[0][:], parts[1][:] = rng.integers(60, size=9000).cumsum(), rng.integers(3, size=9000)
    parts[2][:], parts[3][:] = rng.normal(size=(9000, 3)).cumsum(0).round(2), rng.poisson(9, 9000)
    assert_as_small(rows, parts)


def test_each_of_many_fields_has_a_tree():
    columns = np.random.default_rng(0).normal(size=(200, 500)).cumsum(1).round(1)
    assert_as_small(np.rec.fromarrays(list(columns)).view(np.ndarray), columns)


def test_fields_that_overlap():
    dtype = np.dtype({"names": ["all", "low", "far"], "formats": ["u4", "u2", "u4"], "offsets": [1, 1, 3]})
    assert_round_trip(np.arange(7000).astype("u1").view(dtype))


def steps(array, quality=1):
    return " ".join(tz.info(assert_round_trip(array, quality))["codecs"])


@pytest.mark.parametrize("quality", [0, 1, 2])
@pytest.mark.parametrize("dtype", ["f8", "f4", ">i4"])
def test_a_table(dtype, quality):
    rng = np.random.default_rng(0)
    columns = [
        rng.integers(5, size=9000),
        rng.normal(900, 40, 9000).round(1),
        np.arange(9000) * 3,
        rng.poisson(70, 9000),
    ]
    table = np.stack(columns, axis=1).astype(dtype)
    assert_as_small(table, table.T, quality)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_table_whose_columns_differ_only_in_detail(dtype):
    noisy = np.random.default_rng(0).normal(size=(3, 3000))
    for columns in [noisy[0], noisy[1].round(1), noisy[2].round(3)], [noisy[0], np.sin(np.arange(3000) / 50)]:
        table = np.stack(columns, axis=1).astype(dtype)
        assert_as_small(table, table.T)


def test_a_table_of_bytes():
    rng = np.random.default_rng(0)
    columns = [
        np.arange(9000) // 40,
        rng.integers(2, size=9000),
        rng.integers(18, 90, 9000),
        *rng.poisson(3, (2, 9000)),
    ]
    table = np.stack(columns, axis=1).astype("u1")
    assert_as_small(table, table.T)


def test_a_list_of_pixels_is_no_table():
    pixels = photo(300, 450).reshape(-1, 3) // 4 + np.uint8([190, 90, 0])
    assert "fields" not in steps(pixels)


@pytest.mark.parametrize("grain", [0.3, 1.5])
def test_a_long_video_from_a_still_camera(grain):
    scene = photo(200, 300, 1)[..., 0] // 2 + noise((200, 300), "u1") % 32 + 20
    frames = (scene + np.random.default_rng(0).normal(0, grain, (40, *scene.shape))).round().astype("u1")
    assert_as_small(frames, [frames[0], *(frames[1:] - frames[:-1] + 128)])


@pytest.mark.parametrize(("count", "channels"), [(9, 1), (9, 3), (4, 1)])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_video(dtype, count, channels):
    frames = np.stack([photo(300, 450, channels, dtype).squeeze()] * count)
    for time, frame in enumerate(frames):
        frame[100:150, 20 * time : 20 * time + 50] //= 2
    assert_as_small(frames, [frames[0], *(frames[1:] - frames[:-1] + 128)])


def test_only_like_slices_share_chunks(tmp_path):
    walks = np.random.default_rng(0).integers(-9, 10, (9, 600, 1000)).cumsum(2).astype("i2")
    alike = np.stack([walks[0] + k for k in range(9)])
    assert_as_small(alike, [walks[0]], factor=2.2)
    tz.save(tmp_path / "a.tzip", {"alike": alike})
    assert (tmp_path / "a.tzip").stat().st_size < len(tz.compress(alike)) + 500
    assert take_apart(tz.compress(walks))[0].chunk_shape[0] == 1
    assert take_apart(tz.compress(alike, chunks=(1, -1, -1)))[0].chunk_shape == (1, 600, 1000)


@pytest.mark.parametrize("shape", [(300, 450), (299, 450), (300, 449)])
def test_a_mosaic(shape):
    pixels = photo(*shape, 3, "u2")
    mosaic = pixels[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = pixels[::2, ::2, 0], pixels[1::2, 1::2, 2]
    assert_as_small(mosaic, [mosaic[y::2, x::2] for y in (0, 1) for x in (0, 1)])


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_mosaic_of_a_strong_colour(dtype):
    mosaic = photo(300, 450, 1, dtype)[..., 0] // 8
    mosaic[::2, ::2] += np.iinfo(dtype).max // 4 * 3
    mosaic[1::2, 1::2] //= 4
    assert_as_small(mosaic, [mosaic[y::2, x::2] for y in (0, 1) for x in (0, 1)])


@pytest.mark.parametrize("count", [5, 13, 70])
def test_bands_last(count):
    rng = np.random.default_rng(0)
    bands = (photo(90, 80) @ rng.uniform(0, 9, (3, count)) + rng.normal(0, 3, (90, 80, count)) + 99).astype("u2")
    assert_as_small(bands, [np.moveaxis(bands, -1, 0)])


def test_more_bands_than_rows():
    rng, shape = np.random.default_rng(0), (40, 60, 100)
    spectra = (2 + np.sin(np.arange(100) / [[9], [14], [23]])) * rng.uniform(3, 4, 100)
    bands = (noise((40, 60, 3), "u1") @ spectra + rng.normal(0, 3, shape) + 99).astype("u2")
    assert_as_small(bands, [np.moveaxis(bands, -1, 0)])


@pytest.mark.parametrize("channels", [1, 2, 6])
def test_sound_is_predicted_by_fitted_taps(channels):
    """The noise that drives the resonance takes 5.4 bits."""
    samples = sound(30_000, channels)
    assert 8 * len(assert_round_trip(samples)) / samples.size < 5.8


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("gain", "scale"), [(1, 2**-15), (1, 1 / 32767), (251, 2**-23)])
def test_sound_as_floats(gain, scale, dtype):
    samples = sound(30_000, 2).astype("i4") * gain + sound(30_000, 2)[::-1] % gain
    assert_as_small((samples * scale).astype(dtype), [samples])


def test_sound_that_was_normalised_in_float32():
    samples = sound(30_000, 2) * 9 + sound(30_000, 2)[::-1] % 9
    for floats in samples.astype("f4") / 32767, samples.astype("f4") * np.float32(1 / 32767):
        assert_as_small(floats, [samples])


def test_planes_with_a_scale_and_offset_each():
    levels = np.moveaxis(photo(90, 80, 3, "u2"), -1, 0).repeat(2, 0)[:5] + noise((5, 90, 80), "u2") % 64
    floats = (
        levels * 2.0 ** -np.arange(5, 10)[:, None, None] + np.float32([230.1, 7.77, -41.3, 250.9, 99.1])[:, None, None]
    )
    assert_as_small(floats.astype("f4"), list(levels), factor=1.1)


@pytest.mark.parametrize("count", [1000, 200_000])
def test_linspace(count):
    assert len(assert_round_trip(np.linspace(0, 1, count))) < 2000


@pytest.mark.parametrize("place", [np.s_[0, 0], np.s_[7, 7], np.s_[-1, -1], np.s_[40:90, 30:], np.s_[::9, ::31]])
@pytest.mark.parametrize(
    ("dtype", "missing"),
    [("i4", -(2**31)), ("i2", -9999), ("u8", 2**64 - 1), ("f4", np.nan), ("f4", 1e20), ("f8", -np.inf)],
)
def test_no_data(dtype, missing, place):
    whole = photo(channels=1)[..., 0].astype(dtype)
    holed = whole.copy()
    holed[place] = missing
    assert_as_small(holed, [whole])


@pytest.mark.parametrize("missing", [np.nan, 1e20])
def test_a_field_that_is_mostly_masked(missing):
    field = waves("f4") + 280
    is_known = np.broadcast_to(np.sin(np.add.outer(*map(np.arange, field.shape[-2:])) / 11) > 0.8, field.shape)
    assert_as_small(np.where(is_known, field, missing).astype("f4"), [field[is_known], is_known])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_field_that_passes_through_zero(dtype, monkeypatch):
    field = waves(dtype)
    field[0, :4] = 0.0, -0.0, 1e-40, -1e-30
    assert "fixed" in steps(field)
    size = len(tz.compress(field))
    monkeypatch.setattr(fixed_point, "encode", lambda *_: None)
    assert size < len(tz.compress(field))


def test_widened_halves_are_not_taken_for_fixed_point():
    assert "scaled" not in steps(waves("f2", 300, 384).astype("f4"))


def test_estimates_bear_the_widest_differences():
    words = np.tile(np.array([0, 2**62 + 2**61], "u8"), 5000)
    words += noise(10_000, "u8") >> 8
    assert 55 < Costs.of(words, False, 512, Strides(1)).best < 65

"""Floats within an error bound."""

import io
import json
import pickle
import struct
from fractions import Fraction

import numpy as np
import pytest
import reference_decoder
from command import fail, succeed
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import field
from support import assert_same, noise, put_together, take_apart, weights

import tensorzip as tz
from tensorzip.codecs.bounded import bounds, lossless_check
from tensorzip.common import dtypes

FLOATS = [np.dtype(dtypes.resolve(dtypes.by_name(name))) for name in ("float16", "bfloat16", "float32", "float64")]


def assert_within(found, original, bound):
    assert (found.dtype, found.shape) == (original.dtype, original.shape)
    found, original = (dtypes.little_endian(np.atleast_1d(each)) for each in (found, original))
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(original.astype("f8"))
        assert found[~is_finite].tobytes() == original[~is_finite].tobytes()
        found, original = found[is_finite], original[is_finite]
        assert np.all(np.abs(found.astype("f8") - original.astype("f8")) <= bound)
        assert np.all(np.abs(found - original).astype("f8") <= bound)


def round_trip(array, bound, quality=1):
    data = tz.compress(array, quality, abs_error=bound)
    assert_within(tz.decompress(data), array, bound)
    assert len(data) <= len(tz.compress(array, quality))
    return data


def swapped(array):
    return array.view(f"u{array.itemsize}").byteswap().view(array.dtype.newbyteorder())


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("quality", [0, 1, 2])
def test_every_float_type_in_either_byte_order(dtype, quality):
    array = field((3, 40, 50)).astype(dtype)
    for values in array, swapped(array):
        assert len(round_trip(values, 0.05, quality)) < 0.7 * len(tz.compress(values, quality))
        for bound in 1e-3, 1e-7, 1e-14, 1e-40, 5e-324, 1e4, 1.7e308:
            round_trip(values, bound, quality)


@settings(max_examples=150, deadline=None)
@given(st.sampled_from(FLOATS), st.floats(5e-324, 1e308), st.integers(0, 2), st.integers(0, 99))
def test_any_bits_and_any_bound(dtype, bound, quality, seed):
    round_trip(noise((17, 19), dtype, seed), bound, quality)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
@pytest.mark.parametrize("bound", [1e-7, 0.001, 0.3, 16, 3000, 1e37])
def test_every_16_bit_value(dtype, bound):
    round_trip(np.random.default_rng(0).permutation(2**16).astype("u2").view(dtype), bound)


@pytest.mark.parametrize("quality", [1, 2])
def test_the_bound_holds_in_exact_arithmetic(quality):
    array = field((30, 40), "f8") + 0.1
    found = tz.decompress(round_trip(array, 0.1, quality))
    assert max(abs(Fraction(a) - Fraction(b)) for a, b in zip(found.flat, array.flat, strict=True)) <= Fraction(0.1)


@pytest.mark.parametrize("quality", [0, 1, 2])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_fill_values_and_special_values_stay_exact_and_cost_little(quality, dtype):
    array = field((200, 300), dtype)
    plain = len(round_trip(array, 1e-3, quality))
    array[50:90, 100:200], array[0, :3] = 9.97e36, [np.inf, -np.inf, np.nan]
    array.view(f"u{array.itemsize}")[0, 2] |= 0x1234
    assert len(round_trip(array, 1e-3, quality)) < 1.5 * plain


def structures():
    rng, ramp = np.random.default_rng(0), np.arange(90_000)
    yield from (ramp.astype("f4"), np.linspace(0, 1, 90_000), (ramp % 301 * (ramp // 301)).astype("f8"))
    yield from (np.zeros(90_000, "f4"), np.full(90_000, np.nan), np.tile(rng.normal(size=3001), 30))
    yield from (rng.integers(0, 9, 90_000).astype("f4"), rng.choice(rng.normal(size=200), 90_000))
    yield from (rng.normal(size=90_000).round(2), field((300, 300)).round(1), field((300, 300), "f2").astype("f4"))
    yield from (np.sin(ramp * 0.9).astype("f4"), np.add.outer(*rng.integers(0, 999, (2, 300)).astype("f4")))
    yield from (np.tile(field((60, 50)) + rng.normal(size=(60, 50)), (30, 1, 1)), field((30, 60, 50)).round(3))
    yield np.where(rng.random(90_000) < 0.01, rng.normal(size=90_000), 0)
    yield np.where(rng.random((300, 300)) < 0.01, field((300, 300)), 9.97e36).astype("f4")
    yield np.outer(np.arange(3000) * 0.013, np.arange(40))
    rough, times = (field((100, 100), "f8") + rng.normal(0, 0.02, (100, 100))).round(2), np.arange(12)[:, None, None]
    yield from ((rough + 0.37 * times).astype("f4"), (rough + rough.T * times).astype("f4"))
    yield (rough.reshape(4, 25, 100) + 0.37 * times[:6, None]).astype("f4")


@pytest.mark.parametrize("quality", [0, 1])
@pytest.mark.parametrize("number", range(21))
def test_never_larger_than_lossless_where_that_is_small(number, quality):
    array = list(structures())[number]
    for bound in 1e-9, 3e-5, 0.004, 0.07, 0.4, 1.7, 23:
        round_trip(array, bound, quality)


@pytest.mark.parametrize("shape", [(300, 300), (12, 90, 90), (4, 5, 60, 60)])
def test_a_plain_field_is_not_searched(shape):
    array = field(shape) + np.random.default_rng(0).normal(0, 0.01, shape).astype("f4")
    for values in array, array.round(3), array[..., :60].copy():
        assert lossless_check.judge(values, bounds.Bound(1e-3 * np.ptp(array)), 1) == (False, False)


@pytest.mark.parametrize("shape", [(), (0,), (1,), (700,), (1, 30, 1, 31), (7, 6, 5, 9), (300, 3), (20, 21, 3)])
def test_shapes_and_the_reference_decoder(shape):
    for quality in 1, 2:
        data = round_trip(field(shape), 0.01, quality)
        assert_same(reference_decoder.decode(data), tz.decompress(data))


def test_a_smooth_field_takes_the_wavelet():
    data = round_trip(field((128, 128)), 0.01, 2)
    assert tz.info(data)["codec"] == "wavelet"
    assert len(data) < 0.7 * len(round_trip(field((128, 128)), 0.01, 1))


def test_a_share_of_the_finite_range_of_the_whole_tensor():
    array = field((3, 400, 400), "f8")
    array[0, 0, :2], array[2] = [np.nan, -np.inf], array[2] * 9
    bound = 1e-3 * np.ptp(array[np.isfinite(array)])
    data = tz.compress(array, rel_error=1e-3)
    assert (tz.info(data)["lossy"], tz.info(data)["abs_error"]) == (True, bound)
    assert_within(tz.decompress(data), array, bound)
    assert data == tz.compress(array, abs_error=bound, threads=1)


@pytest.mark.parametrize(
    "array", [np.full(99, 0.1), np.full(99, np.nan), np.ones((0, 2)), np.arange(99), noise(99, "c8")]
)
def test_what_has_no_range_or_is_no_real_float_stays_exact(array):
    assert tz.compress(array, rel_error=0.1) == tz.compress(array)
    assert not tz.info(tz.compress(array, rel_error=0.1))["lossy"]


def test_a_range_beyond_the_largest_float():
    array = np.random.default_rng(0).uniform(-1, 1, 999) * 1.7e308
    assert_within(tz.decompress(tz.compress(array, rel_error=0.01)), array, 3.4e306)


def test_slices_and_pickles_of_a_compressed_tensor():
    array = field((4, 300, 300))
    stored = pickle.loads(pickle.dumps(tz.CompressedTensor(array, abs_error=0.01, chunks=(1, 100, -1))))
    assert_within(stored[...], array, 0.01)
    assert_same(stored[1:3, 95:105, ::7], stored[...][1:3, 95:105, ::7])


def test_bounds_by_name_and_equal_tensors():
    array, counts = field((50, 60)), np.arange(3000)
    tensors = {"rough": array, "fine": array, "exact": array, "counts": counts}
    tz.save(file := io.BytesIO(), tensors, abs_error={"rough": 0.5, "counts": 9}, rel_error={"fine": 1e-4})
    found, described = tz.load(io.BytesIO(file.getvalue())), tz.info(file.getvalue())["tensors"]
    assert_within(found["fine"], array, 1e-4 * np.ptp(array.astype("f8")))
    assert_same(found["exact"], array)
    assert_same(found["counts"], counts)
    assert [described[name]["lossy"] for name in tensors] == [True, True, False, False]
    assert described["rough"]["abs_error"] == 0.5


def test_open_and_a_base(tmp_path):
    array = field((50, 60))
    with tz.open(tmp_path / "first.tzip", "w", abs_error=0.01) as archive:
        archive["a"] = array
    tz.save(tmp_path / "second.tzip", {"a": array + 0.003}, base=tmp_path / "first.tzip", abs_error=0.001)
    assert_within(tz.load(tmp_path / "first.tzip")["a"], array, 0.01)
    assert_within(tz.load(tmp_path / "second.tzip")["a"], array + 0.003, 0.001)


def test_a_bound_is_used_where_it_beats_an_exact_delta():
    base = weights((300, 300), "bfloat16")
    tuned = (base + weights((300, 300), seed=1) / 50).astype(base.dtype)
    tz.save(file := io.BytesIO(), {"w": tuned}, base={"w": base}, abs_error=0.02)
    assert tz.info(file.getvalue())["tensors"]["w"]["lossy"]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        *(
            ({kind: bad}, ValueError, "above zero")
            for kind in ("abs_error", "rel_error")
            for bad in (0, -1, np.nan, np.inf, 10**400)
        ),
        *(({"abs_error": bad}, TypeError, "must be a number") for bad in ("0.1", True, [0.1], np.ones(2), 1j)),
        ({"abs_error": 1, "rel_error": 1}, ValueError, "cannot both"),
    ],
)
def test_a_bad_bound_is_refused_before_anything_is_written(tmp_path, options, error, words):
    path, array = tmp_path / "a.tzip", np.arange(3)
    for call in (
        lambda: tz.compress(array, **options),
        lambda: tz.CompressedTensor(array, **options),
        lambda: tz.save(path, {}, **options),
        lambda: tz.save(path, {"a": array}, **{kind: {"a": bound} for kind, bound in options.items()}),
        lambda: tz.open(path, "w", **options),
    ):
        with pytest.raises(error, match=words):
            call()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("options", [{"codec": "zlib"}, {"apply_sub_filter": True}])
def test_a_bound_goes_with_no_other_codec(options):
    with pytest.raises(ValueError, match="coder of its own"):
        tz.compress(field(99), abs_error=0.1, **options)


@pytest.mark.parametrize("start", [(0.1, 0, 0), (0.1, np.nan, 0), (-1, 0.2, 0), (0.1, 0.2, 5)])
def test_a_malformed_chunk(start):
    header, [chunk] = take_apart(tz.compress(field(999), abs_error=0.1))
    forged = chunk._replace(encoded_data=struct.pack("<ddB", *start) + bytes(chunk.encoded_data[17:]))
    with pytest.raises(tz.CorruptDataError, match="bounded codec"):
        tz.decompress(put_together(header, [forged]))


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("in.npz", field=(array := field((50, 60))), counts=np.arange(99))
    succeed("convert", "in.npz", "out.tzip", "--abs-error", "0.01")
    assert_within(tz.load("out.tzip")["field"], array, 0.01)
    assert "(within 0.01)" in succeed("info", "out.tzip").decode()
    assert "only .tzip" in fail("convert", "in.npz", "out.safetensors", "--rel-error", "0.1", status=2)
    assert "above 0" in fail("convert", "in.npz", "bad.tzip", "--abs-error", "nan", status=2)
    np.save("in.npy", array)
    rows = json.loads(succeed("compare", "in.npy", "--abs-error", "0.01", "--json"))["total"]["rows"]
    assert [0.009 < row["max_error"] <= 0.01 for row in rows if row["lossy"]] == [True] * 3
    assert "max error" in succeed("compare", "in.npy", "--rel-error", "0.01").decode()

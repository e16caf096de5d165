"""What an error bound keeps beside the distance: zeros, signs, extremes and markers."""

import io
import itertools
from fractions import Fraction

import numpy as np
import pytest
import reference_decoder
from samples import field
from support import assert_same, noise

import tensorzip as tz
from tensorzip.codecs.bounded.bounds import Bound
from tensorzip.tensor.encoding import Encoder, Options

DTYPES = "float16", "bfloat16", "float32", "float64"
SHAPES = (70, 90), (5, 40, 50), (6000,), (23, 31)
KINDS = {
    "both signs": lambda waves: waves,
    "rain": lambda waves: np.maximum(waves, 0) ** 3,
    "ice": lambda waves: np.clip(0.4 + waves, 0, 1),
    "below zero": lambda waves: -np.exp(2 * waves),
    "variances": lambda waves: np.exp(4 * waves - 4),
    "calm": lambda waves: np.where(abs(waves) < 0.3, 0, waves),
    "kelvins": lambda waves: 280 + 15 * waves,
}


def generated(seed):
    """A field, the places of its markers, and a random generator to choose options with."""
    rng = np.random.default_rng(seed)
    shape, dtype = SHAPES[rng.integers(4)], DTYPES[seed % 4]
    waves = field(shape, "f8") + rng.normal(0, rng.choice([1e-5, 0.01, 0.5]), shape)
    values = list(KINDS.values())[seed % len(KINDS)](waves)
    values /= max(1, abs(values).max() / 400)
    is_marker = np.zeros(shape, bool)
    for marker in rng.permutation([-9999, -8000, 32768, 9.97e36, np.nan, -np.inf])[: rng.integers(5)]:
        places = rng.random(shape) < 0.01 if rng.random() < 0.5 else field(shape)[::-1] > rng.uniform(1, 1.6)
        values[places], is_marker[places] = marker, True
    with np.errstate(over="ignore"):
        return values.astype(dtype), is_marker, rng


def assert_meaning_kept(found, original, is_marker, allowed, keeps_extremes=True):
    assert found[is_marker].tobytes() == original[is_marker].tobytes()
    found, original = found[~is_marker].astype("f8"), original[~is_marker].astype("f8")
    assert (abs(found - original) <= allowed(original)).all()
    assert not found[original == 0].any()
    assert (np.sign(found) * np.sign(original) >= 0).all()
    if keeps_extremes:
        assert (found.min(), found.max()) == (original.min(), original.max())
        is_extreme = (original == original.min()) | (original == original.max())
        assert np.array_equal(found[is_extreme], original[is_extreme])


@pytest.mark.parametrize("kind", ["abs_error", "rel_error", "pointwise_error"])
@pytest.mark.parametrize("quality", [0, 1, 2])
def test_the_promise(kind, quality):
    lossy = 0
    for seed in range(56):
        values, is_marker, rng = generated(seed)
        bound = 10 ** rng.uniform(-3, -0.3)
        allowed = {
            "abs_error": lambda original, bound=bound: bound,
            "rel_error": lambda original, bound=bound: bound * np.ptp(original),
            "pointwise_error": lambda original, bound=bound: bound * abs(original),
        }[kind]
        chunks = [-(-size // rng.integers(1, 4)) for size in values.shape]
        data = tz.compress(values, quality, chunks=chunks, **{kind: bound})
        assert_meaning_kept(tz.decompress(data), values, is_marker, allowed)
        lossy += tz.info(data)["lossy"]
    assert lossy > 35


@pytest.mark.parametrize("is_pointwise", [False, True])
def test_errors_do_not_add_up_when_a_chunk_is_written_again_and_again(is_pointwise):
    for seed in range(28):
        truth, is_marker, rng = generated(seed)
        bound = Bound(10 ** rng.uniform(-2.5, -0.5), is_pointwise, is_rewritten=True)
        stored, encoder = truth.copy(), Encoder(truth, Options(2 * (seed % 2), bound=bound))
        for _ in range(6):
            places = (rng.random(truth.shape) < 0.1) & ~is_marker
            stored[places] = truth[places] = (truth[places].astype("f8") * rng.uniform(0.7, 1.6)).astype(truth.dtype)
            stored = tz.decompress(encoder.to_bytes(stored))
            allowed = lambda original: bound.error * (abs(original) if is_pointwise else 1)  # noqa: B023, E731
            assert_meaning_kept(stored, truth, is_marker, allowed, keeps_extremes=False)


@pytest.mark.parametrize("fill_value", [0.0, -1.0, 0.5])
def test_a_fill_value_is_a_marker_wherever_it_lies(fill_value):
    values = abs(field((60, 70))) + np.float32(1e-3)
    values[:9] = fill_value
    bound = Bound(0.125, is_rewritten=True, fill_value=fill_value)
    found = tz.decompress(Encoder(values, Options(bound=bound)).to_bytes(values))
    assert_meaning_kept(found, values, values == fill_value, lambda _: 0.125)
    assert np.array_equal(found == fill_value, values == fill_value)


@pytest.mark.parametrize("markers", [[9.96921e36], [-999, -9999, 1e20], range(-9999, -9983), [-1e30, 1e30, 500]])
def test_markers_take_no_part_in_the_range(markers):
    values = 15 + 5 * field((3, 400, 400))
    bound = 1e-3 * np.ptp(values[:2].astype("f8"))
    values[2] = np.resize(np.array(markers, "f4"), (400, 400))  # A chunk has nothing else.
    data = tz.compress(values, rel_error=1e-3, chunks=(1, -1, -1))
    assert tz.info(data)["abs_error"] == bound
    assert_meaning_kept(tz.decompress(data), values, np.isin(values, values[2]), lambda _: bound)


def test_a_long_tail_and_a_second_cluster_are_no_markers():
    rng = np.random.default_rng(0)
    for values in rng.exponential(size=9999), rng.normal(size=9999) + 1000 * (rng.random(9999) < 0.1):
        assert tz.info(tz.compress(values, rel_error=0.01))["abs_error"] == 0.01 * np.ptp(values)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("share", [1e-15, 1e-9, 2**-10, 0.02, 0.4, 1, 7])
def test_a_pointwise_bound_holds_for_any_bits_in_exact_arithmetic(dtype, share):
    values = noise(3000, dtype)
    words = values.view(f"u{values.itemsize}")
    words[:1000] >>= np.random.default_rng(0).integers(1, 8 * values.itemsize, 1000).astype(words.dtype)  # Subnormals.
    found = tz.decompress(data := tz.compress(values, pointwise_error=share))
    assert_same(reference_decoder.decode(data), found)
    with np.errstate(invalid="ignore"):
        is_finite = np.isfinite(values.astype("f8"))
    assert found[~is_finite].tobytes() == values[~is_finite].tobytes()
    for back, value in zip(*(map(Fraction, each[is_finite].astype("f8")) for each in (found, values)), strict=True):
        assert abs(back - value) <= Fraction(share) * abs(value)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f2", 2.0**-17), ("bfloat16", 2.0**-128), ("f4", 2.0**-135), ("f8", 2.0**-1040), ("f4", 1)]
)
def test_a_pointwise_bound_shrinks_subnormal_numbers_too(dtype, scale):
    values = (np.exp(np.random.default_rng(0).uniform(0, 1.3, 9999)) * scale).astype(dtype)
    data = tz.compress(values, pointwise_error=0.1)
    assert (tz.info(data)["pointwise_error"], "abs_error" in tz.info(data)) == (0.1, False)
    assert len(data) < 0.7 * len(tz.compress(values))


@pytest.mark.parametrize("kinds", [*itertools.combinations(["abs_error", "rel_error", "pointwise_error"], 2)])
def test_two_kinds_of_bound_on_one_tensor(kinds):
    with pytest.raises(ValueError, match="{} and {} cannot both".format(*kinds)):
        tz.compress(field(99), **dict.fromkeys(kinds, 0.1))
    with pytest.raises(ValueError, match="{} and {} cannot both".format(*kinds)):
        tz.save(io.BytesIO(), {"a": field(99)}, **{kinds[0]: 0.1, kinds[1]: {"a": 0.1}})


def test_markers_that_lie_nearer_than_the_range_is_wide_stay_exact_too():
    values = np.random.default_rng(0).uniform(0, 8848, (200, 200)).astype("f4")
    values[:20], values[30] = -999, -1000
    assert_meaning_kept(tz.decompress(tz.compress(values, abs_error=0.7)), values, values < 0, lambda _: 0.7)

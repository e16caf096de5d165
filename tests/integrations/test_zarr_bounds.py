"""Error bounds through real Zarr and xarray."""

import json
import pickle

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from samples import field
from zarr.codecs import ShardingCodec, TransposeCodec
from zarr_support import create, numcodec, zarr_pipeline  # noqa: F401 (a fixture)

from tensorzip.integrations.numcodecs import Tensorzip
from tensorzip.integrations.zarr import TensorzipCodec

pytestmark = [
    pytest.mark.usefixtures("zarr_pipeline"),
    pytest.mark.filterwarnings("ignore:Numcodecs codecs are not", "ignore:Combining a `sharding"),
]
each_kind = pytest.mark.parametrize("kind", ["abs_error", "pointwise_error"])
each_quality = pytest.mark.parametrize("quality", [0, 1, 2])

ERROR = 0.03
SHAPE, CHUNKS = (70, 90), (40, 50)
FIELDS = [
    lambda waves: waves,
    lambda waves: np.maximum(waves, 0) ** 3,
    lambda waves: 280 + 15 * waves,
    lambda waves: -np.exp(waves),
    lambda waves: 1 + np.clip(waves, -0.9, 1),
]


def generated(rng, dtype, markers):
    """A field, and the places of its markers."""
    values = FIELDS[rng.integers(len(FIELDS))](field(SHAPE, "f8") + rng.normal(0, 0.01, SHAPE)).astype(dtype)
    is_marker = rng.random(SHAPE) < 0.02
    values[is_marker] = rng.choice(markers, is_marker.sum())
    return values, is_marker


def assert_kept(found, original, is_exact, kind):
    assert np.array_equal(found[is_exact], original[is_exact], equal_nan=True)
    found, original = found[~is_exact].astype("f8"), original[~is_exact].astype("f8")
    assert (abs(found - original) <= ERROR * (1 if kind == "abs_error" else abs(original))).all()
    assert not found[original == 0].any()
    assert (np.sign(found) * np.sign(original) >= 0).all()


def assert_extremes_kept(found, original):
    assert (found.min(), found.max()) == (original.min(), original.max())


@each_kind
@each_quality
@pytest.mark.parametrize("fill_value", [0, np.nan, -9999])
def test_ragged_chunks_and_a_partial_write(kind, quality, fill_value):
    rounded = 0
    for seed in range(6):
        rng, dtype = np.random.default_rng([seed, quality]), ["f2", "f4", "f8"][seed % 3]
        values, is_exact = generated(rng, dtype, [-9999, 30000, np.nan])
        options = {"chunks": CHUNKS, "shards": (80, 50) if seed % 2 else None, "fill_value": fill_value}
        codec = TensorzipCodec(quality, **{kind: ERROR})
        stored = zarr.create_array({}, shape=SHAPE, dtype=dtype, serializer=codec, compressors=None, **options)
        stored[7:, 11:] = values[7:, 11:]
        values[:7] = values[:, :11] = fill_value
        is_exact[:7] = is_exact[:, :11] = True
        found = stored[...]
        assert_kept(found, values, is_exact, kind)
        assert_extremes_kept(found[~is_exact], values[~is_exact])
        rounded += not np.array_equal(found, values, equal_nan=True)
    assert rounded >= 3


@each_kind
@each_quality
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("f2", {"fill_value": -9999}),
        ("f4", {"fill_value": 0.1234, "shards": (80, 100)}),
        (">f8", {"fill_value": np.nan}),
        ("f4", {"fill_value": 0, "zarr_format": 2, "order": "F"}),
    ],
)
def test_errors_do_not_add_up_as_parts_are_rewritten(kind, quality, dtype, options):
    rng = np.random.default_rng(quality)
    if "zarr_format" in options:
        options = options | {"compressors": Tensorzip(quality, **{kind: ERROR})}
    else:
        options = options | {"serializer": TensorzipCodec(quality, **{kind: ERROR}), "compressors": None}
    stored = zarr.create_array({}, shape=SHAPE, chunks=CHUNKS, dtype=dtype, **options)
    expected, is_exact = np.full(SHAPE, options["fill_value"], dtype), np.ones(SHAPE, bool)
    for _ in range(10):
        values, is_marker = generated(rng, dtype, [-9999, 30000, np.inf])
        part = tuple(slice(start, start + rng.integers(1, 50)) for start in rng.integers(0, 50, 2))
        stored[part], expected[part], is_exact[part] = values[part], values[part], is_marker[part]
        assert_kept(stored[...], expected, is_exact, kind)
    assert not np.array_equal(stored[...], expected, equal_nan=True)


@each_kind
@each_quality
@pytest.mark.parametrize("marker", [np.nan, -9999, 9.96921e36])
def test_gaps_through_xarray(tmp_path, kind, quality, marker):
    values, is_gap = generated(np.random.default_rng(quality), "f4", [np.nan])
    encoding = {"serializer": TensorzipCodec(quality, **{kind: ERROR}), "compressors": None, "chunks": CHUNKS}
    encoding |= {"_FillValue": np.float32(marker), "shards": (80, 50) if quality == 1 else None}
    xr.Dataset({"t": (("y", "x"), values)}).to_zarr(tmp_path, encoding={"t": encoding}, consolidated=False)
    found = xr.open_zarr(tmp_path, consolidated=False, chunks=None).t.values
    assert_kept(found, values, is_gap, kind)
    assert_extremes_kept(found[~is_gap], values[~is_gap])
    assert (found != values)[~is_gap].any()


@each_kind
def test_a_bound_is_in_the_configuration_only_if_set(kind):
    codec, old_style = TensorzipCodec(**{kind: np.float32(0.5)}), Tensorzip(**{kind: np.float32(0.5)})
    assert json.dumps(codec.to_dict()["configuration"]) == f'{{"quality": 1, "{kind}": 0.5}}'
    assert TensorzipCodec.from_dict(codec.to_dict()) == codec != TensorzipCodec()
    assert TensorzipCodec().to_dict()["configuration"] == {"quality": 1}
    assert old_style.get_config() == {"id": "tensorzip", "quality": 1, "layout": None, kind: 0.5}
    assert numcodecs.get_codec(json.loads(json.dumps(old_style.get_config()))) == old_style


@pytest.mark.parametrize("codec", [TensorzipCodec, Tensorzip])
def test_bad_bounds(codec):
    with pytest.raises(ValueError, match="abs_error and pointwise_error cannot both"):
        codec(abs_error=0.1, pointwise_error=0.1)
    for kind in "abs_error", "pointwise_error":
        with pytest.raises(ValueError, match=f"{kind} must be a finite number above zero"):
            codec(**{kind: 0})


def shard(side, *codecs):
    return ShardingCodec(chunk_shape=(side, side), codecs=codecs)


PLACES = {
    "plain": lambda first, codec: {"filters": [first], "serializer": codec},
    "shards": lambda first, codec: {"filters": [first], "serializer": codec, "shards": (80, 80)},
    "outside": lambda first, codec: {"filters": [first], "serializer": shard(20, codec)},
    "outside two": lambda first, codec: {"filters": [first], "serializer": shard(40, shard(20, codec))},
    "between two": lambda first, codec: {"serializer": shard(40, first, shard(20, codec))},
    "inside two": lambda first, codec: {"serializer": shard(40, shard(20, first, codec))},
    "as metadata": lambda first, codec: {"filters": [first], "serializer": shard(20, codec).to_dict()},
}
each_place = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)


@each_kind
@each_place
def test_a_filter_that_changes_values_is_refused_before_anything_is_written(tmp_path, kind, place):
    options = place(numcodec("delta", dtype="<f4"), TensorzipCodec(**{kind: ERROR}))
    with pytest.raises(ValueError, match=f"{kind} cannot be kept behind the filter 'numcodecs.delta'"):
        create(tmp_path, field(SHAPE), (40, 40), **options)
    assert not list(tmp_path.iterdir())


@each_kind
@each_place
def test_the_bound_holds_behind_a_transpose(tmp_path, kind, place):
    values = field(SHAPE)
    create(tmp_path, values, (40, 40), **place(TransposeCodec(order=(1, 0)), TensorzipCodec(**{kind: ERROR})))
    found = zarr.open_array(tmp_path)[...]
    assert_kept(found, values, np.zeros(SHAPE, bool), kind)
    assert (found != values).any()


@each_place
def test_a_stored_array_with_such_a_filter_is_read_but_not_written(tmp_path, place):
    values = field(SHAPE)
    create(tmp_path, values, (40, 40), **place(numcodec("bitround", keepbits=23), TensorzipCodec()))
    metadata = tmp_path / "zarr.json"
    metadata.write_text(metadata.read_text().replace('"quality": 1', '"quality": 1, "abs_error": 0.1'))
    opened = zarr.open_array(tmp_path)
    opened.attrs["units"] = "K"
    for stored in opened, pickle.loads(pickle.dumps(opened)):
        with pytest.raises(ValueError, match="behind the filter"):
            stored[...] = values + 1
        assert np.array_equal(stored[...], values)


@pytest.mark.parametrize("role", ["serializer", "compressors", "filters"])
def test_zarr_3_does_not_take_the_numcodecs_codec(tmp_path, role):
    codec = Tensorzip(abs_error=ERROR)
    with pytest.raises(TypeError):
        create(tmp_path, field(SHAPE), CHUNKS, **{role: codec if role == "serializer" else [codec]})
    assert not list(tmp_path.iterdir())

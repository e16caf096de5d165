import json
import pickle

import numpy as np
import pytest
import zarr
from support import assert_same, noise, run_python, weights
from zarr_support import create, numcodec, zarr_pipeline  # noqa: F401 (a fixture)

import tensorzip as tz
from tensorzip.integrations.zarr import TensorzipCodec

pytestmark = [
    pytest.mark.usefixtures("zarr_pipeline"),
    pytest.mark.filterwarnings("ignore:.*does not have a Zarr V3 specification", "ignore:Combining a `sharding"),
]


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", "f4", "c16", "M8[ns]", "S5"])
@pytest.mark.parametrize("shards", [None, (16, 12)])
def test_edge_chunks_and_shards(tmp_path, dtype, shards):
    array = noise((21, 17), dtype)
    create(tmp_path, array, (8, 6), shards=shards)
    assert_same(zarr.open_array(tmp_path)[...], array)
    assert_same(zarr.open_array(tmp_path)[7:19, 15], array[7:19, 15])


def test_a_chunk_is_a_frame_that_knows_its_shape(tmp_path):
    image = np.add.outer(np.arange(64), np.arange(48)).astype("u1")[..., None].repeat(3, 2)
    create(tmp_path, image, (32, 48, 3), serializer=TensorzipCodec(2, "hwc"))
    assert (tmp_path / "c/1/0/0").read_bytes() == tz.compress(image[32:], 2, layout="HWC")
    codecs = json.loads((tmp_path / "zarr.json").read_text())["codecs"]
    assert codecs == [{"name": "tensorzip", "configuration": {"quality": 2, "layout": "HWC"}}]


def test_partial_writes_and_fill_values(tmp_path):
    stored, expected = create(tmp_path, np.full((9, 9), 7, "i4"), (4, 4), fill_value=7), np.full((9, 9), 7, "i4")
    for target in (stored, expected):
        target[2:7, 3] = 1
        target[4:8, 4:8] = 2
        target[:4, :4] = np.arange(16.0).reshape(4, 4)
    assert_same(zarr.open_array(tmp_path)[...], expected)


@pytest.mark.parametrize(
    "options",
    [{"compressors": "auto"}, {"config": {"order": "F"}}, {"filters": [zarr.codecs.TransposeCodec(order=(1, 0))]}],
)
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_with_other_codecs_and_orders(tmp_path, options, dtype):
    array = np.asfortranarray(weights((9, 7), dtype))
    assert np.array_equal(create(tmp_path, array, (4, 7), **options)[...], array)
    assert np.array_equal(zarr.open_array(tmp_path)[...], array)


def test_records(tmp_path):
    array = noise((21, 17), [("a", "<i2"), ("b", "<f8")])
    assert_same(create(tmp_path, array, (8, 6))[...], array)


def test_a_scalar(tmp_path):
    assert create(tmp_path, np.array(2.5), ())[()] == 2.5


@pytest.mark.parametrize("version", [2, 3])
def test_a_process_that_never_imports_tensorzip(tmp_path, version):
    options = {"serializer": {"name": "tensorzip"}}
    if version == 2:
        options = {"serializer": "auto", "compressors": {"id": "tensorzip", "quality": 0}, "order": "F"}
    create(tmp_path, np.arange(35).reshape(5, 7), (2, 4), zarr_format=version, **options)
    code = "import sys, zarr; print(*zarr.open_array(sys.argv[1])[...].ravel())"
    assert run_python(code, tmp_path) == " ".join(map(str, range(35)))


def test_damaged_and_foreign_chunks(tmp_path):
    stored, chunk = create(tmp_path, weights((4, 6)), (4, 6)), tmp_path / "c/0/0"
    for data, error in [
        (chunk.read_bytes()[:-1], tz.CorruptDataError),
        (tz.compress(weights((6, 4))), tz.CorruptDataError),
        (tz.compress(noise((4, 6), "i4")), tz.CorruptDataError),
        (tz.compress(np.zeros(1 << 20)), tz.LimitError),
    ]:
        chunk.write_bytes(data)
        with pytest.raises(error):
            stored[...]


def test_mistakes_are_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ValueError, match="quality"):
        TensorzipCodec(quality=9)
    with pytest.raises(TypeError, match="level"):
        TensorzipCodec.from_dict({"name": "tensorzip", "configuration": {"level": 1}})
    with pytest.raises(ValueError, match="3 axes"):
        create(tmp_path, noise((9, 9)), (3, 3), serializer=TensorzipCodec(layout="HWC"))
    with pytest.raises((TypeError, ValueError), match=r"fixed size|VLenUTF8"):
        zarr.create_array(tmp_path, shape=(3,), dtype=str, serializer=TensorzipCodec())
    assert not list(tmp_path.iterdir())


def test_the_configuration_round_trip():
    codec = TensorzipCodec(np.int64(0), "CHW")
    assert (
        TensorzipCodec.from_dict(json.loads(json.dumps(codec.to_dict()))) == codec == pickle.loads(pickle.dumps(codec))
    )


class CastingCodec(TensorzipCodec):
    """Writes chunks as the first release did."""

    def _encode_sync(self, chunk_data, chunk_spec):
        values = chunk_data.as_numpy_array().astype(chunk_spec.dtype.to_native_dtype().newbyteorder("<"))
        return chunk_spec.prototype.buffer.from_bytes(tz.compress(values))


TRANSPOSE = {"name": "transpose", "configuration": {"order": (1, 0)}}


@pytest.mark.filterwarnings("ignore:Numcodecs codecs are not")
@pytest.mark.parametrize("serializer", [TensorzipCodec(layout="HW"), CastingCodec()])
@pytest.mark.parametrize("shards", [None, (8, 12)])
@pytest.mark.parametrize(
    ("dtype", "filters"),
    [
        ("f2", [numcodec("bitround", keepbits=6)]),
        ("f4", [numcodec("bitround", keepbits=16), TRANSPOSE]),
        ("f4", [numcodec("bitround", keepbits=23)]),
        ("f8", [numcodec("bitround", keepbits=10)]),
        ("f4", [numcodec("bitround", keepbits=10), numcodec("delta", dtype="<f4")]),
        ("i4", [numcodec("delta", dtype="<i4", astype="<i2")]),
        ("i4", [numcodec("delta", dtype="<i4", astype=">i2")]),
        ("f4", [numcodec("fixedscaleoffset", offset=5, scale=10, dtype="<f4", astype="<i2")]),
        ("f8", [numcodec("quantize", digits=2, dtype="<f8")]),
        ("f8", [numcodec("quantize", digits=2, dtype="<f8", astype="<f4")]),
        ("f8", [numcodec("astype", encode_dtype=">f4", decode_dtype="<f8")]),
    ],
)
def test_filters_in_front(tmp_path, dtype, filters, shards, serializer):
    array = np.arange(-60, 57).reshape(9, 13).astype(dtype)
    create(tmp_path, array, (4, 6), filters=filters, shards=shards, serializer=serializer)[1, 2] = array[1, 2]
    assert_same(zarr.open_array(tmp_path)[...], array)
    assert_same(pickle.loads(pickle.dumps(zarr.open_array(tmp_path)))[...], array)


@pytest.mark.filterwarnings("ignore:Numcodecs codecs are not")
@pytest.mark.parametrize("inner", [(10,), (40,)])
@pytest.mark.parametrize(
    ("dtype", "outer", "may_be_refused"),
    [
        ("i4", numcodec("delta", dtype="<i4"), False),
        ("f4", numcodec("delta", dtype="<f4"), False),
        ("f8", numcodec("astype", encode_dtype="<f4", decode_dtype="<f8"), False),
        ("f4", numcodec("bitround", keepbits=23), False),
        ("f4", numcodec("bitround", keepbits=20), True),
        ("i4", numcodec("delta", dtype="<i4", astype="<i2"), True),
        ("f8", numcodec("quantize", digits=2, dtype="<f8", astype="<f4"), True),
    ],
)
def test_filters_in_front_of_a_shard(tmp_path, dtype, outer, may_be_refused, inner):
    array = np.arange(-60, 57).astype(dtype)
    shard = zarr.codecs.ShardingCodec(chunk_shape=inner, codecs=[TensorzipCodec()])
    try:
        create(tmp_path, array, (40,), filters=[outer], serializer=shard)[5] = array[5]
    except ValueError as error:
        assert may_be_refused and "put the filter inside the shard" in str(error)
    else:
        assert_same(zarr.open_array(tmp_path)[...], array)


@pytest.mark.filterwarnings("ignore:Numcodecs codecs are not")
def test_one_codec_serves_arrays_with_other_filters(tmp_path):
    array, filters = np.arange(99, dtype="i4"), [numcodec("delta", dtype="<i4", astype="<i2")]
    first = create(tmp_path / "a", array, (40,), filters=filters)
    second = create(tmp_path / "b", array, (40,), serializer=first.serializer)
    assert_same(first[...], array)
    assert_same(second[...], array)
    assert second.serializer == TensorzipCodec()


@pytest.mark.filterwarnings("ignore:Numcodecs codecs are not")
def test_bits_that_a_cast_lost(tmp_path):
    array, filters = np.full((4, 4), 2 + 2**-19, "f4"), [numcodec("bitround", keepbits=20)]
    assert_same(create(tmp_path / "new", array, (4, 4), filters=filters)[...], array)
    with pytest.raises(tz.CorruptDataError, match="lost some of their bits"):
        create(tmp_path / "old", array, (4, 4), filters=filters, serializer=CastingCodec())[...]

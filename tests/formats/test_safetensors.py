import io
import json
import math

import ml_dtypes
import numpy as np
import pytest
import safetensors as oracle
from formats_support import Pipe, arrays_of, assert_located, locate
from safetensors.numpy import load, save
from support import assert_same, noise

import tensorzip as tz
from tensorzip.common import dtypes, lazy
from tensorzip.errors import CorruptDataError, LimitError, TensorzipError
from tensorzip.formats import safetensors


def file_of(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(shape=(2,), offsets=(0, 2), dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def read(data):
    return safetensors.read(io.BytesIO(data))


def written(tensors, metadata=None):
    pipe = Pipe()
    safetensors.write(pipe, tensors, metadata)
    return bytes(pipe.data)


@pytest.mark.parametrize(
    "dtype",
    [
        *["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"],
        *[ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2],
        *[ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz, ml_dtypes.float8_e8m0fnu],
    ],
)
def test_agrees_with_the_reference(dtype):
    values = np.arange(1, 7).astype(dtype)
    tensors = {"matrix": values.reshape(2, 3), "0-d": values[:1].reshape(()), "../é\n": np.empty((0, 3), dtype)}
    data = save(tensors, {"format": "np"})
    checkpoint = read(data)
    assert safetensors.matches(data[:32])
    assert checkpoint.metadata == {"format": "np"}
    assert checkpoint.tensors.keys() == tensors.keys()
    for name, found in arrays_of(checkpoint).items():
        assert_same(found, tensors[name])
        assert found.flags.writeable
    assert_located(data, tensors)
    for sources in (tensors, checkpoint.tensors):
        assert dict(oracle.deserialize(written(sources))) == dict(oracle.deserialize(data))


def test_tensors_come_in_the_order_of_the_header_and_spans_in_that_of_the_data():
    data = file_of({"second": entry(offsets=(2, 4)), "first": entry()}, b"1234")
    assert list(read(data).tensors) == ["second", "first"]
    assert [span.name for span in locate(data).spans] == ["first", "second"]


@pytest.mark.parametrize(
    ("header", "size", "error", "message"),
    [
        (b"{nonsense", 0, CorruptDataError, "not valid JSON"),
        (b'{"\xff": 1}', 0, CorruptDataError, "not valid JSON"),
        pytest.param(b'{"a":' * 100_000, 0, LimitError, "nested more than", id="deep nesting"),
        (b'{"a": 1, "a": 1}', 0, CorruptDataError, "'a' appears twice"),
        ([], 0, CorruptDataError, "not a JSON object"),
        ({"__metadata__": {"epoch": 1}}, 0, CorruptDataError, "strings to strings"),
        ({"a": {"dtype": "U8"}}, 0, CorruptDataError, "needs a dtype, a shape"),
        ({"a": entry(shape=[-2, -1])}, 2, CorruptDataError, "natural number"),
        ({"a": entry(shape=[2.0])}, 2, CorruptDataError, "natural number"),
        ({"a": entry(shape=[2, True])}, 2, CorruptDataError, "natural number"),
        ({"a": entry(shape=[3])}, 2, CorruptDataError, "needs 3 bytes"),
        ({"a": entry(offsets=[2, 0])}, 2, CorruptDataError, "span -2"),
        ({"a": entry(offsets=[1, 3])}, 3, CorruptDataError, "gap"),
        ({"a": entry(), "b": entry(offsets=[1, 3])}, 3, CorruptDataError, "overlaps"),
        ({"a": entry()}, 3, CorruptDataError, "but it has"),
        ({"a": entry([2**50], [0, 2**50])}, 2, CorruptDataError, "but it has"),
        ({"a": entry([2**40, 2**40, 0], [0, 0])}, 0, LimitError, "too large"),
        ({"a": entry(dtype="Q4")}, 2, TensorzipError, "unsupported dtype 'Q4'"),
    ],
)
def test_refuses_what_the_reference_refuses(header, size, error, message):
    data = file_of(header, bytes(size))
    with pytest.raises(error, match=message):
        read(data)
    with pytest.raises(oracle.SafetensorError):
        oracle.deserialize(data)


def test_refuses_a_file_cut_at_any_length():
    data = save({"a": np.arange(3)})
    for length in range(len(data)):
        with pytest.raises(CorruptDataError):
            read(data[:length])


def test_refuses_a_huge_header_unread():
    with pytest.raises(LimitError, match="header claims"):
        read((2**31).to_bytes(8, "little") + b"{}")


def test_notices_a_file_that_shrinks_after_it_is_opened():
    file = io.BytesIO(file_of({"a": entry()}, b"12"))
    tensor = safetensors.read(file).tensors["a"]
    file.truncate(len(file.getvalue()) - 1)
    with pytest.raises(CorruptDataError):
        tensor[...]


def test_locates_what_is_certain_in_an_odd_file():
    whole = file_of({"a": entry(), "b": entry(offsets=(2, 4))}, b"1234")
    unknown_dtype = file_of({"a": entry(), "b": entry([4], (2, 4), "F3")}, b"1234")
    for data, names in [(whole[:-1], ["a"]), (whole + b"\0", ["a", "b"]), (unknown_dtype, ["a"])]:
        found = locate(data)
        assert ([span.name for span in found.spans], found.is_complete) == (names, False)


def test_locates_many_tensors():
    data = written({str(number): np.zeros(1, "f4") for number in range(100_000)})
    found = locate(data)
    assert (len(found.spans), found.spans[-1].stop, found.is_complete) == (100_000, len(data), True)


def test_writes_in_order_and_aligned():
    tensors = {"odd": noise(3), "wide": noise(2, "f8"), "half": noise(1, "f2"), "single": noise(1, "f4")}
    data = written(tensors)
    assert list(read(data).tensors) == list(tensors)
    assert all(span.start % span.dtype.itemsize == 0 for span in locate(data).spans)
    for name, found in load(data).items():
        assert_same(found, tensors[name])


@pytest.mark.parametrize("piece_bytes", [1, 8, 20, 50, 100, 200, 1000])
def test_writes_any_layout_a_piece_at_a_time(piece_bytes, monkeypatch):
    monkeypatch.setattr(lazy, "_PIECE_BYTES", piece_bytes)
    array = np.arange(210, dtype=">u2").reshape(5, 7, 6).T[::-1]
    assert_same(load(written({"a": array}))["a"], array.astype("<u2"))


@pytest.mark.parametrize(("text", "code"), [(">bfloat16", "BF16"), (">c8", "C64")])
def test_converts_big_endian_words(text, code):
    dtype = dtypes.resolve(dtypes.from_text(text))
    array = noise(3, dtype)
    ((_, found),) = oracle.deserialize(written({"a": array}))
    assert (found["dtype"], found["data"]) == (code, dtypes.as_words(array).byteswap().tobytes())


def test_writes_other_metadata_as_json_text(tmp_path):
    (tmp_path / "a").write_bytes(written({}, {"format": "pt", "step": 3, "sizes": [1, None]}))
    with oracle.safe_open(tmp_path / "a", "np") as file:
        assert file.metadata() == {"format": "pt", "step": "3", "sizes": "[1, null]"}


@pytest.mark.parametrize(
    ("name", "dtype"), [("__metadata__", "u1"), ("\udc80", "u1"), ("b", "c16"), ("b", "U3"), ("b", [("x", "f4")])]
)
def test_refuses_by_name_before_writing(name, dtype):
    pipe = Pipe()
    with pytest.raises(TensorzipError) as error:
        safetensors.write(pipe, {"a": np.ones(2), name: np.zeros(2, dtype)}, {})
    assert repr(name) in str(error.value)
    assert not pipe.data


@pytest.mark.parametrize(
    ("code", "shape", "name", "blocks"),
    [
        ("F4", [4, 16], "float4_e2m1fn_x2", (4, 8)),
        ("F4", [4, 3], "float4_e2m1fn_x2x3", (2, 1)),
        ("F4", [3, 0], "float4_e2m1fn_x2", (3, 0)),
        ("F6_E2M3", [3, 4], "float6_e2m3fn_x4", (3, 1)),
        ("F6_E3M2", [5000, 512], "float6_e3m2fn_x4", (5000, 128)),
        ("F6_E3M2", [6, 2, 1], "float6_e3m2fn_x2x2x1", (3, 1, 1)),
    ],
)
def test_floats_that_share_bytes(tmp_path, code, shape, name, blocks):
    values = np.random.default_rng(0).bytes(math.prod(shape) * int(code[1]) // 8)
    (path := tmp_path / "small").write_bytes(file_of({"w": entry(shape, (0, len(values)), code)}, values))
    assert (tz.info(path)["tensors"]["w"]["dtype"], locate(path.read_bytes()).is_complete) == (name, True)
    tz.save(tmp_path / "copy", tz.load(path))
    found = tz.decompress(tz.compress(tz.load(tmp_path / "copy")["w"]))
    assert (found.shape, found.tobytes()) == (blocks, values)
    assert oracle.deserialize(written({"w": found})) == oracle.deserialize(path.read_bytes())


@pytest.mark.parametrize(("code", "shape"), [("F4", [3]), ("F4", []), ("F6_E2M3", [2, 3])])
def test_floats_that_end_inside_a_byte(code, shape):
    with pytest.raises(CorruptDataError, match="whole bytes"):
        tz.load(io.BytesIO(file_of({"w": entry(shape, (0, 2), code)}, b"12")))

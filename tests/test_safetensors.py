import io
import json

import ml_dtypes
import numpy as np
import pytest
import safetensors as oracle
from safetensors.numpy import save

from tensorzip.errors import CorruptDataError, LimitError, TensorzipError
from tensorzip.formats import safetensors


def file_of(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(shape=(2,), offsets=(0, 2), dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def read(data):
    return safetensors.Reader(io.BytesIO(data))


@pytest.mark.parametrize(
    "dtype",
    [
        *["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"],
        *[ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2],
        *[ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz, ml_dtypes.float8_e8m0fnu],
    ],
)
def test_reads_what_the_reference_writes(dtype):
    values = np.arange(1, 7).astype(dtype)
    tensors = {"matrix": values.reshape(2, 3), "0-d": values[:1].reshape(()), "../é\n": np.empty((0, 3), dtype)}
    data = save(tensors, {"format": "np"})
    reader = read(data)
    assert safetensors.matches(data[:32])
    assert reader.header.metadata == {"format": "np"}
    assert reader.keys() == tensors.keys()
    for name, expected in tensors.items():
        found = reader[name]
        assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
        assert found.flags.writeable


def test_header_is_read_without_the_data_and_in_the_order_of_the_data():
    head = file_of({"second": entry(offsets=(2, 4)), "first": entry()})
    header = safetensors.read_header(io.BytesIO(head))
    assert [(name, e.start - len(head)) for name, e in header.entries.items()] == [("first", 0), ("second", 2)]
    assert header.file_size == len(head) + 4


@pytest.mark.parametrize(
    ("header", "size", "error", "message"),
    [
        (b"{nonsense", 0, CorruptDataError, "not valid JSON"),
        (b'{"\xff": 1}', 0, CorruptDataError, "not valid JSON"),
        pytest.param(b'{"a":' * 100_000, 0, CorruptDataError, "not valid JSON", id="deep nesting"),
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
    reader = safetensors.Reader(file)
    file.truncate(reader.header.file_size - 1)
    with pytest.raises(CorruptDataError, match="ends inside tensor 'a'"):
        reader["a"]

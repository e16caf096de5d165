import io
import zipfile

import ml_dtypes
import numpy as np
import pytest
from formats_support import Pipe, arrays_of, assert_located, locate, zip_of
from formats_support import read as read_any
from numpy.lib import format as npy
from numpy.testing import assert_array_equal

import tensorzip as tz
from tensorzip.archive.converting import convert
from tensorzip.common import dtypes
from tensorzip.errors import CorruptDataError, LimitError, TensorzipError
from tensorzip.formats import numpy


def saved(array, version=None):
    file = io.BytesIO()
    npy.write_array(file, array, version)
    return file.getvalue()


def read(data):
    return numpy.read_npy(io.BytesIO(data)).tensors["tensor"][...]


@pytest.mark.parametrize(
    ("array", "version"),
    [
        (np.arange(6, dtype=">f4").reshape(2, 3).T, (1, 0)),
        (np.array(7), (2, 0)),
        (np.empty((0, 3)), (1, 0)),
        (np.ones(2, [("重さ", "f4"), ("name", "U3")]), (3, 0)),
    ],
)
def test_reads_what_numpy_writes(array, version):
    data = saved(array, version)
    assert numpy.matches(data[:32])
    assert_array_equal(read(data), array, strict=True)
    assert_located(data, {"tensor": array})


@pytest.mark.parametrize("dtype", [object, [("field", object)]])
def test_never_unpickles(dtype):
    with pytest.raises(TensorzipError, match="pickled"):
        read(saved(np.zeros(1, dtype)))


def test_refuses_a_file_of_any_other_length():
    data = saved(np.arange(3))
    for damaged in [data + b"\0", *(data[:length] for length in range(len(data)))]:
        with pytest.raises(CorruptDataError):
            read(damaged)


def test_refuses_a_huge_claim_before_allocating():
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (2**50,)})
    with pytest.raises(CorruptDataError, match="but 0 follow"):
        numpy.read_npy(file)


@pytest.mark.parametrize(
    ("old", "new", "message"), [(b"(3,)", b"(3,(", "damaged"), (b"<i8", b"<z8", "damaged"), (b"Y\1", b"Y\7", "7.0")]
)
def test_names_the_fault_in_a_header(old, new, message):
    with pytest.raises(TensorzipError, match=message):
        read(saved(np.arange(3, dtype="<i8")).replace(old, new))


ARRAYS = {
    "plain": np.arange(12, dtype="f4").reshape(3, 4),
    "fortran": np.arange(24, dtype=">i2").reshape(2, 3, 4).T,
    "scalar": np.array(True),
    "empty": np.empty((0, 3)),
    "dates": np.arange(3).astype("M8[ns]"),
    "records": np.ones(2, [("größe", "f4", 2), ("name", "U3")]),
}


def npz_of(tensors, save=np.savez):
    file = io.BytesIO()
    save(file, **tensors)
    return file.getvalue()


def assert_equal_tensors(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        assert_array_equal(found[name], array, strict=True)


@pytest.mark.parametrize("shape", [(-1, -1), (2**40, 2**40, 0)])
def test_refuses_an_impossible_shape(shape):
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with pytest.raises(CorruptDataError, match="shape"):
        read(file.getvalue() + b"1")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("tensors", [ARRAYS, {}])
def test_reads_npz(save, tensors):
    checkpoint = read_any(npz_of(tensors, save))
    assert checkpoint.format == "npz"
    assert_equal_tensors(arrays_of(checkpoint), tensors)


def test_locates_only_stored_members():
    assert_located(npz_of(ARRAYS), ARRAYS)
    found = locate(npz_of(ARRAYS, np.savez_compressed))
    assert (found.spans, found.is_complete) == ([], False)


def test_limits_only_what_it_loads():
    zeros = np.zeros((100, 10), "u1")
    for data in (npz_of({"a": zeros}, np.savez_compressed), npz_of({"a": zeros.T}), saved(zeros.T)):
        assert len(read_any(data, max_bytes=1000).tensors) == 1
        with pytest.raises(LimitError):
            read_any(data, max_bytes=999)
    assert read_any(npz_of({"a": zeros}), max_bytes=0).tensors["a"][slice(2, 5), slice(0, 4)].shape == (3, 4)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_notices_damage_deep_in_a_member(save):
    data = bytearray(npz_of({"a": np.random.default_rng(0).random(10_000)}, save))
    data[len(data) // 2] ^= 1
    with pytest.raises(CorruptDataError, match=r"'a\.npy' is damaged"):
        arrays_of(read_any(data))


def test_names_odd_members():
    good = saved(np.arange(3))
    with pytest.warns(UserWarning, match=r"'notes\.txt'"):
        assert list(read_any(zip_of([("a.npy", good), ("notes.txt", b"hello")])).tensors) == ["a"]
    with pytest.warns(UserWarning, match="Duplicate"):
        twice = zip_of([("a.npy", good)] * 2)
    with pytest.raises(CorruptDataError, match="'a' appears twice"):
        read_any(twice)
    pickled = npz_of({"a": np.arange(3), "b": np.array([None])})
    with pytest.raises(TensorzipError, match=r"tensor 'b'.*pickled"):
        tz.open(io.BytesIO(pickled))["b"]
    assert ([span.name for span in locate(pickled).spans], locate(pickled).is_complete) == (["a"], False)


@pytest.mark.parametrize("array", [*ARRAYS.values(), np.ones(1, [(f"field{i}", "u1") for i in range(4000)])])
def test_numpy_reads_the_npy_that_we_write(array):
    numpy.write_npy(pipe := Pipe(), array)
    assert_array_equal(np.load(io.BytesIO(pipe.data), max_header_size=10**6), array, strict=True)
    assert_array_equal(read(pipe.data), array, strict=True)
    assert locate(pipe.data).spans[0].start % 64 == 0


def test_numpy_reads_the_npz_that_we_write():
    numpy.write_npz(pipe := Pipe(), ARRAYS)
    numpy.write_npz(file := io.BytesIO(), read_any(pipe.data).tensors)
    for data in (pipe.data, file.getvalue()):
        assert zipfile.ZipFile(io.BytesIO(data)).testzip() is None
        assert_equal_tensors(np.load(io.BytesIO(data)), ARRAYS)
        assert_located(data, ARRAYS)


def test_npz_keeps_awkward_names():
    names = ["", "a", "a.npy", "../up", "/root", "dir/", "back\\slash", " é\n", "=1", "file", "x/data.pkl"]
    tensors = {name: np.array(number) for number, name in enumerate(names)}
    numpy.write_npz(pipe := Pipe(), tensors)
    assert_equal_tensors(arrays_of(read_any(pipe.data)), tensors)


@pytest.mark.parametrize("name", ["a\0b", "\udc80", pytest.param("é" * 40_000, id="long")])
def test_npz_refuses_a_name_that_would_change(name):
    with pytest.raises(TensorzipError, match="cannot hold a tensor named"):
        numpy.write_npz(pipe := Pipe(), {"fine": np.ones(1), name: np.ones(1)})
    assert not pipe.data


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, dtypes.from_text("float8_e4m3fn"), [("x", ml_dtypes.bfloat16)]]
)
def test_refuses_a_dtype_that_numpy_would_lose(dtype):
    pipe = Pipe()
    with pytest.raises(TensorzipError, match=r"'weight'.*float.*safetensors or \.tzip"):
        numpy.write_npz(pipe, {"fine": np.ones(1), "weight": np.zeros(2, dtype)})
    with pytest.raises(TensorzipError, match=r"safetensors or \.tzip"):
        numpy.write_npy(pipe, np.zeros(2, dtype))
    assert not pipe.data


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("objects", [np.array([{}, None]), np.empty(0, object), np.zeros((2, 3), "O,i4", order="F")])
def test_an_object_array_does_not_hide_the_rest(tmp_path, save, objects):
    save(path := tmp_path / "mixed.npz", notes=objects, x=np.arange(3))
    assert tz.open(path)["x"].tolist() == [0, 1, 2]
    assert {name: each["dtype"] for name, each in tz.info(path)["tensors"].items()}["notes"] == "object"
    for kind in ("tzip", "npz", "safetensors"):
        with pytest.raises(TensorzipError, match="'notes'"):
            convert.convert(path, io.BytesIO(), kind)
        convert.convert(path, target := io.BytesIO(), kind, names=["x"])
        assert list(tz.load(io.BytesIO(target.getvalue()))) == ["x"]


def test_a_header_from_python_2_needs_no_warning(recwarn):
    header = b"{'descr': [('a1L', '<i2', (2L,))], 'fortran_order': False, 'shape': (1L,), }\n"
    found = tz.load(io.BytesIO(b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header + b"\1\0\2\0"))["tensor"]
    assert (found["a1L"].tolist(), len(recwarn)) == ([[1, 2]], 0)

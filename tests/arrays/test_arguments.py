"""Wrong arguments get an error that names them."""

import io
from collections import UserDict
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest

import tensorzip as tz

ARRAY = np.ones((2, 3), "f4")
WRONG = {
    "quality": [-1, 3, 1.0, "best", None, True, np.array([1, 2]), np.array(1.5)],
    "apply_sub_filter": [2, "yes", None, ARRAY],
    "axis": [2, -3, 0.0, None, (0, 1), ARRAY],
    "codec": ["lzma", 3, None, object, ARRAY],
    "backend": ["gpu", None, 0, ARRAY, np.array(["auto", "cpu"])],
    "threads": [0, -1, 1.5, "2", ARRAY],
    "framework": ["jax", None, ARRAY],
    "max_bytes": [-1, 1e9, "1G", ARRAY],
    "out": [[], ARRAY.T, ARRAY.astype(">f4"), np.frombuffer(bytes(24), "f4").reshape(2, 3), np.ma.array(ARRAY)],
}
WRONG["out"].append(np.lib.stride_tricks.as_strided(ARRAY.copy(), strides=(0, 4)))
TAKERS = [
    *((f, False, ["quality", "apply_sub_filter", "axis", "codec"]) for f in (tz.compress, tz.CompressedTensor)),
    *((f, False, ["axis"]) for f in (tz.sub_filter, tz.inverse_sub_filter)),
    (tz.decompress, True, ["framework", "max_bytes", "out"]),
    (tz.CompressedTensor.from_bytes, True, ["framework", "max_bytes"]),
]


@pytest.mark.parametrize(
    ("function", "takes_data", "name"),
    [(function, takes_data, name) for function, takes_data, names in TAKERS for name in [*names, "backend", "threads"]],
)
def test_wrong_options(function, takes_data, name):
    for value in WRONG[name]:
        with pytest.raises((TypeError, ValueError), match=f"^{name} "):
            function(tz.compress(ARRAY) if takes_data else ARRAY, **{name: value})


def test_bytes_given_to_load():
    with pytest.raises(TypeError, match=r"not bytes; wrap data in io\.BytesIO"):
        tz.load(tz.compress(ARRAY))


def test_numpy_scalars_are_right():
    assert tz.compress(ARRAY, np.int8(2), np.True_, axis=np.array(0)) == tz.compress(ARRAY, 2, True, axis=0)


class Sparse:
    def toarray(self):
        return ARRAY


class OnAnotherDevice:
    def __array__(self, dtype=None, copy=None):
        raise TypeError("call .get() first")


@pytest.mark.parametrize(
    ("tensor", "advice"),
    [
        (np.array([1, None]), "astype"),
        (np.zeros(2, [("a", "O")]), "astype"),
        (np.array(["a"], "T"), "astype"),
        ([2**70], "astype"),
        ({"a": ARRAY}, "tensorzip.save"),
        (MappingProxyType({"a": ARRAY}), "tensorzip.save"),
        (UserDict(a=ARRAY), "tensorzip.save"),  # As an open .npz is: NumPy takes it for the list of its keys.
        (None, "must be an array, not NoneType"),
        (np.ma.array([1, 2], mask=[0, 1]), "mask"),
        (Sparse(), "toarray"),
        (OnAnotherDevice(), "get"),
        *((file, "tensorzip.load") for file in ("weights.npy", Path("weights.npy"), io.BytesIO())),
        ([[1], [2, 3]], "not an array"),
    ],
)
def test_wrong_tensors(tensor, advice):
    for function in (tz.compress, tz.CompressedTensor, tz.sub_filter):
        with pytest.raises(ValueError if advice == "not an array" else TypeError, match=f"^tensor .*{advice}"):
            function(tensor)


@pytest.mark.parametrize("data", ["text", None, 3, ARRAY, np.zeros(3, "M8[s]")])
def test_wrong_data(data):
    with pytest.raises(TypeError, match=r"^data "):
        tz.decompress(data)


@pytest.mark.parametrize("file", ["a.tzip", Path("a.tzip"), io.BytesIO()])
def test_a_file_given_to_decompress(file):
    with pytest.raises(TypeError, match=r"read the file first, or use tensorzip\.load"):
        tz.decompress(file)


BIG = 2**60 + 1


@pytest.mark.parametrize(
    "value",
    [
        [BIG, 0.5],
        ([1, 2], (np.nan, BIG)),
        [2**63 + 1, -1],
        [2**63 - 1, 1j],
        [1, "a"],
        [b"a", "b"],
        ["a\0", "b"],
        [np.int64(BIG), np.float32(1)],
        [np.array([BIG]), np.array([1], "u8")],
        [np.timedelta64(1, "s"), 1],
        [np.datetime64("9999-01-01"), np.datetime64(1, "ns")],
        [np.ma.array([1, 2], mask=[0, 1])],
        pd.DataFrame({"id": [BIG], "x": [0.5]}),
        pd.DataFrame([[BIG, np.uint64(1)]], columns=["a", "a"]).astype(object),
        pd.Series([BIG, None], dtype="Int64"),
        [pd.Series([BIG]), pd.Series([0.5])],
        pd.Series([BIG, None], dtype="Int64").astype("category"),
    ],
)
def test_values_that_would_change_are_refused(value):
    with pytest.raises((TypeError, ValueError), match=r"would become|mask|no fixed size"):
        tz.compress(value)


@pytest.mark.parametrize(
    "value",
    [
        [[1, 0.5], [True, np.nan]],
        [2**63, -1],
        range(3),
        [],
        ["a", "b\0c"],
        [np.ones(2, "i1"), np.full(2, np.nan, "f2"), [1j, 2]],
        [np.datetime64("NaT", "s"), np.datetime64(1, "ns")],
        [np.ma.array([1, 2])],
        pd.DataFrame({"id": [3, 2**60], "x": [0.5, np.nan]}),
        pd.Series([1, None], dtype="Int64"),
    ],
)
def test_values_that_a_common_dtype_holds(value):
    np.testing.assert_array_equal(tz.decompress(tz.compress(value)), np.asarray(value), strict=True)

"""Wrong arguments get an error that names them."""

import io
from collections import UserDict
from pathlib import Path
from types import MappingProxyType

import numpy as np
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

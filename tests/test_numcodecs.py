import numcodecs
import numpy as np
import pytest
from numcodecs.tests import common
from support import noise, weights

import tensorzip as tz
from tensorzip.integrations.numcodecs import Tensorzip

ARRAYS = [
    np.arange(1000, dtype="i4"),
    weights((100, 10), "f8"),
    np.asfortranarray(weights((100, 10), ">f4")),
    noise((10, 10, 10)) > 127,
    np.array([b"a", b"bb", b"ccc"] * 99),
    np.arange(1000).astype("M8[ns]"),
    np.arange(1000).astype("m8[m]"),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: str(array.dtype))
@pytest.mark.parametrize("codec", [Tensorzip(), Tensorzip(0, "HW")], ids=repr)
def test_the_conventions_of_numcodecs(array, codec):
    common.check_encode_decode(array, codec)


def test_configuration():
    common.check_config(Tensorzip(2, "HWC"))
    assert repr(numcodecs.get_codec({"id": "tensorzip"})) == "Tensorzip(layout=None, quality=1)"
    with pytest.raises(ValueError, match="layout"):
        Tensorzip(layout="WH")


def test_objects_are_refused():
    common.check_err_encode_object_buffer(Tensorzip())
    common.check_err_decode_object_buffer(Tensorzip())


def test_an_array_keeps_its_shape_and_dtype_for_the_search():
    array = weights((50, 60), "bfloat16")
    assert Tensorzip().encode(array) == tz.compress(array)
    assert Tensorzip().decode(Tensorzip().encode(array[::2, 1:])).tobytes() == array[::2, 1:].tobytes()


def test_nothing():
    assert bytes(Tensorzip().decode(Tensorzip().encode(b""))) == b""
    assert Tensorzip().decode(Tensorzip().encode(b""), bytearray()) == b""


def test_out_must_fit_and_may_be_unaligned():
    data = Tensorzip().encode(array := weights(99))
    assert Tensorzip().decode(data, memoryview(bytearray(397))[1:]).tobytes() == array.tobytes()
    with pytest.raises(ValueError, match="out has 397 bytes"):
        Tensorzip().decode(data, bytearray(397))
    with pytest.raises(ValueError, match="read-only"):
        Tensorzip().decode(data, bytes(396))

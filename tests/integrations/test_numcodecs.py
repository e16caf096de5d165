import array as arrays
import json

import numcodecs
import numpy as np
import pytest
from numcodecs.compat import ensure_bytes
from samples import field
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
    """Any buffer goes in, either way, and bytes come out in the order that they had in memory."""
    raw = array.tobytes("A")
    for buf in (array, raw, bytearray(raw), arrays.array("b", raw)):
        assert ensure_bytes(codec.decode(codec.encode(buf))) == raw
    data = ensure_bytes(codec.encode(array))
    for buf in (data, bytearray(data), arrays.array("b", data), np.frombuffer(data, "u1")):
        assert ensure_bytes(codec.decode(buf)) == raw
    for out in (np.empty_like(array), bytearray(len(raw))):
        assert codec.decode(data, out=out) is out
        assert ensure_bytes(out) == raw


def test_configuration():
    codec = Tensorzip(2, "HWC")
    assert numcodecs.get_codec(json.loads(json.dumps(codec.get_config()))) == codec != Tensorzip()
    assert repr(numcodecs.get_codec({"id": "tensorzip"})) == "Tensorzip(layout=None, quality=1)"
    with pytest.raises(ValueError, match="layout"):
        Tensorzip(layout="WH")


def test_objects_are_refused():
    objects, data = np.array(["a", None]), Tensorzip().encode(np.arange(2))
    with pytest.raises(TypeError, match="object"):
        Tensorzip().encode(objects)
    with pytest.raises(TypeError, match="object"):
        Tensorzip().decode(data, out=objects)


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


def test_an_error_bound_holds_however_often_a_chunk_is_rewritten():
    codec, array = numcodecs.get_codec(Tensorzip(2, abs_error=0.01).get_config()), field((40, 50))
    once = codec.decode(codec.encode(array)).view("f4").reshape(array.shape)
    assert 0 < np.abs(once - array).max() <= 0.01
    assert codec.decode(codec.encode(once)).tobytes() == once.tobytes()
    assert Tensorzip().get_config() == {"id": "tensorzip", "quality": 1, "layout": None}

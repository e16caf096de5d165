"""Arrays of other libraries."""

import importlib.util
import io

import numpy as np
import pytest
from support import run_python

import tensorzip as tz


class Speaker:
    """Has nothing but DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return 1, 0


class OldSpeaker(Speaker):
    def __dlpack__(self, stream=None):
        return self._array.__dlpack__()


class OnADevice(Speaker):
    def __array__(self, *_, **__):
        raise TypeError("no implicit copy to the host")

    def __dlpack_device__(self):
        return 14, 0

    def __dlpack__(self, *, dl_device=None, **_):
        assert dl_device == (1, 0)
        return self._array.__dlpack__()


@pytest.mark.parametrize("speaker", [Speaker, OldSpeaker, OnADevice])
@pytest.mark.parametrize("dtype", ["float32", "bool", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_each_dtype(speaker, dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.arange(24).reshape(4, 6).to(getattr(torch, dtype)).T[1:]
    found = tz.decompress(tz.compress(speaker(tensor)), framework="torch")
    assert found.dtype == tensor.dtype and torch.equal(found.float(), tensor.float())


def test_wherever_an_array_goes():
    array = np.arange(6.0)
    assert np.array_equal(tz.decompress(tz.compress([Speaker(array)] * 2)), [array] * 2)
    assert np.array_equal(tz.decompress(Speaker(np.frombuffer(bytearray(tz.compress(array)), "u1"))), array)
    tz.save_state(file := io.BytesIO(), {"a": [Speaker(array)]})
    assert np.array_equal(tz.load_state(file)["a"][0], array)
    with pytest.raises(TypeError, match="tensor 'a' is a Speaker that DLPack cannot hand over"):
        tz.save(io.BytesIO(), {"a": Speaker(np.array(["text"]))})


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")
def test_jax():
    """In a process of its own, since JAX's threads make a later fork unsafe."""
    code = """
        import io, jax.numpy as jnp, tensorzip as tz
        class Speaker:
            def __dlpack__(self, **options): return array.__dlpack__(**options)
        array = jnp.arange(6, dtype=jnp.bfloat16).reshape(2, 3) / 7
        tz.save_state(file := io.BytesIO(), [array, Speaker()])
        found = [*tz.load_state(file), tz.decompress(tz.compress(array)), tz.decompress(tz.compress(list(array)))]
        print({(str(each.dtype), each.tobytes() == array.tobytes()) for each in found})
    """
    assert run_python(code, JAX_PLATFORMS="cpu") == "{('bfloat16', True)}"

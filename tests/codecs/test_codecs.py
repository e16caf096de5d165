"""The library codecs, the automatic choice, and plug-ins."""

import zlib

import numpy as np
import pytest
import zstandard
from support import assert_round_trip, assert_same, noise, take_apart, weights
from zlib_ng import zlib_ng

import tensorzip as tz
from tensorzip.codecs import CompressionResult, Compressor, plug_ins


@pytest.mark.parametrize(("quality", "level"), [(0, 1), (1, 6), (2, 9)])
def test_zlib_streams_are_real(quality, level):
    array = np.arange(300_000, dtype="u4") // 700
    _, chunks = take_apart(assert_round_trip(array, quality, codec="zlib"))
    inflated = [zlib.decompress(chunk.encoded_data) for chunk in chunks]
    assert len(chunks) > 1
    assert_same(np.frombuffer(b"".join(inflated), "u4"), array)
    assert chunks[0].encoded_data[:2] == zlib.compress(b"", level)[:2]
    assert chunks[0].encoded_data == zlib_ng.compress(inflated[0], level)


def test_zstd_frames_are_real():
    _, [chunk] = take_apart(tz.compress(np.arange(999), codec="zstd"))
    assert zstandard.decompress(chunk.encoded_data) == np.arange(999).tobytes()


@pytest.mark.parametrize("quality", [0, 1, 2])
def test_auto_suits_the_data(quality):
    def share(array):
        return len(assert_round_trip(array, quality)) / array.nbytes

    assert share(noise(100_000)) < 1 + 48 / 100_000
    assert share(np.zeros(100_000)) < 0.001
    assert share(np.tile(noise(1000), 300)) < 0.02
    assert share(weights(200_000, "bfloat16")) < 0.68
    assert share(weights(200_000)) < (0.84 if quality else 0.85)
    assert share(weights(200_000, "f2").astype("f4")) < 0.45


class Reversing:
    name = "test-reversing"

    def __init__(self):
        self.seen = []

    def compress(self, array):
        self.seen.append(array)
        data = array.tobytes()[::-1]
        return CompressionResult(np.frombuffer(data[4:], "u4"), bytearray(data[:4]))

    def decompress(self, result, out):
        data = bytes(result.ancillary_data) + bytes(result.encoded_data)
        out[...] = np.frombuffer(data[::-1], out.dtype).reshape(out.shape)


@pytest.fixture(autouse=True)
def no_plug_ins(monkeypatch):
    monkeypatch.setattr(plug_ins, "registered", {})


@pytest.mark.parametrize("whole", [False, True])
def test_what_a_plug_in_is_given(whole):
    codec = Reversing()
    codec.needs_whole_tensor = whole
    assert isinstance(codec, Compressor)
    assert_round_trip(weights((600, 513), ">f4").T, codec=codec)
    assert (len(codec.seen) == 1) == whole
    assert all(part.flags.c_contiguous and part.dtype.isnative and not part.flags.writeable for part in codec.seen)


def test_a_plug_in_is_found_by_name():
    data = tz.compress(weights(9), 1, True, codec=Reversing())
    plug_ins.registered.clear()
    with pytest.raises(tz.CorruptDataError, match=r"test-reversing.*register"):
        tz.decompress(data)
    assert tz.codecs.register(Reversing) is Reversing
    assert assert_round_trip(weights(9), 1, True, codec="test-reversing") == data


@pytest.mark.parametrize("name", ["", "auto", "zlib"])
def test_a_plug_in_cannot_take_a_built_in_name(name):
    with pytest.raises(ValueError, match="taken"):
        tz.codecs.register(type("Named", (Reversing,), {"name": name}))


def test_a_plug_in_may_make_data_larger():
    class Doubling(Reversing):
        def compress(self, array):
            return CompressionResult(array.tobytes(), array.tobytes())

        def decompress(self, result, out):
            out[...] = np.frombuffer(result.ancillary_data, out.dtype)

    assert len(assert_round_trip(noise(3 << 20), codec=Doubling())) > 6 << 20


@pytest.mark.parametrize("threads", [1, 3])
def test_a_plug_ins_error_reaches_the_caller(threads):
    class Refusing(Reversing):
        def compress(self, array):
            if array.any():
                raise tz.CompressionError("only zeros")
            return CompressionResult(b"")

    array = np.zeros(20 << 20, "u1")
    array[3 << 20] = 1
    with pytest.raises(tz.CompressionError, match="only zeros"):
        tz.compress(array, codec=Refusing(), threads=threads)

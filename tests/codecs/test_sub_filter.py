import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from support import assert_same, noise, sub_filter_oracle, take_apart

import tensorzip as tz

SHAPES = [
    (1,),
    (15,),
    (16,),
    (17,),
    (1001,),
    (3, 1, 2),
    *((3, 37, stride) for stride in (1, 2, 3, 4, 5, 15, 16, 17, 67)),
]


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "i8", "f2", "f4", "f8", ">u2", ">f4"])
def test_against_numpy(dtype):
    for shape in SHAPES:
        for array in (noise(shape, dtype), noise(shape, dtype).T):
            for axis in range(-array.ndim, array.ndim):
                expected = sub_filter_oracle(array, axis)
                assert_same(tz.sub_filter(array, axis), expected)
                assert_same(tz.inverse_sub_filter(expected, axis), array)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_on_several_threads(axis):
    array = noise((1500, 1001, 3))
    expected = sub_filter_oracle(array, axis)
    assert_same(tz.sub_filter(array, axis, threads=3), expected)
    assert_same(tz.inverse_sub_filter(expected, axis, threads=3), array)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (4, 1)])
def test_nothing_to_subtract(shape):
    array = noise(shape, "f4")
    for function in (tz.sub_filter, tz.inverse_sub_filter):
        assert_same(function(array), array)
        assert not np.shares_memory(function(array), array)


@pytest.mark.parametrize(("channels", "colour_type"), [(1, 0), (2, 4), (3, 2), (4, 6)])
def test_it_is_png_filter_type_1(channels, colour_type):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    image = noise((9, 41, channels))
    scanlines = b"".join(b"\1" + row.tobytes() for row in tz.sub_filter(image, axis=1))
    png = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">IIBBBBB", 41, 9, 8, colour_type, 0, 0, 0))
    png += chunk(b"IDAT", zlib.compress(scanlines)) + chunk(b"IEND", b"")
    assert Image.open(io.BytesIO(png)).tobytes() == image.tobytes()


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_compress_puts_it_in_front_of_the_codec(axis):
    image = noise((9, 41, 3))
    _, [chunk] = take_apart(tz.compress(image, 1, True, axis=axis, codec="zlib"))
    assert zlib.decompress(chunk.encoded_data) == sub_filter_oracle(image, axis).tobytes()

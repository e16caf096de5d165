import io
import pickle

import numpy as np
import pytest
from PIL import Image
from support import assert_same, noise, put_together, take_apart

import tensorzip as tz


def random_image(mode, size=(13, 7)):
    image = Image.frombytes(mode, size, noise(len(Image.new(mode, size).tobytes())).tobytes())
    if mode in ("P", "PA"):
        image.putpalette(noise(768).tobytes())
    return image


def assert_same_image(found, expected):
    assert (found.mode, found.size, found.tobytes()) == (expected.mode, expected.size, expected.tobytes())
    assert found.getpalette("RGBA") == expected.getpalette("RGBA")


@pytest.mark.parametrize("mode", Image.MODES)
def test_every_mode(mode):
    image = random_image(mode)
    assert_same_image(pickle.loads(pickle.dumps(tz.CompressedTensor(image))).decompress(), image)
    assert_same_image(tz.decompress(tz.compress(image, 1, True, axis=1), framework="pillow"), image)
    assert_same_image(tz.inverse_sub_filter(tz.sub_filter(image, 1), 1), image)
    np.testing.assert_array_equal(tz.decompress(tz.compress(image)), np.asarray(image))


@pytest.mark.parametrize("mode", ["1", "P", "RGB"])
@pytest.mark.parametrize("size", [(0, 0), (0, 3), (3, 0)])
def test_empty_images(mode, size):
    result = tz.CompressedTensor(Image.new(mode, size)).decompress()
    assert (result.mode, result.size) == (mode, size)


@pytest.mark.parametrize(
    ("mode", "transparency"), [("P", 3), ("P", bytes(range(200))), ("RGB", (1, 2, 3))], ids=["index", "table", "colour"]
)
def test_what_decides_the_look_is_kept(mode, transparency):
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    random_image(mode).save(file, "PNG", transparency=transparency, icc_profile=b"\xff\0", exif=exif, dpi=(72, 96))
    result, expected = tz.CompressedTensor(Image.open(file)).decompress(), Image.open(file)
    assert result.info == expected.info
    assert_same_image(result.convert("RGBA"), expected.convert("RGBA"))


def test_numpy_integers_in_info_stay_integers():
    image = random_image("P")
    image.info["transparency"] = np.uint8(3)
    assert repr(tz.CompressedTensor(image).decompress().info) == "{'transparency': 3}"


def test_a_palette_with_alpha():
    image = random_image("RGBA").quantize(16)
    assert_same_image(tz.CompressedTensor(image).decompress(), image)


def test_part_of_an_image_is_an_array():
    image = random_image("RGB")
    assert_same(tz.CompressedTensor(image)[2:4, 1], np.asarray(image)[2:4, 1])


def test_an_array_as_an_image():
    array = noise((4, 5, 3))
    assert_same_image(tz.decompress(tz.compress(array), framework="pillow"), Image.fromarray(array))
    with pytest.raises(TypeError, match="framework"):
        tz.decompress(tz.compress(noise((2, 3, 9))), framework="pillow")


@pytest.mark.parametrize("described", [3, {}, {"mode": "RGB"}, {"mode": "?"}, {"mode": "L", "palette": ["RGB", 1.5]}])
def test_attributes_that_do_not_fit_the_pixels(described):
    header, chunks = take_apart(tz.compress(noise((4, 4)), codec="stored"))
    header.attributes = {"image": described}
    with pytest.raises(tz.CorruptDataError):
        tz.decompress(put_together(header, chunks), framework="pillow")

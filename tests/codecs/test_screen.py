"""The coder for screenshots and drawings."""

import io

import numpy as np
import pytest
import reference_decoder
from PIL import Image
from samples import drawing, frame_of, photo, screenshot
from support import STEPS, assert_round_trip, assert_same, noise

import tensorzip as tz
from tensorzip.codecs.images import screen
from tensorzip.codecs.tree import Node
from tensorzip.common import wire


def webp_size(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "WEBP", lossless=True)
    return file.tell()


def leaf(pixels):
    return screen.leaf(pixels, pixels.shape[2], pixels.shape[1], 4 * pixels.size)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_the_reference_reads_it(channels):
    edges = [noise((4, 4, channels)), noise((40, 5, channels)) // 250, np.full((4, 700, channels), 9, "u1")]
    for pixels in (screenshot(70, 300, channels), *edges):
        data = frame_of(pixels, leaf(pixels))
        assert_same(tz.decompress(data), pixels.ravel())
        assert_same(reference_decoder.decode(data, set()), pixels.ravel())


@pytest.mark.parametrize("quality", [1, 2])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_a_screenshot_is_smaller_than_webp(quality, axes):
    pixels = screenshot(400, 600)
    data = assert_round_trip(pixels.transpose(axes), quality)
    assert "screen" in tz.info(data)["codec"]
    assert len(data) < webp_size(pixels)


def test_real_screenshots(shared):
    for path in (shared / "screens").glob("*.png"):
        with Image.open(path) as image:
            pixels = np.array(image.convert("RGB"))
        assert len(assert_round_trip(pixels)) < webp_size(pixels)


def test_what_is_left_to_faster_coders():
    cut_out = np.pad(photo(), [(100, 100), (100, 100), (0, 0)], constant_values=255)
    for pixels, quality in (drawing(), 0), (photo(), 1), (photo(), 2), (cut_out, 1):
        assert "screen" not in tz.info(tz.compress(pixels, quality))["codec"]


def test_it_gives_up_at_the_size_allowed():
    assert screen.leaf(noise((64, 64, 3)), 3, 64, 5000) is None


@pytest.mark.parametrize(("channels", "width"), [(0, 8), (5, 8), (1, 0), (1, 2), (1, 7), (1, 160), (4, 2**62 + 4)])
def test_a_shape_that_does_not_fit(channels, width):
    with pytest.raises(tz.CorruptDataError, match="screen"):
        tz.decompress(frame_of(np.zeros(320, "u1"), Node(STEPS["screen"], wire.varints(channels, width) + bytes(9))))


def test_a_stream_of_the_wrong_length():
    pixels = screenshot(40, 60)
    whole = leaf(pixels).parameters
    for parameters in (whole[:2], whole[: len(whole) // 2], whole + bytes(8)):
        with pytest.raises(tz.CorruptDataError, match="screen"):
            tz.decompress(frame_of(pixels, Node(STEPS["screen"], parameters)))

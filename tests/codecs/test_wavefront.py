"""The image coder of quality 2, at the sizes where its lanes start, idle and wrap."""

import numpy as np
import pytest
import reference_decoder
from samples import frame_of, photo
from support import STEPS, noise

import tensorzip as tz
from tensorzip.codecs.images import wavefront
from tensorzip.codecs.tree import Node
from tensorzip.errors import CorruptDataError


def planes_of(height, width, channels=3, dtype="u1"):
    return np.ascontiguousarray(photo(height, width, channels, dtype).transpose(2, 0, 1))[None]


def assert_decodes(images):
    data = frame_of(images, wavefront.encode(images))
    assert np.array_equal(tz.decompress(data), images.ravel())
    return data


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("height", [8, 31, 32, 33, 34, 35, 64, 97])
def test_every_size_comes_back(height, dtype):
    for channels, width in enumerate([8, 60, 61, 62, 63, 128, 129, 271]):
        smooth = planes_of(height, width, channels % 4 + 1, dtype)
        for images in (smooth, noise((2, 5, height, width), dtype), smooth % 2 * np.iinfo(dtype).max):
            assert_decodes(images)


@pytest.mark.parametrize(("bits", "height", "width"), [(1, 8, 8), (8, 33, 62), (11, 66, 9), (15, 9, 70), (16, 32, 61)])
def test_the_reference_decoder_agrees(bits, height, width):
    for images in (planes_of(height, width, 4, "u2"), noise((2, 2, height, width), "u2")):
        images >>= max(int(images.max()).bit_length() - bits, 0)
        assert np.array_equal(reference_decoder.read(assert_decodes(images), set()).tensor, images.ravel())


def test_a_channel_that_repeats_the_one_before_costs_next_to_nothing():
    grey = planes_of(200, 300, 1)
    assert wavefront.encode(grey.repeat(3, 1)).size < 1.02 * wavefront.encode(grey).size


def test_weights_stay_fixed_where_that_is_smaller():
    board = ((np.indices((200, 200)) // 25).sum(0) % 2 * 255).astype("u1")[None, None]
    assert wavefront.encode(board).size < 0.7 * wavefront._encode(board, wavefront._RATE).size


def test_parameters_that_are_cut_short_or_go_on_are_refused():
    images = planes_of(9, 11)
    whole = bytes(wavefront.encode(images).parameters)
    for parameters in [whole + b"\0", *(whole[:size] for size in range(len(whole)))]:
        with pytest.raises(CorruptDataError, match="wavefront"):
            tz.decompress(frame_of(images, Node(STEPS["wavefront"], parameters)))


@pytest.mark.parametrize(("field", "number"), [(0, 0), (0, 2), (1, 3), (3, 0), (3, 9), (5, 0), (5, 41), (6, 1)])
def test_a_field_out_of_range_is_refused(field, number):
    images = planes_of(9, 11)
    parameters = bytearray(wavefront.encode(images).parameters)
    parameters[field] = number
    with pytest.raises(CorruptDataError, match="wavefront"):
        tz.decompress(frame_of(images, Node(STEPS["wavefront"], parameters)))

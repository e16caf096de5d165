"""Animations: frames that hold only what changed, their timing, and dithering that stays still."""

import io

import imagecodecs
import numpy as np
import pytest
from color_support import few_colours, photo, reopened, with_alpha
from PIL import Image, ImageSequence
from support import assert_same

import tensorzip as tz

both_formats = pytest.mark.parametrize("format", ["png", "gif"])


def saved(result, format="gif", **options):
    result.save(file := io.BytesIO(), format=format, **options)
    return file.getvalue()


def assert_plays(data, expected):
    """In Pillow, and a GIF in giflib too."""
    expected = np.stack([frame if frame.shape[2] == 4 else with_alpha(frame) for frame in expected])
    image = Image.open(io.BytesIO(data))
    decoded = [np.stack([frame.convert("RGBA") for frame in ImageSequence.Iterator(image)])]
    if image.format == "GIF":
        frames = imagecodecs.gif_decode(data)  # It has alpha only if the first frame has clear pixels.
        decoded.append(frames if frames.shape[3] == 4 else np.concatenate([frames, expected[..., 3:]], axis=3))
    for frames in decoded:
        assert_same(frames * (frames[..., 3:] > 0), expected * (expected[..., 3:] > 0))


def durations(image):
    return [frame.info["duration"] for frame in ImageSequence.Iterator(image)]


def two_pointers(ground, count=8):
    """In opposite corners, so that the rectangle around them is nearly the whole picture."""
    frames = np.stack([ground] * count)
    for number, frame in enumerate(frames):
        frame[2:6, 4 * number : 4 * number + 4] = frame[-6:-2, -4 * number - 5 : -4 * number - 1] = ground[0, 0]
    return frames


@pytest.mark.parametrize("colours", [4, 16, 255, 256])
@pytest.mark.parametrize("shared", [False, True])
def test_later_frames_cost_little_even_with_a_full_palette(colours, shared):
    frames = two_pointers(few_colours(colours, shape=(120, 160)))
    result = tz.quantize(frames, shared_palette=shared)
    assert len(saved(result)) < len(saved(result[0])) + 8 * 300
    assert_plays(saved(result), frames)


@both_formats
def test_equal_frames_keep_their_time_and_cost_next_to_nothing(format):
    result = tz.quantize([photo()] * 5, shared_palette=True)
    assert len(saved(result, format)) < len(saved(result[0], format)) + 5 * 80
    assert durations(reopened(result, format, duration=[20, 30, 0, 50, 70_000])) == [20, 30, 0, 50, 70_000]
    assert_plays(saved(result, format), result.to_array())


@both_formats
@pytest.mark.parametrize("seed", range(40))
def test_patches_that_come_and_go(format, seed):
    rng = np.random.default_rng(seed)
    colours = with_alpha(few_colours(256, shape=(1, 256)))[0, : rng.choice([2, 5, 255, 256])]
    if seed % 4 == 0:
        colours[:, :3] = np.arange(len(colours))[:, None]  # Pillow treats a ramp of greys apart.
    colours[0] *= seed % 8 < 4 and seed % 3 == 0
    colours[0, 3] = 255 * (seed % 3 == 0)
    frames = [rng.integers(seed % 2, len(colours), (24, 32))]
    for _ in range(7):
        frames.append(frame := frames[-1].copy())
        for _ in range(rng.integers(3)):
            patch = frame[slice(*sorted(rng.integers(25, size=2))), slice(*sorted(rng.integers(33, size=2)))]
            patch[:] = rng.integers(rng.choice([1, len(colours)]), size=patch.shape)
    frames = colours[np.stack(frames)]
    assert_plays(saved(tz.remap(frames, colours), format), frames)


def test_a_change_that_uses_every_entry():
    frames = np.stack([few_colours(256, shape=(40, 60))] * 2)
    frames[1, :10], frames[1, -10:] = frames[0, -10:], frames[0, :10]
    frames[1, 10:30, :30] = frames[0, 10:30, 30:]
    assert_plays(saved(tz.quantize(frames)), frames)


@both_formats
def test_rounding_does_not_drift(format):
    found = durations(reopened(tz.quantize([few_colours(2)] * 90), format, duration=1000 / 30))
    assert np.abs(np.cumsum(found) - np.arange(1, 91) * 1000 / 30).max() <= 5


@pytest.mark.parametrize(("plays", "repeats"), [(0, 0), (1, None), (3, 2), (10**6, 65535)])
def test_a_png_counts_plays_and_a_gif_repeats(plays, repeats):
    result = tz.quantize([few_colours(2)] * 2)
    assert reopened(result, "png", plays=plays).info["loop"] == plays
    assert reopened(result, "gif", plays=plays).info.get("loop") == repeats


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"duration": [10]}, "each of the 2 frames"),
        ({"duration": [10, -1]}, "duration must be from"),
        ({"duration": [10, 700_000]}, "at most 655 seconds"),
        ({"plays": -1}, "plays must be from"),
    ],
)
def test_bad_timing_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        saved(tz.quantize([few_colours(2)] * 2), **options)


@pytest.mark.parametrize("dither", ["floyd-steinberg", "ordered"])
@pytest.mark.parametrize("gather", [list, np.stack])
def test_dithering_stays_still_where_nothing_moved(dither, gather):
    frames = two_pointers(photo())
    still = (frames[1:] == frames[:-1]).all(axis=3)
    found = tz.quantize(gather(frames), 16, dither=dither, shared_palette=True)
    for result in (found, tz.remap(gather(frames), found, dither=dither)):
        indices = np.stack(result.indices)
        assert_same(indices[1:][still], indices[:-1][still])
        assert (indices[1:] != indices[:-1]).any()
    assert_same(indices[0], tz.remap(frames[0], found, dither=dither).indices)


def test_unrelated_images_are_dithered_as_if_alone():
    images = [photo()[..., 0], photo()[::-1, ::-1, 0]]
    assert (images[0] == images[1]).any()
    both = tz.remap(images, [0, 255], dither="floyd-steinberg")
    assert_same(both.indices[1], tz.remap(images[1], [0, 255], dither="floyd-steinberg").indices)

"""`Quantized`: as a sequence, as Pillow images, and as PNG and GIF files."""

import io
import pickle

import numpy as np
import pytest
from color_support import few_colours, linear_grey_profile, photo, reopened, swapping_profile, with_alpha
from PIL import Image, ImageSequence
from support import assert_same

import tensorzip as tz

both_formats = pytest.mark.parametrize("format", ["png", "gif"])


def shown(image):
    """Each frame as RGBA, with clear pixels black."""
    frames = np.stack([frame.convert("RGBA") for frame in ImageSequence.Iterator(image)])
    return frames * (frames[..., 3:] > 0)


def colour_tables(result):
    """How many there are in its GIF."""
    file = io.BytesIO()
    result.save(file, format="gif")
    file.seek(10)

    def skip_table(flags):
        return len(file.read(6 << (flags & 7) if flags & 128 else 0)) > 0

    count = skip_table(file.read(3)[0])
    while (introducer := file.read(1)) != b";":
        count += introducer == b"," and skip_table(file.read(9)[8])
        file.read(1)
        while file.read(file.read(1)[0]):
            pass
    return count


def moving_disc():
    y, x = np.mgrid[:24, :60]
    inside = np.stack([(y - 12) ** 2 + (x - centre) ** 2 < 64 for centre in (10, 25, 25, 45)])
    colours = np.array([(250, 0, 0, 255), (0, 250, 0, 255), (0, 250, 0, 255), (0, 0, 0, 255)], "u1")
    return inside[..., None] * colours[:, None, None]


def tagged(pixels, profile):
    return reopened(Image.fromarray(pixels), icc_profile=profile)


@pytest.mark.parametrize("gather", [list, np.stack])
@pytest.mark.parametrize("shared", [False, True])
def test_many_images_are_a_sequence_that_pickles(gather, shared):
    images = [few_colours(3 + seed, seed=seed) for seed in range(3)]
    result = pickle.loads(pickle.dumps(tz.quantize(gather(images), shared_palette=shared)))
    assert len(result) == 3
    assert repr(result) == f"<Quantized: 3 images, {'12 colours' if shared else 'a palette each'}>"
    assert_same(result[-1].to_array(), images[2])
    for one, paletted, image in zip(result, result.to_pil(), images, strict=True):
        assert_same(one.palette[one.indices], image)
        assert_same(np.asarray(paletted.convert("RGB")), image)
    with pytest.raises(IndexError, match="no image 3"):
        result[3]


def test_one_image_is_not_a_sequence():
    result = tz.quantize(few_colours(3))
    assert result
    assert repr(result) == "<Quantized: 30x20 pixels, 3 colours>"
    for use in (len, iter, lambda result: result[0]):
        with pytest.raises(TypeError, match="single image"):
            use(result)


def test_an_edited_palette_is_used():
    result = tz.quantize(few_colours(3))
    result.palette[:] = 9
    assert (result.to_array() == 9).all()
    assert (shown(reopened(result)) == (9, 9, 9, 255)).all()


@pytest.mark.parametrize("image", [photo(), photo().transpose(2, 0, 1), photo()[..., 0], moving_disc(), [photo()] * 2])
def test_compress_stores_the_pixels(image):
    result = tz.quantize(image, 16)
    assert_same(tz.decompress(tz.compress(result)), np.asarray(result.to_array()))
    assert np.asarray(result, "f4").dtype == "f4"


def test_what_is_no_array_says_so():
    with pytest.raises(ValueError, match="differ in size"):
        tz.compress(tz.quantize([photo(8, 8), photo(9, 9)]))
    with pytest.raises(ValueError, match="no view"):
        np.asarray(tz.quantize(photo(8, 8)), copy=False)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("count", [1, 2, 5, 256])
def test_a_png_has_the_fewest_bits_and_the_same_palette(tmp_path, channels, count):
    result = tz.quantize(few_colours(count, channels))
    result.save(tmp_path / "out.PNG")
    assert (tmp_path / "out.PNG").read_bytes()[24:26] == bytes([{1: 1, 2: 1, 5: 4, 256: 8}[count], 3])
    with Image.open(tmp_path / "out.PNG") as saved:
        for image in (saved, result.to_pil()):
            assert (image.mode, len(image.getpalette())) == ("P", 3 * count)
            assert_same(np.asarray(image), result.indices)
            seen = image.convert("RGBA").convert(["L", "LA", "RGB", "RGBA"][channels - 1])
            assert_same(np.atleast_3d(seen), result.to_array())


@pytest.mark.parametrize("count", [1, 2, 5, 256])
def test_a_gif_has_the_same_pixels(tmp_path, count):
    image = few_colours(count)
    with (tmp_path / "out.gif").open("wb") as file:
        tz.quantize(image).save(file)
    with Image.open(tmp_path / "out.gif") as saved:
        assert saved.format == "GIF"
        assert_same(shown(saved)[0], with_alpha(image))


def test_a_gif_rounds_alpha():
    image = with_alpha(np.full((1, 5, 3), 99, "u1"), [0, 1, 127, 128, 255])
    assert shown(reopened(tz.quantize(image), "gif"))[0, 0, :, 3].tolist() == [0, 0, 0, 255, 255]


@both_formats
def test_pillow_keeps_the_clear_entry_of_to_pil(format):
    image = moving_disc()[0]
    assert_same(shown(reopened(tz.quantize(image).to_pil(), format))[0], image)


@both_formats
@pytest.mark.parametrize("shared", [False, True])
def test_a_moving_disc_leaves_no_trail_and_loses_no_frame(format, shared):
    frames = moving_disc()
    result = tz.quantize(frames, shared_palette=shared)
    saved = reopened(result, format, duration=39.9)
    assert saved.info["loop"] == 0
    assert [frame.info["duration"] for frame in ImageSequence.Iterator(saved)] == [40] * 4
    assert_same(shown(reopened(result, format)), frames)
    assert colour_tables(result) == 1


@both_formats
def test_a_clear_frame_after_an_opaque_one(format):
    frames = np.stack([with_alpha(few_colours(9, shape=(24, 60))), *moving_disc()])
    assert_same(shown(reopened(tz.quantize(frames), format)), frames)


@both_formats
def test_small_frames_get_a_clear_margin(format):
    images = [few_colours(4, shape=(5, 9)), few_colours(4, shape=(8, 6), seed=1)]
    expected = np.zeros((2, 8, 9, 4), "u1")
    expected[0, :5], expected[1, :, :6] = map(with_alpha, images)
    assert_same(shown(reopened(tz.quantize(images), format)), expected)


@both_formats
def test_unused_entries_make_room_for_one_table(format):
    frames = np.stack([few_colours(100, seed=seed) for seed in range(2)])
    result = tz.quantize(frames, pinned=[(grey,) for grey in range(100)])
    assert colour_tables(result) == 1
    assert_same(shown(reopened(result, format))[..., :3], frames)


def test_too_many_colours_for_one_table(tmp_path):
    frames = [with_alpha(few_colours(count, shape=(24, 60), seed=count)) for count in (200, 255, 1)]
    frames = np.stack([*frames, moving_disc()[0]])
    result = tz.quantize(frames)
    assert colour_tables(result) == 4
    assert_same(shown(reopened(result, "gif")), frames)

    (path := tmp_path / "out.png").write_bytes(b"old")
    with pytest.raises(ValueError, match="shared_palette=True"):
        result.save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]
    shared = tz.quantize(frames, shared_palette=True)
    assert_same(shown(reopened(shared)), shared.to_array())


def test_a_profile_goes_into_a_png_and_is_applied_for_a_gif():
    profile, image = swapping_profile(), few_colours(20)
    result = tz.quantize(tagged(image, profile))
    assert_same(result.to_array(), image)
    assert result.to_pil().info["icc_profile"] == reopened(result).info["icc_profile"] == profile
    assert np.abs(shown(reopened(result, "gif"))[0, ..., :3].astype(int) - image[..., ::-1]).max() <= 1


@both_formats
def test_frames_with_different_profiles_are_converted(format):
    red = np.full((4, 4, 3), (255, 0, 0), "u1")
    saved = reopened(tz.quantize([tagged(red, swapping_profile()), Image.fromarray(red)]), format)
    assert "icc_profile" not in saved.info
    assert shown(saved)[:, 0, 0].tolist() == [[0, 0, 255, 255], [255, 0, 0, 255]]


@both_formats
def test_a_grey_profile_is_applied_because_no_palette_may_have_one(format):
    saved = reopened(tz.quantize(tagged(np.full((4, 4), 128, "u1"), linear_grey_profile())), format)
    assert "icc_profile" not in saved.info
    assert shown(saved)[0, 0, 0].tolist() == pytest.approx([188, 188, 188, 255], abs=1)


@both_formats
@pytest.mark.parametrize("profile", [b"nonsense", swapping_profile()[:100], linear_grey_profile()], ids=len)
def test_a_useless_profile_is_passed_over(format, profile):
    image = few_colours(5)
    assert_same(shown(reopened(tz.quantize(tagged(image, profile)), format))[0], with_alpha(image))


@pytest.mark.parametrize(
    ("file", "options", "error", "message"),
    [
        ("out.jpg", {}, ValueError, "pass format="),
        (io.BytesIO(), {}, ValueError, "pass format="),
        ("out.png", {"format": "jpeg"}, ValueError, "format must be one of"),
        ("out.png", {"duration": 0}, ValueError, "duration must be from"),
        ("out.png", {"duration": np.nan}, TypeError, "duration must be"),
        (None, {}, TypeError, "path or a binary file"),
        ("out.gif", {}, ValueError, "at most 65535 pixels"),
    ],
)
def test_bad_saves_are_named_and_write_nothing(tmp_path, monkeypatch, file, options, error, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=message):
        tz.quantize(np.zeros((1, 65536), "u1")).save(file, **options)
    assert not list(tmp_path.iterdir())

"""Every kind of image that `quantize` takes, and those that it refuses."""

import io

import numpy as np
import pytest
from color_support import few_colours, grey_ink_profile, photo, reopened, with_alpha
from PIL import ExifTags, Image, ImageOps
from support import assert_same, noise

import tensorzip as tz
from tensorzip.pictures.reading import png

IMAGE = few_colours(40)
GREY = IMAGE[..., 0]


def pixels_of(image, **options):
    return tz.quantize(image, **options).to_array()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4", "bfloat16"])
def test_floats_are_rounded(dtype):
    image = np.random.default_rng(0).random((600, 500)).astype(dtype)
    image[0, :2] = 0, 1
    before = image.copy()
    assert np.abs(pixels_of(image) - 255 * image.astype("f8")).max() < 0.5001
    assert_same(image, before)


@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
def test_sixteen_bits_are_rounded(dtype):
    image = np.arange(65536).reshape(256, 256)
    assert_same(pixels_of(image.astype(dtype)), np.rint(image / 257).astype("u1"))


def test_a_sixteen_bit_colour_png_is_rounded_from_all_its_bits(tmp_path):
    (tmp_path / "deep.png").write_bytes(png.encode(np.full((5, 6, 3), (0x00F0, 0xFF00, 0x8080), "u2")))
    assert tz.quantize(tz.load(tmp_path / "deep.png")["tensor"]).palette.tolist() == [[1, 254, 128]]


def test_booleans_are_black_and_white():
    assert_same(pixels_of(GREY > 99), np.where(GREY > 99, 255, 0).astype("u1"))


@pytest.mark.parametrize(
    "view",
    [IMAGE[::-1, ::2], IMAGE[2:9, 3:20], IMAGE[..., ::-1], IMAGE.copy("F"), np.broadcast_to(IMAGE[0], (9, 30, 3))],
)
def test_any_strides(view):
    assert_same(pixels_of(view), view)


@pytest.mark.parametrize(
    ("shape", "layout", "indices", "channels"),
    [
        ((1, 1), None, (1, 1), 1),
        ((5, 3), None, (5, 3), 1),
        ((5, 6, 1), None, (5, 6), 1),
        ((1, 6, 3), None, (1, 6), 3),
        ((2, 2, 4), None, (2, 2), 4),
        ((1, 5, 6), None, (5, 6), 1),
        ((3, 5, 6), None, (5, 6), 3),
        ((3, 5, 3), "hwc", (3, 5), 3),
        ((3, 5, 4), "CHW", (5, 4), 3),
        ((3, 5, 6), "NHW", (3, 5, 6), 1),
        ((2, 5, 6, 3), None, (2, 5, 6), 3),
        ((1, 4, 5, 6), None, (1, 5, 6), 4),
        ((2, 3, 3, 3), "NCHW", (2, 3, 3), 3),
    ],
)
@pytest.mark.parametrize("shared", [False, True])
def test_the_layout_is_kept(shape, layout, indices, channels, shared):
    image = noise(shape) | 1
    result = tz.quantize(image, layout=layout, shared_palette=shared)
    assert (result.indices.shape, result.palette.shape[-1]) == (indices, channels)
    assert result.palette.ndim == (2 if shared else len(indices))
    assert_same(result.to_array(), image)


def test_a_list_may_mix_kinds_and_layouts():
    planar = IMAGE.transpose(2, 0, 1)
    found = pixels_of((planar / 255, Image.fromarray(GREY), with_alpha(IMAGE)))
    for each, expected in zip(found, [planar, GREY, with_alpha(IMAGE)], strict=True):
        assert_same(each, expected)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "bfloat16"])
def test_torch(dtype):
    torch = pytest.importorskip("torch")
    planar = np.stack([IMAGE, IMAGE[::-1]]).transpose(0, 3, 1, 2)
    tensor = torch.tensor(planar) if dtype == "uint8" else torch.tensor(planar / 255, requires_grad=True)
    tensor = tensor.to(getattr(torch, dtype))
    assert_same(pixels_of(tensor), planar)
    assert_same(pixels_of(list(tensor))[1], planar[1])
    assert tz.remap(tensor, torch.tensor([[1, 2, 3]])).palette.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("mode", "seen_as"),
    [
        *[(mode, "L") for mode in ("1", "L")],
        *[(mode, "LA") for mode in ("LA", "La")],
        *[(mode, "RGB") for mode in ("P", "RGB", "RGBX", "CMYK", "YCbCr", "HSV", "LAB")],
        *[(mode, "RGBA") for mode in ("PA", "RGBA", "RGBa")],
    ],
)
def test_pillow_modes(mode, seen_as):
    source = Image.fromarray(with_alpha(IMAGE, GREY | 1))
    image = (source.quantize() if mode == "PA" else source.convert(seen_as)).convert(mode)
    assert_same(pixels_of(image), np.asarray(image.convert(seen_as)))


@pytest.mark.parametrize(("dtype", "white"), [("<u2", 65535), (">u2", 65535), ("i4", 65535), ("f4", 1)])
def test_deep_pillow_greys_are_scaled_and_not_clipped(dtype, white):
    assert_same(pixels_of(Image.fromarray((GREY.astype(int) * white / 255).astype(dtype))), GREY)


@pytest.mark.parametrize(
    ("image", "clear"),
    [
        (Image.fromarray(np.array([[False, True]])), 0),
        (Image.fromarray(np.array([[7, 255]], "u1")), 7),
        (Image.fromarray(np.array([[65534, 65535]], "u2")), 65534),
        (Image.fromarray(np.array([[[255, 2, 3], [255, 255, 255]]], "u1")), (255, 2, 3)),
        (Image.fromarray(np.array([[7, 255]], "u1")).convert("P"), 7),
    ],
    ids=["1", "L", "I;16", "RGB", "P"],
)
def test_a_transparent_colour_becomes_alpha(image, clear):
    found = pixels_of(reopened(image, transparency=clear))
    assert found.shape[2] == (4 if image.mode in ("RGB", "P") else 2)
    assert found[0, 0, -1] == 0
    assert (found[0, 1] == 255).all()


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_upright(orientation, format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image, twin = (reopened(Image.fromarray(IMAGE), format, exif=exif) for _ in range(2))
    shown = ImageOps.exif_transpose(reopened(tz.quantize(image)))
    assert shown.size == ((30, 20) if orientation < 5 else (20, 30))
    assert_same(np.asarray(shown.convert("RGB")), np.asarray(ImageOps.exif_transpose(twin)))


def test_damaged_exif_is_passed_over():
    image = Image.fromarray(IMAGE)
    image.info["exif"] = b"Exif\0\0nonsense"
    assert_same(pixels_of(image), IMAGE)


def test_cmyk_is_converted_with_its_profile():
    cyan = Image.new("CMYK", (4, 4), (255, 0, 0, 0))
    assert tz.quantize(cyan).palette.tolist() == [[0, 255, 255]]
    result = tz.quantize(reopened(cyan, "TIFF", icc_profile=grey_ink_profile()))
    assert result.palette.max() < 5
    assert "icc_profile" not in result.to_pil().info


def test_one_unread_file_may_be_listed_many_times():
    file = io.BytesIO()
    Image.fromarray(photo(300, 400)).save(file, "PNG")
    result = tz.quantize([Image.open(file)] * 8, 4, threads=4)
    assert (np.asarray(result) == pixels_of(photo(300, 400), colors=4)).all()


def spoilt(value, dtype="f4"):
    image = np.zeros((600, 500), dtype)
    image[-1, -1] = value
    return image


@pytest.mark.parametrize(
    ("image", "layout", "error", "message"),
    [
        (np.zeros((0, 5, 3), "u1"), None, ValueError, "image is empty"),
        (np.zeros((0, 5, 5, 3), "u1"), None, ValueError, "image is empty"),
        (Image.new("RGB", (0, 4)), None, ValueError, "image is empty"),
        ([], None, ValueError, "empty list"),
        (spoilt(np.nan), None, ValueError, "NaN"),
        (spoilt(np.nan, "bfloat16"), None, ValueError, "NaN"),
        (spoilt(np.inf), None, ValueError, r"outside 0\.\.1"),
        (spoilt(-0.01), None, ValueError, r"outside 0\.\.1, such as -0.01;"),
        (spoilt(255, "f8"), None, ValueError, r"outside 0\.\.1, such as 255"),
        ([IMAGE, spoilt(np.nan)], None, ValueError, r"image\[1\] has NaN"),
        (Image.fromarray(spoilt(-1, "i4")), None, ValueError, "mode I"),
        (spoilt(1, "i8"), None, TypeError, "dtype int64"),
        (spoilt(1, "c8"), None, TypeError, "dtype complex64"),
        ("photo.png", None, TypeError, "not a path"),
        (None, None, TypeError, "NoneType"),
        (noise(5), None, ValueError, "2 or 3 axes"),
        (noise((1, 1, 5, 5, 3)), None, ValueError, "2 or 3 axes"),
        (noise((3, 9, 3)), None, ValueError, "ambiguous; pass layout='HWC' or 'CHW'"),
        (noise((2, 4, 9, 3)), None, ValueError, "ambiguous; pass layout='NHWC' or 'NCHW'"),
        (noise((5, 9, 5)), None, ValueError, "ambiguous.*layout='NHW'"),
        (noise((2, 5, 9, 5)), None, ValueError, "ambiguous.*layout="),
        (IMAGE, "CHW", ValueError, "20 channels"),
        (IMAGE, "HW", ValueError, "has 2 axes"),
        (IMAGE, "WHC", ValueError, "layout must be one of"),
        ([IMAGE[None]], None, ValueError, "a list holds single images"),
    ],
)
@pytest.mark.parametrize("call", [tz.quantize, lambda image, layout: tz.remap(image, [0], layout=layout)])
def test_bad_images_are_named(call, image, layout, error, message):
    with pytest.raises(error, match=message):
        call(image, layout=layout)

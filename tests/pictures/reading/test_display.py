"""A file and the Pillow image of that file are shown alike."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

import tensorzip as tz
from tensorzip.pictures.reading import appearance
from tensorzip.pictures.reading.viewing import display

PHOTO = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 10, 3), dtype=np.uint8))


def saved(kind, exif=None, xmp=None, deflated=False):
    options, text = {}, PngImagePlugin.PngInfo()
    if exif:
        tags = Image.Exif()
        tags[ExifTags.Base.Orientation] = exif
        options["exif"] = tags.tobytes()
    if xmp:
        options["xmp"] = f'<rdf:Description tiff:Orientation="{xmp}"/>'.encode()
        text.add_itxt("XML:com.adobe.xmp", options["xmp"], zip=deflated)
    if exif and deflated:  # as ImageMagick writes it
        raw = options.pop("exif")
        text.add_text("Raw profile type exif", f"\nexif\n{len(raw):8}\n{raw.hex()}\n", zip=True)
    if kind == "TIFF":
        options = {"tiffinfo": {tag: value for tag, value in ((274, exif), (700, options.get("xmp"))) if value}}
    PHOTO.save(file := io.BytesIO(), kind, pnginfo=text, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("kind", "deflated"), [("JPEG", False), ("PNG", False), ("PNG", True), ("WEBP", False), ("TIFF", False)]
)
@pytest.mark.parametrize("turn", range(1, 9))
def test_orientation_is_from_exif_or_else_from_xmp(kind, deflated, turn):
    plain = Image.open(io.BytesIO(saved(kind))).copy()
    plain.getexif()[ExifTags.Base.Orientation] = turn
    upright = np.asarray(ImageOps.exif_transpose(plain))
    assert np.array_equal(display.from_pillow(plain, "image").pixels, upright)
    for tags in {"exif": turn}, {"xmp": turn}, {"exif": turn, "xmp": 6}:
        data = saved(kind, deflated=deflated, **tags)
        assert np.array_equal(display.from_file(io.BytesIO(data)).pixels, upright), tags
        assert np.array_equal(tz.quantize(Image.open(io.BytesIO(data))).to_array(), upright), tags


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_a_profile_is_kept_only_where_it_fits(mode):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    PHOTO.convert(mode).save(file := io.BytesIO(), "JPEG", icc_profile=profile)
    of_file, of_image = display.from_file(io.BytesIO(file.getvalue())), display.from_pillow(Image.open(file), "image")
    assert of_file.appearance == of_image.appearance
    assert appearance.profile(of_file.appearance) == (profile if mode == "RGB" else b"")
    assert np.array_equal(of_file.pixels, np.atleast_3d(of_image.pixels))

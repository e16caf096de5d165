import io
import struct

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import tensorzip as tz
from tensorzip.pictures.reading.viewing import display

RGB = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
RGBA = np.dstack([RGB // 2, RGB[..., 0] // 2 + 128])
STACK = np.arange(2 * 5 * 6 * 7, dtype=np.uint16).reshape(2, 5, 6, 7)
GREY = {"photometric": "minisblack"}
THUMBNAIL = RGB[::4, ::4], {"subfiletype": 1}


def tiff(*writes, **options):
    with tifffile.TiffWriter(file := io.BytesIO(), **options) as writer:
        for values, each in writes:
            writer.write(values, **each)
    return file.getvalue()


def from_pillow(mode, **options):
    Image.fromarray(RGB).convert(mode).save(file := io.BytesIO(), "TIFF", **options)
    return file.getvalue()


def load(data, **options):
    return tz.load(io.BytesIO(data), **options)["tensor"]


def turned(orientation):
    return {"extratags": [(274, "H", 1, orientation, True)]}


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"])
@pytest.mark.parametrize("order", "<>")
def test_every_dtype(dtype, order):
    values = (STACK[0].astype(int) - 100).astype(dtype)
    assert_array_equal(load(tiff((values, {"compression": "zlib", **GREY}), byteorder=order)), values, strict=True)


STORED = {
    "stack": (STACK, GREY, {}),
    "ImageJ": (STACK, {}, {"imagej": True}),
    "ImageJ behind one page": (STACK, {"truncate": True}, {"imagej": True}),
    "OME": (STACK, GREY, {"ome": True}),
    "pages": (STACK[0], {"metadata": None, "compression": "lzw", **GREY}, {"bigtiff": True}),
    "volume": (STACK[0], {"volumetric": True, "tile": (16, 16), **GREY}, {}),
    "planar bands": (STACK[0], {"planarconfig": "separate", **GREY}, {}),
    "deep planar RGB": (STACK[0, :3], {"planarconfig": "separate", "photometric": "rgb", **turned(6)}, {}),
    "fourth band": (RGBA, {"photometric": "rgb", "extrasamples": ["unspecified"]}, {}),
}


@pytest.mark.parametrize("name", STORED)
def test_scientific_files_give_their_samples_in_tifffiles_order(name):
    values, each, options = STORED[name]
    assert_array_equal(load(tiff((values, each), **options)), values, strict=True)


EVERYDAY = {
    **{f"orientation {n}": tiff((RGB, turned(n))) for n in range(1, 9)},
    **{mode: from_pillow(mode, compression="tiff_lzw") for mode in ("1", "P", "LA", "RGBA", "CMYK", "YCbCr", "F")},
    **{name: from_pillow("1", compression=name) for name in ("group3", "group4", "tiff_ccitt", "packbits")},
    **{f"JPEG {mode}": from_pillow(mode, compression="jpeg") for mode in ("L", "RGB", "YCbCr", "CMYK")},
    **{
        f"{bits} bits, {kind}": tiff((RGB[..., 0] >> 8 - bits, {"bitspersample": bits, "photometric": kind}))
        for bits in (2, 4, 8)
        for kind in ("minisblack", "miniswhite")
    },
    "planar": tiff((RGB.transpose(2, 0, 1), {"planarconfig": "separate", "photometric": "rgb"})),
    "associated alpha": tiff((RGBA, {"extrasamples": ["assocalpha"]})),
    "batch of one": tiff((RGB[None], {})),
    "stale description": tiff(
        (RGB, {"description": "ImageJ=1\nimages=6\nslices=6\n", "metadata": None, "compression": 8})
    ),
}


@pytest.mark.parametrize("name", EVERYDAY)
def test_an_everyday_picture_is_as_pillow_shows_it(name):
    image = Image.open(io.BytesIO(EVERYDAY[name]))
    shown = image.convert({"1": "L", "P": "RGB"}.get(image.mode, image.mode))
    assert_array_equal(load(EVERYDAY[name]), np.asarray(shown), strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metadata", [{}, None])
@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        ([THUMBNAIL, (RGB, {})], RGB),
        ([(RGB, {}), THUMBNAIL], RGB),
        ([(RGB, {"subifds": 1}), THUMBNAIL], RGB),
        ([(THUMBNAIL[0], {"subfiletype": 1, "subifds": 1}), (RGB, {})], RGB),
        ([THUMBNAIL, (STACK[0], GREY)], STACK[0]),
        ([(STACK[0], {"subifds": 1, **GREY}), (STACK[0, :, ::2, ::2], {"subfiletype": 1, **GREY})], STACK[0]),
        ([(RGB, {}), THUMBNAIL, (~RGB, {"compression": "zlib"}), (RGB // 2, {})], np.stack([RGB, ~RGB, RGB // 2])),
    ],
)
def test_every_page_of_the_main_image_and_no_thumbnail(writes, expected, metadata):
    data = tiff(*((values, {**each, "metadata": metadata}) for values, each in writes))
    assert_array_equal(load(data), expected, strict=True)


def test_no_unmarked_page_is_left_out_in_silence():
    with pytest.warns(UserWarning, match=r"left out: uint8 \(3, 5, 3\)"):
        assert_array_equal(load(tiff((THUMBNAIL[0], {}), (RGB, {}))), RGB)
    with pytest.raises(tz.TensorzipError, match="do not make one array"):
        load(tiff((RGB, {}), (RGB[1:], {})))


SMALL = STACK[0, :2, :3, :4]
WHOLE_FILES = {
    "stack": tiff((SMALL, GREY)),
    "pages": tiff((SMALL, {"compression": "zlib", "metadata": None, **GREY}), bigtiff=True),
    "ImageJ behind one page": tiff((SMALL, {"truncate": True}), imagej=True),
    "tiles": tiff((RGB[..., 0], {"tile": (16, 16)})),
    "main image last": tiff((RGB[:1, :1], {"subfiletype": 1, "subifds": 1}), (RGB[:3, :3], {})),
    "JPEG": from_pillow("L", compression="jpeg"),
    "fax": from_pillow("1", compression="group4"),
}


@pytest.mark.parametrize("name", WHOLE_FILES)
def test_a_cut_file_is_refused_unless_only_padding_is_lost(name):
    data = WHOLE_FILES[name]
    whole = load(data)
    for length in range(4, len(data)):
        try:
            found = load(data[:length])
        except tz.CorruptDataError:
            continue
        assert len(data) - length <= 16
        assert_array_equal(found, whole)


def test_pages_that_go_in_a_circle_are_refused():
    data = bytearray(tiff((STACK[0], {"metadata": None, "compression": "zlib", **GREY})))
    first, _, third, *_ = tifffile.TiffFile(io.BytesIO(data)).pages
    struct.pack_into("<I", data, third.offset + 2 + 12 * len(third.tags), first.offset)
    with pytest.raises(tz.CorruptDataError, match="circle"):
        load(data)


def test_a_page_that_lists_too_few_strips_is_refused():
    data = bytearray(tiff((RGB, {"rowsperstrip": 2, "compression": "zlib"})))
    tags = tifffile.TiffFile(io.BytesIO(data)).pages[0].tags
    for name in "StripOffsets", "StripByteCounts":
        struct.pack_into("<I", data, tags[name].offset + 4, 4)
    with pytest.raises(tz.CorruptDataError, match="missing"):
        load(data)


def test_lzw_that_would_crash_the_decoder_is_refused():
    noise = np.random.default_rng(0).integers(0, 256, (100, 200), np.uint8)
    data = tiff((noise, {"compression": "lzw"}))
    assert_array_equal(load(data), noise)
    [start] = tifffile.TiffFile(io.BytesIO(data)).pages[0].dataoffsets
    for run in 0, 300, 3000:  # literals before the second CLEAR
        widths = [9, *(min((258 + n).bit_length(), 12) for n in range(run + 1)), 9, 9]
        bits = "".join(
            f"{code:0{width}b}" for code, width in zip([256, *[7] * run, 256, 388, 258], widths, strict=True)
        )
        stream = np.packbits(list(map(int, bits))).tobytes()
        with pytest.raises(tz.CorruptDataError, match="not yet defined"):
            load(data[:start] + stream + data[start + len(stream) :])


def test_max_bytes_counts_every_page():
    data = tiff((STACK, {"compression": "zlib", **GREY}))
    assert load(data, max_bytes=STACK.nbytes).shape == STACK.shape
    with pytest.raises(tz.LimitError, match="max_bytes"):
        load(data, max_bytes=STACK.nbytes - 1)


def test_what_a_viewer_is_shown():
    def shown(values, **options):
        return display.from_file(io.BytesIO(tiff((values, options)))).pixels

    deep = RGB * np.uint16(257)
    planes = {"planarconfig": "separate", "photometric": "rgb", **turned(3)}
    assert_array_equal(shown(deep.transpose(2, 0, 1), **planes), deep[::-1, ::-1])
    assert_array_equal(shown(RGBA, photometric="rgb", extrasamples=["unspecified"]), RGBA[..., :3])
    assert_array_equal(shown(deep[..., 0], photometric="miniswhite"), ~deep[..., :1])
    with pytest.raises(tz.TensorzipError, match="stack"):
        shown(STACK[0, :, :, :3], **GREY)
    with pytest.raises(tz.TensorzipError, match="3 bands"):
        shown(RGB, planarconfig="contig", **GREY)

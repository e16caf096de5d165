"""TIFF files, through tifffile. An everyday picture comes as Pillow shows it, and any other as its stored samples."""

import io
import math

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage, TiffPageSeries

from tensorzip.common import memory
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import check_dimensions
from tensorzip.errors import TensorzipError
from tensorzip.pictures.reading import appearance, exif, facts, loading, microscopy
from tensorzip.pictures.reading.decoded import Decoded, check_size
from tensorzip.pictures.reading.tiff import damage, pages

_GREY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_COLOUR_BANDS: dict[int, int] = {
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_MODES: dict[int, str] = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.CIELAB: "LAB", PHOTOMETRIC.YCBCR: "YCbCr"}
_JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.ALT_JPEG)
_SMALL_TILE_BYTES = 16 << 20  # A tile may be larger than its image, and so than `max_bytes`.


def decode(data: bytes, max_bytes: int | None) -> Decoded:
    damage.check_directories(data)
    # It is not to open other files that this one names, nor to assume that pages are alike because a few are.
    with tifffile.TiffFile(io.BytesIO(data), _multifile=False, is_uniform=False) as file:
        parts = pages.main_image(file)
        page = parts[0].keyframe
        is_one_page = len(parts) == 1 and parts[0].size == page.size
        is_picture = is_one_page and _is_everyday(page)
        is_alone = is_picture and len(file.pages) == 1 and not page.is_subifd
        if is_alone and _needs_libtiff(page):
            found = loading.decode(loading.open_image(data, "TIFF"), max_bytes)  # Pillow turns only the pixels.
            measures = appearance.only(appearance.once_upright(_describe(page, file)), facts.MEASURES)
            return found._replace(appearance=appearance.without(found.appearance, facts.MEASURES) | measures)
        _check_claims(parts, 3 if is_picture and page.photometric == PHOTOMETRIC.PALETTE else 1, max_bytes)
        for part in parts:
            damage.check_lzw(data, part)
        samples = _read(parts).reshape(page.shape) if is_picture else _read(parts)
        axes = page.axes if samples.shape == page.shape else "I" * (len(parts) > 1) + parts[0].axes
        found = Decoded(samples, _describe(page, file), None, "YXS" if axes == "YX" else axes, _extra_bands(page))
        if is_alone:
            found = _upright(found)
        if found.axes not in ("YXS", "SYX") or _names_its_axes(parts[0], file):  # Three pages are not three channels.
            found.appearance["axes"] = found.axes[: found.pixels.ndim]
        return _in_its_colours(found, page) if is_picture else found


def _is_everyday(page: TiffPage) -> bool:
    """Whether Pillow reads all of this page. Programs rely on the form that it gives those."""
    if page.dtype is None or page.imagedepth > 1 or _extra_bands(page):
        return False
    kind, bits, bands = page.photometric, page.bitspersample, page.samplesperpixel
    is_unsigned = page.dtype.kind in "bu"
    if bands == 1 and is_unsigned and bits in (1, 2, 4, 8):
        return kind in (*_GREY, PHOTOMETRIC.PALETTE, PHOTOMETRIC.YCBCR)
    if bands == 1:
        return kind in _GREY and page.dtype.name in ("uint16", "int16", "uint32", "int32", "float32")
    if page.planarconfig == tifffile.PLANARCONFIG.SEPARATE:
        is_raw = page.compression == COMPRESSION.NONE
        if bands == 2 or (is_raw and _mode(page) in ("RGBa", "YCbCr")):
            return False
    may_have_alpha = kind in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE, PHOTOMETRIC.RGB)
    return is_unsigned and bits == 8 and bands - _COLOUR_BANDS.get(kind, 1) in (0, may_have_alpha)


def _needs_libtiff(page: TiffPage) -> bool:
    """tifffile lacks a few old compressions, and turns YCbCr into RGB only as part of JPEG. Pillow has libtiff."""
    is_plain_jpeg = page.compression == COMPRESSION.JPEG and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
    is_raw = page.compression == COMPRESSION.NONE
    if page.photometric == PHOTOMETRIC.YCBCR and page.samplesperpixel == 3 and not (is_plain_jpeg or is_raw):
        return page.compression not in tifffile.TIFF.IMAGE_COMPRESSIONS or page.compression in _JPEG
    return page.compression in (COMPRESSION.OJPEG, COMPRESSION.THUNDERSCAN, COMPRESSION.CCIRLEW)


def _extra_bands(page: TiffPage) -> int:
    others = max(page.samplesperpixel - _COLOUR_BANDS.get(page.photometric, 1), 0)
    is_rgba = page.photometric == PHOTOMETRIC.RGB and others == 1 and not page.extrasamples  # a tag is often left out
    has_alpha = is_rgba or any(kind != EXTRASAMPLE.UNSPECIFIED for kind in page.extrasamples[:1])
    return max(others - has_alpha, 0)


def _check_claims(parts: list[TiffPageSeries], widening: int, max_bytes: int | None) -> None:
    for page in (part.keyframe for part in parts):
        if page.dtype is None:
            raise TensorzipError(f"this TIFF has samples of {page.bitspersample} bits, of a type that NumPy lacks")
        if page.compression not in tifffile.TIFF.DECOMPRESSORS:
            raise TensorzipError(f"tifffile does not read this TIFF's compression, {page.compression!r}")
        check_size(page.imagewidth, page.imagelength)
        if (tile_bytes := math.prod(page.chunks) * page.dtype.itemsize) > _SMALL_TILE_BYTES:
            memory.check_claim(tile_bytes, max_bytes)
    check_dimensions(len(parts[0].shape) + (len(parts) > 1))
    memory.check_claim(sum(part.nbytes for part in parts) * widening, max_bytes)


def _read(parts: list[TiffPageSeries]) -> Array:
    stack = np.empty((len(parts), *parts[0].shape), parts[0].dtype)
    for number, part in enumerate(parts):
        if part.size:
            part.asarray(out=stack[number, ...], maxworkers=1)
    return stack if len(parts) > 1 else stack[0, ...]


def _names_its_axes(series: TiffPageSeries, file: tifffile.TiffFile) -> bool:
    """Otherwise they are tifffile's guess."""
    if series.kind == "shaped":
        return any("axes" in each for each in file.shaped_metadata or ())
    return series.kind in ("ome", "imagej")


def _describe(page: TiffPage, file: tifffile.TiffFile) -> dict[str, str]:
    tags = page.tags
    x, y = (_fraction(tags.valueof(name)) for name in ("XResolution", "YResolution"))
    info = {"icc_profile": page.iccprofile, "xmp": tags.valueof("XMP")}
    info |= exif.resolution(x, y, unit if isinstance(unit := tags.valueof("ResolutionUnit"), int) else None)
    info |= microscopy.pixel_sizes(file.pages.first.description, (page.imagewidth, page.imagelength), (x, y))
    if isinstance(orientation := tags.valueof("Orientation"), int):
        info["exif"] = exif.with_orientation(int(orientation) if orientation in range(9) else 1)
    found = appearance.of_info(info) | ({"color_mode": mode} if (mode := _mode(page)) else {})
    if page.sampleformat == tifffile.SAMPLEFORMAT.UINT and page.bitspersample in range(2, 8):
        found["maxval"] = str(2**page.bitspersample - 1)
    if page.photometric == PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags:
        found["min_is_white"] = "true"
    return found


def _fraction(value: object) -> float | None:
    if isinstance(value, tuple):
        return value[0] / value[1] if len(value) == 2 and value[1] else None
    return value if isinstance(value, int | float) else None


def _mode(page: TiffPage) -> str | None:
    kind = page.photometric
    if kind == PHOTOMETRIC.YCBCR and (page.samplesperpixel == 1 or page.compression in _JPEG):
        return None
    if kind == PHOTOMETRIC.RGB and page.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,):
        return "RGBa"
    return None if kind in (*_GREY, PHOTOMETRIC.RGB) else _MODES.get(kind, getattr(kind, "name", str(kind)).lower())


def _upright(found: Decoded) -> Decoded:
    """Turned by its orientation, and with its bands last."""
    pixels = found.as_one_picture() if found.pixels.ndim == 3 else found.pixels
    return Decoded(*appearance.upright(pixels, found.appearance))


def _in_its_colours(found: Decoded, page: TiffPage) -> Decoded:
    """Samples of up to 8 bits as grey from 0 to 255, as a palette's colours, or with straight alpha."""
    if found.pixels.itemsize > 1 or found.axes != "YXS":
        return found
    pixels, size = found.pixels.astype(np.uint8, copy=False), found.pixels.shape[1::-1]
    if page.photometric == PHOTOMETRIC.PALETTE:
        if page.colormap is None:
            raise ValueError("its palette is missing")
        image = Image.frombytes("P" if pixels.ndim == 2 else "PA", size, pixels.tobytes())
        image.putpalette((page.colormap.T[:256] >> 8).astype(np.uint8).tobytes())
        return Decoded.from_palette(image, _without(found, "color_mode", "maxval"))
    if found.appearance.get("color_mode") == "RGBa":
        image = Image.frombytes("RGBA", size, pixels.tobytes(), "raw", "RGBa")
        return Decoded(np.asarray(image), _without(found, "color_mode"))
    if page.bitspersample < 8:
        pixels = pixels * np.uint8(255 // (2**page.bitspersample - 1))
    is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE
    return Decoded(~pixels if is_inverted else pixels, _without(found, "maxval", "min_is_white"))


def _without(found: Decoded, *keys: str) -> dict[str, str]:
    return {key: value for key, value in found.appearance.items() if key not in keys}

"""Which pages of a TIFF are its main image."""

import math

import tifffile
from tifffile import TiffFile, TiffPage, TiffPageSeries

from tensorzip.errors import TensorzipError, warn
from tensorzip.pictures.reading.tiff import damage

_SLIDE_FORMATS = ("svs", "scn", "qpi", "ndpi", "bif", "philips")  # whose other series are labels and overviews
_PREVIEW_NAMES = ("thumbnail", "label", "macro", "overview")


def main_image(file: TiffFile) -> list[TiffPageSeries]:
    """One series, or several of one shape and dtype, which are to be stacked."""
    parts = _parts(file)
    if not parts:
        raise ValueError("it has no pixel data")
    for part in parts:
        for page in filter(None, part):
            damage.check_segments(page, part.keyframe)
    if parts[0].kind in _SLIDE_FORMATS:
        return parts[:1]
    parts = [part for part in parts if not _is_marked_as_secondary(part)] or parts
    largest = max(parts, key=lambda part: math.prod(_sides(part)))
    main = [part for part in parts if _form(part) == _form(largest)]
    if others := [part for part in parts if _form(part) != _form(largest)]:
        forms = ", ".join(list(dict.fromkeys(f"{part.dtype} {part.shape}" for part in others))[:5])
        if not all(_could_be_a_thumbnail(part, largest) for part in others):
            raise TensorzipError(
                f"this TIFF holds images that do not make one array: {largest.dtype} {largest.shape} and {forms}; "
                "read them one at a time with tifffile"
            )
        warn(f"this TIFF's smaller pages were taken for thumbnails, and left out: {forms}")
    return main


def _parts(file: TiffFile) -> list[TiffPageSeries]:
    """The series that the file's description gives, if its pages bear that out. Otherwise each page, in order."""
    series = [level for each in file.series for level in each.levels]
    if series and series[0].kind != "generic" and all(map(_is_whole, series)) and _covers(series, file):
        return series
    first = file.pages.first
    if file.is_imagej and first.is_final and len(file.pages) == 1 and (file.imagej_metadata or {}).get("images", 1) > 1:
        raise ValueError("the file is truncated")  # its stack lies behind its one page
    pages = {page.offset: page for each in series if each.kind == "generic" for page in each if page}
    file.pages.useframes = False
    pages = pages or {page.offset: page for page in file.pages}
    ordered = sorted((page.aspage() for page in pages.values()), key=lambda page: page.treeindex)
    return [TiffPageSeries([page], page.shape, page.dtype, page.axes, squeeze=False) for page in ordered if page.shape]


def _is_whole(series: TiffPageSeries) -> bool:
    """A description may be left over from another file, or be of a set of files."""
    try:
        return series.is_truncated or (all(series) and len(series) * series.keyframe.size == series.size)
    except IndexError:
        return False


def _covers(series: list[TiffPageSeries], file: TiffFile) -> bool:
    """Pages may have been added behind those that are described. Other formats leave their thumbnails out."""
    return series[0].kind not in ("shaped", "imagej") or sum(map(len, series)) >= sum(
        not (isinstance(page, TiffPage) and page.is_reduced) for page in file.pages
    )


def _is_marked_as_secondary(part: TiffPageSeries) -> bool:
    page = part.keyframe
    is_named = part.kind == "ome" and part.name.lower().removesuffix(" image") in _PREVIEW_NAMES
    return is_named or page.is_reduced or page.is_mask or page.photometric == tifffile.PHOTOMETRIC.MASK


def _could_be_a_thumbnail(part: TiffPageSeries, main: TiffPageSeries) -> bool:
    return all(side <= math.ceil(whole / 2) for side, whole in zip(_sides(part), _sides(main), strict=True))


def _sides(part: TiffPageSeries) -> tuple[int, int]:
    return part.keyframe.imagelength, part.keyframe.imagewidth


def _form(part: TiffPageSeries) -> tuple[object, ...]:
    return part.shape, part.dtype

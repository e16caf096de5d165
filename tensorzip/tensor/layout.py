"""Which axes of a tensor are an image's, and chunks that keep images together."""

import math
from typing import Any

from tensorzip.common import arguments, dtypes, grid
from tensorzip.common.dtypes import DType
from tensorzip.common.grid import Shape
from tensorzip.common.lazy import Source

LAYOUTS = ("HW", "HWC", "CHW", "NHW", "NHWC", "NCHW")
_MAX_CHANNELS = 4
_MIN_SIDE = 8  # Below this, (out, in, 3, 3) convolution weights would pass for images.
_STRIP_ROWS = 64  # Prediction starts afresh in each chunk.
_MIN_IMAGE_BYTES = 256
STRUCTURE_FACTOR = 4  # Chunks are this much larger where they are shared out among fields, columns or slices.


def check_name(layout: Any) -> str | None:
    if layout is None:
        return None
    return arguments.choice("layout", layout.upper() if isinstance(layout, str) else layout, LAYOUTS)


def check(layout: Any, shape: Shape) -> str:
    if len(name := check_name(layout) or "") != len(shape):
        raise ValueError(f"layout {layout!r} has {len(name)} axes, but the tensor has shape {shape}")
    return name


def detect(dtype: DType, shape: Shape) -> str | None:
    """A guess, which only affects the size. Numbers wider than pixels count as images only if they have channels."""
    is_pixel = dtype.kind in "ub" and dtype.itemsize <= 2
    for layout in ("HWC", "CHW", "NHWC", "NCHW", *(("HW", "NHW") if is_pixel else ())):
        if len(layout) == len(shape):
            size = dict(zip(layout, shape, strict=True))
            if size.get("C", 1) <= _MAX_CHANNELS and min(size["H"], size["W"]) >= _MIN_SIDE:
                return layout
    return None


def tell(shape: Shape, name: str) -> str:
    """For calls whose result depends on it, so there is no guessing."""
    if not 2 <= len(shape) <= 4:
        raise ValueError(f"{name} must have 2 or 3 axes, or 4 for a batch, but it has shape {shape}")
    if len(shape) == 2:
        return "HW"
    first, last, batch = shape[-3], shape[-1], "N" * (len(shape) - 3)
    if min(first, last) > _MAX_CHANNELS:
        advice = "'NHWC' or 'NCHW', with at most 4 channels" if batch else "'NHW' if it is a batch of grey images"
        raise ValueError(f"{name} has shape {shape}, whose layout is ambiguous; pass layout={advice}")
    if {first, last} <= {3, 4}:
        raise ValueError(
            f"{name} has shape {shape}, whose layout is ambiguous; pass layout='{batch}HWC' or '{batch}CHW'"
        )
    return batch + ("HWC" if last <= _MAX_CHANNELS else "CHW")


def chunk_shape(
    layout: str, shape: Shape, itemsize: int, elements: int, at_least: dict[int, int], alone: bool
) -> Shape:
    """Whole images, or strips with all their channels. If `alone`, no chunk holds two images of a batch."""
    wanted = {layout.index("H"): _STRIP_ROWS}
    if "C" in layout:
        wanted[layout.index("C")] = _MAX_CHANNELS
    if alone and layout[0] == "N" and 0 not in at_least and math.prod(shape[1:]) * itemsize >= _MIN_IMAGE_BYTES:
        elements = min(elements, math.prod(shape[1:]))
    return grid.fit(shape, elements, wanted | at_least)


def for_structure(array: Source, layout: str | None, usual: Shape, chunk_bytes: int) -> Shape | None:
    """Larger chunks for a table, and ones that span the first axis for a stack of like slices; or else None."""
    if len(array.shape) < 2 or 0 in array.shape or array.dtype.kind not in "iuf" or array.dtype.itemsize > 8:
        return None
    # A small array or a palette never gets here, and need not wait for these steps to be imported.
    from tensorzip.codecs.prediction import slices
    from tensorzip.codecs.values import fields

    shape, elements = array.shape, STRUCTURE_FACTOR * chunk_bytes // array.dtype.itemsize
    if shape[-1] <= fields.MAX_FIELDS and fields.may_be_table(
        dtypes.little_endian(array[tuple(map(slice, usual))]).squeeze()
    ):
        return grid.fit(shape, elements)
    if len(shape) == 2:
        return None
    layout = layout or detect(array.dtype, shape)
    rows_axis = layout.index("H") if layout else len(shape) - 2
    is_stack = (layout is None or layout[0] == "N") and min(shape[rows_axis:][:2]) >= _MIN_SIDE
    if not is_stack or usual[0] >= min(shape[0], slices.LONG_SPAN // 2):
        return None
    if (span := slices.span(array, rows_axis)) <= 2 * usual[0]:
        return None
    wanted = {0: span, rows_axis: _STRIP_ROWS // 2}
    return grid.fit(shape, elements, wanted | ({layout.index("C"): _MAX_CHANNELS} if layout and "C" in layout else {}))

"""Which axes of a tensor are an image's, and chunks that keep images together."""

import math
from typing import Any

from tensorzip.common import arguments, dtypes, grid, lazy
from tensorzip.common.dtypes import DType
from tensorzip.common.grid import Shape
from tensorzip.common.lazy import Source

LAYOUTS = ("HW", "HWC", "CHW", "NHW", "NHWC", "NCHW")
_MAX_CHANNELS = 4
_MIN_SIDE = 8  # Below this, (out, in, 3, 3) convolution weights would pass for images.
_STRIP_ROWS = 64  # Prediction starts afresh in each chunk.
_MIN_IMAGE_BYTES = 256
# Small images share this much in a file. Alone, those of 28 by 28 take 9% more room and are saved 8 times as slowly.
_SHARED_BYTES = 16 << 10
_MAX_KERNEL_SIDE, _MAX_FILTERS = 32, 4096  # Of a convolution, such as the one that embeds a transformer's patches.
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
    for layout in ("HWC", "CHW", "NHWC", "NCHW", *(("HW", "NHW") if _is_pixel(dtype) else ())):
        if len(layout) == len(shape):
            size = dict(zip(layout, shape, strict=True))
            if size.get("C", 1) <= _MAX_CHANNELS and min(size["H"], size["W"]) >= _MIN_SIDE:
                return layout
    return None


def _is_pixel(dtype: DType) -> bool:
    return dtype.kind in "ub" and dtype.itemsize <= 2


def is_batch(dtype: DType, shape: Shape) -> bool:
    """Whether these are images, and enough to be worth keeping apart. A convolution's weights are not."""
    layout, is_number = detect(dtype, shape) or "", dtype.kind in "biuf" or dtypes.exponent_bits(dtype) > 0
    if not (layout.startswith("N") and is_number and shape[0] > 1):
        return False
    # Torch puts the filters first. JAX and Keras put a kernel's two sides first, where 3 by 3 looks like 3 images.
    are_filters = shape[layout.index("H")] <= _MAX_KERNEL_SIDE and shape[0] <= _MAX_FILTERS
    may_be_weights = not _is_pixel(dtype) and (are_filters or shape[0] <= _MAX_CHANNELS)
    return not may_be_weights and math.prod(shape) * dtype.itemsize > STRUCTURE_FACTOR * _SHARED_BYTES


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


def for_structure(array: Source, layout: str | None, usual: Shape, chunk_bytes: int, is_batch: bool) -> Shape | None:
    """Chunks that suit the values better than the usual ones, if any do.

    A table's are larger. Slices that are alike share theirs, and with `is_batch`, those that are not are kept apart.
    """
    is_plain = array.dtype.kind in "iuf"
    if len(array.shape) < 2 or 0 in array.shape or not (is_plain or is_batch) or array.dtype.itemsize > 8:
        return None
    # A small array or a palette never gets here, and need not wait for these steps to be imported.
    from tensorzip.codecs.prediction import slices
    from tensorzip.codecs.values import fields

    shape, elements = array.shape, STRUCTURE_FACTOR * chunk_bytes // array.dtype.itemsize
    may_have_fields = not is_batch and shape[-1] <= fields.MAX_FIELDS
    if may_have_fields and fields.may_be_table(dtypes.little_endian(array[tuple(map(slice, usual))]).squeeze()):
        return grid.fit(shape, elements)
    if len(shape) == 2:
        return None
    layout = layout or detect(array.dtype, shape)
    rows_axis = layout.index("H") if layout else len(shape) - 2
    is_stack = (layout is None or layout[0] == "N") and min(shape[rows_axis:][:2]) >= _MIN_SIDE
    may_widen = is_plain and usual[0] < min(shape[0], slices.LONG_SPAN // 2)
    if not is_stack or not (may_widen or is_batch):
        return None
    if (span := slices.span(array, rows_axis)) == 1 and is_batch:
        return (min(usual[0], max(1, _SHARED_BYTES * shape[0] // lazy.nbytes(array))), *usual[1:])
    if not may_widen or span <= 2 * usual[0]:
        return None
    wanted = {0: span, rows_axis: _STRIP_ROWS // 2}
    return grid.fit(shape, elements, wanted | ({layout.index("C"): _MAX_CHANNELS} if layout and "C" in layout else {}))

"""`to_png`."""

from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from tensorzip import arrays
from tensorzip.arrays.kinds import is_instance
from tensorzip.backend import threads as pool
from tensorzip.common import arguments, float_modes
from tensorzip.common.dtypes import Array
from tensorzip.errors import TensorzipError
from tensorzip.pictures.png import file as png_file
from tensorzip.pictures.png.stream import Raster
from tensorzip.tensor import layout as layouts

SMALLEST = 2
_MAX_CHANNELS = 4
_DEPTHS = {("b", 1): 1, ("u", 1): 8, ("u", 2): 16}  # by a dtype's kind and size


@float_modes.standard
def to_png(image: Any, quality: int = 1, *, layout: str | None = None, threads: int | None = None) -> bytes:
    """A standard PNG file with the image's exact samples, depth and channels.

    Args:
        image: A NumPy array or a torch tensor of uint8 or uint16, with one to four channels, or a bool mask. Or a
            Pillow image, whose palette, transparency, colour space, orientation and resolution are kept.
        quality: 0 is the fastest, and 2 the smallest. All are lossless.
        layout: "HW", "HWC" or "CHW". By default it is told from the shape.
        threads: At most this many; by default, every core. The bytes do not depend on it.

    Example:
        >>> import numpy as np, tensorzip as tz
        >>> tz.to_png(np.zeros((480, 640, 3), np.uint8))[1:4]
        b'PNG'
    """
    return encode(image, arguments.integer("quality", quality, 0, SMALLEST), layout, pool.check(threads))


def encode(
    image: Any, quality: int, layout: str | None, threads: int | None, looks: Mapping[str, Any] | None = None
) -> bytes:
    """`looks` is as `reading.appearance` describes it, and replaces a Pillow image's own."""
    is_pillow = is_instance(image, "PIL.Image", "Image")
    if not is_pillow and not looks:
        return png_file.encode(_raster(arrays.to_numpy(image, "image")[0], layout), [], quality, threads)

    from tensorzip.pictures.png import pillow
    from tensorzip.pictures.reading import appearance  # These import Pillow.

    if is_pillow:
        pillow.check_mode(image)
        if layouts.check_name(layout) == "CHW":
            raise ValueError("a Pillow image has its channels last; leave layout out")
    pixels = arrays.to_numpy(image, "image")[0]
    raster = _raster(pixels, "HWC"[: pixels.ndim] if is_pillow else layout)
    colours: list[tuple[bytes, bytes]] = []
    if is_pillow and image.mode == "P":
        raster, colours = pillow.paletted(image, pixels)
    elif is_pillow:
        colours = pillow.clear_colour(image, raster.depth)
    ancillary = pillow.appearance_chunks(appearance.of_image(image) if looks is None else looks, raster)
    return png_file.encode(raster, ancillary + colours, quality, threads)


def write(file: BinaryIO, image: Any, metadata: Mapping[str, Any], threads: int | None = None) -> None:
    """Write HW or HWC pixels, or a palette image, to look as they did where they came from and to be read again."""
    from tensorzip.pictures.reading import appearance
    from tensorzip.pictures.reading.decoded import check_size

    if mode := metadata.get("color_mode"):
        raise TensorzipError(f"PNG cannot hold {mode} pixels; write .npy or .tzip instead")
    is_array = isinstance(image, np.ndarray)
    check_size(*(image.shape[:2] if is_array else image.size))
    image, layout = (appearance.full_range(image, metadata), "HWC"[: image.ndim]) if is_array else (image, None)
    file.write(encode(image, SMALLEST, layout, threads, metadata))


def _raster(array: Array, layout: str | None) -> Raster:
    if (depth := _DEPTHS.get((array.dtype.kind, array.itemsize))) is None:
        is_float = "float" in array.dtype.name
        advice = "for values from 0 to 1, pass (image * 255).round()" if is_float else "if its values fit, pass it"
        raise TypeError(f"PNG holds uint8, uint16 or bool, but image is {array.dtype}; {advice} converted to uint8")
    if not array.size:
        raise ValueError(f"image is empty: it has shape {array.shape}")
    has_channels = array.ndim == 3 and min(array.shape[0], array.shape[2]) <= _MAX_CHANNELS
    if array.ndim != 2 and not has_channels:
        raise ValueError(
            f"image has shape {array.shape}; pass one picture, shaped (H, W), or (H, W, C) or (C, H, W) with 1 to 4 "
            "channels"
        )
    layout = layouts.tell(array.shape, "image") if layout is None else layouts.check(layout, array.shape)
    if layout == "NHW":
        raise ValueError("a PNG holds one picture, not a batch; pass them one at a time")
    pixels = array[..., None] if layout == "HW" else array.transpose(1, 2, 0) if layout == "CHW" else array
    if (channels := pixels.shape[2]) > _MAX_CHANNELS:
        raise ValueError(f"image has {channels} channels in layout {layout!r}; a PNG has from 1 to 4")
    if depth == 1 and channels > 1:
        raise ValueError(f"a bool image must have one channel, not {channels}; pass it as uint8, times 255")
    return Raster(pixels, depth)

"""What every image format is read into."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from tensorzip.common import limits
from tensorzip.common.dtypes import Array
from tensorzip.errors import TensorzipError


class Decoded(NamedTuple):
    pixels: Array
    appearance: dict[str, str]
    paletted: Image.Image | None = None  # the indices and the palette, if the pixels are a palette's colours
    axes: str = "YXS"  # in tifffile's letters; the last may be missing from the pixels
    extra_bands: int = 0  # at the end, and neither colour nor alpha

    @classmethod
    def from_palette(cls, image: Image.Image, appearance: dict[str, str]) -> "Decoded":
        paletted = image.copy()
        paletted.info = {key: value for key, value in image.info.items() if key == "transparency"}
        return cls(np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")), appearance, paletted)

    def with_clear(self, colour: int | tuple[int, ...]) -> "Decoded":
        """With an alpha channel, in which this colour is transparent."""
        opaque = (np.atleast_3d(self.pixels) != colour).any(axis=2)
        alpha = opaque * self.pixels.dtype.type(np.iinfo(self.pixels.dtype).max)
        return self._replace(pixels=np.dstack([self.pixels, alpha]))

    def as_one_picture(self) -> Array:
        """All the bands, as HWC."""
        if self.axes not in ("YXS", "SYX"):
            raise TensorzipError(f"this is a stack of shape {self.pixels.shape}, and not a single picture")
        return np.moveaxis(self.pixels, 0, -1) if self.axes == "SYX" else np.atleast_3d(self.pixels)


def check_size(width: int, height: int) -> None:
    if Image.MAX_IMAGE_PIXELS:  # Pillow refuses to open twice that many.
        limits.check(width * height, 2 * Image.MAX_IMAGE_PIXELS, "pixels in the image")


def too_many_frames(kind: str, frames: int | str) -> TensorzipError:
    return TensorzipError(f"this {kind} holds {frames} frames, and only single images are read")

"""An image, a batch or a list of images, as 8-bit HWC pixels that are made only when they are asked for."""

import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from PIL import Image

from tensorzip import arguments, arrays
from tensorzip import layout as layouts
from tensorzip.color import from_pillow, samples
from tensorzip.dtypes import Array
from tensorzip.grid import Shape

_MAX_CHANNELS = 4


class Origin(NamedTuple):
    """What a result must remember of its image."""

    layout: str  # "HW", "HWC" or "CHW"
    channels: int
    profile: bytes = b""


class Pictures(Sequence[Array]):
    """The images in an `image=` argument. Nothing converted is kept, so a long list takes no more memory."""

    def __init__(self, image: Any, layout: Any) -> None:
        if layout is not None:
            layout = arguments.choice("layout", layout.upper() if isinstance(layout, str) else layout, layouts.LAYOUTS)
        self.is_list, self.is_batch = isinstance(image, list | tuple | Iterator), False
        self._images: Any = list(image) if self.is_list else [image]
        if not self._images:
            raise ValueError("image is an empty list")
        if not self.is_list and not isinstance(image, Image.Image):
            array, layout = _array_and_layout(image, layout, "image")
            self.is_batch = layout.startswith("N")
            self._images, layout = array if self.is_batch else [array], layout.removeprefix("N")
        self._layout = layout
        # Pillow decodes a file on first use, which two threads must not do at once if it is listed twice.
        self._locks = {id(each): threading.Lock() for each in self._images if isinstance(each, Image.Image)}

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, number: Any) -> Any:
        return self.read(number)[0]

    def read(self, number: int) -> tuple[Array, Origin]:
        image, profile = self._images[number], b""
        name = f"image[{number}]" if self.is_list or self.is_batch else "image"
        if isinstance(image, Image.Image):
            with self._locks[id(image)]:
                array, profile = from_pillow.read(image, name)
            layout = "HWC"[: array.ndim]
        else:
            array, layout = _array_and_layout(image, self._layout, name)
        if layout.startswith("N"):
            raise ValueError(f"{name} is a batch ({layout}, of shape {array.shape}), but a list holds single images")
        pixels = array[..., None] if layout == "HW" else array.transpose(1, 2, 0) if layout == "CHW" else array
        return samples.interleave(samples.to_bytes(pixels, name)), Origin(layout, pixels.shape[2], profile)


def _array_and_layout(image: Any, layout: str | None, name: str) -> tuple[Array, str]:
    if isinstance(image, str | os.PathLike):
        raise TypeError(f"{name} must be an array or a Pillow image, not a path; pass PIL.Image.open(path)")
    array, _ = arrays.to_numpy(image, name)
    if not array.size:
        raise ValueError(f"{name} is empty: it has shape {array.shape}")
    layout = layouts.check(layout, array.shape) if layout else _tell_layout(array.shape, name)
    if "C" in layout and (channels := array.shape[layout.index("C")]) > _MAX_CHANNELS:
        raise ValueError(f"{name} has {channels} channels in layout {layout!r}; grey, RGB and RGBA have from 1 to 4")
    return array, layout


def _tell_layout(shape: Shape, name: str) -> str:
    """A wrong guess would cluster the wrong numbers, so there is no guessing."""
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

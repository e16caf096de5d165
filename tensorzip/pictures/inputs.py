"""An image, a batch or a list of images, as 8-bit HWC pixels that are made only when they are asked for."""

import math
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from PIL import Image

from tensorzip import arrays
from tensorzip.backend import threads as pool
from tensorzip.backend.gpu import Resident
from tensorzip.common.dtypes import Array
from tensorzip.pictures.reading.viewing import display, samples
from tensorzip.tensor import layout as layouts

_MAX_CHANNELS = 4


class Origin(NamedTuple):
    """What a result must remember of its image."""

    layout: str  # "HW", "HWC" or "CHW"
    channels: int
    appearance: Mapping[str, str]


class Stack(NamedTuple):
    """One image or a batch, unconverted and where it lies."""

    array: Array | Resident
    images: int
    height: int
    width: int
    origin: Origin

    @property
    def is_planar(self) -> bool:
        return self.origin.layout == "CHW"


class Pictures(Sequence[Array]):
    """The images in an `image=` argument. Nothing converted is kept, so a long list takes no more memory."""

    def __init__(self, image: Any, layout: Any) -> None:
        layout = layouts.check_name(layout)
        self.is_list, self.is_batch = isinstance(image, list | tuple | Iterator), False
        self._images: Any = list(image) if self.is_list else [image]
        if not self._images:
            raise ValueError("image is an empty list")
        # Results are NumPy arrays, or of the kind of the first image that is on a GPU.
        kinds = (arrays.where_it_is(each, "image")[1] for each in self._images if _is_on_gpu(each))
        self.kind = next(kinds, arrays.NUMPY).on_gpu_or_numpy()
        if not self.is_list and not isinstance(image, Image.Image):
            array, layout = _array_and_layout(image, layout, "image")
            self.is_batch = layout.startswith("N")
            self._images, layout = array if self.is_batch else [array], layout.removeprefix("N")
        self._layout = layout
        # Pillow decodes a file on first use, which two threads must not do at once if it is listed twice.
        listed = [] if self.is_batch else self._images
        self._locks = {id(each): threading.Lock() for each in listed if isinstance(each, Image.Image)}

    def __len__(self) -> int:
        return int(self._images.shape[0]) if self.is_batch else len(self._images)

    def __getitem__(self, number: Any) -> Any:
        return self.read(number)[0]

    def read(self, number: int) -> tuple[Array, Origin]:
        stack = self._stack(number)
        array, layout = arrays.on_host(stack.array), stack.origin.layout
        pixels = array[..., None] if layout == "HW" else array.transpose(1, 2, 0) if layout == "CHW" else array
        return samples.interleave(samples.to_bytes(pixels, self._name(number))), stack.origin

    def fetch(self) -> None:
        """Bring any images that are on a GPU to the host. Only the caller's thread knows which stream to wait for."""
        if self.is_batch:
            self._images = arrays.on_host(self._images)
        elif self.kind.place is not None:
            self._images = [_fetched(each) for each in self._images]

    def check(self) -> None:
        """Raise the error of the first image that cannot be read."""
        self.fetch()
        for number in range(len(self)):
            self.read(number)

    def count_pixels(self) -> int:
        """Roughly, without reading any image."""
        if self.is_batch:
            return len(self) * math.prod(sorted(self._images.shape[1:])[-2:])
        shapes = (each.size if isinstance(each, Image.Image) else getattr(each, "shape", ()) for each in self._images)
        return sum(math.prod(sorted(shape)[-2:]) for shape in shapes)

    def stacks(self, threads: int | None) -> list[Stack]:
        if self.is_batch:
            return [_as_stack(self._images, f"N{self._layout}")]
        stacks: list[Stack] = []
        pool.run(self._stack, range(len(self)), len(self), threads, stacks.append)
        return stacks

    def _name(self, number: int) -> str:
        return f"image[{number}]" if self.is_list or self.is_batch else "image"

    def _stack(self, number: int) -> Stack:
        image, name = self._images[number], self._name(number)
        if isinstance(image, Image.Image):
            with self._locks[id(image)]:
                pixels, looks = display.from_pillow(image, name)
            return _as_stack(pixels, "HWC"[: pixels.ndim], looks)
        array, layout = _array_and_layout(image, self._layout, name)
        if layout.startswith("N"):
            raise ValueError(f"{name} is a batch ({layout}, of shape {array.shape}), but a list holds single images")
        return _as_stack(array, layout)


def _is_on_gpu(image: Any) -> bool:
    return bool(getattr(image, "is_cuda", False) or Resident.of(image))


def _fetched(image: Any) -> Any:
    if isinstance(image, Resident):
        return image.download()
    return arrays.to_numpy(image)[0] if _is_on_gpu(image) else image


def _as_stack(array: Array | Resident, layout: str, looks: Mapping[str, str] | None = None) -> Stack:
    size = dict(zip(layout, array.shape, strict=True))
    origin = Origin(layout.removeprefix("N"), size.get("C", 1), looks or {})
    return Stack(array, size.get("N", 1), size["H"], size["W"], origin)


def _array_and_layout(image: Any, layout: str | None, name: str) -> tuple[Array | Resident, str]:
    if isinstance(image, str | os.PathLike):
        raise TypeError(f"{name} must be an array or a Pillow image, not a path; pass PIL.Image.open(path)")
    array = image if isinstance(image, Resident) else arrays.where_it_is(image, name)[0]
    if not array.size:
        raise ValueError(f"{name} is empty: it has shape {array.shape}")
    layout = layouts.check(layout, array.shape) if layout else layouts.tell(array.shape, name)
    if "C" in layout and (channels := array.shape[layout.index("C")]) > _MAX_CHANNELS:
        raise ValueError(f"{name} has {channels} channels in layout {layout!r}; grey, RGB and RGBA have from 1 to 4")
    return array, layout

"""What `quantize` and `remap` return."""

import math
import operator
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tensorzip import arrays
from tensorzip.common import arguments, float_modes
from tensorzip.common.dtypes import Array
from tensorzip.io.atomic import atomic_write
from tensorzip.pictures.inputs import Origin
from tensorzip.pictures.palettes import colors, painting
from tensorzip.pictures.palettes.saving import gif, png
from tensorzip.pictures.palettes.saving.frames import Frame, Timing

_ENCODERS = {"png": png.encode, "gif": gif.encode}


class Quantized:
    """Images as indices into a palette: `palette[indices]` is the picture, with its channels last.

    Attributes:
        indices: uint8, of shape (H, W), or (N, H, W) for a batch. For a list of images, a list.
        palette: uint8, of shape (colours, channels). With a palette for each image, it is a list for a list, and
            (N, colours, channels) for a batch, where a short palette repeats its last entry. The channels are the
            input's, and more only if an entry needs them, as a red does that is pinned for a grey image.

    For images on a GPU, both are arrays of the same kind there, and so is the result of `to_array`.

    The result for a batch or a list has `len()`, `[i]` and iteration, which give one image at a time.
    """

    def __init__(self, indices: Any, palette: Any, origins: Sequence[Origin], backend: str = "auto") -> None:
        self.indices, self.palette, self._origins, self._backend = indices, palette, origins, backend

    def to_array(self) -> Any:
        """The pixels as uint8, in the layout of the input. For a list of images, a list."""
        if isinstance(self.indices, list):
            return [image.to_array() for image in self]
        return painting.paint(self.indices, self.palette, self._origins[0], self._backend)

    @float_modes.standard
    def to_pil(self) -> Any:
        """A Pillow image of mode P, with its transparency and appearance. For a batch or a list, a list."""
        images = [frame.to_pil() for frame in self._frames()]
        return images[0] if self._is_single else images

    @float_modes.standard
    def save(
        self,
        file: str | os.PathLike[str] | BinaryIO,
        *,
        format: str | None = None,
        duration: float | Sequence[float] = 100,
        plays: int = 0,
    ) -> None:
        """Write a palette PNG or a GIF. Several images make an animation, as large as the largest.

        A GIF has no partial transparency, so alpha under 128 becomes clear and the rest opaque. An animated PNG has
        only one palette, which all the frames' colours must fit in.

        Args:
            file: A path, which is replaced only once the new file is whole, or a binary file.
            format: "png" or "gif". By default it is told from the file's name.
            duration: The milliseconds for which each frame is shown, or a list with those of each frame. A GIF counts
                them in tens, so each frame ends within 5 of when it should.
            plays: How many times an animation plays in all, or 0 for ever.
        """
        is_path = isinstance(file, str | os.PathLike)
        if not is_path and not hasattr(file, "write"):
            raise TypeError(f"file must be a path or a binary file, not {type(file).__name__}")
        encode = _ENCODERS[_format(format, file if is_path else getattr(file, "name", None))]
        frames = self._frames()
        data = encode(
            frames, Timing(_durations(duration, len(frames)), arguments.integer("plays", plays, 0, 2**31 - 1))
        )
        if isinstance(file, str | os.PathLike):
            with atomic_write(file) as opened:
                opened.write(data)
        else:
            file.write(data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("the pixels of a Quantized are made on request, so there is no view of them")
        pixels = self._on_host().to_array()
        if isinstance(pixels, list) and len({each.shape for each in pixels}) > 1:
            raise ValueError("these images differ in size or in channels; take them one at a time, with [i] or a loop")
        return np.asarray(pixels, dtype)

    def __len__(self) -> int:
        if self._is_single:
            raise TypeError("this is a single image, not a batch; its pixels are in .to_array()")
        return len(self.indices)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, number: int) -> "Quantized":
        count = len(self)
        if not -count <= (number := operator.index(number)) < count:
            raise IndexError(f"there is no image {number} among {count}")
        palette = self.palette if self._has_one_palette else self.palette[number]
        return Quantized(self.indices[number], palette, [self._origins[number]], self._backend)

    def __iter__(self) -> Iterator["Quantized"]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        what = "{1}x{0} pixels".format(*self.indices.shape) if self._is_single else f"{len(self)} images"
        colours = f"{len(self.palette)} colours" if self._has_one_palette else "a palette each"
        return f"<Quantized: {what}, {colours}>"

    @property
    def _is_single(self) -> bool:
        return not isinstance(self.indices, list) and self.indices.ndim == 2

    @property
    def _has_one_palette(self) -> bool:
        return not isinstance(self.palette, list) and self.palette.ndim == 2

    def _on_host(self) -> "Quantized":
        return Quantized(_to_numpy(self.indices), _to_numpy(self.palette), self._origins)

    def _frames(self) -> list[Frame]:
        images = [self._on_host()] if self._is_single else self._on_host()
        return [
            Frame(each.indices, colors.to_rgba(each.palette), origin.appearance)
            for each, origin in zip(images, self._origins, strict=False)
        ]


def _to_numpy(value: Any) -> Any:
    return list(map(_to_numpy, value)) if isinstance(value, list) else arrays.to_numpy(value)[0]


def _durations(duration: Any, frames: int) -> list[float]:
    def checked(value: Any, least: int, most: int) -> float:
        is_fraction = isinstance(value, float | np.floating) and math.isfinite(value)
        arguments.integer("duration", round(value) if is_fraction else value, least, most)
        return max(float(value), 0)

    if not np.ndim(duration):
        ends = np.rint(np.arange(frames + 1) * max(checked(duration, 1, 65_535), 1))
        return list(np.diff(ends).tolist())
    if len(duration) != frames:
        raise ValueError(f"duration must have one value for each of the {frames} frames, not {len(duration)}")
    return [checked(value, 0, 65_535_000) for value in duration]  # Whatever an animated PNG may say.


def _format(format: Any, name: Any) -> str:
    if format is not None:
        return arguments.choice("format", format.lower() if isinstance(format, str) else format, _ENCODERS)
    suffix = Path(name).suffix.lower() if isinstance(name, str | os.PathLike) else ""
    if suffix not in (".png", ".apng", ".gif"):
        raise ValueError("the file's name does not end in .png or .gif; pass format='png' or format='gif'")
    return suffix[-3:]

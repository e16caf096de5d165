"""Paletted images on their way into a file, and what the frames of an animation must have in common."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from PIL import Image

from tensorzip.common.dtypes import Array
from tensorzip.pictures.palettes.colors import MAX_COLORS
from tensorzip.pictures.reading import appearance, facts
from tensorzip.pictures.reading.viewing import colour_spaces, profiles

Box = tuple[slice, slice]  # Rows and columns.


class Timing(NamedTuple):
    durations: Sequence[float]  # Milliseconds, for each frame.
    plays: int = 0  # How often in all, or 0 for ever.


class Frame(NamedTuple):
    indices: Array
    rgba: Array
    looks: Mapping[str, str] = MappingProxyType({})

    def in_srgb(self) -> "Frame":
        if (space := colour_spaces.stated(self.looks)) is None:
            rgba = profiles.palette_to_srgb(self.rgba, appearance.profile(self.looks))
        elif space == colour_spaces.SRGB:
            rgba = self.rgba
        else:
            rgba = np.column_stack([space.to_srgb(self.rgba[:, :3]), self.rgba[:, 3]])
        return Frame(self.indices, rgba, appearance.without(self.looks, facts.COLOURS))

    def colours(self) -> Array:
        """Each pixel's RGBA, as one uint32."""
        return self.rgba.view(np.uint32).ravel().take(self.indices)

    def with_clear_entry(self) -> "Frame":
        """With a clear entry at the end, if there was none and there is room."""
        if len(self.rgba) == MAX_COLORS or not self.rgba[:, 3].all():
            return self
        return self._replace(rgba=np.pad(self.rgba, ((0, 1), (0, 0))))

    def to_pil(self) -> Image.Image:
        if profiles.mode_of(appearance.profile(self.looks)) == "L":  # A palette may only have an RGB profile.
            return self.in_srgb().to_pil()
        image = Image.frombytes("P", self.indices.shape[::-1], np.ascontiguousarray(self.indices).data)
        image.putpalette(self.rgba[:, :3].tobytes())
        alpha = self.rgba[:, 3]
        see_through = np.flatnonzero(alpha < 255)
        if len(see_through) == 1 and not alpha.all():  # The only form that all of Pillow's writers take.
            image.info["transparency"] = int(see_through[0])
        elif len(see_through):
            image.info["transparency"] = alpha[: see_through[-1] + 1].tobytes()
        image.info.update(appearance.to_info(self.looks).items())
        return image


def bounds(mask: Array) -> Box:
    """The smallest box around what is set. No format has an empty frame, so that is at least one pixel."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if len(rows) else np.s_[0:1, 0:1]


def on_one_palette(frames: list[Frame]) -> list[Frame] | None:
    """The same pictures with one palette, if their colours fit. Unused entries are dropped only to make room."""
    if all(np.array_equal(frame.rgba, frames[0].rgba) for frame in frames):
        return frames
    colours = [frame.rgba.view(np.uint32).ravel() for frame in frames]
    table = np.unique(np.concatenate(colours))
    if len(table) >= MAX_COLORS:
        table = np.unique(np.concatenate([each[_used(frame)] for each, frame in zip(colours, frames, strict=True)]))
    if len(table) > MAX_COLORS:
        return None
    rgba = table.view(np.uint8).reshape(-1, 4)
    moves = [np.searchsorted(table, each).astype(np.uint8) for each in colours]
    return [frame._replace(indices=move[frame.indices], rgba=rgba) for move, frame in zip(moves, frames, strict=True)]


def _used(frame: Frame) -> Array:
    return np.flatnonzero(Image.fromarray(frame.indices).histogram())


def on_one_canvas(frames: list[Frame]) -> list[Frame]:
    """The frames at one size. A margin is clear, or the darkest colour where the palette has no room for that."""
    shapes = {frame.indices.shape for frame in frames}
    if len(shapes) == 1:
        return frames
    height, width = map(max, zip(*shapes, strict=True))
    return [_enlarged(frame.with_clear_entry(), height, width) for frame in frames]


def _enlarged(frame: Frame, height: int, width: int) -> Frame:
    ground = np.lexsort((frame.rgba[:, :3].sum(axis=1), frame.rgba[:, 3]))[0]
    indices = np.full((height, width), ground, np.uint8)
    indices[: frame.indices.shape[0], : frame.indices.shape[1]] = frame.indices
    return frame._replace(indices=indices)

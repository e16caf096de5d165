"""GIF files. Pillow does the LZW, but not the container: it would merge equal frames and add colour tables."""

import struct

import numpy as np
from PIL import GifImagePlugin

from tensorzip.color import palettes
from tensorzip.color.frames import Frame, on_one_canvas, on_one_palette

_MAX_SIDE = 65535
_LOOP_FOR_EVER = b"!\xff\x0bNETSCAPE2.0\x03\x01\0\0\0"
_HAS_TABLE_OF_8_BIT_COLOURS = 0xF0
_LEAVE_IN_PLACE, _ERASE = 1, 2  # What becomes of a frame when its time is up.


def encode(frames: list[Frame], duration: int) -> bytes:
    if (side := max(max(frame.indices.shape) for frame in frames)) > _MAX_SIDE:
        raise ValueError(f"a GIF is at most {_MAX_SIDE} pixels on a side, not {side}; save a PNG instead")
    frames = [_clear_or_opaque(frame.in_srgb()) for frame in frames]
    frames = on_one_canvas(on_one_palette(frames) or frames)
    has_clear = any(_clear_entry(frame) is not None for frame in frames)
    if has_clear:  # Some viewers erase a frame to a solid colour unless it has a clear entry itself.
        frames = [frame.with_clear_entry() for frame in frames]
    frames = [frame._replace(rgba=palettes.pad(frame.rgba, 1 << _table_bits(frame))) for frame in frames]

    first = frames[0]
    height, width = first.indices.shape
    flags = _HAS_TABLE_OF_8_BIT_COLOURS | (_table_bits(first) - 1)
    pieces = [b"GIF89a", struct.pack("<HHBBx", width, height, flags, _clear_entry(first) or 0)]
    pieces.append(first.rgba[:, :3].tobytes())
    timing = {}
    if len(frames) > 1:
        pieces.append(_LOOP_FOR_EVER)
        timing = {"duration": max(10, round(duration, -1)), "disposal": _ERASE if has_clear else _LEAVE_IN_PLACE}
    for frame in frames:
        options = {
            "transparency": _clear_entry(frame),
            "include_color_table": not np.array_equal(frame.rgba, first.rgba),
        }
        pieces += GifImagePlugin.getdata(frame.to_pil(), (0, 0), **options, **timing)
    return b"".join([*pieces, b";"])


def _clear_or_opaque(frame: Frame) -> Frame:
    """A GIF has no partial alpha, and only one clear entry."""
    is_clear = frame.rgba[:, 3] < 128
    rgba = frame.rgba.copy()
    rgba[:, 3] = 255
    rgba[is_clear] = 0
    if is_clear.sum() < 2:
        return Frame(frame.indices, rgba)
    move = np.where(is_clear, is_clear.argmax(), np.arange(len(rgba))).astype(np.uint8)
    return Frame(move[frame.indices], rgba)


def _clear_entry(frame: Frame) -> int | None:
    alpha = frame.rgba[:, 3]
    return None if alpha.all() else int(alpha.argmin())


def _table_bits(frame: Frame) -> int:
    """A table's length is a power of two, and Pillow leaves out a frame's own table if that is under four."""
    return max(2, (len(frame.rgba) - 1).bit_length())

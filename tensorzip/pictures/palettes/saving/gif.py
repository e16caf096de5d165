"""GIF files. Pillow does the LZW, but not the container: it would merge equal frames and add colour tables."""

import struct
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from tensorzip.common.dtypes import Array
from tensorzip.pictures.palettes import colors
from tensorzip.pictures.palettes.saving.frames import Box, Frame, Timing, bounds, on_one_canvas, on_one_palette

_MAX_FIELD = 65535  # Sides, delays and repeats each have 16 bits.
_TICK = 10  # Milliseconds.
_HAS_TABLE = 0x80
_8_BIT_COLOURS = 0x70
_LEAVE_IN_PLACE, _ERASE = 1, 2  # What becomes of a frame's rectangle when its time is up.


def encode(frames: list[Frame], timing: Timing) -> bytes:
    if (side := max(max(frame.indices.shape) for frame in frames)) > _MAX_FIELD:
        raise ValueError(f"a GIF is at most {_MAX_FIELD} pixels on a side, not {side}; save a PNG instead")
    frames = [_clear_or_opaque(frame.in_srgb()) for frame in frames]
    frames = on_one_canvas(on_one_palette(frames) or frames)
    has_clear = any(_clear_entry(frame) is not None for frame in frames)
    if has_clear:  # Some viewers erase a frame to a solid colour unless it has a clear entry itself.
        frames = [frame.with_clear_entry() for frame in frames]
    spare = len(frames) > 1 and not has_clear  # An entry for the pixels that do not change.
    frames = [each._replace(rgba=colors.pad(each.rgba, 1 << _table_bits(len(each.rgba) + spare))) for each in frames]
    if len(frames) > 1:
        frames = list(map(_unlike_a_grey_ramp, frames))

    first = frames[0]
    height, width = first.indices.shape
    flags, table = _table(first)
    pieces = [b"GIF89a", struct.pack("<HHBBx", width, height, flags | _8_BIT_COLOURS, _clear_entry(first) or 0), table]
    if len(frames) == 1:
        pieces += [_control(0, 0, _clear_entry(first)) * has_clear, _descriptor(0, 0, first.indices, 0)]
        pieces.append(_lzw(first.indices))
    else:
        if timing.plays != 1:  # The count is of repeats, and a GIF without one plays once.
            repeats = min(max(timing.plays - 1, 0), _MAX_FIELD)
            pieces.append(b"!\xff\x0bNETSCAPE2.0" + struct.pack("<BBHx", 3, 1, repeats))
        pieces += _changes(frames, list(_delays(timing.durations)))
    return b"".join([*pieces, b";"])


def _delays(durations: Sequence[float]) -> Iterator[int]:
    """In ticks. It is the time at which each frame ends that is rounded, so the errors do not add up."""
    wanted, given = 0.0, 0
    for duration in durations:
        wanted += duration
        delay = max(round(wanted / _TICK) - given, 1) if duration else 0
        if delay > _MAX_FIELD:
            raise ValueError(f"a GIF shows a frame for at most 655 seconds, not {duration / 1000:g}; save a PNG")
        given += delay
        yield delay


def _changes(frames: list[Frame], delays: list[int]) -> Iterator[bytes]:
    """Each frame as the rectangle in which it differs from what the frames before it have left on the canvas.

    Drawing cannot make a pixel clear. So where the next frame needs that, the rectangle is widened and then erased.
    """
    wanted = frames[0].colours()
    canvas = np.zeros_like(wanted)
    for number, (frame, delay) in enumerate(zip(frames, delays, strict=True)):
        following = frames[(number + 1) % len(frames)].colours()  # Not every viewer wipes the canvas to play again.
        changed, vanishing = wanted != canvas, (following == 0) & (wanted != 0)
        box = bounds(changed | vanishing if number else np.ones_like(changed))
        is_erased = bool(vanishing.any())
        clear, data = _smallest(frame, box, changed[box])
        flags, table = (0, b"") if np.array_equal(frame.rgba, frames[0].rgba) else _table(frame)
        yield _control(_ERASE if is_erased else _LEAVE_IN_PLACE, delay, clear)
        yield _descriptor(box[1].start, box[0].start, frame.indices[box], flags) + table + data
        canvas, wanted = wanted, following
        if is_erased:
            canvas[box] = 0


def _smallest(frame: Frame, box: Box, changed: Array) -> tuple[int | None, bytes]:
    """The clear entry and the LZW data, with the unchanged pixels left clear if that is smaller.

    Each frame names its own clear entry, so even a full palette has one: any that no changed pixel uses.
    """
    indices, clear = frame.indices[box], _clear_entry(frame)
    plain = clear, _lzw(indices)
    if changed.all():
        return plain
    if clear is None:
        uses = np.bincount(indices[changed], minlength=len(frame.rgba))
        if uses.all():
            return plain
        clear = int(uses.argmin())
    holed = clear, _lzw(np.where(changed, indices, np.uint8(clear)))
    return min(plain, holed, key=lambda way: len(way[1]))


def _lzw(indices: Array) -> bytes:
    bits = max(2, int(indices.max()).bit_length())
    return bytes([bits]) + Image.fromarray(indices).tobytes("gif", "L", bits) + b"\0"


def _control(disposal: int, delay: int, clear: int | None) -> bytes:
    return b"!\xf9\x04" + struct.pack("<BHBx", (disposal << 2) | (clear is not None), delay, clear or 0)


def _descriptor(left: int, top: int, indices: Array, flags: int) -> bytes:
    return b"," + struct.pack("<HHHHB", left, top, *indices.shape[::-1], flags)


def _table(frame: Frame) -> tuple[int, bytes]:
    """The flags that announce it, and its bytes."""
    return _HAS_TABLE | (_table_bits(len(frame.rgba)) - 1), frame.rgba[:, :3].tobytes()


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


def _unlike_a_grey_ramp(frame: Frame) -> Frame:
    """Pillow takes a table of the greys in order for no table, and then composes the frames wrongly."""
    if (frame.rgba[:, :3] != np.arange(len(frame.rgba))[:, None]).any():
        return frame
    return Frame(len(frame.rgba) - 1 - frame.indices, frame.rgba[::-1].copy())


def _clear_entry(frame: Frame) -> int | None:
    alpha = frame.rgba[:, 3]
    return None if alpha.all() else int(alpha.argmin())


def _table_bits(entries: int) -> int:
    """A table's length is a power of two."""
    return min(max(2, (entries - 1).bit_length()), 8)

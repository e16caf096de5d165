"""Paletted PNG files. An animation is put together from the stills of its frames."""

import itertools
import math
import struct
from fractions import Fraction

import numpy as np

from tensorzip.pictures.palettes.saving.frames import Frame, Timing, bounds, on_one_canvas, on_one_palette
from tensorzip.pictures.png import encoding
from tensorzip.pictures.reading import appearance, facts
from tensorzip.pictures.reading.decoded import check_size
from tensorzip.pictures.reading.png_chunks import Chunk, join, split


def encode(frames: list[Frame], timing: Timing) -> bytes:
    if len(frames) == 1:
        return _still(frames[0])
    spaces = [appearance.only(frame.looks, facts.COLOURS) for frame in frames]
    if any(space != spaces[0] for space in spaces):  # A file has only one.
        frames = [frame.in_srgb() for frame in frames]
    shared = on_one_palette(frames)
    if shared is None:
        raise ValueError(
            "an animated PNG has one palette, and these frames have more than 256 colours between them; "
            "use shared_palette=True, on images with one ICC profile, or save a GIF"
        )
    return _animation(on_one_canvas(shared), timing)


def _still(frame: Frame) -> bytes:
    check_size(*frame.indices.shape)
    return encoding.encode(frame.to_pil(), encoding.SMALLEST, None, None)


def _animation(frames: list[Frame], timing: Timing) -> bytes:
    serials = (struct.pack(">I", serial) for serial in itertools.count())
    chunks: list[Chunk] = []
    for number, frame in enumerate(frames):
        # A frame is the rectangle that changed, and replaces what was there instead of being blended with it.
        box = bounds(frame.indices != frames[number - 1].indices) if number else np.s_[0:, 0:]
        part, delay = frame._replace(indices=frame.indices[box]), _seconds(timing.durations[number])
        control = struct.pack(">IIIIHHBB", *part.indices.shape[::-1], box[1].start, box[0].start, *delay, 0, 0)
        still = split(_still(part))
        if number == 0:
            chunks += [(kind, data) for kind, data in still if kind not in (b"IDAT", b"IEND")]
            chunks.append((b"acTL", struct.pack(">II", len(frames), timing.plays)))
        chunks.append((b"fcTL", next(serials) + control))
        chunks += [
            (b"fdAT", next(serials) + data) if number else (kind, data) for kind, data in still if kind == b"IDAT"
        ]
    return join([*chunks, (b"IEND", b"")])


def _seconds(milliseconds: float) -> tuple[int, int]:
    """As a numerator and a denominator, of 16 bits each."""
    seconds = Fraction(milliseconds) / 1000
    return seconds.limit_denominator(max(65535 // max(math.ceil(seconds), 1), 1)).as_integer_ratio()

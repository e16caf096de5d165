"""Paletted PNG files. Pillow encodes each frame, but not the animation: it would merge equal frames."""

import itertools
import struct

from tensorzip.color.frames import Frame, on_one_canvas, on_one_palette
from tensorzip.images import png
from tensorzip.images.calibration import Calibration
from tensorzip.images.png import join, split


def encode(frames: list[Frame], duration: int) -> bytes:
    if len(frames) == 1:
        return _still(frames[0])
    if len({(frame.profile, frame.calibration) for frame in frames}) > 1:  # A file has only one.
        frames = [frame.in_srgb() for frame in frames]
    shared = on_one_palette(frames)
    if shared is None:
        raise ValueError(
            "an animated PNG has one palette, and these frames have more than 256 colours between them; "
            "use shared_palette=True, on images with one ICC profile, or save a GIF"
        )
    return _animation(on_one_canvas(shared), duration)


def _still(frame: Frame) -> bytes:
    image = frame.to_pil()
    profile, calibration = image.info.get("icc_profile", b""), Calibration.from_info(image.info)
    return png.with_appearance(png.encode_paletted(image), profile, 1, calibration)


def _animation(frames: list[Frame], duration: int) -> bytes:
    height, width = frames[0].indices.shape
    # Each frame covers the canvas, and replaces what was there instead of being blended with it.
    control = struct.pack(">IIIIHHBB", width, height, 0, 0, duration, 1000, 0, 0)
    serials = (struct.pack(">I", serial) for serial in itertools.count())
    chunks: list[tuple[bytes, bytes]] = []
    for number, frame in enumerate(frames):
        still = split(_still(frame))
        if number == 0:
            chunks += [(kind, data) for kind, data in still if kind not in (b"IDAT", b"IEND")]
            chunks.append((b"acTL", struct.pack(">II", len(frames), 0)))
        chunks.append((b"fcTL", next(serials) + control))
        chunks += [
            (b"fdAT", next(serials) + data) if number else (kind, data) for kind, data in still if kind == b"IDAT"
        ]
    return join([*chunks, (b"IEND", b"")])

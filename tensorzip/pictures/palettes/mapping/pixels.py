"""Pixel packing and sampling, of no special source: one to four channels, as RGBA in 32 bits with red lowest."""

import numpy as np

from tensorzip.codecs.words import GOLDEN
from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import Pointer, cast, shift_right

OPAQUE = 0xFF00_0000


@inline
def read(image: Pointer, i: int, channels: int) -> int:
    at = image + i * channels
    if channels == 3:
        return cast(at, np.uint16)[0] | (at[2] << 16) | OPAQUE
    if channels == 4:
        return cast(at, np.uint32)[0]
    return (at[0] * 0x01_0101) | (at[1] << 24 if channels == 2 else OPAQUE)


@kernel(image="u8", out="u32")
def sample(image: Pointer, channels: int, step: int, out: Pointer) -> None:
    """One pixel from each run of `step`, at a place that varies so that no pattern is missed."""
    for i in range(len(out)):
        out[i] = read(image, i * step + ((shift_right(i * i * GOLDEN, 32) * step) >> 32), channels)

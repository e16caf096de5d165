"""A cheap test of whether data repeats itself, which is when an LZ codec is worth a try."""

import math

import numpy as np

from tensorzip.kernels.support.bits import shift_right
from tensorzip.kernels.support.jit import kernel
from tensorzip.kernels.support.pointer import Pointer, cast, fill, stack

_WINDOW = 16
_SLOTS = 4096
_GOLDEN = -0x61C8_8646_80B5_83EB


@kernel
def count(data: Pointer, width: int) -> int:
    """How many of a sample of 16-byte windows, which start on word boundaries, equal an earlier one.

    By the birthday effect, 4 * sqrt(n) windows find about eight pairs if everything occurs twice, at any distance.
    """
    places = (len(data) - _WINDOW) // width + 1
    if places <= 0:
        return 0
    step = max(1, int(math.sqrt(places)) // 4)
    seen = stack(_SLOTS, np.uint32)
    fill(seen, 0)
    repeats, random = 0, 1
    for sample in range(places // step):
        random = random * _GOLDEN + 1  # Evenly spaced windows would miss most periods.
        window = cast(data + (sample * step + (shift_right(random, 32) * step >> 32)) * width, np.int64)
        mixed = (window[0] ^ shift_right(window[0], 29)) * _GOLDEN + window[1]
        mixed = (mixed ^ shift_right(mixed, 32)) * _GOLDEN
        slot, fingerprint = shift_right(mixed, 52), (mixed >> 20) & 0xFFFF_FFFF | 1
        repeats += seen[slot] == fingerprint
        seen[slot] = fingerprint
    return repeats

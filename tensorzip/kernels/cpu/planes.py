"""Byte-plane coding, like Blosc's shuffle and ZipNN's byte grouping (Hershcovitch and others, 2024).

The planes codec cuts words into byte planes, and gives each plane to the entropy coder.
"""

import numpy as np

from tensorzip.kernels.cpu import entropy, transpose
from tensorzip.kernels.language import Pointer, cast, copy, count_ones, fill, inline, kernel, stack

MAX_HEADER_BYTES = 11
MODES_AT = 3


@kernel
def encode(data: Pointer, width: int, bias: int, rotation: int, quality: int, out: Pointer, work: Pointer) -> int:
    """Encode words of `width` bytes and return the size.

    `out` needs MAX_HEADER_BYTES more than `data`, and `work` a byte for each word and entropy.WORK_BYTES.
    """
    count = len(data) // width
    out[0], out[1], out[2] = width, bias, rotation
    # Planes are split straight into the result. The low ones mostly stay as they are, and then never move.
    planes = out + (MODES_AT + width)
    transpose.split(data, width, bias, rotation, planes)
    written = 0
    for index in range(width):
        plane = planes[index * count : (index + 1) * count]
        out[MODES_AT + index], size = entropy.encode(plane, quality, width, work)
        if out[MODES_AT + index] != entropy.RAW:
            copy(work, planes + written, size)
        elif written != index * count:
            copy(plane, planes + written, size)
        written += size
    return MODES_AT + width + written


@inline
def has_sound_header(source: Pointer, nbytes: int) -> bool:
    if len(source) <= MODES_AT:
        return False
    width, bias, rotation = source[0], source[1], source[2]
    if count_ones(width) != 1 or width > 8 or nbytes % width or MODES_AT + width > len(source):
        return False
    return rotation <= 7 if width > 1 else bias == rotation == 0


@kernel
def decode(source: Pointer, out: Pointer, work: Pointer) -> bool:
    """Fill `out`, or return False if the source is malformed. `work` needs len(out) bytes."""
    if not has_sound_header(source, len(out)):
        return False
    width, bias, rotation = source[0], source[1], source[2]
    read = MODES_AT + width
    if width == 1:
        return read + entropy.decode(source[MODES_AT], source + read, out) == len(source)

    if bias == 0 and _is_all_zero(source[MODES_AT : MODES_AT + width], source + read):
        fill(out, 0)
        return True
    count, offsets = len(out) // width, stack(8, np.int64)
    for index in range(width):
        mode = source[MODES_AT + index]
        if mode == entropy.RAW:  # It is read where it lies.
            offsets[index], size = read, count
        else:
            plane = work[index * count : (index + 1) * count]
            offsets[index], size = -1, entropy.decode(mode, source + read, plane)
        read += size
        if size < 0 or read > len(source):
            return False
    transpose.merge(source, work, offsets, width, bias, rotation, out)
    return read == len(source)


@inline
def _is_all_zero(modes: Pointer, runs: Pointer) -> bool:
    """As the errors of an exact model are."""
    if len(runs) != 2 * len(modes):
        return False
    differences = 0
    for index in range(len(modes)):
        differences |= (modes[index] ^ entropy.BITMAPS) | cast(runs, np.uint16)[index]
    return differences == 0

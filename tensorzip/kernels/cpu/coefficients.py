"""Context modelling of wavelet coefficients, in the manner of ECECOW (Wu, 1997). The contexts are our own.

Signed integers, in planes, go through the adaptive binary coder. The context is how large the neighbours are.
"""

import numpy as np

from tensorzip.kernels.cpu import binary_coder
from tensorzip.kernels.cpu.binary_coder import STATE_SIZE, Coder
from tensorzip.kernels.language import Pointer, bit_length, inline, kernel, stack

_LEVELS, _NEAR_LEVELS = 40, 3
_PER_CONTEXT = 64  # Whether it is 0; its length in unary; and for each length, the bit after the first.
_SIGNS = _LEVELS * _NEAR_LEVELS * _PER_CONTEXT
_PROBABILITIES = _SIGNS + 27
_MAX_LENGTH = 30
LARGEST = 1 << _MAX_LENGTH
_MOST_BYTES = 4 * (_MAX_LENGTH + 4)  # Of one value: each decision may flush the whole range.


def stream_size(count: int) -> int:
    return 4 * count + 2 * _MOST_BYTES


@kernel
def code(
    values: Pointer, height: int, width: int, has_parents: bool, stream: Pointer, plain: Pointer, is_reading: bool
) -> tuple[int, int]:
    """Write the values into streams of zeros and return their sizes, or zeros if they are full; or read the values."""
    coder = (stack(STATE_SIZE, np.int64), stream, plain, stack(_PROBABILITIES, np.int32))
    binary_coder.start(coder, is_reading)
    area = height * width
    for first in range(0, len(values), area):
        plane = values[first : first + area]
        before = values[max(first - area, 0) : first]
        for y in range(height):
            for x in range(width):
                if not is_reading and binary_coder.offset(coder) + _MOST_BYTES > len(stream):
                    return 0, 0
                west, north, behind = _at(plane, width, y, x - 1), _at(plane, width, y - 1, x), _at(before, width, y, x)
                near = abs(west) + abs(north)
                far = 2 * (abs(_at(plane, width, y - 1, x - 1)) + abs(_at(plane, width, y - 1, x + 1)))
                far += 2 * (abs(_at(plane, width, y, x - 2)) + abs(_at(plane, width, y - 2, x)))
                far += abs(_at(plane, width, y - 1, x - 2)) + abs(_at(plane, width, y - 1, x + 2))
                far += abs(_at(plane, width, y - 2, x - 1)) + abs(_at(plane, width, y - 2, x + 1))
                other = 3 * abs(behind) + abs(_at(before, width, y, x + 1)) + abs(_at(before, width, y + 1, x))
                other += abs(_at(before, width, y, x - 1)) + abs(_at(before, width, y - 1, x))
                if has_parents and x + y:
                    other += min(abs(_at(plane, width, y >> 1, x >> 1)), 2 + near)
                own = 4 * near + far
                total = min(own + other, 1 << 19)
                balance = (other > 0) + (other > own) if total < 24 else (4 * other > own) + (other > own)
                context = (_NEAR_LEVELS * bit_length(total * total) + balance) * _PER_CONTEXT
                signs = _SIGNS + 9 * _sign(west) + 3 * _sign(north) + _sign(behind)
                plane[y * width + x] = _number(coder, context, signs, 0 if is_reading else plane[y * width + x])
    return (0, 0) if is_reading else binary_coder.finish(coder)


@inline
def _at(plane: Pointer, width: int, y: int, x: int) -> int:
    return plane[y * width + x] if 0 <= x < width and 0 <= y * width < len(plane) else 0


@inline
def _sign(value: int) -> int:
    return (value > 0) + 2 * (value < 0)


@inline
def _number(coder: Coder, context: int, signs: int, value: int) -> int:
    size = abs(value)
    if not binary_coder.bit(coder, context, size != 0):
        return 0
    length = 0
    while length < _MAX_LENGTH and binary_coder.bit(coder, context + 1 + length, size >> (length + 1) != 0):
        length += 1
    found = 1
    if length:
        found = 2 | binary_coder.bit(coder, context + 32 + length, (size >> (length - 1)) & 1)
        for left in range(length - 1, 0, -16):
            bits = min(left, 16)
            found = (found << bits) | binary_coder.plain(coder, bits, size >> (left - bits))
    return -found if binary_coder.bit(coder, signs, value < 0) else found

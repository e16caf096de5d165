"""A prediction of a smooth field from its quantized wavelet coefficients, as in SPERR (Li et al., 2023).

The coefficients go through the adaptive binary coder, with the size of their neighbours as the context, in the manner
of ECECOW (Wu, 1997). The contexts are our own.
"""

import math
from typing import NamedTuple

import numpy as np

from tensorzip.codecs.bounded import wavelet
from tensorzip.codecs.entropy import binary_coder
from tensorzip.codecs.entropy.binary_coder import STATE_SIZE, Coder
from tensorzip.common import wire
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Shape
from tensorzip.common.wire import Reader
from tensorzip.errors import CorruptDataError
from tensorzip.kernels.decorators import inline, kernel
from tensorzip.kernels.language import Pointer, bit_length, stack

_SIXTEENTHS = 20  # The coefficients' step, in sixteenths of the lattice's. Any coarser, and corrections cost more.
_DEAD_ZONE = 0.15  # Rounding leans to zero by this much of a step.
_MAX_SIXTEENTHS = 255
_LEVELS, _NEAR_LEVELS = 40, 3
_PER_CONTEXT = 64  # Whether it is 0; its length in unary; and for each length, the bit after the first.
_SIGNS = _LEVELS * _NEAR_LEVELS * _PER_CONTEXT
_PROBABILITIES = _SIGNS + 27
_MAX_LENGTH = 30
LARGEST = 1 << _MAX_LENGTH
_MOST_BYTES = 4 * (_MAX_LENGTH + 4)  # Of one value: each decision may flush the whole range.


class Coded(NamedTuple):
    data: bytes
    predicted: Array


def encode(values: Array, step: float) -> Coded | None:
    """None if the coefficients are too large."""
    shape = _planes(values.shape)
    across, *within = map(wavelet.most_levels, shape)
    candidates = []
    for levels in dict.fromkeys([(0, *within), (across, *within)]):
        wavelet.forward(scaled := values.reshape(shape) / np.float64(step / 16 * _SIXTEENTHS), levels)
        quantized = np.copysign(np.floor(np.abs(scaled) + (0.5 - _DEAD_ZONE)), scaled)
        if packed := pack(quantized, has_parents=True):
            candidates.append((wire.varints(_SIXTEENTHS, *levels) + packed, quantized, levels))
    if not candidates:
        return None
    data, quantized, levels = min(candidates, key=lambda candidate: len(candidate[0]))
    return Coded(data, _predict(quantized.astype(np.int32), levels, step, _SIXTEENTHS))


def decode(reader: Reader, shape: Shape, step: float) -> Array:
    sixteenths, *levels = (reader.varint() for _ in range(4))
    is_too_deep = any(count > wavelet.most_levels(size) for count, size in zip(levels, _planes(shape), strict=True))
    if is_too_deep or sixteenths > _MAX_SIXTEENTHS:
        raise CorruptDataError("a chunk's wavelet is malformed")
    return _predict(unpack(reader, _planes(shape), has_parents=True), tuple(levels), step, sixteenths)


def _predict(quantized: Array, levels: Shape, step: float, sixteenths: int) -> Array:
    wavelet.inverse(predicted := quantized.astype(np.float64), levels)
    predicted *= step / 16 * sixteenths
    return predicted


def _planes(shape: Shape) -> Shape:
    *outer, height, width = 1, 1, *(size for size in shape if size > 1)
    return math.prod(outer), height, width


def pack(numbers: Array, has_parents: bool) -> bytes | None:
    """Whole numbers of any dtype, through the context coder. None if they are too large."""
    if not -LARGEST < numbers.min() <= numbers.max() < LARGEST:
        return None
    stream, plain = np.zeros((2, stream_size(numbers.size)), np.uint8)
    _, height, width = _planes(numbers.shape)
    sizes = code(numbers.astype(np.int32), height, width, has_parents, stream, plain, False)
    return b"".join([wire.varints(*sizes), stream.data[: sizes[0]], plain.data[: sizes[1]]]) if sizes[0] else None


def unpack(reader: Reader, shape: Shape, has_parents: bool) -> Array:
    stream, plain = map(reader.take, [reader.varint(), reader.varint()])
    numbers = np.zeros(shape, np.int32)
    _, height, width = _planes(shape)
    code(numbers, height, width, has_parents, stream, plain, True)
    return numbers


def stream_size(count: int) -> int:
    return 4 * count + 2 * _MOST_BYTES


@kernel(values="i32", stream="u8", plain="u8")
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

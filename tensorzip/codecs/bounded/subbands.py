"""A prediction of a smooth field from its quantized wavelet coefficients, as in SPERR (Li et al., 2023)."""

import math
from typing import NamedTuple

import numpy as np

from tensorzip.codecs.bounded import wavelet
from tensorzip.common import wire
from tensorzip.common.dtypes import Array
from tensorzip.common.grid import Shape
from tensorzip.common.wire import Reader
from tensorzip.errors import CorruptDataError
from tensorzip.kernels import cpu

_SIXTEENTHS = 20  # The coefficients' step, in sixteenths of the lattice's. Any coarser, and corrections cost more.
_DEAD_ZONE = 0.15  # Rounding leans to zero by this much of a step.
_MAX_SIXTEENTHS = 255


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
    if not -cpu.coefficients.LARGEST < numbers.min() <= numbers.max() < cpu.coefficients.LARGEST:
        return None
    stream, plain = np.zeros((2, cpu.coefficients.stream_size(numbers.size)), np.uint8)
    sizes = cpu.coefficients.code(
        numbers.astype(np.int32), *_planes(numbers.shape)[1:], has_parents, stream, plain, False
    )
    return b"".join([wire.varints(*sizes), stream[: sizes[0]], plain[: sizes[1]]]) if sizes[0] else None


def unpack(reader: Reader, shape: Shape, has_parents: bool) -> Array:
    stream, plain = map(reader.take, [reader.varint(), reader.varint()])
    numbers = np.zeros(shape, np.int32)
    cpu.coefficients.code(numbers, *_planes(shape)[1:], has_parents, stream, plain, True)
    return numbers
